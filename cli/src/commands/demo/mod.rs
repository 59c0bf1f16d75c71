//! `demo`: the whole path on one machine. Only the training job is made up.

mod job;

use std::time::Duration;

use anyhow::Context;
use fleetprof_agent::Agent;
use fleetprof_aggregator::Aggregator;
use fleetprof_analysis::Answer;
use fleetprof_common::{Plan, SessionRequest, now_ns};

use super::{capture::follow, fetch, query::ask};
use crate::{
    args::DemoArgs,
    client::Client,
    output::{self, NewFolder, Outcome},
};

const HOSTS: [&str; 3] = ["node-a", "node-b", "node-c"];
const STEPS: u64 = 8;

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
        "The data is synthetic: this demo makes up TensorFlow traces of a small network on {} workers, one of them slow.\n\
         The rest is real: an agent for each worker picks up its files and streams them to an aggregator at {address}.\n",
        HOSTS.len()
    ))?;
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
    let folders = HOSTS.map(|host| scratch.path().join(host));
    let mut start_micros = now_ns() / 1000;
    for step in 1..=STEPS {
        start_micros =
            job::write_step(&folders, step, start_micros).context("cannot write the demo's traces. Check TMPDIR")?;
        tokio::time::sleep(Duration::from_micros((start_micros - now_ns() / 1000).max(0) as u64)).await;
    }
    follow(&client, &id).await?;

    let profile = args.out.as_ref().map_or("PROFILE".into(), |out| out.display().to_string());
    let by_time = ["order-by micros", "max-depth 3", "select cpu_micros,bytes"];
    let slow = format!("host {}", HOSTS[HOSTS.len() - 1]);
    for (title, tool, options) in [
        ("Who took part", "hosts", vec![]),
        ("The merged profile by op type, for the average step", "op", by_time.to_vec()),
        (
            "The merged profile by name scope",
            "scope",
            vec!["order-by micros", "max-depth 2", "select cpu_micros,params"],
        ),
        ("One host's share", "op", [&[slow.as_str()][..], &by_time].concat()),
        ("The answer", "diagnose", vec![]),
    ] {
        let flags: String = options.iter().map(|option| format!(" --{option}")).collect();
        let pairs = options.iter().chain(&["format text"]).filter_map(|option| option.split_once(' '));
        let Answer { bytes: text, caveats, .. } =
            ask(&client, &id, tool, pairs.map(|(key, value)| (key.into(), value.into())).collect()).await?;
        output::print([format!("\n# {title}\n$ fleetprof {tool} {profile}{flags}\n").into_bytes(), text].concat())?;
        output::caveats(&caveats);
    }
    if let (Some(path), Some(folder)) = (&args.out, out) {
        fetch::copy(&client, &id, path).await?;
        folder.keep();
    } else {
        output::tell("note", "to keep the profile and query it yourself, run the demo with --out DIR");
    }
    Ok(Outcome::Whole)
}
