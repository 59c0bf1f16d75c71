//! `status` and `sessions`.

use std::collections::BTreeMap;

use fleetprof_analysis::{
    monitor,
    status::{caveats, phase_name, session_json, status_json, tracers},
    table,
};
use fleetprof_common::phrase;
use fleetprof_proto::v1::{AgentStatus, ListSessionsRequest, SessionState, Status, StatusRequest, WorkerPace};
use serde_json::json;

use super::watch;
use crate::{
    args::{ListArgs, ListFormat, StatusArgs},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

pub(super) fn events(session: &SessionState) -> u64 {
    session.hosts.iter().map(|host| host.events).sum()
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

fn agent_tables(agents: &[AgentStatus]) -> String {
    let mut reasons = BTreeMap::<_, Vec<&str>>::new();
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

pub(crate) async fn status(args: StatusArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let client = Client::from_args(&args.list.remote, settings).await?;
    if args.watch {
        return watch::run(&client, args.list.format).await;
    }
    let status =
        client.sessions().get_status(StatusRequest {}).await.map_err(|status| client.explain(status))?.into_inner();
    output::print(render(&status, &client, args.list.format))?;
    if args.list.format == ListFormat::Text {
        output::caveats(&caveats(&status, &client.address));
    }
    Ok(Outcome::Whole)
}

pub(super) fn render(status: &Status, client: &Client, format: ListFormat) -> String {
    if format == ListFormat::Json {
        return format!("{}\n", status_json(status, &client.address));
    }
    let open = status.alerts.iter().filter(|alert| alert.cleared_ns.is_none());
    let sessions = if status.open_sessions.is_empty() {
        "No session is open.\n".into()
    } else {
        session_table(&status.open_sessions)
    };
    let alerts = open.flat_map(monitor::alert_lines).map(|line| format!("{}\n", phrase::printable(&line)));
    let parts = [alerts.collect(), pace_table(&status.paces), agent_tables(&status.agents), sessions];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn pace_table(paces: &[WorkerPace]) -> String {
    let ms = |ns: Option<i64>| ns.map_or("-".into(), |ns| format!("{:.1} ms", ns as f64 / 1e6));
    let row = |pace: &WorkerPace| {
        Some(vec![
            if pace.job.is_empty() { pace.worker.clone() } else { format!("{} ({})", pace.worker, pace.job) },
            pace.host.clone(),
            pace.last_step?.to_string(),
            format!("{:.1} s ago", pace.last_step_age_ns as f64 / 1e9),
            ms(pace.step_ns),
            ms(pace.wait_ns),
        ])
    };
    let rows: Vec<_> = paces.iter().filter_map(row).collect();
    if rows.is_empty() {
        String::new()
    } else {
        table::render(&["WORKER", "ON", "STEP", "BEGAN", "STEP TIME", "WAITING"], rows)
    }
}
