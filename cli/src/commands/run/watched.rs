//! A run whose job is watched by an aggregator elsewhere.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use fleetprof_agent::{ConnectionState, StandIn, Standing, StateDir};
use tokio::{sync::oneshot, time::Instant};

use super::{hooks::Hooks, job::Job};
use crate::{commands::alerts, output};

/// An aggregator that starts together with the job gets this long to come up before anyone is warned.
const CONNECTION_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Watched {
    hooks: Hooks,
    agent: StandIn,
    aggregator: String,
    settings: fleetprof_agent::Settings,
}

impl Watched {
    pub(super) fn prepare(aggregator: String, settings: fleetprof_agent::Settings) -> anyhow::Result<Self> {
        let settings = fleetprof_agent::Settings { aggregator: Some(aggregator.clone()), ..settings };
        let hooks = Hooks::unpack()?;
        Ok(Self { hooks, agent: StandIn::new(settings.clone())?, aggregator, settings })
    }

    pub(super) async fn run(self, job: Job) -> anyhow::Result<u8> {
        let state_dir = self.agent.state_dir().clone();
        let own_name = self.settings.host();
        tokio::spawn(alerts::relay(self.aggregator.clone(), self.settings.credentials, state_dir.clone()));
        tokio::spawn(report_standing(state_dir.clone(), self.aggregator, own_name));
        let (job_running, job_ended) = oneshot::channel::<()>();
        let agent = tokio::spawn(self.agent.run_until(async { drop(job_ended.await) }));
        let ended = job.run(Some(self.hooks.environment(state_dir.path()))).await?;
        drop(job_running);
        Ok(ended.status_after(agent).await)
    }
}

/// Says so if the job is not watched as the user expects. It ends once the agent has connected.
async fn report_standing(state_dir: StateDir, aggregator: String, own_name: String) {
    let began = Instant::now();
    let mut has_warned = false;
    loop {
        tokio::time::sleep(POLL).await;
        let Some(Standing { host, aggregator: theirs, connection }) = state_dir.standing() else { continue };
        if !is_same_aggregator(&aggregator, &theirs).await {
            let fix = "Set FLEETPROF_STATE_DIR to give this job an agent of its own";
            return output::tell(
                "warning",
                &format!("this host's agent reports to {theirs}, not to {aggregator}. {fix}"),
            );
        }
        match connection {
            ConnectionState::Connected if host.strip_prefix(&own_name).is_some_and(|rest| rest.starts_with('#')) => {
                return output::tell(
                    "note",
                    &format!("another agent is connected as {own_name}, so this job's host is {host}"),
                );
            }
            ConnectionState::Connected if has_warned => return output::tell("note", "the job is watched now"),
            ConnectionState::Connected => return,
            ConnectionState::Failed(cause) if !has_warned && began.elapsed() > CONNECTION_PATIENCE => {
                output::tell(
                    "warning",
                    &format!("the job is not watched yet: no connection to the aggregator at {aggregator}: {cause}"),
                );
                has_warned = true;
            }
            ConnectionState::Failed(_) | ConnectionState::Dialling => {}
        }
    }
}

/// An address that cannot be resolved proves nothing.
async fn is_same_aggregator(ours: &str, theirs: &str) -> bool {
    if ours == theirs {
        return true;
    }
    let resolve = async |address: &str| -> Option<BTreeSet<SocketAddr>> {
        Some(tokio::net::lookup_host(address).await.ok()?.collect())
    };
    resolve(ours).await.zip(resolve(theirs).await).is_none_or(|(ours, theirs)| !ours.is_disjoint(&theirs))
}
