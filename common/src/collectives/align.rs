//! Clock offsets from the ends of collectives, which come at about one instant on all members.
//!
//! Steps repeat, so a clock that is off by whole steps fits nearly as well as the true one. What is known beforehand
//! (pings, a shared host, sequence and step numbers) therefore proposes offsets, and a search must beat those clearly.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, VecDeque},
};

use foldhash::HashMap;

use super::{Call, Caller, Channel, Flow};

/// Ends that agree better than this are no further evidence, and no error is claimed to be smaller.
const RESOLUTION_NS: i64 = 20_000;
/// An end counts for an offset when it is nearer to a partner's than this part of the time between calls.
const NEAR: f64 = 0.125;
const SAMPLED_ENDS: usize = 48;
const SEARCHED_OFFSETS: usize = 400;
/// How many others a worker is compared with before it is given up. Trying every pair would take minutes on a thousand.
const MOST_TRIES: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clock {
    /// The worker's clock less the common one.
    pub offset_ns: i64,
    pub error_ns: i64,
}

/// One channel's calls on the worker to be placed, and on one that has its place.
struct Shared<'a> {
    ours: Vec<&'a Call>,
    theirs: Vec<&'a Call>,
    their_ends: Vec<i64>,
    numbered: bool,
    spacing: f64,
}

struct Link<'a> {
    channels: Vec<Shared<'a>>,
    /// Some of our ends, each with its channel's index.
    sample: Vec<(usize, i64)>,
}

fn median(mut values: Vec<i64>) -> Option<i64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

impl<'a> Link<'a> {
    fn new(ours: &'a Caller, theirs: &'a Caller, is_used: &dyn Fn(&Channel) -> bool) -> Self {
        let their_lists: HashMap<&Channel, Vec<usize>> =
            theirs.channels.iter().map(|channel| &**channel).zip(theirs.by_channel()).collect();
        let shared = ours.channels.iter().zip(ours.by_channel()).filter_map(|(channel, our_list)| {
            let their_list = their_lists.get(&**channel).filter(|_| is_used(channel))?;
            let mut their_ends: Vec<i64> = their_list.iter().map(|&call| theirs.calls[call].end_ns).collect();
            their_ends.sort_unstable();
            let reach = their_ends[their_ends.len() - 1] - their_ends[0];
            Some(Shared {
                numbered: ours.numbers_apart(&our_list) && theirs.numbers_apart(their_list),
                ours: our_list.iter().map(|&call| &ours.calls[call]).collect(),
                theirs: their_list.iter().map(|&call| &theirs.calls[call]).collect(),
                spacing: if reach > 0 { reach as f64 / (their_ends.len() - 1) as f64 } else { 1e8 },
                their_ends,
            })
        });
        let channels: Vec<Shared> = shared.collect();
        let ends = channels.iter().enumerate().flat_map(|(at, of)| of.ours.iter().map(move |call| (at, call.end_ns)));
        let sample = ends.clone().step_by(ends.count().div_ceil(SAMPLED_ENDS).max(1)).collect();
        Self { channels, sample }
    }

    /// For each sampled end that has a partner near it under this offset: how far off it is, and the calls' spacing.
    fn misses(&self, offset: i64) -> impl Iterator<Item = (i64, f64)> {
        self.sample.iter().filter_map(move |&(channel, end)| {
            let (Shared { their_ends, spacing, .. }, end) = (&self.channels[channel], end.saturating_sub(offset));
            let at = their_ends.partition_point(|&theirs| theirs < end);
            let around = &their_ends[at.saturating_sub(1)..their_ends.len().min(at + 1)];
            let miss =
                around.iter().map(|&theirs| end.saturating_sub(theirs)).min_by_key(|miss| miss.unsigned_abs())?;
            ((miss as f64).abs() < NEAR * spacing).then_some((miss, *spacing))
        })
    }

    /// The best offset near this one, and how unlikely so good a fit is by chance, as a logarithm.
    fn fit(&self, offset: i64) -> (i64, f64) {
        let offset = offset.saturating_add(median(self.misses(offset).map(|miss| miss.0).collect()).unwrap_or(0));
        let odds = |(miss, spacing): (i64, f64)| (NEAR * spacing / (miss.abs() + RESOLUTION_NS) as f64).ln().max(0.0);
        (offset, self.misses(offset).map(odds).sum())
    }

