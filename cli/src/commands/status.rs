//! `status` and `sessions`.

use fleetprof_analysis::table;
use fleetprof_common::{TracerReport, phrase};
use fleetprof_proto::v1::{AgentStatus, ListSessionsRequest, SessionState, StatusRequest, session_state::Phase};
use serde_json::{Value, json};

use crate::{
    args::{ListArgs, ListFormat},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

pub(super) fn phase_name(session: &SessionState) -> String {
    match session.phase() {
        Phase::Stored => if session.complete { "complete" } else { "partial" }.into(),
        other => other.as_str_name().to_lowercase(),
    }
}

pub(super) fn events(session: &SessionState) -> u64 {
    session.hosts.iter().map(|host| host.events).sum()
}

pub(super) fn session_json(session: &SessionState) -> Value {
    let hosts = session
        .hosts
        .iter()
        .map(|host| json!({"name": host.name, "status": host.status, "reason": host.reason, "events": host.events}));
    json!({
        "session_id": session.session_id, "state": phase_name(session), "created_ns": session.created_ns, "start_ns": session.start_ns,
        "path": session.path, "error": session.error, "hosts": hosts.collect::<Vec<_>>(), "caveats": session.caveats,
    })
}

fn session_table(sessions: &[SessionState]) -> String {
    let row = |session: &SessionState| {
        let created =
            jiff::Timestamp::from_nanosecond(session.created_ns.into()).ok().filter(|_| session.created_ns > 0);
        let created = created.map_or("-".into(), |time| time.strftime("%F %T").to_string());
        vec![
            session.session_id.clone(),
            phase_name(session),
            created,
            session.hosts.len().to_string(),
            events(session).to_string(),
        ]
    };
    table::render(&["SESSION", "STATE", "CREATED (UTC)", "HOSTS", "EVENTS"], sessions.iter().map(row))
}

pub(crate) async fn sessions(args: ListArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.remote, settings).await?;
    let sessions = client
        .sessions()
        .list_sessions(ListSessionsRequest {})
        .await
        .map_err(|status| client.explain(status))?
        .into_inner()
        .sessions;
    let failed = sessions.iter().filter(|session| !session.error.is_empty());
    let caveats: Vec<String> =
        failed.map(|session| format!("Session {} has no profile: {}.", session.session_id, session.error)).collect();
    if args.format == ListFormat::Json {
        output::print(format!(
            "{}\n",
            json!({"sessions": sessions.iter().map(session_json).collect::<Vec<_>>(), "caveats": caveats})
        ))?;
    } else {
        output::print(session_table(&sessions))?;
        output::caveats(&caveats);
    }
    Ok(Outcome::Whole)
}

fn tracers(agent: &AgentStatus) -> Vec<TracerReport> {
    agent.state.iter().flat_map(|state| state.tracers.clone()).map(TracerReport::from).collect()
}

fn agent_json(agent: &AgentStatus) -> Value {
    let workers = agent.state.iter().flat_map(|state| &state.workers).map(|worker| {
        let identity = worker.identity.clone().unwrap_or_default();
        json!({"name": worker.name, "rank": identity.rank, "job": identity.job, "task": identity.task})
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

fn agent_tables(agents: &[AgentStatus]) -> String {
    let mut reasons = std::collections::BTreeMap::<_, Vec<&str>>::new();
    let mut rows = Vec::new();
    for agent in agents {
        let (active, others): (Vec<_>, Vec<_>) =
            tracers(agent).into_iter().partition(|tracer| tracer.reason.is_empty());
        others.into_iter().for_each(|tracer| {
            reasons.entry((tracer.name, tracer.health.as_str(), tracer.reason)).or_default().push(&agent.host)
        });
        let workers = agent.state.iter().flat_map(|state| &state.workers).map(|worker| {
            match worker.identity.as_ref().map(|it| it.job.as_str()) {
                None | Some("") => worker.name.clone(),
                Some(job) => format!("{} ({job})", worker.name),
            }
        });
        let workers = Some(phrase::list(workers, 8))
            .filter(|list| !list.is_empty())
            .unwrap_or("none: start the job with `fleetprof run`".into());
        rows.push(vec![
            agent.host.clone(),
            if agent.connected { "connected" } else { "disconnected" }.into(),
            table::clock(agent.clock_offset_ns, Some(agent.clock_error_ns)),
            phrase::list(active.iter().map(|tracer| &tracer.name), 8),
            workers,
        ]);
    }
    let mut text = table::render(&["HOST", "AGENT", "CLOCK", "ACTIVE TRACERS", "ATTACHED WORKERS"], rows);
    if !reasons.is_empty() {
        let rows = reasons
            .into_iter()
            .map(|((name, health, reason), hosts)| vec![name, health.into(), phrase::list(hosts, 3), reason]);
        text += &format!("\n{}", table::render(&["TRACER", "STATE", "ON", "REASON"], rows));
    }
    text
}

pub(crate) async fn status(args: ListArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.remote, settings).await?;
    let status =
        client.sessions().get_status(StatusRequest {}).await.map_err(|status| client.explain(status))?.into_inner();
    let none = format!("No agent is connected. Start `fleetprof agent --aggregator {}` on each host.", client.address);
    let caveats: Vec<String> =
        (!status.agents.iter().any(|agent| agent.connected)).then_some(none).into_iter().collect();
    if args.format == ListFormat::Json {
        let hosts: Vec<Value> = status.agents.iter().map(agent_json).collect();
        let sessions: Vec<Value> = status.open_sessions.iter().map(session_json).collect();
        output::print(format!("{}\n", json!({"hosts": hosts, "sessions": sessions, "caveats": caveats})))?;
    } else {
        let sessions = if status.open_sessions.is_empty() {
            "No session is open.\n".into()
        } else {
            session_table(&status.open_sessions)
        };
        output::print(format!("{}\n{sessions}", agent_tables(&status.agents)))?;
        output::caveats(&caveats);
    }
    Ok(Outcome::Whole)
}
