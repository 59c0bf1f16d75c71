//! `run`: a job with the hooks loaded, and no change to its code. `attach` and `stand-in` do the same for a job that
//! something else has started.
//!
//! The job comes first. Past the checks of the command line, nothing that goes wrong here keeps it from running.

mod alone;
mod answer;
mod attach;
mod forwarder;
mod hooks;
mod job;
mod signals;
mod tracing;
mod watched;
mod whole_run;
pub(crate) mod witness;

use std::io;

use alone::Alone;
pub(crate) use attach::attach;
use hooks::Hooks;
use job::Job;
use tracing::Reach;
use watched::Watched;

use crate::{
    args::{Remote, RunArgs, StandInArgs, TraceArgs},
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(crate) async fn run(args: RunArgs, settings: Settings) -> anyhow::Result<Outcome> {
    let job = Job::new(args.command);
    let status = match aggregator(args.remote, &args.trace, &settings)? {
        Some(address) => {
            match Hooks::unpack().and_then(|hooks| Ok((hooks, Watched::prepare(address, settings.agent)?))) {
                Ok((hooks, watched)) => watched.run(job, &hooks).await?,
                Err(trouble) => run_unprofiled(job, trouble).await?,
            }
        }
        None => {
            alone::check_out(&args.trace)?;
            let reach = if job.may_span_nodes() { Reach::AllNodes } else { Reach::ThisHost };
            match Alone::prepare(args.trace, reach, settings).await {
                Ok(alone) => alone.run(job).await?,
                Err(trouble) => run_unprofiled(job, trouble).await?,
            }
        }
    };
    Ok(Outcome::Status(status))
}

pub(crate) async fn stand_in(args: StandInArgs, settings: Settings) -> anyhow::Result<Outcome> {
    // A scheduler signals every process of a job, and the worker still has its trace to hand over then.
    let _ignored = signals::listen(signals::FORWARDED)?;
    let settings = fleetprof_agent::Settings { state_dir: Some(args.state_dir), ..settings.agent };
    let watched = Watched::prepare(args.aggregator, settings)?;
    let state_dir = watched.state_dir().clone();
    let worker_ended = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    watched.serve_until(async { drop(worker_ended.await) }, args.alerts).await;
    state_dir.remove_if_unused();
    Ok(Outcome::Whole)
}

/// The one that is set, if any. Its captures are asked for with `capture`.
fn aggregator(remote: Remote, trace: &TraceArgs, settings: &Settings) -> Result<Option<String>, UsageError> {
    let address = remote.aggregator.or(settings.agent.aggregator.clone());
    if address.is_some() && trace.are_given() {
        let fault = "--out and the flags of a capture are for a run without an aggregator. Use `fleetprof capture`, \
                     then `fleetprof fetch`";
        return Err(UsageError(fault.into()));
    }
    Ok(address)
}

/// Faulty settings are refused, since they would fail on every host and every time.
async fn run_unprofiled(job: Job, trouble: anyhow::Error) -> anyhow::Result<u8> {
    if output::is_usage(&trouble) {
        return Err(trouble);
    }
    output::tell("warning", &format!("the job runs unprofiled: {trouble}"));
    Ok(job.run(None).await?.status)
}