    /// The offset if calls of equal keys are the same, provided that most of them then overlap as they must.
    fn offset_by(&self, key: impl Fn(&Shared, &Call, bool) -> Option<i64>) -> Option<i64> {
        let mut pairs = Vec::new();
        for channel in &self.channels {
            let mut waiting = HashMap::<i64, VecDeque<&Call>>::default();
            for (key, call) in channel.theirs.iter().filter_map(|call| Some((key(channel, call, false)?, call))) {
                waiting.entry(key).or_default().push_back(call);
            }
            let partner = |&call| Some((call, waiting.get_mut(&key(channel, call, true)?)?.pop_front()?));
            pairs.extend(channel.ours.iter().filter_map(partner));
        }
        let offset = median(pairs.iter().map(|(ours, theirs)| ours.end_ns - theirs.end_ns).collect())?;
        let overlap = |(ours, theirs): &&(&Call, &Call)| {
            ours.start_ns.saturating_sub(offset) <= theirs.end_ns.saturating_add(RESOLUTION_NS)
                && theirs.start_ns <= ours.end_ns.saturating_sub(offset).saturating_add(RESOLUTION_NS)
        };
        (5 * pairs.iter().filter(overlap).count() >= 3 * pairs.len()).then_some(offset)
    }

    /// Tries each of their ends for a few of ours.
    fn search(&self, around: i64) -> Vec<(i64, f64)> {
        let anchors = [1, 3, 5].map(|sixth| self.sample[self.sample.len() * sixth / 6]);
        let offsets = anchors.into_iter().flat_map(|(channel, end)| {
            let ends = &self.channels[channel].their_ends;
            let nearest = ends.partition_point(|&theirs| theirs < end.saturating_sub(around));
            let first = nearest.saturating_sub(SEARCHED_OFFSETS / 2);
            ends.iter().skip(first).take(SEARCHED_OFFSETS).map(move |theirs| end - theirs)
        });
        let enough = (self.sample.len() / 4).max(4);
        offsets.map(|offset| self.fit(offset)).filter(|fit| self.misses(fit.0).count() >= enough).collect()
    }

    /// How far the ends of one collective lie apart under this offset, leaving out the odd one.
    fn error(&self, offset: i64) -> Option<i64> {
        let mut misses: Vec<i64> = self.misses(offset).map(|miss| miss.0.abs()).collect();
        misses.sort_unstable();
        let usual = 10 * misses.get(misses.len().checked_sub(1)? / 2)? + RESOLUTION_NS;
        misses.into_iter().rfind(|&miss| miss <= usual).map(|miss| miss + RESOLUTION_NS)
    }
}

/// Our clock less theirs. `expected` is what pings or a shared host say of that.
fn relate(ours: &Caller, theirs: &Caller, expected: Option<i64>, is_used: &dyn Fn(&Channel) -> bool) -> Option<Clock> {
    let link = Link::new(ours, theirs, is_used);
    if link.sample.is_empty() {
        return None;
    }
    let by_step = |from_job: bool| {
        link.offset_by(|_, call, is_ours| {
            let step = if is_ours { ours } else { theirs }.steps.get(call.step.step()?)?;
            (step.1 == from_job).then_some(step.0)
        })
    };
    let by_sequence = link.offset_by(|channel, call, _| channel.numbered.then_some(call.sequence));
    let as_they_are = Some(0).filter(|_| link.misses(0).count() * 4 >= link.sample.len());
    let proposals =
        [(expected, 3.0), (by_sequence, 3.0), (by_step(true), 3.0), (by_step(false), 1.5), (as_they_are, 1.5)];
    let weighed = proposals.into_iter().filter_map(|(offset, weight)| {
        let (offset, odds) = link.fit(offset?);
        Some((offset, odds * weight, weight))
    });
    let proposed = weighed.rev().max_by(|a, b| a.1.total_cmp(&b.1));
    let (mut offset, mut doubt) = (proposed.map(|best| best.0), 0);
    let is_sure = proposed.is_some_and(|(offset, _, weight)| {
        let exact = link.misses(offset).filter(|miss| miss.0.abs() < RESOLUTION_NS).count();
        2 * if weight > 2.0 { link.misses(offset).count() } else { exact } > link.sample.len()
    });
    if !is_sure {
        let found = link.search(offset.unwrap_or(0));
        let best = found.iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.abs().cmp(&a.0.abs())));
        if let Some(&(best, odds)) = best.filter(|best| best.1 > proposed.map_or(0.0, |best| best.1) + 8.0) {
            let rivals = found.iter().filter(|rival| rival.1 > odds - 3.0);
            (offset, doubt) = (Some(best), rivals.map(|rival| rival.0.saturating_sub(best).abs()).max().unwrap_or(0));
        }
    }
    let offset = offset?;
    let error = link.error(offset).or(link.channels.first().map(|channel| channel.spacing as i64 / 2))?;
    let expected = expected.unwrap_or(0);
    let offset_ns = if offset.abs_diff(expected) <= error as u64 { expected } else { offset };
    Some(Clock { offset_ns, error_ns: (error + (offset_ns - offset).abs()).saturating_add(doubt) })
}

