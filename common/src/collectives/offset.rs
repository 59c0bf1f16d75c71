//! The offset between two timelines' clocks, from the ends of the collectives that they share.
//!
//! Steps repeat, so a clock that is off by whole steps fits nearly as well as the true one. What is known beforehand
//! (pings, a shared host, sequence and step numbers) therefore proposes offsets, and a search must beat those clearly.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{call::Call, channels::Series};
use crate::{HostTime, stats};

/// Ends that agree better than this are no further evidence, and no error is claimed to be smaller.
const RESOLUTION_NS: i64 = 20_000;
/// An end counts for an offset when it is nearer to a partner's than this part of the time between calls.
const NEAR: f64 = 0.125;
/// Stands for the time between calls where there is only one.
const LONE_SPACING_NS: f64 = 1e8;
const SAMPLED_ENDS: usize = 48;
const SEARCHED_OFFSETS: usize = 400;
/// Calls of equal numbers are the same ones only if this share of them overlap.
const LEAST_OVERLAPPING: f64 = 0.6;
/// An end that misses by this many times the median is an outlier, and no part of the error.
const OUTLIER_FACTOR: i64 = 10;
/// The score of a proposed offset is multiplied by how much it is trusted.
const TRUSTED: f64 = 3.0;
const PLAUSIBLE: f64 = 1.5;
/// A searched offset must score this much above every proposal. Those within the next of the best widen the error.
const WINNING_MARGIN: f64 = 8.0;
const RIVAL_MARGIN: f64 = 3.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Clock {
    /// The host's clock less the common one.
    pub offset_ns: i64,
    pub error_ns: i64,
}

/// One group's calls on the timeline to be placed, and on one that has its place.
pub(super) struct Shared<'a> {
    ours: &'a Series<'a>,
    theirs: &'a Series<'a>,
    /// Rising.
    their_ends: Vec<HostTime>,
    spacing_ns: f64,
}

/// How far one of our ends is from the nearest of theirs, and the usual time between those.
struct Miss {
    ns: i64,
    spacing_ns: f64,
}

#[derive(Clone, Copy)]
struct Fit {
    offset_ns: i64,
    /// How unlikely so good a fit is by chance, as a logarithm.
    score: f64,
}

struct Evidence<'a> {
    groups: &'a [Shared<'a>],
    /// Some of our ends, each with its group.
    sample: Vec<(&'a Shared<'a>, HostTime)>,
}

impl<'a> Shared<'a> {
    pub(super) fn new(ours: &'a Series<'a>, theirs: &'a Series<'a>) -> Self {
        let mut their_ends: Vec<HostTime> = theirs.calls().map(|call| call.end).collect();
        their_ends.sort_unstable();
        let intervals = their_ends.len() - 1;
        let length_ns = their_ends[intervals] - their_ends[0];
        let spacing_ns = if length_ns > 0 { length_ns as f64 / intervals as f64 } else { LONE_SPACING_NS };
        Self { ours, theirs, their_ends, spacing_ns }
    }
}

