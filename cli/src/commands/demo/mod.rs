//! `demo`: the whole path on one machine. Only the training job is made up.

mod gpu;
mod job;

use anyhow::Context;
use fleetprof_agent::Agent;
use fleetprof_aggregator::Aggregator;
use fleetprof_analysis::render;
use fleetprof_common::{Plan, SessionRequest, now_ns};

use self::job::{HOSTS, STEPS, WORLD_SIZE};
use super::{capture::follow, fetch};
use crate::{
    args::DemoArgs,
    client::Client,
    output::{self, NewFolder, Outcome},
};

/// The job is dated this far back, so that this machine's real counters are not taken for the job's.
const JOB_AGE_NS: i64 = 60_000_000_000;

pub(crate) async fn run(args: DemoArgs) -> anyhow::Result<Outcome> {
    let out = args.out.as_deref().map(NewFolder::create).transpose()?;
    let scratch = tempfile::Builder::new()
        .prefix("fleetprof-demo")
        .tempdir()
        .context("cannot make a temporary folder. Check TMPDIR")?;
    let repository_root = scratch.path().join("sessions");
    let aggregator = Aggregator::bind(fleetprof_aggregator::Settings {
        listen: "127.0.0.1:0".into(),
        repository_root,
        ..Default::default()
    })
    .await?;
    let address = aggregator.grpc_address.to_string();
    tokio::spawn(aggregator.serve(std::future::pending()));
    output::print(format!(
        "This job is made up: {WORLD_SIZE} GPUs on {} hosts train a pipeline, and one GPU is slow.\n\
         The rest is real: an agent for each host sends its traces to an aggregator, which stores them.\n\n",
        HOSTS.len()
    ))?;
    job::write_traces(scratch.path(), now_ns() - JOB_AGE_NS).context("cannot write the demo's traces. Check TMPDIR")?;
    for host in HOSTS {
        let agent = Agent::new(fleetprof_agent::Settings {
            aggregator: Some(address.clone()),
            host_name: Some(host.into()),
            state_dir: Some(scratch.path().join(format!("{host}-state"))),
            watch: Some(scratch.path().join(host)),
            ..Default::default()
        })?;
        tokio::spawn(agent.run());
    }
    let client = Client::connect(&address, &Default::default()).await?;
    client.wait_for_agents(HOSTS.len()).await?;

    let request = SessionRequest { plan: Plan { steps: Some(STEPS), ..Plan::default() }, ..SessionRequest::default() };
    let id = client.start_session(request.into_options()).await?.session_id;
    let state = follow(&client, &id).await?;
    let diagnose = move || anyhow::Ok(fleetprof_analysis::diagnose(&fleetprof_tfprof::open(state.path.as_ref())?)?);
    let diagnosis = tokio::task::spawn_blocking(diagnose).await??;
    output::print(render::diagnosis::brief(&diagnosis))?;
    output::caveats(&diagnosis.caveats);

    if let (Some(path), Some(folder)) = (&args.out, out) {
        fetch::copy(&client, &id, path).await?;
        folder.keep();
        output::print(format!("\nTo see the evidence and the timeline, run `fleetprof ui {}`.\n", path.display()))?;
    } else {
        output::print(
            "\nTo see the evidence and the timeline, run `fleetprof demo --out demo` and `fleetprof ui demo`.\n",
        )?;
    }
    Ok(Outcome::Whole)
}
