//! Finds the calls of different workers that are one collective. A call is left alone rather than matched in doubt.

use std::collections::{BTreeMap, VecDeque};

use super::{Call, Caller, Channel, Clock, Flow};

/// What clocks and tracers may add to the true distance of two instants.
const SLACK_NS: i64 = 200_000;
/// How many sends a receive chooses from.
const NEARBY_SENDS: usize = 64;
/// How many of those it may fall back on.
const CHOICES: usize = 4;
/// Ends this close may be in either order on a busy host.
const TOGETHER_NS: u64 = 10_000_000;

/// The calls that are one collective, each as a worker's index and that of its call. There are at least two.
pub type Meeting = Vec<(usize, usize)>;

/// A call on the common clock.
#[derive(Clone, Copy)]
struct Placed<'a> {
    id: (usize, usize),
    call: &'a Call,
    start: i64,
    end: i64,
    slack: i64,
}

/// A worker with no clock is taken at its word.
pub fn pair(callers: &[&Caller], clocks: &[Option<Clock>]) -> Vec<Meeting> {
    let mut channels = BTreeMap::<&Channel, (Vec<Vec<Placed>>, bool)>::new();
    for (worker, (caller, clock)) in callers.iter().zip(clocks).enumerate() {
        let Clock { offset_ns, error_ns } = clock.unwrap_or(Clock { offset_ns: 0, error_ns: 0 });
        for (channel, calls) in caller.channels.iter().zip(caller.by_channel()) {
            let (lists, numbered) = channels.entry(channel).or_insert((Vec::new(), true));
            *numbered &= caller.numbers_apart(&calls);
            let place = |index: usize| {
                let call = &caller.calls[index];
                let (start, end) = (call.start_ns.saturating_sub(offset_ns), call.end_ns.saturating_sub(offset_ns));
                Placed { id: (worker, index), call, start, end, slack: SLACK_NS.saturating_add(error_ns) }
            };
            lists.push(calls.into_iter().map(place).collect());
        }
    }
    let mut meetings = Vec::new();
    for (lists, numbered) in channels.into_values().filter(|(lists, _)| lists.len() > 1) {
        let first = lists[0][0].call;
        // In a larger group each worker numbers its own sends and receives.
        let by_number = (numbered && (!first.is_pairwise() || lists.len() == 2)).then(|| by_sequence(&lists));
        meetings.extend(by_number.flatten().unwrap_or_else(|| match first.flow {
            Flow::Send | Flow::Receive => sends_to_receives(lists),
            Flow::Rooted => in_step_order(lists, callers),
            Flow::Together => by_time(lists),
        }));
    }
    meetings.retain(|meeting: &Vec<Placed>| meeting.len() > 1);
    meetings.into_iter().map(|meeting| meeting.iter().map(|member| member.id).collect()).collect()
}

fn is_possible(meeting: &[Placed]) -> bool {
    let last_start = meeting.iter().map(|member| member.start.saturating_sub(member.slack)).max().unwrap_or(0);
    let may_leave_early = |member: &Placed| matches!(member.call.flow, Flow::Rooted | Flow::Send);
    let is_pair = !matches!(meeting, [a, b] if a.call.is_pairwise() && a.call.flow == b.call.flow);
    is_pair && meeting.iter().all(|it| may_leave_early(it) || it.end.saturating_add(it.slack) >= last_start)
}

/// None if the numbers contradict the times, as when the workers did not count from the same call.
fn by_sequence<'a>(lists: &[Vec<Placed<'a>>]) -> Option<Vec<Vec<Placed<'a>>>> {
    let mut meetings = BTreeMap::<i64, Vec<Placed>>::new();
    lists.iter().flatten().for_each(|placed| meetings.entry(placed.call.sequence).or_default().push(*placed));
    let all = meetings.len();
    let possible: Vec<_> = meetings.into_values().filter(|it| it.len() > 1 && is_possible(it)).collect();
    (2 * possible.len() > all).then_some(possible)
}

