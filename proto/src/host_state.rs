//! Questions about what an agent has reported of its host.

use crate::v1::{AttachedWorker, HostState, SessionWork, tracer_state::Health};

/// The tracers that give steps with no attached worker.
const WORKERLESS_TRACERS: [&str; 2] = ["folder", "service"];

impl AttachedWorker {
    /// Empty if it has no name.
    pub fn job(&self) -> &str {
        self.identity.as_ref().map_or("", |identity| &identity.job)
    }
}

impl HostState {
    pub fn watches_folder_or_service(&self) -> bool {
        let mut active = self.tracers.iter().filter(|tracer| tracer.health() == Health::Active);
        active.any(|tracer| WORKERLESS_TRACERS.contains(&tracer.name.as_str()))
    }

    pub fn can_give_steps(&self) -> bool {
        !self.workers.is_empty() || self.watches_folder_or_service()
    }

    pub fn work_on(&self, session: &str) -> Option<&SessionWork> {
        self.sessions.iter().find(|work| work.session == session)
    }
}
