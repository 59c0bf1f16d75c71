//! `run`: a job with the hooks loaded, and no change to its code.

use std::{
    env, fs,
    io::Read,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use fleetprof_agent::{Agent, AgentError};
use fleetprof_aggregator::Aggregator;
use fleetprof_analysis::Tool;
use fleetprof_common::{Credentials, Error, Plan};
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{SessionRef, session_state::Phase},
};
use futures::StreamExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::{fetch, query, status::events};
use crate::{
    args::RunArgs,
    client::Client,
    output::{self, NewFolder, Outcome, UsageError},
    settings::Settings,
};

const PYTHON: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));
/// The first steps compile and warm up.
const FIRST_STEP: i64 = 2;
const STEPS: u64 = 8;

pub(crate) async fn run(args: RunArgs, settings: Settings) -> anyhow::Result<Outcome> {
    let scratch = tempfile::Builder::new()
        .prefix("fleetprof-run")
        .tempdir()
        .context("cannot make a temporary folder. Check TMPDIR")?;
    if let Some(address) = args.remote.aggregator.clone().or(settings.agent.aggregator.clone()) {
        if args.out.is_some() {
            return Err(UsageError(
                "--out is for a run without an aggregator. Use `fleetprof capture`, then `fleetprof fetch`".into(),
            )
            .into());
        }
        let credentials = settings.agent.credentials.clone();
        let state_dir =
            keep_an_agent(fleetprof_agent::Settings { aggregator: Some(address.clone()), ..settings.agent })?;
        tokio::spawn(super::alerts::relay(address, credentials, state_dir.clone()));
        return job(&args, scratch.path(), &state_dir).await.map(Outcome::Status);
    }

    let out = args.out.as_deref().map(NewFolder::create).transpose()?;
    let credentials = one_time_token()?;
    let own = fleetprof_aggregator::Settings {
        credentials: credentials.clone(),
        stock_listen: None,
        listen: "127.0.0.1:0".into(),
        http: None,
        repository_root: scratch.path().join("sessions"),
        ..settings.aggregator
    };
    let aggregator = Aggregator::bind(own).await?;
    let address = aggregator.grpc_address.to_string();
    tokio::spawn(aggregator.serve(std::future::pending()));
    let state_dir = keep_an_agent(fleetprof_agent::Settings {
        aggregator: Some(address.clone()),
        state_dir: Some(scratch.path().join("agent")),
        credentials: credentials.clone(),
        ..settings.agent
    })?;
    let client = Client::connect(&address, &credentials).await?;
    client.wait_for_agents(1).await?;
    tokio::spawn(super::alerts::relay(address, credentials, state_dir.clone()));
    let plan =
        Plan { start_step: Some(FIRST_STEP), steps: Some(STEPS), host_level: 2, device_level: 1, ..Plan::default() };
    let options =
        RemoteProfilerSessionManagerOptions { profiler_options: Some(plan.to_options()), ..Default::default() };
    let session_id = client.start_session(options).await?.session_id;

    // A long job gets its answer as soon as there is one.
    let answer = async {
        if let Err(error) = show(&client, &session_id, args.out.as_deref()).await {
            output::error(&error);
        } else if let Some(out) = out {
            out.keep();
        }
    };
    let job = async {
        let status = job(&args, scratch.path(), &state_dir).await?;
        let _ = client.sessions().stop_session(SessionRef { session_id: session_id.clone() }).await;
        anyhow::Ok(status)
    };
    Ok(Outcome::Status(futures::try_join!(job, futures::FutureExt::map(answer, Ok))?.0))
}

/// Keeps this machine's other users out of the embedded aggregator.
fn one_time_token() -> anyhow::Result<Credentials> {
    let mut bytes = [0; 16];
    fs::File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut bytes))
        .context("cannot read /dev/urandom")?;
    Ok(Credentials { token: Some(format!("{:032x}", u128::from_ne_bytes(bytes))), ..Credentials::default() })
}

