//! Alerts on stderr, for `run`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use fleetprof_agent::StateDir;
use fleetprof_analysis::render::status::alert_lines;
use fleetprof_files::Credentials;
use fleetprof_proto::v1::{Alert, AlertFilter};

use crate::{client::Client, output};

const RECONNECT_PAUSE: Duration = Duration::from_secs(2);

/// The open alerts by id, as they were last printed. Each connection begins by sending them again.
type Printed = BTreeMap<u64, Alert>;

/// Prints the alerts of the jobs on the host whose agent has `state_dir`, or with none those of all jobs. It never
/// ends, and says nothing of a lost aggregator: the job outlives that.
pub(super) async fn relay(address: String, credentials: Credentials, state_dir: Option<StateDir>) {
    let mut printed = Printed::new();
    loop {
        let _ = relay_while_connected(&address, &credentials, state_dir.as_ref(), &mut printed).await;
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn relay_while_connected(
    address: &str,
    credentials: &Credentials,
    state_dir: Option<&StateDir>,
    printed: &mut Printed,
) -> anyhow::Result<()> {
    let standing = state_dir.map(|folder| folder.standing().context("no agent has run yet")).transpose()?;
    let host = standing.map(|standing| standing.host).unwrap_or_default();
    let client = Client::connect(address, credentials).await?;
    let mut alerts = client.sessions().watch_alerts(AlertFilter { host }).await?.into_inner();
    while let Some(alert) = alerts.message().await? {
        news(printed.remove(&alert.id), &alert).iter().for_each(|line| output::tell("fleetprof", line));
        if alert.cleared_ns.is_none() {
            printed.insert(alert.id, alert);
        }
    }
    Ok(())
}

/// The lines of an alert that say more than those of its `earlier` state. New figures alone do not.
fn news(earlier: Option<Alert>, alert: &Alert) -> Vec<String> {
    let blamed = |alert: &Alert| -> Vec<String> {
        alert.workers.iter().filter(|worker| worker.blamed).map(|worker| worker.worker.clone()).collect()
    };
    let same_finding = earlier.filter(|earlier| earlier.kind == alert.kind && blamed(earlier) == blamed(alert));
    let known =
        same_finding.map(|earlier| Alert { summary: alert.summary.clone(), workers: alert.workers.clone(), ..earlier });
    let known = known.as_ref().map(alert_lines).unwrap_or_default();
    alert_lines(alert).into_iter().filter(|line| !known.contains(line)).collect()
}
