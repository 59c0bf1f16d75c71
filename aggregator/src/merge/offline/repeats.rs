//! Workers that a merge of files read twice, from inputs whose bytes differ: a trace and a session made from it, or a
//! trace and a copy that an editor or `jq` saved.

use fleetprof_common::{HostTime, caveat::MergeCaveat};
use foldhash::HashMap;

use crate::merge::folded::Folded;

/// Who a worker is. Where there is a rank, the name is only that of a file.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Rank(i64),
    Name(String),
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct StepFacts {
    number: i64,
    start: HostTime,
    end: HostTime,
    events: u64,
}

/// No two runs of one worker begin and end their steps in the same nanoseconds.
#[derive(PartialEq, Eq, Hash)]
struct Fingerprint {
    host: String,
    identity: Identity,
    steps: Vec<StepFacts>,
}

impl Fingerprint {
    /// None for a worker with no times, which cannot be told from another.
    fn of(folded: &Folded) -> Option<Self> {
        let facts = folded.worker.steps.iter().map(|step| StepFacts {
            number: step.local_number,
            start: step.start,
            end: step.end,
            events: step.events,
        });
        let mut steps: Vec<StepFacts> = facts.collect();
        steps.sort_unstable();
        // A second worker of one name on one host is called `name#2`.
        let name = folded.info.name.rsplit_once('#').filter(|(_, copy)| copy.parse::<u32>().is_ok());
        let name = name.map_or(folded.info.name.as_str(), |(name, _)| name);
        let identity = folded.identity.rank.map_or_else(|| Identity::Name(name.into()), Identity::Rank);
        steps.iter().any(|step| step.start.is_known()).then(|| Self { host: folded.host.clone(), identity, steps })
    }
}

/// Removes and returns each worker that repeats an earlier one. The one that stays gets a caveat that says so.
pub(super) fn take<T>(workers: &mut Vec<T>, folded_of: fn(&mut T) -> &mut Folded) -> Vec<T> {
    let mut first_places = HashMap::default();
    let mut repeats = Vec::new();
    for mut worker in std::mem::take(workers) {
        let next_place = workers.len();
        let place = Fingerprint::of(folded_of(&mut worker)).map(|it| *first_places.entry(it).or_insert(next_place));
        match place.and_then(|place| workers.get_mut(place)) {
            Some(first) => {
                let first = &mut folded_of(first).info;
                let repeat = folded_of(&mut worker).info.name.clone();
                first.caveats.push(MergeCaveat::RepeatedWorker { repeat, kept: first.name.clone() }.into());
                repeats.push(worker);
            }
            None => workers.push(worker),
        }
    }
    repeats
}