/// Each worker's clock, where it shares collectives with another or was `measured`. `hosts` gives each worker's host.
/// The common clock is that of the measurements, or else that of the first worker.
pub fn align(callers: &[&Caller], hosts: &[usize], measured: &[Option<Clock>]) -> Vec<Option<Clock>> {
    // Each channel's workers, and whether a member may end well before the others, as a buffered send does.
    let mut channels = HashMap::<&Channel, (Vec<usize>, bool)>::default();
    for (worker, caller) in callers.iter().enumerate() {
        for (channel, calls) in caller.channels.iter().zip(caller.by_channel()) {
            let call = &caller.calls[calls[0]];
            if call.flow != Flow::Rooted {
                let is_loose = call.is_pairwise() && !(call.on_device && call.sequence != 0);
                channels.entry(channel).or_insert((Vec::new(), is_loose)).0.push(worker);
            }
        }
    }
    // The ends of a small group agree best, so those are used first.
    let looseness = |channel: &Channel| channels.get(channel).map(|(workers, is_loose)| (*is_loose, workers.len()));
    let (mut clocks, mut host_offsets) = (vec![None::<Clock>; callers.len()], HashMap::<usize, i64>::default());
    let mut roots: Vec<usize> = (0..callers.len()).collect();
    roots.sort_by_key(|&worker| measured[worker].is_none());
    let mut tries = vec![0; callers.len()];
    for root in roots {
        if clocks[root].is_some() {
            continue;
        }
        let own = Clock { offset_ns: host_offsets.get(&hosts[root]).copied().unwrap_or(0), error_ns: 0 };
        clocks[root] = measured[root].or(Some(own));
        let (mut placed, mut count, mut links) = (vec![root], 0, BinaryHeap::new());
        loop {
            for worker in placed.drain(..) {
                host_offsets.entry(hosts[worker]).or_insert(clocks[worker].map_or(0, |clock| clock.offset_ns));
                let levels: BTreeSet<_> = callers[worker].channels.iter().filter_map(|it| looseness(it)).collect();
                links.extend(levels.into_iter().map(|level| Reverse((level, count, worker))));
                count += 1;
            }
            let Some(Reverse((level, _, known))) = links.pop() else { break };
            let Some(base) = clocks[known] else { continue };
            let is_used = |channel: &Channel| looseness(channel).is_some_and(|it| it <= level);
            let used = callers[known].channels.iter().filter(|channel| looseness(channel) == Some(level));
            let near = used.flat_map(|channel| &channels[&**channel].0).copied();
            let near: BTreeSet<usize> = near.filter(|&it| clocks[it].is_none() && tries[it] < MOST_TRIES).collect();
            for worker in near {
                tries[worker] += 1;
                let expected = host_offsets.get(&hosts[worker]).copied().or(measured[worker].map(|it| it.offset_ns));
                let expected = expected.map(|offset| offset.saturating_sub(base.offset_ns));
                if let Some(clock) = relate(callers[worker], callers[known], expected, &is_used) {
                    let offset_ns = base.offset_ns.saturating_add(clock.offset_ns);
                    clocks[worker] = Some(Clock { offset_ns, error_ns: base.error_ns.saturating_add(clock.error_ns) });
                    host_offsets.entry(hosts[worker]).or_insert(offset_ns);
                    placed.push(worker);
                }
            }
        }
        if count == 1 && measured[root].is_none() {
            clocks[root] = None;
        }
    }
    clocks
}
