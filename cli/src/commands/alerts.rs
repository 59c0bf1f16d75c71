//! Alerts on stderr, for `run`.

use std::time::Duration;

use anyhow::Context;
use fleetprof_agent::StateDir;
use fleetprof_analysis::monitor;
use fleetprof_common::Credentials;
use fleetprof_proto::v1::AlertFilter;

use crate::{client::Client, output};

/// Prints the alerts of the jobs on the host whose agent has `state_dir`. It never ends, and says nothing of a lost
/// aggregator: the job outlives that.
pub(super) async fn relay(address: String, credentials: Credentials, state_dir: StateDir) {
    loop {
        let _ = async {
            let host = state_dir.standing().context("no agent has run yet")?.host;
            let client = Client::connect(&address, &credentials).await?;
            let mut alerts = client.sessions().watch_alerts(AlertFilter { host }).await?.into_inner();
            while let Some(alert) = alerts.message().await? {
                monitor::alert_lines(&alert).iter().for_each(|line| output::tell("fleetprof", line));
            }
            anyhow::Ok(())
        }
        .await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