/// The call that ends first is met by the next call of each worker that had begun by then.
fn by_time(lists: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    let mut queues: Vec<VecDeque<Placed>> = lists.into_iter().map(Into::into).collect();
    // A device's streams may start in any order, but its ends are exact. A busy CPU's ends can be far apart.
    for queue in queues.iter_mut().filter(|queue| queue[0].call.on_device) {
        queue.make_contiguous().sort_by_key(|placed| placed.end);
    }
    let mut meetings = Vec::new();
    while let Some(first) = queues.iter().filter_map(|queue| queue.front().copied()).min_by_key(|placed| placed.end) {
        let joins = |other: &mut Placed| {
            let slack = first.slack.saturating_add(other.slack).min(20 * SLACK_NS);
            let shorter = (first.end - first.start).min(other.end - other.start);
            other.start <= first.end.saturating_add(slack)
                && (!other.call.on_device || other.end.saturating_sub(first.end) <= 4 * slack + shorter / 2)
        };
        meetings.push(queues.iter_mut().filter_map(|queue| queue.pop_front_if(joins)).collect());
    }
    meetings
}

/// Rooted calls need not overlap. Where every worker made equally many, their order tells.
fn in_step_order<'a>(lists: Vec<Vec<Placed<'a>>>, callers: &[&Caller]) -> Vec<Vec<Placed<'a>>> {
    let steps = |list: &[Placed]| {
        let numbers = &callers[list[0].id.0].steps;
        list.iter().map(|it| numbers.get(it.call.step.step()?).copied()).collect::<Vec<_>>()
    };
    let first = steps(&lists[0]);
    if lists.iter().all(|list| steps(list) == first) {
        return (0..first.len()).map(|at| lists.iter().map(|list| list[at]).collect()).collect();
    }
    by_time(lists)
}

/// Traces rarely name the peer. Each receive takes the send that had begun and whose end is nearest to its own.
fn sends_to_receives(lists: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    let (mut sends, receives): (Vec<_>, Vec<_>) =
        lists.into_iter().flatten().partition(|it| it.call.flow == Flow::Send);
    sends.sort_by_key(|send| send.end);
    // By receive: the best sends, each with the distance of their ends.
    let choices_of = |receive: &Placed| {
        let first = sends.partition_point(|send| send.end < receive.end).saturating_sub(NEARBY_SENDS / 2);
        let nearby = sends.iter().enumerate().skip(first).take(NEARBY_SENDS);
        let fitting = nearby.filter(|(_, send)| send.id.0 != receive.id.0 && is_possible(&[**send, *receive]));
        let mut best: Vec<_> = fitting.map(|(s, send)| (send.end.abs_diff(receive.end), s)).collect();
        best.sort_unstable();
        best.truncate(CHOICES);
        best
    };
    let choices: Vec<Vec<(u64, usize)>> = receives.iter().map(choices_of).collect();
    let pairs = assign(&choices, sends.len()).into_iter().enumerate();
    pairs.filter_map(|(s, r)| Some(vec![sends[s], receives[r?]])).collect()
}

/// Each send's receive: the nearest pairs first, and then swaps that give more receives a send.
fn assign(choices: &[Vec<(u64, usize)>], sends: usize) -> Vec<Option<usize>> {
    let offers = choices.iter().enumerate().flat_map(|(r, of)| of.iter().map(move |&(distance, s)| (distance, r, s)));
    let mut offers: Vec<_> = offers.collect();
    offers.sort_unstable();
    let (mut taker, mut has_one) = (vec![None::<usize>; sends], vec![false; choices.len()]);
    for (distance, r, s) in offers {
        match taker[s] {
            _ if has_one[r] => {}
            None => (taker[s], has_one[r]) = (Some(r), true),
            // A stage's send and its next receive end together, so a third worker may have taken the wrong one.
            Some(other) => {
                let is_spare =
                    |choice: &&(u64, usize)| taker[choice.1].is_none() && choice.0.max(distance) <= TOGETHER_NS;
                let spare = choices[other].iter().find(is_spare);
                if let Some(&(_, spare)) = spare {
                    (taker[spare], taker[s], has_one[r]) = (Some(other), Some(r), true);
                }
            }
        }
    }
    taker
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_receive_gives_way_to_one_that_has_no_other_choice() {
        let choices = [vec![(10, 0), (50, 1)], vec![(20, 0)]];
        assert_eq!(super::assign(&choices, 2), [Some(1), Some(0)]);
    }
}
