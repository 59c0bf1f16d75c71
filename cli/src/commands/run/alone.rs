//! A run with no aggregator: it has one of its own, captures a few steps and prints the answer.

use std::fs;

use anyhow::bail;
use fleetprof_agent::{StandIn, StateDir};
use fleetprof_aggregator::{Aggregator, TokenAuthority};
use fleetprof_files::Credentials;
use tokio::sync::watch;

use super::{
    answer::Answers,
    hooks::{self, Environment, Hooks},
    job::Job,
    tracing::{JobState, Reach, Tracing},
};
use crate::{args::TraceArgs, client::Client, commands::alerts, output, settings::Settings};

pub(super) struct Alone {
    pub(super) hooks: Hooks,
    pub(super) state_dir: StateDir,
    pub(super) tracing: Tracing,
    environment: Environment,
}

/// Refuses a folder that holds something, before the job has spent its time.
pub(super) fn check_out(trace: &TraceArgs) -> anyhow::Result<()> {
    let Some(path) = &trace.out else { return Ok(()) };
    if path.exists() && fs::read_dir(path).map_or(true, |mut entries| entries.next().is_some()) {
        bail!("{} exists and is not an empty folder. Give --out a new path, or remove it first", path.display());
    }
    Ok(())
}

impl Alone {
    pub(super) async fn prepare(trace: TraceArgs, reach: Reach, settings: Settings) -> anyhow::Result<Self> {
        let hooks = Hooks::unpack()?;
        let answers = Answers::new(trace.out.as_deref())?;
        let token = one_time_token()?;
        let spans_nodes = reach == Reach::AllNodes;
        let mut credentials =
            Credentials { token: Some(token.clone()), tls_from_token: spans_nodes, ..Credentials::default() };
        if spans_nodes {
            TokenAuthority::new(&credentials)?.trust(&mut credentials);
        }
        let aggregator = Aggregator::bind(fleetprof_aggregator::Settings {
            credentials: credentials.clone(),
            stock_listen: None,
            listen: if spans_nodes { "0.0.0.0:0" } else { "127.0.0.1:0" }.into(),
            http: Some("127.0.0.1:0".into()),
            repository_root: hooks.scratch.path().join("sessions"),
            ..settings.aggregator
        })
        .await?;
        let port = aggregator.grpc_address.port();
        let address = format!("127.0.0.1:{port}");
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
        tokio::spawn(alerts::relay(address, credentials, None));

        let environment = if spans_nodes {
            let mut environment = hooks.environment(state_dir.path(), &format!("{}:{port}", hooks::node_name()));
            environment.extend(access_for_other_nodes(token));
            environment
        } else {
            // No other node can reach this aggregator.
            hooks.environment(state_dir.path(), "")
        };
        let tracing = Tracing::begin(client, trace, reach, answers).await?;
        Ok(Self { hooks, state_dir, tracing, environment })
    }

    pub(super) async fn run(self, job: Job) -> anyhow::Result<u8> {
        let (job_state, watched_state) = watch::channel(JobState::Running);
        // A long job gets its answer as soon as there is one.
        let mut answer = tokio::task::JoinSet::new();
        answer.spawn(async { self.tracing.follow(watched_state).await.inspect_err(output::error) });
        let status = match job.run(Some(self.environment)).await {
            Ok(ended) => {
                job_state.send_replace(if ended.status == 0 { JobState::Succeeded } else { JobState::Ended });
                Ok(ended.status_after(answer.join_next()).await)
            }
            Err(error) => Err(error),
        };
        // An answer that is given up removes its --out folder.
        answer.shutdown().await;
        status
    }
}

/// An empty variable counts as unset, so the user's settings for another aggregator do not apply.
fn access_for_other_nodes(token: String) -> Environment {
    vec![
        ("FLEETPROF_TOKEN", token.into()),
        ("FLEETPROF_TLS_FROM_TOKEN", "true".into()),
        ("FLEETPROF_TOKEN_FILE", "".into()),
        ("FLEETPROF_TLS_CA", "".into()),
    ]
}

/// Keeps other users out of the run's own aggregator.
fn one_time_token() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
