//! Gives hosts that were never pinged a clock offset, from their workers' collectives.

use fleetprof_common::{
    Host, HostId, WorkerId,
    collectives::{CallRef, Caller, Clock, Flow, align, match_calls},
};

use super::{folded::Folded, steps::WorkerStep};

/// Each worker's first collectives, and the clock that they or pings gave it.
pub(super) struct Alignment {
    callers: Vec<Caller>,
    clocks: Vec<Option<Clock>>,
}

impl Alignment {
    pub(super) fn clock(&self, worker: WorkerId) -> Option<Clock> {
        self.clocks[worker]
    }

    /// The steps that took part in each collective. Sends and broadcasts are left out, since their members need not
    /// be in them at one time.
    pub(super) fn steps_of_collectives(&self) -> Vec<Vec<WorkerStep>> {
        let step_of = |member: &CallRef| {
            let worker = WorkerId::at(member.timeline.index());
            let call = &self.callers[worker].calls[member.call];
            let step = call.step.step()?;
            (call.flow == Flow::Together).then_some(WorkerStep { worker, step })
        };
        let collectives = match_calls(&self.callers.iter().collect::<Vec<_>>(), &self.clocks);
        collectives.iter().map(|collective| collective.members.iter().filter_map(step_of).collect()).collect()
    }
}

/// `homes` gives each worker's host.
pub(super) fn set(hosts: &mut [Host], homes: &[HostId], folded: &mut [Folded]) -> Alignment {
    // An earlier merge may have taken another host's clock as the common one.
    for host in hosts.iter_mut().filter(|host| host.clock_from_collectives) {
        host.clock_offset_ns = 0;
        host.clock_error_ns = None;
        host.clock_from_collectives = false;
    }
    let caller = |folded: &mut Folded| {
        let mut calls = std::mem::take(&mut folded.calls);
        calls.sort_by_key(|call| call.start);
        Caller::new(calls, &folded.worker, &folded.info.job).with_rank(folded.info.rank)
    };
    let callers: Vec<Caller> = folded.iter_mut().map(caller).collect();
    let pinged: Vec<Option<Clock>> = homes.iter().map(|&host| hosts[host].pinged_clock()).collect();
    let clocks = align(&callers.iter().collect::<Vec<_>>(), homes, &pinged);
    let has_several_hosts = homes.iter().any(|host| *host != homes[0]);
    for (&home, clock) in homes.iter().zip(&clocks) {
        let host = &mut hosts[home];
        if let Some(clock) = clock.filter(|_| has_several_hosts && host.clock_error_ns.is_none()) {
            host.clock_offset_ns = clock.offset_ns;
            host.clock_error_ns = Some(clock.error_ns);
            host.clock_from_collectives = true;
        }
    }
    Alignment { callers, clocks }
}
