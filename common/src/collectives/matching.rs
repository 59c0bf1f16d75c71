//! Finds the calls of different timelines that are one collective. A call is left alone rather than matched in doubt.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};

use super::{
    batches::join_rounds,
    call::{CallRef, Caller, Flow},
    channels::{Series, flow_of, shared_channels},
    offset::Clock,
    placed::{Placed, SLACK_NS, is_possible, place},
    point_to_point::match_sends,
    subgroups::Split,
};

/// However uncertain two clocks are, calls that lie further apart than this are not matched by time.
const MOST_SLACK_NS: i64 = 20 * SLACK_NS;
/// On devices, the ends of one collective lie within this many times the slack, and half of the shorter call.
const END_SLACKS: i64 = 4;
/// Calls waited for a later one if it began this many times further from their last start than from their end.
const WAIT_EVIDENCE: i64 = 4;

/// The calls that are one collective. There are at least two, of different timelines.
#[derive(Debug, Clone)]
pub struct Collective {
    pub members: Vec<CallRef>,
}

/// Both slices are by timeline.
pub fn match_calls(callers: &[&Caller], clocks: &[Option<Clock>]) -> Vec<Collective> {
    let mut collectives = Vec::new();
    for channel in shared_channels(callers) {
        let matched = match Split::of(&channel) {
            Some(split) => rejoin(split.groups.iter().map(|group| match_group(group, clocks))),
            None => match_group(&channel, clocks),
        };
        let shared = matched.into_iter().filter(|members| members.len() > 1);
        collectives.extend(shared.map(|members| Collective { members: members.iter().map(|it| it.id).collect() }));
    }
    collectives
}

fn match_group<'a>(group: &[Series<'a>], clocks: &[Option<Clock>]) -> Vec<Vec<Placed<'a>>> {
    let lists: Vec<Vec<Placed>> = group.iter().map(|series| place(series, clocks)).collect();
    let flow = flow_of(group);
    // In a larger group each timeline numbers its own sends and receives.
    let shares_numbers = group.iter().all(|series| series.is_numbered) && (!flow.is_one_way() || group.len() == 2);
    if shares_numbers && let Some(matched) = by_sequence(&lists) {
        return matched;
    }
    match flow {
        Flow::Send | Flow::Receive => match_sends(lists),
        Flow::Rooted => in_step_order(lists),
        Flow::Together if lists.iter().flatten().any(|placed| placed.call.flow.is_one_way()) => {
            join_rounds(by_time(lists))
        }
        Flow::Together => by_time(lists),
    }
}

/// None if the numbers contradict the times, as when the timelines did not count from the same call.
fn by_sequence<'a>(lists: &[Vec<Placed<'a>>]) -> Option<Vec<Vec<Placed<'a>>>> {
    let mut by_number = BTreeMap::<Option<i64>, Vec<Placed>>::new();
    for placed in lists.iter().flatten() {
        by_number.entry(placed.call.sequence).or_default().push(*placed);
    }
    let numbers = by_number.len();
    let possible: Vec<_> =
        by_number.into_values().filter(|members| members.len() > 1 && is_possible(members)).collect();
    (2 * possible.len() > numbers).then_some(possible)
}

/// The call that ends first is matched with the next call of each list that had begun by then.
fn by_time(lists: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    let mut queues: Vec<VecDeque<Placed>> = lists.into_iter().map(Into::into).collect();
    // A device's streams may start in any order, but its ends are exact. A busy CPU's ends can be far apart.
    for queue in queues.iter_mut().filter(|queue| queue.front().is_some_and(|placed| placed.call.on_device)) {
        queue.make_contiguous().sort_by_key(|placed| placed.end);
    }
    let mut matched = Vec::new();
    while let Some(first) = queues.iter().filter_map(|queue| queue.front().copied()).min_by_key(|placed| placed.end) {
        let joins = |other: &mut Placed| {
            let slack_ns = first.slack_ns.saturating_add(other.slack_ns).min(MOST_SLACK_NS);
            let shorter_ns = (first.end - first.start).min(other.end - other.start);
            let ends_with_it = other.end - first.end <= END_SLACKS * slack_ns + shorter_ns / 2;
            other.start <= first.end + slack_ns && (ends_with_it || !other.call.on_device)
        };
        matched.push(queues.iter_mut().filter_map(|queue| queue.pop_front_if(joins)).collect());
    }
    matched
}

/// Rooted calls need not overlap. Where every timeline made equally many in each step, their order tells.
fn in_step_order(lists: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    let steps = |list: &[Placed]| -> Vec<Option<i64>> {
        list.iter().map(|placed| Some(placed.caller.step_of(placed.call)?.local_number)).collect()
    };
    let first = steps(&lists[0]);
    if lists.iter().all(|list| steps(list) == first) {
        return (0..first.len()).map(|ordinal| lists.iter().map(|list| list[ordinal]).collect()).collect();
    }
    by_time(lists)
}

/// Joins the collectives of inferred groups that are parts of a larger one. A part shows as such by lasting longer than
/// its own members explain, and ending just when another does whose last member came later.
fn rejoin<'a>(groups: impl Iterator<Item = Vec<Vec<Placed<'a>>>>) -> Vec<Vec<Placed<'a>>> {
    // The member that began last stands for each part.
    let mut parts = HashMap::<CallRef, Vec<Placed>>::default();
    let mut file = |part: Vec<Placed<'a>>| {
        let last = *part.iter().max_by_key(|member| member.start)?;
        parts.insert(last.id, part);
        Some(last)
    };
    let lists = groups.map(|group| group.into_iter().filter_map(&mut file).collect()).collect();

    let mut joined = Vec::new();
    for mut near in by_time(lists) {
        near.sort_by_key(|placed| placed.start);
        while let Some(last) = near.pop() {
            let mut members = parts.remove(&last.id).unwrap_or_default();
            let is_alone = members.len() == 1;
            let mut timelines: HashSet<_> = members.iter().map(|member| member.id.timeline).collect();
            near.retain(|other| {
                let part = &parts[&other.id];
                let waited = (last.start - other.start) / WAIT_EVIDENCE > (last.end - other.end).saturating_abs();
                let belongs = (waited || is_alone || part.len() == 1)
                    && part.iter().all(|member| !timelines.contains(&member.id.timeline));
                if belongs {
                    timelines.extend(part.iter().map(|member| member.id.timeline));
                    members.extend(part);
                }
                !belongs
            });
            members.sort_by_key(|member| member.id);
            joined.push(members);
        }
    }
    joined
}
