//! The job as a whole: every worker's steps on one clock, joined by their collectives.

mod activity;
mod background;
mod bands;
mod device;
mod fragments;
mod layers;
mod reading;
mod step;
mod untraced;

pub(crate) use activity::Activity;
pub(crate) use bands::{Band, coarsen};
use fleetprof_common::{
    NO_MARKERS, Profile,
    collectives::{self, Clock, Flow, Meeting},
    phrase,
};
use foldhash::HashMap;
pub(crate) use fragments::Class;
use fragments::{Fragment, length, union, within};
use rayon::prelude::*;
pub(crate) use step::{Act, Key, StepActivity, Work};

use crate::QueryError;

/// How a call's duration divides. One that met no other is all transfer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) meeting: Option<usize>,
    /// False for a call that ended before the last member came, as a buffered send does.
    pub(crate) waits_for_all: bool,
    pub(crate) transfer_ns: i64,
}

/// One step of one worker. The parts add up to its duration.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Parts(pub(crate) [i64; 5]);

impl Parts {
    pub(crate) const NAMES: [&str; 5] = ["compute", "input", "transfer", "wait", "idle"];
}

pub(crate) struct Job<'a> {
    pub(crate) profile: &'a Profile,
    /// The workers that recorded anything.
    pub(crate) workers: Vec<Activity>,
    /// The names of all workers' nodes. The first is empty.
    pub(crate) ops: Vec<&'a str>,
    /// The rest are by place in `workers`.
    pub(crate) clocks: Vec<Option<Clock>>,
    pub(crate) meetings: Vec<Meeting>,
    /// Then by call.
    pub(crate) timings: Vec<Vec<Timing>>,
    /// Then by step.
    pub(crate) parts: Vec<Vec<Parts>>,
    has_untraced_waits: bool,
}

impl<'a> Job<'a> {
    pub(crate) fn read(profile: &'a Profile, tool: &str) -> Result<Self, QueryError> {
        Self::read_as(profile, tool, false)
    }

    /// Also keeps what [`Self::bands`] needs.
    pub(crate) fn read_for_drawing(profile: &'a Profile) -> Result<Self, QueryError> {
        Self::read_as(profile, "a page", true)
    }

    fn read_as(profile: &'a Profile, tool: &str, with_bands: bool) -> Result<Self, QueryError> {
        if !profile.is_folder() {
            return Err(QueryError::needs_folder(tool));
        }
        let (mut ops, mut ids) = (vec![""], HashMap::<&str, u32>::default());
        let recorded = (0..profile.workers.len()).filter(|&worker| profile.info(worker).events > 0);
        let nodes = recorded.map(|worker| {
            let names = profile.workers[worker].nodes.iter().map(|node| node.definition.name.as_str());
            let id = |name| *ids.entry(name).or_insert_with(|| (ops.push(name), ops.len() as u32 - 1).1);
            (worker, names.map(id).collect())
        });
        let nodes: Vec<(usize, Vec<u32>)> = nodes.collect();
        let workers = nodes.par_iter().map(|(worker, ops)| Activity::of(profile, *worker, ops, with_bands));
        let workers = workers.collect::<Result<Vec<_>, _>>()?;

        let callers: Vec<_> = workers.iter().map(|it| &it.caller).collect();
        let hosts: Vec<usize> = workers.iter().map(|it| profile.workers[it.worker].host).collect();
        let pinged: Vec<_> = hosts.iter().map(|&host| profile.summary.hosts[host].pinged_clock()).collect();
        let clocks = collectives::align(&callers, &hosts, &pinged);
        let meetings = collectives::pair(&callers, &clocks);
        let mut job = Self {
            profile,
            workers,
            ops,
            clocks,
            meetings,
            timings: Vec::new(),
            parts: Vec::new(),
            has_untraced_waits: false,
        };
        job.has_untraced_waits = untraced::find_waits(&mut job);
        job.timings = job.time_calls();
        job.parts = job.workers.par_iter().zip(&job.timings).map(|(worker, timings)| split(worker, timings)).collect();
        Ok(job)
    }

    /// What to take from a worker's times to have them on the common clock.
    pub(crate) fn offset_ns(&self, worker: usize) -> i64 {
        self.clocks[worker].map_or(0, |clock| clock.offset_ns)
    }

    /// A call's start and end on the common clock.
    pub(crate) fn reach(&self, (worker, call): (usize, usize)) -> (i64, i64) {
        let (call, offset) = (&self.workers[worker].caller.calls[call], self.offset_ns(worker));
        (call.start_ns.saturating_sub(offset), call.end_ns.saturating_sub(offset))
    }

    /// The end of a worker's last work, on the common clock.
    pub(crate) fn last_seen_ns(&self, worker: usize) -> i64 {
        self.workers[worker].last_work_ns.saturating_sub(self.offset_ns(worker))
    }

