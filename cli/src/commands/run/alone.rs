//! A run with no aggregator: it has one of its own, captures a few steps and prints the answer.

use std::{collections::BTreeSet, fs, path::PathBuf};

use anyhow::{bail, ensure};
use fleetprof_agent::{StandIn, StateDir};
use fleetprof_aggregator::Aggregator;
use fleetprof_analysis::{Format, Tool, answers::status::Session};
use fleetprof_common::{HostStatus, Plan, SessionRequest, caveat};
use fleetprof_files::Credentials;
use fleetprof_proto::v1::{SessionRef, SessionState, session_state::Phase};

use super::{hooks::Hooks, job::Job};
use crate::{
    client::Client,
    commands::{alerts, fetch, query},
    output::{self, NewFolder},
    settings::Settings,
};

/// The first steps compile and warm up.
const FIRST_STEP: i64 = 2;
const STEPS: u64 = 8;

pub(super) struct Alone {
    hooks: Hooks,
    state_dir: StateDir,
    capture: Capture,
}

struct Capture {
    client: Client,
    session: SessionRef,
    out: Option<Out>,
}

struct Out {
    path: PathBuf,
    folder: NewFolder,
}

/// Refuses a folder that holds something, before the job has spent its time.
pub(super) fn check_out(path: PathBuf) -> anyhow::Result<PathBuf> {
    if path.exists() && fs::read_dir(&path).map_or(true, |mut entries| entries.next().is_some()) {
        bail!("{} exists and is not an empty folder. Give --out a new path, or remove it first", path.display());
    }
    Ok(path)
}

impl Alone {
    pub(super) async fn prepare(out: Option<PathBuf>, settings: Settings) -> anyhow::Result<Self> {
        let hooks = Hooks::unpack()?;
        let out = out.map(|path| NewFolder::create(&path).map(|folder| Out { path, folder })).transpose()?;
        let credentials = one_time_token()?;
        let aggregator = Aggregator::bind(fleetprof_aggregator::Settings {
            credentials: credentials.clone(),
            stock_listen: None,
            listen: "127.0.0.1:0".into(),
            http: None,
            repository_root: hooks.scratch.path().join("sessions"),
            ..settings.aggregator
        })
        .await?;
        let address = aggregator.grpc_address.to_string();
        tokio::spawn(aggregator.serve(std::future::pending()));

        let agent = StandIn::new(fleetprof_agent::Settings {
            aggregator: Some(address.clone()),
            state_dir: Some(hooks.scratch.path().join("agent")),
            credentials: credentials.clone(),
            ..settings.agent
        })?;
        let state_dir = agent.state_dir().clone();
        tokio::spawn(agent.run_until(std::future::pending()));
        let client = Client::connect(&address, &credentials).await?;
        client.wait_for_agents(1).await?;

        let plan = Plan { start_step: Some(FIRST_STEP), steps: Some(STEPS), wait_for_job: true, ..Plan::default() };
        // With a limit of 0, the session lasts until it has its steps or the job has ended.
        let request = SessionRequest { plan, limit_ms: Some(0), ..SessionRequest::default() };
        let session_id = client.start_session(request.into_options()).await?.session_id;
        tokio::spawn(alerts::relay(address, credentials, state_dir.clone()));
        Ok(Self { hooks, state_dir, capture: Capture { client, session: SessionRef { session_id }, out } })
    }

    pub(super) async fn run(self, job: Job) -> anyhow::Result<u8> {
        let mut sessions = self.capture.client.sessions();
        let session = self.capture.session.clone();
        // A long job gets its answer as soon as there is one.
        let mut answer = tokio::task::JoinSet::new();
        answer.spawn(async { self.capture.answer().await.inspect_err(output::error) });
        let status = match job.run(Some(self.hooks.environment(self.state_dir.path()))).await {
            Ok(ended) => {
                let conclude = async {
                    let _ = sessions.stop_session(session).await;
                    answer.join_next().await
                };
                Ok(ended.status_after(conclude).await)
            }
            Err(error) => Err(error),
        };
        // An answer that is given up removes its --out folder.
        answer.shutdown().await;
        status
    }
}

impl Capture {
    async fn answer(self) -> anyhow::Result<()> {
        let Self { client, session, out } = self;
        let mut state = outcome(&client, session.clone()).await?;
        ensure!(state.phase() == Phase::Stored, "there is no profile: {}", state.error);
        if Session::from(&state).events() == 0 {
            let troubled = state.hosts.iter().filter(|host| host.status != HostStatus::Idle.name());
            bail!(
                "no step was traced. The job must run more than {FIRST_STEP} steps of PyTorch, TensorFlow or JAX, in a \
                 Python started without -I, -E or -S. {}",
                troubled.map(|host| host.reason.as_str()).collect::<String>()
            );
        }
        for tool in [Tool::Hosts, Tool::Top, Tool::Diagnose] {
            let answer = query::ask_in(&client, &session.session_id, tool, Format::Text).await?;
            output::print([&b"\n"[..], &answer.bytes].concat())?;
            state.caveats.extend(caveat::sentences(&answer.caveats));
        }
        let mut told = BTreeSet::new();
        output::caveats(state.caveats.iter().filter(|caveat| told.insert(*caveat)));
        if let Some(Out { path, folder }) = out {
            fetch::copy(&client, &session.session_id, &path).await?;
            folder.keep();
            output::tell("stored", &path.display().to_string());
        }
        Ok(())
    }
}

async fn outcome(client: &Client, session: SessionRef) -> anyhow::Result<SessionState> {
    let explain = |status| client.explain(status);
    let mut states = client.sessions().watch_session(session).await.map_err(explain)?.into_inner();
    let mut last = SessionState::default();
    while let Some(state) = states.message().await.map_err(explain)? {
        last = state;
    }
    Ok(last)
}

/// Keeps this machine's other users out of the run's own aggregator.
fn one_time_token() -> anyhow::Result<Credentials> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
    Ok(Credentials { token: Some(format!("{:032x}", u128::from_ne_bytes(bytes))), ..Credentials::default() })
}
