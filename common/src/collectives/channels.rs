//! Gathers the calls of all timelines by channel.

use std::collections::BTreeMap;

use super::call::{Call, Caller, Channel};
use crate::{CallId, CollectiveKind, TimelineId};

/// Calls of one timeline on one channel, in the order of their starts. There is at least one.
pub(super) struct Series<'a> {
    pub(super) timeline: TimelineId,
    pub(super) caller: &'a Caller,
    pub(super) ids: Vec<CallId>,
    /// Each call has a sequence number of its own.
    pub(super) is_numbered: bool,
}

impl<'a> Series<'a> {
    pub(super) fn new(timeline: TimelineId, caller: &'a Caller, ids: Vec<CallId>) -> Self {
        Self { timeline, caller, is_numbered: caller.numbers_apart(&ids), ids }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &'a Call> + Clone {
        self.ids.iter().map(|&id| &self.caller.calls[id])
    }

    pub(super) fn first(&self) -> &'a Call {
        &self.caller.calls[self.ids[0]]
    }

    /// One series for each key, by rising key.
    pub(super) fn split_by<K: Ord>(&self, key: impl Fn(&Call) -> K) -> Vec<(K, Self)> {
        let mut parts = BTreeMap::<K, Vec<CallId>>::new();
        for (&id, call) in self.ids.iter().zip(self.calls()) {
            parts.entry(key(call)).or_default().push(id);
        }
        parts.into_iter().map(|(key, ids)| (key, Self::new(self.timeline, self.caller, ids))).collect()
    }
}

/// The two ranks of a call that names its peer, the lower first.
type RankPair = [i64; 2];

fn rank_pair(caller: &Caller, call: &Call) -> Option<RankPair> {
    let peer = i64::from(call.peer?);
    let rank = caller.rank?;
    Some([rank.min(peer), rank.max(peer)])
}

/// A call that names its peer meets only that peer's, however large their group is.
fn by_rank_pair(channel: Vec<Series>) -> Vec<Vec<Series>> {
    let first = &channel[0];
    let has_pairs = match first.caller.channel_of(first.ids[0]).kind {
        CollectiveKind::SendReceive => true,
        // A receive from any rank names no peer, although its send does.
        CollectiveKind::Send => channel.iter().all(|of| of.calls().all(|call| rank_pair(of.caller, call).is_some())),
        _ => false,
    };
    if !has_pairs {
        return vec![channel];
    }
    let mut pairs = BTreeMap::<Option<RankPair>, Vec<Series>>::new();
    for series in &channel {
        for (pair, part) in series.split_by(|call| rank_pair(series.caller, call)) {
            pairs.entry(pair).or_default().push(part);
        }
    }
    pairs.into_values().collect()
}

/// For each channel that at least two timelines use, their series in the order of the timelines.
pub(super) fn shared_channels<'a>(callers: &[&'a Caller]) -> Vec<Vec<Series<'a>>> {
    let mut channels = BTreeMap::<&Channel, Vec<Series>>::new();
    for (timeline, &caller) in TimelineId::all(callers.len()).zip(callers) {
        let mut by_channel = vec![Vec::new(); caller.channels.len()];
        caller.call_ids().for_each(|id| by_channel[caller.calls[id].channel].push(id));
        for (channel, ids) in caller.channels.iter().zip(by_channel) {
            channels.entry(channel).or_default().push(Series::new(timeline, caller, ids));
        }
    }
    channels.into_values().flat_map(by_rank_pair).filter(|series| series.len() > 1).collect()
}