impl Evidence<'_> {
    /// One for each sampled end that has a partner near it under this offset.
    fn misses(&self, offset_ns: i64) -> impl Iterator<Item = Miss> {
        self.sample.iter().filter_map(move |&(group, end)| {
            let end = end - offset_ns;
            let next = group.their_ends.partition_point(|&theirs| theirs < end);
            let around = &group.their_ends[next.saturating_sub(1)..group.their_ends.len().min(next + 1)];
            let ns = around.iter().map(|&theirs| end - theirs).min_by_key(|ns| ns.unsigned_abs())?;
            ((ns as f64).abs() < NEAR * group.spacing_ns).then_some(Miss { ns, spacing_ns: group.spacing_ns })
        })
    }

    /// The best offset near this one.
    fn fit(&self, offset_ns: i64) -> Fit {
        let offset_ns = offset_ns.saturating_add(stats::median(self.misses(offset_ns).map(|miss| miss.ns)));
        let score = |miss: Miss| (NEAR * miss.spacing_ns / (miss.ns.abs() + RESOLUTION_NS) as f64).ln().max(0.0);
        Fit { offset_ns, score: self.misses(offset_ns).map(score).sum() }
    }

    /// The offset if calls of equal numbers are the same, provided that most of them then overlap as they must.
    fn offset_by(&self, number: impl Fn(&Shared, &Series, &Call) -> Option<i64>) -> Option<i64> {
        let mut pairs = Vec::new();
        for group in self.groups {
            let mut waiting = HashMap::<i64, VecDeque<&Call>>::default();
            for call in group.theirs.calls() {
                if let Some(number) = number(group, group.theirs, call) {
                    waiting.entry(number).or_default().push_back(call);
                }
            }
            let partner = |call| Some((call, waiting.get_mut(&number(group, group.ours, call)?)?.pop_front()?));
            pairs.extend(group.ours.calls().filter_map(partner));
        }
        let offset_ns = stats::median(pairs.iter().map(|(ours, theirs)| ours.end - theirs.end));
        let overlapping = pairs.iter().filter(|(ours, theirs)| {
            ours.start - offset_ns <= theirs.end + RESOLUTION_NS && theirs.start <= ours.end - offset_ns + RESOLUTION_NS
        });
        (!pairs.is_empty() && overlapping.count() as f64 >= LEAST_OVERLAPPING * pairs.len() as f64).then_some(offset_ns)
    }

    /// The best of the offsets that are known beforehand, and whether it fits so well that no search is needed.
    fn proposal(&self, expected_ns: Option<i64>) -> Option<(Fit, bool)> {
        let by_step = |from_job: bool| {
            self.offset_by(|_, series, call| {
                let step = series.caller.step_of(call)?;
                (step.from_job == from_job).then_some(step.local_number)
            })
        };
        let by_sequence = self
            .offset_by(|group, _, call| call.sequence.filter(|_| group.ours.is_numbered && group.theirs.is_numbered));
        let no_offset = (4 * self.misses(0).count() >= self.sample.len()).then_some(0);
        // Of equal scores, the last wins.
        let proposals = [
            (no_offset, PLAUSIBLE),
            (by_step(false), PLAUSIBLE),
            (by_step(true), TRUSTED),
            (by_sequence, TRUSTED),
            (expected_ns, TRUSTED),
        ];
        let weighed = proposals.into_iter().filter_map(|(offset_ns, trust)| {
            let fit = self.fit(offset_ns?);
            Some((Fit { score: fit.score * trust, ..fit }, trust))
        });
        let (best, trust) = weighed.max_by(|(a, _), (b, _)| a.score.total_cmp(&b.score))?;
        let hits = self.misses(best.offset_ns).filter(|miss| trust >= TRUSTED || miss.ns.abs() < RESOLUTION_NS);
        Some((best, 2 * hits.count() > self.sample.len()))
    }

    /// Tries each of their ends for three of ours. The error is how far the offsets that fit nearly as well are off.
    fn search(&self, proposed: Option<Fit>) -> Option<Clock> {
        let Fit { offset_ns: around_ns, score: to_beat } = proposed.unwrap_or(Fit { offset_ns: 0, score: 0.0 });
        let anchors = [1, 3, 5].map(|sixths| self.sample[self.sample.len() * sixths / 6]);
        let offsets = anchors.into_iter().flat_map(|(group, end)| {
            let nearest = group.their_ends.partition_point(|&theirs| theirs < end - around_ns);
            let first = nearest.saturating_sub(SEARCHED_OFFSETS / 2);
            group.their_ends.iter().skip(first).take(SEARCHED_OFFSETS).map(move |&theirs| end - theirs)
        });
        let least_hits = (self.sample.len() / 4).max(4);
        let fits = offsets.map(|offset_ns| self.fit(offset_ns));
        let fits: Vec<Fit> = fits.filter(|fit| self.misses(fit.offset_ns).count() >= least_hits).collect();
        let size = |fit: &Fit| fit.offset_ns.unsigned_abs();
        let best = fits.iter().max_by(|a, b| a.score.total_cmp(&b.score).then(size(b).cmp(&size(a))))?;
        let rivals = fits.iter().filter(|rival| rival.score > best.score - RIVAL_MARGIN);
        let error_ns = rivals.map(|rival| rival.offset_ns.saturating_sub(best.offset_ns).saturating_abs()).max()?;
        (best.score > to_beat + WINNING_MARGIN).then_some(Clock { offset_ns: best.offset_ns, error_ns })
    }

    /// How far the ends of one collective lie apart under this offset, leaving out the odd one.
    fn spread_ns(&self, offset_ns: i64) -> i64 {
        let misses = || self.misses(offset_ns).map(|miss| miss.ns.abs());
        let bound_ns = stats::median(misses()).saturating_mul(OUTLIER_FACTOR).saturating_add(RESOLUTION_NS);
        match misses().filter(|&ns| ns <= bound_ns).max() {
            Some(ns) => ns + RESOLUTION_NS,
            None => self.groups[0].spacing_ns as i64 / 2,
        }
    }
}

/// Our clock less theirs. `expected_ns` is what pings or a shared host say of that.
pub(super) fn relate<'a>(groups: &'a [Shared<'a>], expected_ns: Option<i64>) -> Option<Clock> {
    let ends = groups.iter().flat_map(|group| group.ours.calls().map(move |call| (group, call.end)));
    let sample: Vec<_> = ends.clone().step_by(ends.count().div_ceil(SAMPLED_ENDS).max(1)).collect();
    if sample.is_empty() {
        return None;
    }
    let evidence = Evidence { groups, sample };
    let exactly = |fit: Fit| Clock { offset_ns: fit.offset_ns, error_ns: 0 };
    let found = match evidence.proposal(expected_ns) {
        Some((fit, true)) => exactly(fit),
        Some((fit, false)) => evidence.search(Some(fit)).unwrap_or(exactly(fit)),
        None => evidence.search(None)?,
    };
    let spread_ns = evidence.spread_ns(found.offset_ns);
    // What the ends cannot tell from the expected offset is no reason to move a clock.
    let expected_ns = expected_ns.unwrap_or(0);
    let moved_ns = found.offset_ns.saturating_sub(expected_ns).saturating_abs();
    let error_ns = spread_ns.saturating_add(found.error_ns);
    Some(match moved_ns <= spread_ns {
        true => Clock { offset_ns: expected_ns, error_ns: error_ns.saturating_add(moved_ns) },
        false => Clock { offset_ns: found.offset_ns, error_ns },
    })
}