    fn time_calls(&self) -> Vec<Vec<Timing>> {
        let alone = |call: &collectives::Call| Timing {
            meeting: None,
            waits_for_all: false,
            transfer_ns: call.end_ns - call.start_ns,
        };
        let mut timings: Vec<Vec<Timing>> =
            self.workers.iter().map(|it| it.caller.calls.iter().map(alone).collect()).collect();
        for (index, meeting) in self.meetings.iter().enumerate() {
            let mut starts: Vec<i64> = meeting.iter().map(|&member| self.reach(member).0).collect();
            starts.sort_unstable();
            let last = starts[starts.len() - 1];
            for &(worker, call) in meeting {
                let (start, end) = self.reach((worker, call));
                let flow = self.workers[worker].caller.calls[call].flow;
                // A call that ends just before the last start was held by it all the same: the clocks are a little off.
                let waits_for_all =
                    matches!(flow, Flow::Together | Flow::Receive) || last.saturating_sub(end) <= (end - start) / 20;
                let began = if waits_for_all { last } else { starts[starts.partition_point(|&it| it <= end) - 1] };
                timings[worker][call] =
                    Timing { meeting: Some(index), waits_for_all, transfer_ns: end.saturating_sub(began).max(0) };
            }
        }
        timings
    }

    pub(crate) fn is_inferred(&self) -> bool {
        self.workers
            .iter()
            .flat_map(|it| &self.profile.info(it.worker).caveats)
            .any(|caveat| caveat.starts_with(NO_MARKERS))
    }

    /// The number of calls that met no other, and of all calls.
    pub(crate) fn unmatched(&self) -> (usize, usize) {
        let all = self.timings.iter().flatten();
        (all.clone().filter(|timing| timing.meeting.is_none()).count(), all.count())
    }

    /// How many of the job's ranks have a trace here, and how many it is known to have, if some are absent.
    pub(crate) fn absent_ranks(&self) -> Option<(usize, i64)> {
        let infos = || self.workers.iter().map(|it| self.profile.info(it.worker));
        let known =
            infos().filter_map(|info| info.world_size.max(info.rank.map(|rank| rank.saturating_add(1)))).max()?;
        (known > self.workers.len() as i64).then_some((self.workers.len(), known))
    }

    /// What limits the split of steps into parts.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if let Some((here, all)) = self.absent_ranks() {
            caveats.push(format!(
                "The profile has {here} of the job's {all} ranks. Waiting for the others counts as transfer, and any of them may be the slow one."
            ));
        }
        if let (alone @ 1.., all) = self.unmatched()
            && (self.workers.len() > 1 || caveats.is_empty())
            && self.timings.iter().zip(&self.workers).any(|(timings, worker)| {
                let marks = worker.steps.iter().flat_map(|step| &step.marks);
                marks.into_iter().any(|mark| timings[mark.call].meeting.is_none())
            })
        {
            caveats.push(format!(
                "{alone} of {all} collective calls match none on another worker, so all their time counts as transfer."
            ));
        }
        if self.has_untraced_waits {
            caveats.push("Some gaps end at one instant on several workers. They count as waits in a collective that was not traced.".into());
        }
        let hosts_where = |test: &dyn Fn(&Activity) -> bool| {
            let mut hosts: Vec<&str> =
                self.workers.iter().filter(|it| test(it)).map(|it| &*self.profile.host_of(it.worker).name).collect();
            hosts.dedup();
            (!hosts.is_empty()).then(|| phrase::list(hosts, 5))
        };
        caveats.extend(hosts_where(&|it| it.has_background).map(|hosts| {
            format!("{hosts}: A thread ran collectives beside the training loop, as for a background checkpoint. Its time is left out of the steps.")
        }));
        caveats.extend(hosts_where(&|it| it.moved_servers).map(|hosts| {
            format!("{hosts}: A server's clock is far off and was not measured, so its ops are taken to start with each step.")
        }));
        caveats.extend(
            hosts_where(&|it| it.device.is_some_and(|time| time.devices > 1)).map(|hosts| {
                format!("{hosts}: A worker has several devices, and counts as busy while any of them is.")
            }),
        );
        caveats
    }
}

/// When any of the worker's calls was moving data, by its own clock.
fn transfers(worker: &Activity, timings: &[Timing]) -> Vec<Fragment> {
    let calls = worker.caller.calls.iter().zip(timings);
    union(calls.map(|(call, it)| (call.end_ns - it.transfer_ns, call.end_ns)), Class::Collective)
}

fn split(worker: &Activity, timings: &[Timing]) -> Vec<Parts> {
    let transfers = transfers(worker, timings);
    // Untraced time before the first op is input as far as every step has it. The first step may lack it.
    let mut leads: Vec<i64> = worker.steps.iter().map(|step| step.sum(Class::Lead)).collect();
    leads.sort_unstable();
    let usual_lead = leads.get((leads.len() / 4).max(usize::from(leads.len() > 1))).copied().unwrap_or(0);
    let parts = worker.steps.iter().map(|step| {
        let moving = length(step.exposed.iter().flat_map(|&(start, end)| within(&transfers, start, end)));
        let lead = step.sum(Class::Lead);
        let compute = step.sum(Class::Compute) + if worker.device.is_none() { step.sum(Class::Host) } else { 0 };
        let input =
            step.sum(Class::Input) + if lead <= usual_lead.saturating_add(usual_lead / 2) { lead } else { usual_lead };
        let transfer = moving + step.sum(Class::Copy) + step.sum(Class::Fetch);
        let wait = step.sum(Class::Collective) - moving + step.sum(Class::Server) + step.untraced_wait_ns();
        Parts([compute, input, transfer, wait, step.duration_ns - compute - input - transfer - wait])
    });
    parts.collect()
}
