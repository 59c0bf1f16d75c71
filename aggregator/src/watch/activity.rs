//! What each worker is doing while its job runs no steps.

use std::collections::BTreeMap;

use fleetprof_analysis::render::status::own_frame;

use super::{
    collectives::Standing,
    worker::{LongTask, Presence, ProcessState, Worker},
};

/// Where no hook sees a wait, this share of the workers standing still in one stack count as waiting.
const SAME_STACK_SHARE: f64 = 0.75;
/// A checkpoint or compile that lasts longer is taken to be stuck. NCCL's collectives time out then, by default.
const LONGEST_TASK_NS: i64 = 600_000_000_000;

/// In order of how surely it is why no step runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    Stopped,
    Exited,
    Busy(LongTask),
    /// In its own code, while others wait in a collective that it has not called.
    Absent,
    Silent,
    InOwnCode,
    Unreachable,
    Waiting,
}

pub(super) struct Observed<'a> {
    pub(super) worker: &'a Worker,
    pub(super) activity: Activity,
    pub(super) standing: Standing,
}

impl<'a> Observed<'a> {
    /// A wait counts only once it has lasted `least_wait_ns`. After a long task, a worker has `overdue_ns` to end its step.
    pub(super) fn new(worker: &'a Worker, standing: Standing, least_wait_ns: i64, overdue_ns: i64) -> Self {
        let long_task = worker.long_task.filter(|seen| {
            seen.lasted_ns < LONGEST_TASK_NS && worker.step_age_ns().saturating_sub(seen.step_age_ns) < overdue_ns
        });
        let activity = match (worker.presence, long_task) {
            _ if worker.is_stopped() => Activity::Stopped,
            (Presence::Exited, _) => Activity::Exited,
            (Presence::Unreachable, _) => Activity::Unreachable,
            _ if standing.waits_in.is_some() => Activity::Waiting,
            (_, Some(seen)) => Activity::Busy(seen.task),
            (Presence::Silent, None) => Activity::Silent,
            (Presence::Answers, None) if worker.heartbeat.waiting_ns >= least_wait_ns => Activity::Waiting,
            (Presence::Answers, None) if standing.has_not_called.is_some() => Activity::Absent,
            (Presence::Answers, None) => Activity::InOwnCode,
        };
        Self { worker, activity, standing }
    }

    /// A worker with no steps to miss, such as a parameter server, matters only if its process is frozen.
    pub(super) fn matters(&self) -> bool {
        self.worker.heartbeat.step.is_some() || matches!(self.activity, Activity::Stopped | Activity::Silent)
    }

    /// A phrase that follows the worker's name.
    pub(super) fn reason(&self) -> String {
        let place = own_frame(&self.worker.heartbeat.stack).map(|frame| format!(", at {frame}")).unwrap_or_default();
        match self.activity {
            Activity::Stopped => "is stopped by a signal or a debugger, and gives no stack".into(),
            Activity::Exited => "has exited".into(),
            Activity::Busy(LongTask::Checkpoint) => format!("saves a checkpoint{place}"),
            Activity::Busy(LongTask::Compile) => format!("compiles{place}"),
            Activity::Busy(LongTask::Evaluation) => format!("runs its model, as in an evaluation{place}"),
            Activity::Silent => silence(self.worker.process_state()).into(),
            Activity::Absent | Activity::InOwnCode => match &self.standing.has_not_called {
                Some(call) => format!("has not called {call}, and is in its own code{place}"),
                None => format!("is in its own code{place}"),
            },
            Activity::Unreachable => "cannot be reached: its agent does not answer".into(),
            Activity::Waiting => match &self.standing.waits_in {
                Some(call) => format!("waits for {call}{place}"),
                None => format!("waits{place}"),
            },
        }
    }
}

fn silence(state: ProcessState) -> &'static str {
    match state {
        ProcessState::BlockedInKernel => "does not answer, and is blocked in the kernel, as on a disk or a device",
        ProcessState::Running => "does not answer and is running: native code may hold Python's GIL",
        ProcessState::Stopped | ProcessState::Other => {
            "does not answer: native code may hold Python's GIL, or the process is frozen"
        }
    }
}

/// For waits that no hook sees, as on a device's queue: if nearly all workers stand still in one place and a few do not,
/// marks the former as waiting. Returns whether it did.
pub(super) fn infer_waits_from_stacks(workers: &mut [Observed], least_wait_ns: i64) -> bool {
    // Under NCCL a stack shows only where the host ran out of work, so counts of collectives go first.
    if workers.iter().any(|one| one.activity == Activity::Waiting || !one.worker.heartbeat.groups.is_empty()) {
        return false;
    }
    let total = workers.len();
    let mut by_stack = BTreeMap::<&[String], Vec<&mut Observed>>::new();
    for observed in workers {
        let heartbeat = &observed.worker.heartbeat;
        let stands_still = heartbeat.still_ns >= least_wait_ns && !heartbeat.stack.is_empty();
        if observed.activity == Activity::InOwnCode && stands_still {
            by_stack.entry(&heartbeat.stack).or_default().push(observed);
        }
    }
    let is_nearly_all = |count: usize| count < total && count as f64 >= SAME_STACK_SHARE * total as f64;
    let Some(waiting) = by_stack.into_values().find(|same| is_nearly_all(same.len())) else { return false };
    for observed in waiting {
        observed.activity = Activity::Waiting;
    }
    true
}
