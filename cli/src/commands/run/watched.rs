//! A run whose job is watched by an aggregator elsewhere.

use std::{collections::BTreeSet, env, net::SocketAddr, time::Duration};

use fleetprof_agent::{ConnectionState, StandIn, Standing, StateDir};
use tokio::{sync::oneshot, time::Instant};

use super::{hooks::Hooks, job::Job};
use crate::{commands::alerts, output};

/// An aggregator that starts together with the job gets this long to come up before anyone is warned.
const CONNECTION_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Watched {
    agent: StandIn,
    aggregator: String,
    settings: fleetprof_agent::Settings,
}

impl Watched {
    pub(super) fn prepare(aggregator: String, settings: fleetprof_agent::Settings) -> anyhow::Result<Self> {
        let settings = fleetprof_agent::Settings { aggregator: Some(aggregator.clone()), ..settings };
        Ok(Self { agent: StandIn::new(settings.clone())?, aggregator, settings })
    }

    pub(super) fn state_dir(&self) -> &StateDir {
        self.agent.state_dir()
    }

    pub(super) async fn run(self, job: Job, hooks: &Hooks) -> anyhow::Result<u8> {
        let state_dir = self.state_dir().clone();
        let environment = hooks.environment(state_dir.path(), &self.aggregator);
        // The output of all tasks of a Slurm job goes to one file.
        let prints_alerts = env::var_os("SLURM_PROCID").is_none_or(|task| task == "0");
        let (job_running, job_ended) = oneshot::channel::<()>();
        let agent = tokio::spawn(self.serve_until(async { drop(job_ended.await) }, prints_alerts));
        let ended = job.run(Some(environment)).await?;
        drop(job_running);
        let status = ended.status_after(agent).await;
        // The node goes to other users next.
        if env::var_os("SLURM_JOB_ID").is_some() {
            state_dir.remove_if_unused();
        }
        Ok(status)
    }

    /// Is the host's agent whenever it has no other, and hands the job's last steps over once it has ended.
    pub(super) async fn serve_until(self, job_ended: impl Future<Output = ()>, prints_alerts: bool) {
        let state_dir = self.state_dir().clone();
        let own_name = self.settings.host();
        if prints_alerts {
            tokio::spawn(alerts::relay(self.aggregator.clone(), self.settings.credentials, Some(state_dir.clone())));
        }
        tokio::spawn(report_standing(state_dir, self.aggregator, own_name));
        self.agent.run_until(job_ended).await;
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
