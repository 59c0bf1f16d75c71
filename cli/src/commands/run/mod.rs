//! `run`: a job with the hooks loaded, and no change to its code.
//!
//! The job comes first. Past the checks of the command line, nothing that goes wrong here keeps it from running.

mod alone;
mod forwarder;
mod hooks;
mod job;
mod signals;
mod watched;
pub(crate) mod witness;

use job::Job;

use crate::{
    args::RunArgs,
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(crate) async fn run(args: RunArgs, settings: Settings) -> anyhow::Result<Outcome> {
    let job = Job::new(args.command);
    let status = match args.remote.aggregator.or(settings.agent.aggregator.clone()) {
        Some(_) if args.out.is_some() => {
            let fault = "--out is for a run without an aggregator. Use `fleetprof capture`, then `fleetprof fetch`";
            return Err(UsageError(fault.into()).into());
        }
        Some(address) => match watched::Watched::prepare(address, settings.agent) {
            Ok(watched) => watched.run(job).await?,
            Err(trouble) => run_unprofiled(job, trouble).await?,
        },
        None => {
            let out = args.out.map(alone::check_out).transpose()?;
            match alone::Alone::prepare(out, settings).await {
                Ok(alone) => alone.run(job).await?,
                Err(trouble) => run_unprofiled(job, trouble).await?,
            }
        }
    };
    Ok(Outcome::Status(status))
}

/// Faulty settings are refused, since they would fail on every host and every time.
async fn run_unprofiled(job: Job, trouble: anyhow::Error) -> anyhow::Result<u8> {
    if output::is_usage(&trouble) {
        return Err(trouble);
    }
    output::tell("warning", &format!("the job runs unprofiled: {trouble}"));
    Ok(job.run(None).await?.status)
}
