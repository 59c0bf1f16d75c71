//! `capture` and `stop`.

use std::time::Duration;

use anyhow::bail;
use fleetprof_aggregator::DEFAULT_DURATION_MS;
use fleetprof_analysis::{
    Tool,
    status::{phase_name, session_json},
};
use fleetprof_common::{Plan, Share, phrase};
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{AgentStatus, SessionRef, SessionState, StatusRequest, session_state::Phase},
};

use super::{query, serve::interruption, shares, status::events};
use crate::{
    args::{CaptureArgs, ListFormat, StopArgs},
    client::Client,
    output::{self, Outcome, Progress},
    settings::Settings,
};

pub(super) fn session_options(
    args: &CaptureArgs,
    hosts: &[String],
    share: Option<Share>,
) -> RemoteProfilerSessionManagerOptions {
    let duration_ms = args.duration_ms.unwrap_or(if args.steps.is_some() { 0 } else { DEFAULT_DURATION_MS });
    let plan = Plan {
        duration: Some(Duration::from_millis(duration_ms)),
        steps: args.steps,
        start_step: args.start_step,
        job: args.job.clone(),
        wait_for_job: args.wait,
        step_timeout: args.step_timeout_ms.map(Duration::from_millis),
        hosts: hosts.into(),
        share,
        host_level: args.host_tracer_level,
        device_level: args.device_tracer_level,
        python_level: args.python_tracer_level,
        ..Plan::default()
    };
    let mut options = plan.into_request(args.delay_ms, args.max_session_duration_ms);
    options.profiler_options.get_or_insert_default().session_id = args.session_id.clone().unwrap_or_default();
    options.service_addresses.clone_from(&args.service_address);
    options
}

pub(super) fn can_give_steps(agent: &AgentStatus) -> bool {
    agent.state.as_ref().is_some_and(|state| state.can_give_steps())
}

/// For the hosts that have no worker while others do, or while the session waits for its job.
pub(super) async fn warn_of_empty_hosts(client: &Client, session: &SessionState) {
    let Ok(status) = client.sessions().get_status(StatusRequest {}).await else { return };
    let agents = status.into_inner().agents.into_iter();
    let empty: Vec<String> = agents
        .filter(|agent| !can_give_steps(agent) && session.hosts.iter().any(|host| host.name == agent.host))
        .map(|agent| agent.host)
        .collect();
    if !empty.is_empty() {
        let fix = "Start the job with `fleetprof run`, or the agent with --profiler-service or --watch";
        output::tell("warning", &format!("no process is attached yet on {}. {fix}", phrase::list(empty, 8)));
    }
}

pub(crate) async fn capture(args: CaptureArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    if let Some(clients) = shares::connect(&args.list.remote, settings).await? {
        return shares::capture(clients, &args).await;
    }
    let client = Client::from_args(&args.list.remote, settings).await?;
    let session = client.start_session(session_options(&args, &args.hosts, None)).await?;
    if args.service_address.is_empty() {
        warn_of_empty_hosts(&client, &session).await;
    }
    if args.detach {
        let line =
            if args.list.format == ListFormat::Json { session_json(&session).to_string() } else { session.session_id };
        return output::print(line + "\n").map(|()| Outcome::Whole);
    }
    let session = follow(&client, &session.session_id).await?;
    report(&client, &session, args.list.format).await?;
    Ok(if session.complete { Outcome::Whole } else { Outcome::Partial })
}

pub(crate) async fn stop(args: StopArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    if let Some(clients) = shares::connect(&args.list.remote, settings).await? {
        return shares::stop(clients, &args).await;
    }
    let client = Client::from_args(&args.list.remote, settings).await?;
    client
        .sessions()
        .stop_session(SessionRef { session_id: args.session_id.clone() })
        .await
        .map_err(|status| client.explain(status))?;
    report(&client, &follow(&client, &args.session_id).await?, args.list.format).await.map(|()| Outcome::Whole)
}

/// Shows progress until the session is stored. A first interrupt stops the session, and a second only the waiting.
pub(super) async fn follow(client: &Client, id: &str) -> anyhow::Result<SessionState> {
    let (session, explain) = (SessionRef { session_id: id.into() }, |status| client.explain(status));
    let (mut interrupted, mut stopping) = (Box::pin(interruption()?), false);
    let mut states = std::pin::pin!(super::rejoin::states(client, &session));
    let (mut progress, mut state) = (Progress::new(), SessionState::default());
    loop {
        tokio::select! {
            next = futures::StreamExt::next(&mut states) => match next.transpose().map_err(explain)? {
                Some(next) => state = next,
                None => bail!("the aggregator gave up on session {id}. See its log"),
            },
            () = &mut interrupted => {
                if std::mem::replace(&mut stopping, true) {
                    bail!("stopped waiting. The aggregator still stores session {id}");
                }
                interrupted = Box::pin(interruption()?);
                client.sessions().stop_session(session.clone()).await.map_err(explain)?;
            }
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
        match state.phase() {
            Phase::Stored => return Ok(state),
            Phase::Failed => bail!("session {id} has no profile: {}", state.error),
            _ => {}
        }
        let open: Vec<_> = state
            .hosts
            .iter()
            .filter(|host| host.status != "finished")
            .map(|host| format!("{} ({})", host.name, host.status))
            .collect();
        let waiting =
            if open.is_empty() { String::new() } else { format!("; not finished: {}", phrase::list(open, 3)) };
        progress.set(format!(
            "session {id}: {}, {}{waiting}",
            phase_name(&state),
            phrase::count(events(&state), "event")
        ));
    }
}

/// Scripts take the folder from stdout, so the diagnosis goes to stderr.
async fn report(client: &Client, session: &SessionState, format: ListFormat) -> anyhow::Result<()> {
    let is_json = format == ListFormat::Json;
    let diagnosis =
        query::ask_in(client, &session.session_id, Tool::Diagnose, if is_json { "json" } else { "text" }).await;
    let diagnosis =
        diagnosis.inspect_err(|error| output::tell("warning", &format!("there is no diagnosis: {error}"))).ok();
    if is_json {
        let mut report = session_json(session);
        report["diagnosis"] = diagnosis.and_then(|it| serde_json::from_slice(&it.bytes).ok()).unwrap_or_default();
        return output::print(format!("{report}\n"));
    }
    output::caveats(&session.caveats);
    if let Some(diagnosis) = diagnosis {
        output::caveats(diagnosis.caveats.iter().filter(|caveat| !session.caveats.contains(caveat)));
        output::aside(&format!("\n{}\n", String::from_utf8_lossy(&diagnosis.bytes)));
    }
    let (hosts, events) = (phrase::count(session.hosts.len(), "host"), phrase::count(events(session), "event"));
    output::tell("stored", &format!("session {} is {}: {hosts}, {events}", session.session_id, phase_name(session)));
    output::print_path(session.path.as_ref())
}
