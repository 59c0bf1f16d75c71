//! The instants at which a lane waits for something, or lets something go on. They are the replay's edges.

use fleetprof_common::{CallId, HostTime};

/// A place in one worker's syncs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SyncId(pub(super) u32);

/// Numbers those launches of one timeline that the replay follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaunchId(pub(super) u32);

/// At one instant, they come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    /// The lane cannot go on until the call has ended.
    AwaitCall(CallId),
    /// The CPU cannot go on until its devices have reached the sync.
    AwaitDevices(SyncId),
    /// The lane has done its part for the call to start.
    Issue(CallId),
    /// The device has done the work that the sync waits for.
    Reach(SyncId),
    /// The CPU has launched a kernel.
    Launch(LaunchId),
    /// The device cannot start its next kernel until that is launched.
    AwaitLaunch(LaunchId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimedAction {
    pub(super) time: HostTime,
    pub(super) action: Action,
}

/// One lane's actions, by step.
pub(super) struct Actions(Vec<Vec<TimedAction>>);

impl Actions {
    pub(super) fn for_steps(count: usize) -> Self {
        Self(vec![Vec::new(); count])
    }

    /// An action that lies in no step is left out.
    pub(super) fn add(&mut self, step: Option<usize>, time: HostTime, action: Action) {
        if let Some(step) = step {
            self.0[step].push(TimedAction { time, action });
        }
    }

    /// In order of time.
    pub(super) fn take(&mut self, step: usize) -> Vec<TimedAction> {
        let mut actions = std::mem::take(&mut self.0[step]);
        actions.sort_unstable();
        actions
    }
}
