//! Tells apart the groups that share a channel: siblings of one name, and groups that the trace does not name.
//!
//! The members of a group end each call together, so the intervals between their ends are equal. Those of two groups
//! differ by the noise in their work. Intervals need no common clock, so this can come before clocks are aligned.
//!
//! A large group may be split too, since its calls end closer together within a host than across hosts. The alignment
//! and the matching both join such parts again.

use super::{call::Flow, channels::Series};
use crate::{CallId, HostTime, stats};

/// A series is known by about this many ends in a step, and by this many in all.
const ENDS_IN_A_STEP: usize = 8;
const MOST_ENDS: usize = 64;
/// Fewer intervals than this tell nothing.
const LEAST_INTERVALS: usize = 3;
/// Two series are of one group if this share of their intervals agree.
const AGREEING_SHARE: f64 = 0.75;
/// Intervals agree if they differ by at most this many times what they do between the closest of series, or this much.
const TOLERANCE_FACTOR: i64 = 4;
const LEAST_TOLERANCE_NS: i64 = 10_000;
/// The closest partner is sought for this many series.
const PROBES: usize = 5;
/// A call that crosses the groups is sought among this many at the start of a step.
const MOST_ORDINALS: usize = 512;

/// Where a call stands in the job's program. It is the same for all members of a collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    step: i64,
    calls_in_step: usize,
    ordinal: usize,
}

/// A sample of a series' ends, by rising position.
struct Ends(Vec<(Position, HostTime)>);

impl Ends {
    fn of(series: &Series) -> Self {
        let calls: Vec<_> = series.calls().collect();
        let mut ends = Vec::new();
        for in_step in calls.chunk_by(|a, b| a.step == b.step) {
            let Some(step) = series.caller.step_of(in_step[0]) else { continue };
            let calls_in_step = in_step.len();
            for (ordinal, call) in in_step.iter().enumerate().step_by(calls_in_step.div_ceil(ENDS_IN_A_STEP)) {
                ends.push((Position { step: step.local_number, calls_in_step, ordinal }, call.end));
            }
            if ends.len() >= MOST_ENDS {
                break;
            }
        }
        ends.sort_unstable();
        Self(ends)
    }

    /// By how much each interval between two ends differs from the other series' interval between the same calls.
    fn differences(&self, other: &Self) -> impl Iterator<Item = i64> {
        let mut theirs = other.0.iter().peekable();
        let mut last_lag_ns = None;
        self.0.iter().filter_map(move |(position, end)| {
            while theirs.next_if(|(their_position, _)| their_position < position).is_some() {}
            let (_, their_end) = theirs.next_if(|(their_position, _)| their_position == position)?;
            let lag_ns = *end - *their_end;
            Some(lag_ns.saturating_sub(last_lag_ns.replace(lag_ns)?).saturating_abs())
        })
    }

    /// The least tolerance under which the two agree. None if they have too few calls in common.
    fn distance_ns(&self, other: &Self) -> Option<i64> {
        let differences: Vec<i64> = self.differences(other).collect();
        (differences.len() >= LEAST_INTERVALS).then(|| stats::quantile(differences, AGREEING_SHARE))
    }

    fn agrees_with(&self, other: &Self, tolerance_ns: i64) -> bool {
        // Most pairs are of different groups, and this rules them out after a few intervals.
        let hopeless = (self.0.len() as f64 * (1.0 - AGREEING_SHARE)) as usize + 1;
        let mut outliers = self.differences(other).filter(|&ns| ns > tolerance_ns);
        outliers.nth(hopeless).is_none() && self.distance_ns(other).is_some_and(|ns| ns <= tolerance_ns)
    }
}

/// Only a device ends its calls exactly enough. A busy CPU may be milliseconds late.
fn may_hold_several_groups(channel: &[Series]) -> bool {
    let call = channel[0].first();
    let group = &channel[0].caller.channels[call.channel].group;
    let fits_one_group = !group.members.is_empty() || group.size.is_some_and(|size| channel.len() <= size as usize);
    channel.len() > 2 && call.on_device && call.flow == Flow::Together && !fits_one_group
}

