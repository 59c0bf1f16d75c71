//! Alerts as JSON for `status`, and on stderr for `run`.

use std::{path::PathBuf, time::Duration};

use fleetprof_analysis::monitor;
use fleetprof_proto::v1::{Alert, AlertFilter};
use serde_json::{Value, json};

use crate::{client::Client, output};

pub(super) fn json(alert: &Alert) -> Value {
    let workers = alert.workers.iter().map(|it| {
        json!({
            "host": it.host, "worker": it.worker, "rank": it.rank, "last_step": it.last_step,
            "blamed": it.blamed, "reason": it.reason, "stack": it.stack,
        })
    });
    let given = |text: &str| (!text.is_empty()).then(|| text.to_string());
    json!({
        "id": alert.id, "kind": alert.kind().as_str_name().to_lowercase(), "job": alert.job,
        "raised_ns": alert.raised_ns, "cleared_ns": alert.cleared_ns, "summary": alert.summary,
        "workers": workers.collect::<Vec<_>>(),
        "session_id": given(&alert.session_id), "verdict": given(&alert.verdict), "diagnosis": given(&alert.diagnosis),
    })
}

/// Prints the alerts of the jobs on the host whose agent has `state_dir`. It never ends, and says nothing of a lost
/// aggregator: the job outlives that.
pub(super) async fn relay(address: String, state_dir: PathBuf) {
    loop {
        let _ = async {
            let host = fleetprof_agent::host_of(&state_dir)?;
            let client = Client::connect(&address).await?;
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
