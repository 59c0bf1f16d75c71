//! Gives hosts that were never pinged a clock offset, from their workers' collectives.

use super::Folded;
use crate::{
    Host,
    collectives::{Caller, Clock, Flow, align},
};

impl Host {
    /// Its clock, if pings measured it.
    pub fn pinged_clock(&self) -> Option<Clock> {
        let error_ns = self.clock_error_ns.filter(|_| !self.clock_from_collectives)?;
        Some(Clock { offset_ns: self.clock_offset_ns, error_ns })
    }
}

/// `homes` gives each worker's host. Returns each worker's offset, and by step when its last collective ended.
pub(super) fn set(hosts: &mut [Host], homes: &[usize], folded: &mut [Folded]) -> Vec<(Option<i64>, Vec<Option<i64>>)> {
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

    let last_ends = |(caller, folded): (&Caller, &Folded)| {
        let mut ends = vec![None; folded.worker.steps.len()];
        for call in caller.calls.iter().filter(|call| call.flow == Flow::Together && call.step_id > 0) {
            let end = &mut ends[call.step_id as usize - 1];
            *end = Some(call.end_ns).max(*end);
        }
        ends
    };
    let ends: Vec<Vec<Option<i64>>> = callers.iter().zip(&*folded).map(last_ends).collect();
    let all_meet = (ends.iter().zip(&clocks))
        .all(|(ends, clock)| ends.is_empty() || (clock.is_some() && ends.iter().any(Option::is_some)));
    let timing =
        |(clock, ends): (Option<Clock>, _)| (clock.map(|it| it.offset_ns), if all_meet { ends } else { Vec::new() });
    clocks.into_iter().zip(ends).map(timing).collect()
}
