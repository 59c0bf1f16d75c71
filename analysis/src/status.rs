//! An aggregator's sessions, hosts and alerts as JSON, for the command line and for HTTP.

use std::collections::BTreeMap;

use fleetprof_common::{TracerReport, phrase};
use fleetprof_proto::v1::{AgentStatus, Alert, SessionState, Status, WorkerPace, session_state::Phase};
use serde_json::{Value, json};

pub fn phase_name(session: &SessionState) -> String {
    match session.phase() {
        Phase::Stored => if session.complete { "complete" } else { "partial" }.into(),
        other => other.as_str_name().to_lowercase(),
    }
}

pub fn session_json(session: &SessionState) -> Value {
    let hosts = session
        .hosts
        .iter()
        .map(|host| json!({"name": host.name, "status": host.status, "reason": host.reason, "events": host.events}));
    json!({
        "session_id": session.session_id, "state": phase_name(session), "created_ns": session.created_ns, "start_ns": session.start_ns,
        "path": session.path, "error": session.error, "hosts": hosts.collect::<Vec<_>>(), "caveats": session.caveats,
    })
}

pub fn tracers(agent: &AgentStatus) -> Vec<TracerReport> {
    agent.state.iter().flat_map(|state| state.tracers.clone()).map(TracerReport::from).collect()
}

/// `paces` are by host and worker.
fn agent_json(agent: &AgentStatus, paces: &BTreeMap<(&str, &str), &WorkerPace>) -> Value {
    let workers = agent.state.iter().flat_map(|state| &state.workers).map(|worker| {
        let identity = worker.identity.clone().unwrap_or_default();
        let pace = paces.get(&(agent.host.as_str(), worker.name.as_str())).filter(|pace| pace.last_step.is_some());
        let recent = pace.iter().flat_map(|pace| &pace.recent_steps);
        json!({
            "name": worker.name, "rank": identity.rank, "job": identity.job, "task": identity.task,
            "last_step": pace.map(|it| it.last_step), "last_step_age_ns": pace.map(|it| it.last_step_age_ns),
            "step_ns": pace.map(|it| it.step_ns), "wait_ns": pace.map(|it| it.wait_ns),
            "dropped_steps": pace.map_or(0, |it| it.dropped_steps),
            "recent_step_ns": recent.map(|it| it.duration_ns / i64::from(it.count.max(1))).collect::<Vec<_>>(),
        })
    });
    let tracers = tracers(agent)
        .into_iter()
        .map(|tracer| json!({"name": tracer.name, "health": tracer.health, "reason": tracer.reason}));
    json!({
        "name": agent.host, "connected": agent.connected, "version": agent.version,
        "clock_offset_ns": agent.clock_offset_ns, "clock_error_ns": agent.clock_error_ns,
        "workers": workers.collect::<Vec<_>>(), "tracers": tracers.collect::<Vec<_>>(),
    })
}

fn alert_json(alert: &Alert) -> Value {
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

/// `address` is the aggregator's, for gRPC.
pub fn caveats(status: &Status, address: &str) -> Vec<String> {
    let none = format!("No agent is connected. Start `fleetprof agent --aggregator {address}` on each host.");
    let dropped: u64 = status.paces.iter().fold(0, |sum, pace| sum.saturating_add(pace.dropped_steps));
    let dropped = (dropped > 0).then(|| {
        let steps = phrase::count(dropped, "step");
        format!("The summaries of {steps} were dropped while an agent or the aggregator was away.")
    });
    (!status.agents.iter().any(|agent| agent.connected)).then_some(none).into_iter().chain(dropped).collect()
}

pub fn status_json(status: &Status, address: &str) -> Value {
    let (cleared, open): (Vec<_>, Vec<_>) = status.alerts.iter().partition(|alert| alert.cleared_ns.is_some());
    let paces = status.paces.iter().map(|pace| ((pace.host.as_str(), pace.worker.as_str()), pace)).collect();
    let hosts: Vec<Value> = status.agents.iter().map(|agent| agent_json(agent, &paces)).collect();
    let sessions: Vec<Value> = status.open_sessions.iter().map(session_json).collect();
    let [open, cleared] = [open, cleared].map(|some| some.into_iter().map(alert_json).collect::<Vec<_>>());
    json!({"hosts": hosts, "sessions": sessions, "alerts": open, "cleared_alerts": cleared, "caveats": caveats(status, address)})
}
