//! Gives hosts that were never pinged a clock offset, from their workers' collectives.

use super::{Folded, steps::WorkerStep};
use crate::{
    Host,
    collectives::{Caller, Clock, Flow, align, pair},
};

impl Host {
    /// Its clock, if pings measured it.
    pub fn pinged_clock(&self) -> Option<Clock> {
        let error_ns = self.clock_error_ns.filter(|_| !self.clock_from_collectives)?;
        Some(Clock { offset_ns: self.clock_offset_ns, error_ns })
    }
}

/// Each worker's first collectives, and the clock that they or pings gave it.
pub(super) struct Alignment {
    callers: Vec<Caller>,
    clocks: Vec<Option<Clock>>,
}

impl Alignment {
    pub(super) fn offset_ns(&self, worker: usize) -> i64 {
        self.clocks[worker].map_or(0, |clock| clock.offset_ns)
    }

    pub(super) fn error_ns(&self, worker: usize) -> i64 {
        self.clocks[worker].map_or(0, |clock| clock.error_ns)
    }

    /// The steps that took part in each collective. Sends and broadcasts are left out, since their members need not
    /// be in them at one time.
    pub(super) fn steps_of_collectives(&self) -> Vec<Vec<WorkerStep>> {
        let step_of = |(worker, call): (usize, usize)| {
            let call = &self.callers[worker].calls[call];
            let step = (call.step_id as usize).checked_sub(1)?;
            (call.flow == Flow::Together).then_some(WorkerStep { worker, step })
        };
        let collectives = pair(&self.callers.iter().collect::<Vec<_>>(), &self.clocks);
        collectives.into_iter().map(|calls| calls.into_iter().filter_map(step_of).collect()).collect()
    }
}

/// `homes` gives each worker's host.
pub(super) fn set(hosts: &mut [Host], homes: &[usize], folded: &mut [Folded]) -> Alignment {
    // An earlier merge may have taken another host's clock as the common one.
    for host in hosts.iter_mut().filter(|host| host.clock_from_collectives) {
        (host.clock_offset_ns, host.clock_error_ns, host.clock_from_collectives) = (0, None, false);
    }
    let caller = |folded: &mut Folded| {
        let mut calls = std::mem::take(&mut folded.calls);
        calls.sort_by_key(|call| call.start_ns);
        Caller::new(calls, &folded.worker, &folded.info.job)
    };
    let callers: Vec<Caller> = folded.iter_mut().map(caller).collect();
    let pinged: Vec<Option<Clock>> = homes.iter().map(|&host| hosts[host].pinged_clock()).collect();
    let clocks = align(&callers.iter().collect::<Vec<_>>(), homes, &pinged);
    let several_hosts = homes.iter().any(|host| *host != homes[0]);
    for (&home, clock) in homes.iter().zip(&clocks) {
        let host = &mut hosts[home];
        if let Some(clock) = clock.filter(|_| several_hosts && host.clock_error_ns.is_none()) {
            (host.clock_offset_ns, host.clock_error_ns) = (clock.offset_ns, Some(clock.error_ns));
            host.clock_from_collectives = true;
        }
    }
    Alignment { callers, clocks }
}
