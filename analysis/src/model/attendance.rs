//! Whether the profile has every member's call of a collective. If not, a wait for the others looks like transfer.

use fleetprof_common::{CollectiveKind, collectives::CallRef};
use foldhash::HashSet;

use super::job::Job;

pub(crate) struct Attendance<'a> {
    job: &'a Job<'a>,
    /// Some rank, host or part of a trace is missing.
    lacks_traces: bool,
    /// The numbers of the steps in which some timeline lost device events.
    steps_with_losses: HashSet<i64>,
}

impl<'a> Attendance<'a> {
    pub(crate) fn of(job: &'a Job<'a>) -> Self {
        let steps = job.timelines.iter().flat_map(|timeline| &timeline.steps);
        Self {
            job,
            lacks_traces: job.absent_ranks().is_some() || !job.profile.summary.is_complete(),
            steps_with_losses: steps.filter(|step| step.lacks_device_events).map(|step| step.number).collect(),
        }
    }

    /// How many members the trace says that a call has.
    pub(crate) fn declared_size(&self, CallRef { timeline, call }: CallRef) -> Option<usize> {
        let caller = &self.job.timelines[timeline].caller;
        let channel = caller.channel_of(call);
        let listed = channel.group.members.len();
        match channel.kind {
            _ if caller.calls[call].flow.is_one_way() => Some(2),
            // A batch of sends and receives joins only some of its group.
            CollectiveKind::SendReceive => caller.calls[call].peer.map(|_| 2),
            _ => Some(channel.group.size.map_or(listed, |size| size as usize)).filter(|&size| size > 0),
        }
    }

    /// `calls` are those of one collective, or one call that matches none. `step` is the number of their step.
    pub(crate) fn is_whole(&self, calls: &[CallRef], step: i64) -> bool {
        match calls.first().and_then(|&call| self.declared_size(call)) {
            Some(size) => calls.len() >= size,
            None => calls.len() > 1 && !self.lacks_traces && !self.steps_with_losses.contains(&step),
        }
    }
}
