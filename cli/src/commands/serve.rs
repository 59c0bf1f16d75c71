//! The two daemons.

use std::io;

use fleetprof_agent::Agent;
use fleetprof_aggregator::Aggregator;
use fleetprof_common::phrase::printable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{field::MakeExt, fmt::format::debug_fn};

use crate::output::{self, Outcome};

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
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub(crate) async fn aggregator(settings: fleetprof_aggregator::Settings) -> anyhow::Result<Outcome> {
    log_to_stderr();
    // Each agent takes a descriptor, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let interruption = interruption()?;
    let aggregator = Aggregator::bind(settings).await?;
    aggregator.recover().await;
    output::print(format!("listening grpc={} http={}\n", aggregator.grpc_address, aggregator.http_address))?;
    if let Some(address) = aggregator.stock_address {
        output::print(format!("listening stock={address}\n"))?;
    }
    aggregator.serve(interruption).await?;
    Ok(Outcome::Whole)
}

pub(crate) async fn agent(settings: fleetprof_agent::Settings) -> anyhow::Result<Outcome> {
    log_to_stderr();
    // Each of its threads would claim and clear whole 2 MB pages, on a host whose memory is the job's.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let interruption = interruption()?;
    Agent::new(settings)?.run_until(interruption).await;
    Ok(Outcome::Whole)
}
