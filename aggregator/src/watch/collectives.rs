//! What the ranks' counts of collectives say of a job that has stopped: which call they wait in, and who has not made it.

use std::{collections::BTreeMap, fmt};

use fleetprof_proto::v1::GroupProgress;

use super::worker::{Presence, Worker};

/// A call that some worker has made and that has not finished.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Call {
    /// Empty where no flight recorder tells it.
    name: String,
    /// None for a send or a receive.
    number: Option<u64>,
    group: String,
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = if self.name.is_empty() { "collective" } else { &self.name };
        match self.number {
            Some(number) => write!(out, "{name} number {number} of group {}", self.group),
            None => write!(out, "{name} of group {}", self.group),
        }
    }
}

/// One worker's part in them.
#[derive(Debug, Clone, Default)]
pub(super) struct Standing {
    pub(super) waits_in: Option<Call>,
    /// One that others wait in, and that it has not made.
    pub(super) has_not_called: Option<Call>,
}

#[derive(Default)]
pub(super) struct Counts {
    /// In the order of the workers.
    pub(super) standings: Vec<Standing>,
    /// A collective that every member has enqueued.
    pub(super) complete: Option<Call>,
    /// Two different collectives that members of one group made in the same turn.
    pub(super) mismatch: Option<[Call; 2]>,
}

struct Member<'a> {
    place: usize,
    progress: &'a GroupProgress,
}

/// The oldest call that this member waits in. With no recorder, that is the first which some other has not made.
fn unfinished(progress: &GroupProgress, fewest_enqueued: u64) -> Option<Call> {
    let group = progress.name.clone();
    if progress.is_recorded {
        return progress.unfinished.as_ref().map(|call| Call { name: call.name.clone(), number: call.number, group });
    }
    (progress.enqueued > fewest_enqueued).then(|| Call {
        name: String::new(),
        number: Some(fewest_enqueued + 1),
        group,
    })
}

impl Counts {
    pub(super) fn of(workers: &[&Worker]) -> Self {
        let mut groups = BTreeMap::<u32, Vec<Member>>::new();
        // What a silent worker last said may no longer hold.
        for (place, worker) in workers.iter().enumerate().filter(|(_, worker)| worker.presence == Presence::Answers) {
            for progress in &worker.heartbeat.groups {
                groups.entry(progress.key).or_default().push(Member { place, progress });
            }
        }
        let mut counts = Self { standings: vec![Standing::default(); workers.len()], ..Self::default() };
        groups.values().for_each(|members| counts.add_group(members));
        counts
    }

    fn add_group(&mut self, members: &[Member]) {
        let fewest_enqueued = members.iter().map(|member| member.progress.enqueued).min().unwrap_or(0);
        let mut collectives = Vec::new();
        for member in members {
            let Some(call) = unfinished(member.progress, fewest_enqueued) else { continue };
            self.standings[member.place].waits_in.get_or_insert(call.clone());
            collectives.extend(call.number.map(|_| call));
        }
        let Some(oldest) = collectives.iter().min_by_key(|call| call.number) else { return };
        for absent in members.iter().filter(|member| Some(member.progress.enqueued) < oldest.number) {
            self.standings[absent.place].has_not_called.get_or_insert(oldest.clone());
        }
        if let Some(other) = collectives.iter().find(|call| call.number == oldest.number && call.name != oldest.name) {
            self.mismatch = Some([oldest.clone(), other.clone()]);
        }
        let has_heard_all = members.iter().all(|member| member.progress.size as usize == members.len());
        if has_heard_all && Some(fewest_enqueued) >= oldest.number {
            self.complete = Some(oldest.clone());
        }
    }
}
