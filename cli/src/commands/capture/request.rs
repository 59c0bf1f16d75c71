//! From `capture`'s command line to a session that has begun.

use std::time::Duration;

use fleetprof_aggregator::DEFAULT_DURATION_MS;
use fleetprof_common::{Plan, SessionRequest, phrase};
use fleetprof_proto::v1::{AgentStatus, SessionState, StatusRequest};

use crate::{args::CaptureArgs, client::Client, output};

pub(super) fn request_of(args: &CaptureArgs) -> SessionRequest {
    let duration_ms = args.duration_ms.unwrap_or(if args.steps.is_some() { 0 } else { DEFAULT_DURATION_MS });
    let plan = Plan {
        duration: Some(Duration::from_millis(duration_ms)),
        steps: args.steps,
        start_step: args.start_step,
        job: args.job.clone(),
        wait_for_job: args.wait,
        step_timeout: args.step_timeout_ms.map(Duration::from_millis),
        hosts: args.hosts.clone(),
        ..args.levels.plan()
    };
    SessionRequest {
        plan,
        session_id: args.session_id.clone().unwrap_or_default(),
        service_addresses: args.service_address.clone(),
        delay_ms: args.delay_ms,
        limit_ms: args.max_session_duration_ms,
    }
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