fn tolerance_ns(all: &[Series], ends: &[Ends]) -> Option<i64> {
    let closest_to = |probe: usize| {
        let others = (0..all.len()).filter(|&other| all[other].timeline != all[probe].timeline);
        others.filter_map(|other| ends[probe].distance_ns(&ends[other])).min()
    };
    let closest: Vec<i64> = (0..all.len()).step_by(all.len().div_ceil(PROBES)).filter_map(closest_to).collect();
    (!closest.is_empty()).then(|| stats::median(closest).saturating_mul(TOLERANCE_FACTOR).max(LEAST_TOLERANCE_NS))
}

/// The series by group, with a timeline at most once in each. `ends` is by series.
fn cluster<'a>(all: Vec<Series<'a>>, ends: Vec<Ends>, tolerance_ns: i64) -> Vec<Vec<Series<'a>>> {
    // Each group with the ends of its first member.
    let mut groups = Vec::<(Ends, Vec<Series>)>::new();
    for (series, ends) in all.into_iter().zip(ends) {
        let own = groups.iter_mut().find(|(first_ends, members)| {
            members.last().is_some_and(|last| last.timeline != series.timeline)
                && ends.agrees_with(first_ends, tolerance_ns)
        });
        match own {
            Some((_, members)) => members.push(series),
            None => groups.push((ends, vec![series])),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

/// Only the call at one place in each step. None if no step has that many.
fn at_ordinal<'a>(series: &Series<'a>, ordinal: usize) -> Option<Series<'a>> {
    let calls = &series.caller.calls;
    let steps = series.ids.chunk_by(|&a, &b| calls[a].step == calls[b].step);
    let ids: Vec<CallId> = steps.filter_map(|in_step| in_step.get(ordinal).copied()).collect();
    (!ids.is_empty()).then(|| Series::new(series.timeline, series.caller, ids))
}

pub(super) struct Split<'a> {
    /// There are at least two.
    pub(super) groups: Vec<Vec<Series<'a>>>,
    tolerance_ns: i64,
}

impl<'a> Split<'a> {
    /// None if nothing shows more than one group in the channel.
    pub(super) fn of(channel: &[Series<'a>]) -> Option<Self> {
        if !may_hold_several_groups(channel) {
            return None;
        }
        // A timeline may be in several unnamed groups, which mostly have a stream each.
        let by_lane = channel.iter().flat_map(|series| series.split_by(|call| call.lane));
        let all: Vec<Series> = by_lane.map(|(_, series)| series).collect();
        let ends: Vec<Ends> = all.iter().map(Ends::of).collect();
        let tolerance_ns = tolerance_ns(&all, &ends)?;
        let groups = cluster(all, ends, tolerance_ns);
        (groups.len() > 1).then_some(Self { groups, tolerance_ns })
    }

    /// One stream may carry the calls of two groups, and `groups` then shows only the busier. This finds a place in the
    /// steps whose calls cross those groups, and returns the groups of that place. It is enough to tie clocks together.
    pub(super) fn crossing_groups(&self, channel: &[Series<'a>]) -> Option<Vec<Vec<Series<'a>>>> {
        if self.groups.iter().map(Vec::len).sum::<usize>() > channel.len() {
            return None;
        }
        let distance_at = |ordinal: usize| {
            let ours = Ends::of(&at_ordinal(&self.groups[0][0], ordinal)?);
            let others = self.groups[1..].iter().take(PROBES).filter_map(|group| at_ordinal(&group[0], ordinal));
            others.filter_map(|other| ours.distance_ns(&Ends::of(&other))).min()
        };
        let distances_ns: Vec<i64> = (0..MOST_ORDINALS).map_while(distance_at).collect();
        let (ordinal, &least_ns) = distances_ns.iter().enumerate().min_by_key(|(_, ns)| **ns)?;
        // Where every place agrees, the job is just too regular to tell.
        if least_ns > self.tolerance_ns || stats::median(distances_ns.iter().copied()) <= self.tolerance_ns {
            return None;
        }
        let all: Vec<Series> = channel.iter().filter_map(|series| at_ordinal(series, ordinal)).collect();
        let ends = all.iter().map(Ends::of).collect();
        Some(cluster(all, ends, self.tolerance_ns))
    }
}
