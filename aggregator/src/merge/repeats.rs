//! Workers that a merge of files read twice, from inputs whose bytes differ: a trace and a session made from it, or a
//! trace and a copy that an editor or `jq` saved.

use foldhash::{HashMap, HashMapExt};

use super::Folded;

/// Who a worker is. Where there is a rank, the name is only that of a file.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Rank(i64),
    Name(String),
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct StepFacts {
    number: i64,
    start_ns: i64,
    end_ns: i64,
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
            start_ns: step.start_ns,
            end_ns: step.end_ns,
            events: step.events,
        });
        let mut steps: Vec<StepFacts> = facts.collect();
        steps.sort_unstable();
        // A second worker of one name on one host is called `name#2`.
        let name = folded.info.name.rsplit_once('#').filter(|(_, copy)| copy.parse::<u32>().is_ok());
        let name = name.map_or(folded.info.name.as_str(), |(name, _)| name);
        let identity = folded.identity.rank.map_or_else(|| Identity::Name(name.into()), Identity::Rank);
        steps.iter().any(|step| step.start_ns > 0).then(|| Self { host: folded.host.clone(), identity, steps })
    }
}

/// Removes and returns each worker that repeats an earlier one. The one that stays gets a caveat that says so.
pub fn take_repeated_workers(folded: &mut Vec<Folded>) -> Vec<Folded> {
    let mut first_places = HashMap::new();
    let mut repeats = Vec::new();
    for worker in std::mem::take(folded) {
        let place =
            Fingerprint::of(&worker).map(|fingerprint| *first_places.entry(fingerprint).or_insert(folded.len()));
        match place.and_then(|place| folded.get_mut(place)) {
            Some(first) => {
                let caveat = format!("Worker {} repeats worker {}; it counts once.", worker.info.name, first.info.name);
                first.info.caveats.push(caveat);
                repeats.push(worker);
            }
            None => folded.push(worker),
        }
    }
    repeats
}
