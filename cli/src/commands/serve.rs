//! The two daemons.

use std::io;

use fleetprof_agent::{Agent, AgentError};
use fleetprof_aggregator::{Aggregator, AggregatorError};
use fleetprof_collector::DialSetting;
use fleetprof_common::phrase::printable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{field::MakeExt, fmt::format::debug_fn};

use crate::{
    args::{AgentArgs, AggregatorArgs},
    output::{self, Outcome, UsageError},
    settings::Settings,
};

fn log_to_stderr() {
    // Messages hold the names of hosts, jobs and files, so each is escaped whole and takes one line.
    let fields = debug_fn(|line, _, value| write!(line, "{}", printable(&format!("{value:?}")))).delimited(" ");
    tracing_subscriber::fmt()
        .fmt_fields(fields)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

/// Ends at the next SIGINT or SIGTERM.
pub(super) fn interruption() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub(crate) async fn aggregator(
    args: AggregatorArgs,
    Settings { aggregator: given, .. }: Settings,
) -> anyhow::Result<Outcome> {
    log_to_stderr();
    // Each agent takes a descriptor, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let settings = fleetprof_aggregator::Settings {
        listen: args.listen.unwrap_or(given.listen),
        http: args.http.or(given.http),
        repository_root: args.repository_root.unwrap_or(given.repository_root),
        work_dir: args.work_dir.unwrap_or(given.work_dir),
        cache_mb: args.cache_mb.unwrap_or(given.cache_mb),
        s3_instance_credentials: args.s3_instance_credentials || given.s3_instance_credentials,
        retention_days: args.retention_days.or(given.retention_days),
        retention_gb: args.retention_gb.or(given.retention_gb),
        insecure: args.insecure || given.insecure,
        stock_listen: args.stock_listen.or(given.stock_listen),
        credentials: given.credentials,
        max_profile_mb: args.size.max_profile_mb.unwrap_or(given.max_profile_mb),
        max_hosts: args.max_hosts.unwrap_or(given.max_hosts),
        max_workers_per_host: args.max_workers_per_host.unwrap_or(given.max_workers_per_host),
        max_open_sessions: args.max_open_sessions.unwrap_or(given.max_open_sessions),
        dial_allow: args.dial_allow.map(DialSetting::Joined).or(given.dial_allow),
        hang_after_s: args.hang_after_s.unwrap_or(given.hang_after_s),
        auto_capture: args.auto_capture || given.auto_capture,
        auto_capture_interval_s: args.auto_capture_interval_s.unwrap_or(given.auto_capture_interval_s),
    };
    let interruption = interruption()?;
    let aggregator = Aggregator::bind(settings).await.map_err(|error| match error {
        AggregatorError::Settings(faults) => UsageError(faults).into(),
        other => anyhow::Error::from(other),
    })?;
    aggregator.recover().await;
    output::print(format!("listening grpc={} http={}\n", aggregator.grpc_address, aggregator.http_address))?;
    aggregator.stock_address.map(|address| output::print(format!("listening stock={address}\n"))).transpose()?;
    aggregator.serve(interruption).await?;
    Ok(Outcome::Whole)
}

pub(crate) async fn agent(args: AgentArgs, Settings { agent: given, .. }: Settings) -> anyhow::Result<Outcome> {
    log_to_stderr();
    // Each of its threads would claim and clear whole 2 MB pages, on a host whose memory is the job's.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let settings = fleetprof_agent::Settings {
        aggregator: args.remote.aggregator.or(given.aggregator),
        host_name: args.host_name.or(given.host_name),
        state_dir: args.state_dir.or(given.state_dir),
        watch: args.watch.or(given.watch),
        profiler_service: if args.profiler_service.is_empty() { given.profiler_service } else { args.profiler_service },
        dial_allow: args.dial_allow.map(DialSetting::Joined).or(given.dial_allow),
        spool_mb: args.spool_mb.unwrap_or(given.spool_mb),
        credentials: given.credentials,
    };
    let interruption = interruption()?;
    let agent = Agent::new(settings).map_err(|error| match error {
        AgentError::Settings(faults) => UsageError(faults).into(),
        other => anyhow::Error::from(other),
    })?;
    agent.run_until(interruption).await;
    Ok(Outcome::Whole)
}
