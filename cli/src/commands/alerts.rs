//! Alerts on stderr, for `run`.

use std::time::Duration;

use anyhow::Context;
use fleetprof_agent::StateDir;
use fleetprof_analysis::render::status::alert_lines;
use fleetprof_files::Credentials;
use fleetprof_proto::v1::AlertFilter;

use crate::{client::Client, output};

const RECONNECT_PAUSE: Duration = Duration::from_secs(2);

/// Prints the alerts of the jobs on the host whose agent has `state_dir`. It never ends, and says nothing of a lost
/// aggregator: the job outlives that.
pub(super) async fn relay(address: String, credentials: Credentials, state_dir: StateDir) {
    loop {
        let _ = relay_while_connected(&address, &credentials, &state_dir).await;
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn relay_while_connected(address: &str, credentials: &Credentials, state_dir: &StateDir) -> anyhow::Result<()> {
    let host = state_dir.standing().context("no agent has run yet")?.host;
    let client = Client::connect(address, credentials).await?;
    let mut alerts = client.sessions().watch_alerts(AlertFilter { host }).await?.into_inner();
    while let Some(alert) = alerts.message().await? {
        for line in alert_lines(&alert) {
            output::tell("fleetprof", &line);
        }
    }
    Ok(())
}
