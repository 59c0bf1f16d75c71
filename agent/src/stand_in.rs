//! The agent that comes with a job, as inside `fleetprof run`. It works whenever the host has no other, and gives way to a daemon.

use std::{fs::File, pin::pin, time::Duration};

use futures::FutureExt;

use crate::{
    Agent, AgentError, Settings,
    sessions::Departure,
    state_dir::{Claim, StateDir},
    uplink::NameClash,
};

const POLL: Duration = Duration::from_millis(200);

pub struct StandIn {
    settings: Settings,
    folder: StateDir,
    enlistment: File,
    /// None while another process is the host's agent.
    agent: Option<Agent>,
}

impl StandIn {
    pub fn new(settings: Settings) -> Result<Self, AgentError> {
        settings.validate()?;
        // An earlier job's stand-in may be removing the folder.
        let (folder, enlistment) = enlist(&settings).or_else(|_| {
            std::thread::sleep(POLL);
            enlist(&settings)
        })?;
        let claim = folder.claim_as_stand_in().map_err(|cause| folder.unusable(cause))?;
        let agent = claim.map(|claim| Agent::start(settings.clone(), claim, NameClash::TakeAnother)).transpose()?;
        Ok(Self { settings, folder, enlistment, agent })
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.folder
    }

    /// Once the job has ended, it hands over that job's steps, and leaves other jobs' sessions to the next stand-in.
    pub async fn run_until(self, job_ended: impl Future<Output = ()>) {
        let Self { settings, folder, enlistment, mut agent } = self;
        let job_ended = job_ended.map(|()| drop(enlistment));
        let mut job_ended = pin!(job_ended);
        loop {
            let Some(working) = agent.take() else {
                tokio::select! {
                    () = &mut job_ended => return,
                    () = tokio::time::sleep(POLL) => {}
                }
                let claim = folder.claim_as_stand_in().ok().flatten();
                agent = claim.and_then(|claim| take_over(&settings, claim));
                continue;
            };
            let departure = async {
                tokio::select! {
                    () = &mut job_ended => Departure::JobEnded { has_successor: folder.has_stand_ins() },
                    () = daemon_arrival(&folder) => Departure::GivingWay,
                }
            };
            if working.run_until_departure(departure).await != Departure::GivingWay {
                return;
            }
        }
    }
}

fn enlist(settings: &Settings) -> Result<(StateDir, File), AgentError> {
    let folder = StateDir::create(settings)?;
    let enlistment = folder.enlist_as_stand_in().map_err(|cause| folder.unusable(cause))?;
    Ok((folder, enlistment))
}

/// The host keeps its name, since its open sessions know it by that.
fn take_over(settings: &Settings, claim: Claim) -> Option<Agent> {
    let host_name = claim.folder.standing().map(|standing| standing.host).or(settings.host_name.clone());
    Agent::start(Settings { host_name, ..settings.clone() }, claim, NameClash::TakeAnother).ok()
}

async fn daemon_arrival(folder: &StateDir) {
    while !folder.has_daemon() {
        tokio::time::sleep(POLL).await;
    }
}
