//! Matches sends with receives. Each receive takes the send that had begun and whose end is nearest to its own, unless
//! their order tells.

use super::{
    call::Flow,
    placed::{Placed, is_possible},
};

/// How many sends a receive chooses from.
const NEARBY_SENDS: usize = 64;
/// How many of those it may fall back on.
const CHOICES: usize = 4;
/// Ends this close may be in either order on a busy host.
const TOGETHER_NS: i64 = 10_000_000;

/// A send that a receive could take. Both are places in their own lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    distance_ns: i64,
    receive: usize,
    send: usize,
}

/// False only where a call names its peer and the other has another rank.
fn may_be_peers(a: &Placed, b: &Placed) -> bool {
    let allows = |one: &Placed, other: &Placed| {
        one.call.peer.zip(other.caller.rank).is_none_or(|(peer, rank)| i64::from(peer) == rank)
    };
    a.id.timeline != b.id.timeline && allows(a, b) && allows(b, a)
}

/// A CPU's send is recorded from just after its posting until its thread has waited for it, so its times say little.
/// But two peers' messages arrive in order. None unless both have equally many in each step.
fn in_order<'a>(lists: &[Vec<Placed<'a>>]) -> Option<Vec<Vec<Placed<'a>>>> {
    let [one, other] = lists else { return None };
    if one.iter().chain(other).any(|placed| placed.call.on_device || placed.call.peer.is_none()) {
        return None;
    }
    let step = |placed: &Placed| Some(placed.caller.step_of(placed.call)?.local_number);
    let mut pairs = Vec::new();
    for (sender, receiver) in [(one, other), (other, one)] {
        let sends = sender.iter().filter(|placed| placed.call.flow == Flow::Send);
        let receives = receiver.iter().filter(|placed| placed.call.flow == Flow::Receive);
        if !sends.clone().map(step).eq(receives.clone().map(step)) {
            return None;
        }
        pairs.extend(sends.zip(receives).map(|(&send, &receive)| vec![send, receive]));
    }
    let is_plausible = |pair: &Vec<Placed>| pair[0].start - pair[1].end <= TOGETHER_NS || is_possible(pair);
    pairs.iter().all(is_plausible).then_some(pairs)
}

pub(super) fn match_sends(lists: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    if let Some(pairs) = in_order(&lists) {
        return pairs;
    }
    let (mut sends, receives): (Vec<_>, Vec<_>) =
        lists.into_iter().flatten().partition(|placed| placed.call.flow == Flow::Send);
    sends.sort_by_key(|send| send.end);
    let choices_of = |(place, receive): (usize, &Placed)| {
        let first = sends.partition_point(|send| send.end < receive.end).saturating_sub(NEARBY_SENDS / 2);
        let nearby = sends.iter().enumerate().skip(first).take(NEARBY_SENDS);
        let fitting = nearby.filter(|(_, send)| may_be_peers(send, receive) && is_possible(&[**send, *receive]));
        let choice = |(send_place, send): (usize, &Placed)| Choice {
            distance_ns: (send.end - receive.end).saturating_abs(),
            receive: place,
            send: send_place,
        };
        let mut best: Vec<Choice> = fitting.map(choice).collect();
        best.sort_unstable();
        best.truncate(CHOICES);
        best
    };
    let choices: Vec<Vec<Choice>> = receives.iter().enumerate().map(choices_of).collect();
    let pairs = sends.iter().zip(assign(&choices, sends.len()));
    pairs.filter_map(|(&send, receive)| Some(vec![send, receives[receive?]])).collect()
}

/// Each send's receive: the nearest pairs first, and then swaps that give more receives a send. `choices` is by receive.
fn assign(choices: &[Vec<Choice>], sends: usize) -> Vec<Option<usize>> {
    let mut nearest_first = choices.concat();
    nearest_first.sort_unstable();
    let mut receive_of = vec![None::<usize>; sends];
    let mut has_send = vec![false; choices.len()];
    for choice in nearest_first {
        if has_send[choice.receive] {
            continue;
        }
        // A stage's send and its next receive end together, so a third timeline may have taken the wrong one.
        if let Some(rival) = receive_of[choice.send] {
            let is_spare = |other: &&Choice| {
                receive_of[other.send].is_none() && other.distance_ns.max(choice.distance_ns) <= TOGETHER_NS
            };
            let Some(spare) = choices[rival].iter().find(is_spare) else { continue };
            receive_of[spare.send] = Some(rival);
        }
        receive_of[choice.send] = Some(choice.receive);
        has_send[choice.receive] = true;
    }
    receive_of
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receive_gives_way_to_one_that_has_no_other_choice() {
        let choice = |receive, send, distance_ns| Choice { distance_ns, receive, send };
        let choices = [vec![choice(0, 0, 10), choice(0, 1, 50)], vec![choice(1, 0, 20)]];
        assert_eq!(assign(&choices, 2), [Some(1), Some(0)]);
    }
}
