//! Puts all timelines on one clock. From one that has its place, each next is placed by a group that the two share.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};

use foldhash::HashMap;

use super::{
    call::{Call, Caller, Flow},
    channels::{Series, shared_channels},
    offset::{Clock, Shared, relate},
    subgroups::Split,
};
use crate::{HostId, TimelineId};

/// How many others a timeline is compared with before it is given up. Trying every pair would take minutes on a thousand.
const MOST_TRIES: usize = 6;

/// How far apart a group's calls may end. The tightest groups are used first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Looseness {
    /// A member may end well before the others, as a buffered send does, or they may not be one group at all.
    is_doubtful: bool,
    members: usize,
}

struct Group<'a> {
    /// In the order of their timelines.
    members: Vec<Series<'a>>,
    looseness: Looseness,
}

impl<'a> Group<'a> {
    fn new(members: Vec<Series<'a>>, is_doubtful: bool) -> Self {
        Self { looseness: Looseness { is_doubtful, members: members.len() }, members }
    }

    fn series_of(&self, timeline: TimelineId) -> Option<&Series<'a>> {
        let place = self.members.binary_search_by_key(&timeline, |series| series.timeline).ok()?;
        Some(&self.members[place])
    }
}

fn groups<'a>(callers: &[&'a Caller]) -> Vec<Group<'a>> {
    let mut groups = Vec::new();
    for channel in shared_channels(callers) {
        let call = channel[0].first();
        if call.flow == Flow::Rooted {
            continue;
        }
        let mut parts = Vec::new();
        if let Some(split) = Split::of(&channel) {
            parts = split.crossing_groups(&channel).unwrap_or_default();
            parts.extend(split.groups);
        }
        let is_loose = |call: &Call| call.flow.is_one_way() && !(call.on_device && call.sequence.is_some());
        let may_be_buffered = channel.iter().flat_map(Series::calls).any(is_loose);
        groups.push(Group::new(channel, may_be_buffered || !parts.is_empty()));
        groups.extend(parts.into_iter().filter(|part| part.len() > 1).map(|part| Group::new(part, false)));
    }
    groups
}

/// Its vectors and slices are by timeline.
struct Alignment<'a> {
    groups_of: Vec<Vec<&'a Group<'a>>>,
    hosts: &'a [HostId],
    measured: &'a [Option<Clock>],
    clocks: Vec<Option<Clock>>,
    tries: Vec<usize>,
    /// The offset of each host's first timeline.
    host_offsets: HashMap<HostId, i64>,
}

impl Alignment<'_> {
    fn set(&mut self, timeline: TimelineId, clock: Clock) {
        self.clocks[timeline] = Some(clock);
        self.host_offsets.entry(self.hosts[timeline]).or_insert(clock.offset_ns);
    }

    fn host_offset_ns(&self, timeline: TimelineId) -> Option<i64> {
        self.host_offsets.get(&self.hosts[timeline]).copied()
    }

    /// Places what shares a group of this looseness with `known`, and returns those timelines.
    fn place_partners(&mut self, known: TimelineId, looseness: Looseness) -> Vec<TimelineId> {
        let base = self.clocks[known].unwrap_or_default();
        let groups = self.groups_of[known].iter().filter(|group| group.looseness == looseness);
        let members = groups.flat_map(|group| &group.members).map(|series| series.timeline);
        let partners: BTreeSet<TimelineId> =
            members.filter(|&member| self.clocks[member].is_none() && self.tries[member] < MOST_TRIES).collect();
        let mut placed = Vec::new();
        for partner in partners {
            self.tries[partner] += 1;
            let usable = self.groups_of[partner].iter().filter(|group| group.looseness <= looseness);
            let shared: Vec<Shared> = usable
                .filter_map(|group| Some(Shared::new(group.series_of(partner)?, group.series_of(known)?)))
                .collect();
            let expected_ns = self.host_offset_ns(partner).or(self.measured[partner].map(|clock| clock.offset_ns));
            if let Some(relative) = relate(&shared, expected_ns.map(|ns| ns.saturating_sub(base.offset_ns))) {
                let offset_ns = base.offset_ns.saturating_add(relative.offset_ns);
                self.set(partner, Clock { offset_ns, error_ns: base.error_ns.saturating_add(relative.error_ns) });
                placed.push(partner);
            }
        }
        placed
    }

    /// Places all that collectives tie to `root`, and returns how many that is with the root.
    fn spread_from(&mut self, root: TimelineId) -> usize {
        // The tightest group comes first, and among equals that of the timeline that was placed first.
        let mut queue = BinaryHeap::new();
        let mut placed = vec![root];
        let mut count = 0;
        loop {
            for timeline in placed {
                let levels: BTreeSet<Looseness> =
                    self.groups_of[timeline].iter().map(|group| group.looseness).collect();
                queue.extend(levels.into_iter().map(|looseness| Reverse((looseness, count, timeline))));
                count += 1;
            }
            let Some(Reverse((looseness, _, known))) = queue.pop() else { return count };
            placed = self.place_partners(known, looseness);
        }
    }
}

/// Each timeline's clock, where it shares collectives with another or was `measured`. All slices are by timeline.
/// The common clock is that of the measurements, or else that of the first timeline.
pub fn align(callers: &[&Caller], hosts: &[HostId], measured: &[Option<Clock>]) -> Vec<Option<Clock>> {
    let groups = groups(callers);
    let mut groups_of = vec![Vec::new(); callers.len()];
    for group in &groups {
        group.members.iter().for_each(|series| groups_of[series.timeline].push(group));
    }
    let mut alignment = Alignment {
        groups_of,
        hosts,
        measured,
        clocks: vec![None; callers.len()],
        tries: vec![0; callers.len()],
        host_offsets: HashMap::default(),
    };
    let mut roots: Vec<TimelineId> = TimelineId::all(callers.len()).collect();
    roots.sort_by_key(|&root| measured[root].is_none());
    for root in roots {
        if alignment.clocks[root].is_some() {
            continue;
        }
        let assumed = Clock { offset_ns: alignment.host_offset_ns(root).unwrap_or(0), error_ns: 0 };
        alignment.set(root, measured[root].unwrap_or(assumed));
        if alignment.spread_from(root) == 1 && measured[root].is_none() {
            alignment.clocks[root] = None;
        }
    }
    alignment.clocks
}
