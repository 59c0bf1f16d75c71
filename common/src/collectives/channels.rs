//! Gathers the calls of all timelines by channel.

use std::collections::BTreeMap;

use super::call::{Call, Caller, Channel, Flow};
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
}

/// The two ranks of a call that both sends to one peer and receives from it, the lower first.
type RankPair = [i64; 2];

/// Such a call meets only that peer's, however large their group is.
fn rank_pair(caller: &Caller, call: &Call) -> Option<RankPair> {
    let peer = i64::from(call.peer?);
    let rank = caller.rank?;
    let is_exchange = call.flow == Flow::Together && caller.channels[call.channel].kind == CollectiveKind::SendReceive;
    is_exchange.then_some([rank.min(peer), rank.max(peer)])
}

/// For each channel that at least two timelines use, their series in the order of the timelines.
pub(super) fn shared_channels<'a>(callers: &[&'a Caller]) -> Vec<Vec<Series<'a>>> {
    let mut channels = BTreeMap::<(&Channel, Option<RankPair>), Vec<Series>>::new();
    for (timeline, &caller) in TimelineId::all(callers.len()).zip(callers) {
        let mut own = BTreeMap::<_, Vec<CallId>>::new();
        for (id, call) in caller.call_ids().zip(&caller.calls) {
            own.entry((call.channel, rank_pair(caller, call))).or_default().push(id);
        }
        for ((channel, pair), ids) in own {
            channels.entry((&caller.channels[channel], pair)).or_default().push(Series::new(timeline, caller, ids));
        }
    }
    channels.into_values().filter(|series| series.len() > 1).collect()
}