/// Uses this host's agent if it has one, and else is that agent, now or once the other has gone. Returns its folder.
fn keep_an_agent(settings: fleetprof_agent::Settings) -> anyhow::Result<PathBuf> {
    let (state_dir, mut agent) = match Agent::new(settings.clone()) {
        Ok(agent) => (agent.state_dir().to_owned(), Some(agent)),
        Err(AgentError::StateDir { path, cause }) if cause.kind() == std::io::ErrorKind::WouldBlock => {
            (std::path::absolute(path)?, None)
        }
        Err(AgentError::Settings(faults)) => return Err(UsageError(faults).into()),
        Err(error) => return Err(error.into()),
    };
    // Only several runs on one host take over from each other. A daemon that restarts must find its folder free.
    let marker = state_dir.join("embedded");
    if agent.is_some() {
        let _ = fs::write(&marker, "");
    }
    tokio::spawn(async move {
        while agent.is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            agent = marker.exists().then(|| Agent::new(settings.clone()).ok()).flatten();
        }
        let _ = fs::write(&marker, "");
        futures::stream::iter(agent).for_each(Agent::run).await;
    });
    Ok(state_dir)
}

/// Returns the job's exit status, as a shell would give it.
async fn job(args: &RunArgs, scratch: &Path, state_dir: &Path) -> anyhow::Result<u8> {
    let package = scratch.join("python");
    for (name, source) in PYTHON {
        let path = package.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&package))
            .and_then(|()| fs::write(&path, source))
            .map_err(Error::writing(&path))?;
    }
    let theirs = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
    let paths = [package.join("fleetprof/_boot"), package].into_iter().chain(theirs.iter().flat_map(env::split_paths));
    let mut command = tokio::process::Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("PYTHONPATH", env::join_paths(paths)?).env("FLEETPROF_STATE_DIR", state_dir);
    command.env("FLEETPROF_BINARY", env::current_exe()?);
    // Ctrl-C reaches the job from the terminal, and we outlive it to give the answer.
    let (_interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut child = crate::privacy::as_inherited(|| command.spawn()).map_err(|error| {
        anyhow::anyhow!("cannot run {}: {error}. Check the command after --", args.command[0].display())
    })?;
    loop {
        tokio::select! {
            status = child.wait() => return status.map(|it| it.code().unwrap_or(128 + it.signal().unwrap_or(0)) as u8).map_err(Into::into),
            _ = terminate.recv() => {
                let _ = child.id().and_then(|id| Pid::from_raw(id as i32)).map(|pid| kill_process(pid, Signal::TERM));
            }
        }
    }
}

async fn show(client: &Client, id: &str, out: Option<&Path>) -> anyhow::Result<()> {
    let mut states = client
        .sessions()
        .watch_session(SessionRef { session_id: id.into() })
        .await
        .map_err(|status| client.explain(status))?
        .into_inner();
    let mut last = Default::default();
    while let Some(state) = states.message().await.map_err(|status| client.explain(status))? {
        last = state;
    }
    anyhow::ensure!(last.phase() == Phase::Stored, "there is no profile: {}", last.error);
    let why =
        || last.hosts.iter().filter(|host| host.status != "idle").map(|host| host.reason.as_str()).collect::<String>();
    anyhow::ensure!(
        events(&last) > 0,
        "no step was traced. The job must run more than {FIRST_STEP} steps of PyTorch, TensorFlow or JAX, in a Python started without -I, -E or -S. {}",
        why()
    );
    for tool in [Tool::Hosts, Tool::Top, Tool::Diagnose] {
        let answer = query::ask_in(client, id, tool, "text").await?;
        output::print([&b"\n"[..], &answer.bytes].concat())?;
        last.caveats.extend(answer.caveats);
    }
    let mut told = std::collections::BTreeSet::new();
    output::caveats(last.caveats.iter().filter(|caveat| told.insert(*caveat)));
    if let Some(out) = out {
        fetch::copy(client, id, out).await?;
        output::tell("stored", &out.display().to_string());
    }
    Ok(())
}
