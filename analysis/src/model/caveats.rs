//! What limits the split of a job's steps into parts.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, TimelineId, caveat::JobCaveat};

use super::{job::Job, timeline::Timeline};
use crate::words;

const SHOWN_KERNEL_BYTES: usize = 80;
/// Workers that lost different steps each get a caveat of their own, up to this many. More share one.
const MOST_LOSS_CAVEATS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CallCount {
    pub(crate) unmatched: usize,
    pub(crate) all: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RankCount {
    /// Those that have a trace here.
    pub(crate) present: usize,
    /// Those that the job is known to have.
    pub(crate) all: i64,
}

fn has_unmatched_call_in_a_step(timeline: &Timeline) -> bool {
    timeline.steps.iter().flat_map(|step| step.calls()).any(|call| timeline.timings[call].collective.is_none())
}

impl Job<'_> {
    pub(crate) fn call_count(&self) -> CallCount {
        let timings = || self.timelines.iter().flat_map(|timeline| &timeline.timings);
        CallCount { unmatched: timings().filter(|timing| timing.collective.is_none()).count(), all: timings().count() }
    }

    /// None if no rank is known to be absent.
    pub(crate) fn absent_ranks(&self) -> Option<RankCount> {
        let workers = self.workers_of(self.participants());
        let infos = workers.iter().map(|&worker| self.profile.info(worker));
        let all = infos.filter_map(|info| info.world_size.max(info.rank.map(|rank| rank.saturating_add(1)))).max()?;
        (all > workers.len() as i64).then_some(RankCount { present: workers.len(), all })
    }

    fn device_event_losses(&self) -> Vec<JobCaveat> {
        let mut by_steps = BTreeMap::<Vec<i64>, Vec<TimelineId>>::new();
        for id in self.timeline_ids().filter(|&id| self.timelines[id].lacks_device_events()) {
            let lost = self.timelines[id].steps.iter().filter(|step| step.lacks_device_events);
            by_steps.entry(lost.map(|step| step.number).collect()).or_default().push(id);
        }
        if by_steps.len() > MOST_LOSS_CAVEATS {
            by_steps =
                [(by_steps.keys().flatten().copied().collect(), by_steps.into_values().flatten().collect())].into();
        }
        let caveat = |(mut steps, timelines): (Vec<i64>, Vec<TimelineId>)| {
            steps.sort_unstable();
            steps.dedup();
            JobCaveat::StepsLackDeviceEvents { who: self.who(&timelines).to_string(), steps }
        };
        by_steps.into_iter().map(caveat).collect()
    }

    pub(crate) fn caveats(&self) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        let absent = self.absent_ranks();
        if let Some(RankCount { present, all }) = absent {
            caveats.push(JobCaveat::AbsentRanks { present, all });
        }
        // Of one rank among many, it goes without saying that no call has a match.
        let is_lone_rank = absent.is_some() && self.timelines.len() == 1;
        if !is_lone_rank && self.timelines.iter().any(has_unmatched_call_in_a_step) {
            let CallCount { unmatched, all } = self.call_count();
            caveats.push(JobCaveat::UnmatchedCalls { unmatched, all });
        }
        caveats.extend(self.device_event_losses());
        if !self.hidden_collectives.is_empty() {
            let kernels = self.hidden_collectives.iter().map(|&op| words::short(self.op_names[op], SHOWN_KERNEL_BYTES));
            caveats.push(JobCaveat::InferredCommunication { kernels: kernels.collect() });
        }
        if self.has_untraced_waits {
            caveats.push(JobCaveat::UntracedWaits);
        }
        let on_hosts = self.host_caveats.iter().map(|(caveat, hosts)| {
            Caveat::on_hosts(hosts.iter().map(|&host| &self.profile.summary.hosts[host].name), caveat.clone())
        });
        caveats.into_iter().map(Caveat::from).chain(on_hosts).collect()
    }
}
