//! Gathers the calls of all timelines by channel.

use std::collections::{BTreeMap, BTreeSet};

use super::call::{Call, Caller, Channel, Flow};
use crate::{CallId, CollectiveKind, Group, TimelineId};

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

fn is_batch(channel: &Channel) -> bool {
    channel.kind == CollectiveKind::SendReceive && channel.label.is_empty()
}

/// The calls of a group in which some batch has several peers, as interleaved pipeline stages make them. Such a batch
/// meets other batches as well as lone sends and receives, so all of those go together, and only their ends tell.
fn take_mixed_batches<'a>(channels: &mut BTreeMap<&'a Channel, Vec<Series<'a>>>) -> Vec<Vec<Series<'a>>> {
    let has_peerless_call = |all: &[Series]| all.iter().flat_map(Series::calls).any(|call| call.peer.is_none());
    let is_known = |group: &Group| *group != Group::default();
    let mixed = channels.iter().filter(|(it, all)| is_batch(it) && is_known(&it.group) && has_peerless_call(all));
    let mixed: BTreeSet<&Channel> = mixed.map(|(&channel, _)| channel).collect();
    let mut taken = Vec::new();
    for batches in mixed {
        let Some(lone) = channels.remove(&Channel { kind: CollectiveKind::Send, ..batches.clone() }) else { continue };
        let mut by_timeline = BTreeMap::<TimelineId, (&Caller, Vec<CallId>)>::new();
        for series in channels.remove(batches).into_iter().flatten().chain(lone) {
            by_timeline.entry(series.timeline).or_insert((series.caller, Vec::new())).1.extend(series.ids);
        }
        let joined = by_timeline.into_iter().map(|(timeline, (caller, mut ids))| {
            ids.sort_unstable();
            Series::new(timeline, caller, ids)
        });
        taken.push(joined.collect());
    }
    taken
}

/// `Together` if any of its calls is, as where batches mix with lone sends.
pub(super) fn flow_of(channel: &[Series]) -> Flow {
    let has_batch = channel.iter().flat_map(Series::calls).any(|call| call.flow == Flow::Together);
    if has_batch { Flow::Together } else { channel[0].first().flow }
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
    let mixed = take_mixed_batches(&mut channels);
    channels.into_values().flat_map(by_rank_pair).chain(mixed).filter(|series| series.len() > 1).collect()
}
