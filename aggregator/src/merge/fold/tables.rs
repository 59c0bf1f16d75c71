//! A worker's strings, lanes, devices and groups, as its records define them.

use std::sync::Arc;

use fleetprof_common::{Device, Group, Lane, LaneId, NodeId, Span, StringId, Worker};
use fleetprof_proto::v1::{DeviceDefinition, GroupDefinition, LaneDefinition, NodeDefinition};
use fleetprof_vocabulary::{placement, uncounted};

/// Each is far above what one process has. Later stages keep a row for every entry, in every worker.
const MAX_LANES: usize = 1 << 18;
const MAX_DEVICES: usize = 1 << 12;
const MAX_GROUPS: usize = 1 << 16;
const MAX_GROUP_MEMBERS: usize = 1 << 20;

pub(super) struct Tables {
    /// By the sender's string id.
    sent: Vec<SentString>,
    /// Only the strings that something names, in the order of their first use. The names of nodes are not among them.
    strings: Vec<String>,
    /// Their placements are the sender's string ids until the end.
    lanes: Vec<Lane>,
    /// By lane. None until a span lies on it.
    facts: Vec<Option<LaneFacts>>,
    devices: Vec<Device>,
    groups: Vec<Group>,
    /// How many definitions were left out.
    pub(super) refused: u64,
}

/// An entry of the sender's string table, with what it has come to mean here.
struct SentString {
    text: Text,
    node: Option<NodeId>,
    stored: Option<StringId>,
}

enum Text {
    Own(Box<str>),
    NameOf(Arc<NodeDefinition>),
}

impl SentString {
    fn new(text: String) -> Self {
        Self { text: Text::Own(text.into()), node: None, stored: None }
    }
}

impl Text {
    fn as_str(&self) -> &str {
        match self {
            Self::Own(text) => text,
            Self::NameOf(definition) => &definition.name,
        }
    }
}

/// What is decided once for all spans of a lane.
#[derive(Clone, Copy)]
pub(super) struct LaneFacts {
    pub(super) placement: StringId,
    /// The placement is a CPU or GPU itself, and not one of its streams.
    pub(super) is_canonical: bool,
    pub(super) is_on_gpu: bool,
    /// It is a lane of another task, whose spans carry that task's clock.
    pub(super) is_remote: bool,
}

impl Default for Tables {
    fn default() -> Self {
        let Worker { strings, lanes, groups, devices, .. } = Worker::default();
        let empty = SentString { stored: Some(StringId::EMPTY), ..SentString::new(String::new()) };
        Self { sent: vec![empty], strings, facts: vec![None; lanes.len()], lanes, devices, groups, refused: 0 }
    }
}

/// Replaces the entry of this id, or adds the next one. False for any other id, and for a table that is full.
fn define<T>(table: &mut Vec<T>, id: u32, entry: T, most: usize) -> bool {
    match id as usize {
        place if place < table.len() => table[place] = entry,
        place if place == table.len() && place < most => table.push(entry),
        _ => return false,
    }
    true
}

impl Tables {
    /// After a lost record the ids would name the wrong strings, so no more are taken.
    pub(super) fn add_strings(&mut self, first_id: u32, strings: Vec<String>) {
        if first_id as usize == self.sent.len() {
            self.sent.extend(strings.into_iter().map(SentString::new));
        }
    }

    pub(super) fn define_device(&mut self, sent: DeviceDefinition) {
        let id = sent.id;
        let mut device = Device::from(sent);
        for peak in [&mut device.peak_flops_per_s, &mut device.peak_bytes_per_s] {
            *peak = peak.filter(|peak| peak.is_finite() && *peak > 0.0);
        }
        let is_taken = define(&mut self.devices, id, device, MAX_DEVICES);
        self.refused += u64::from(!is_taken);
    }

    pub(super) fn define_group(&mut self, sent: GroupDefinition) {
        let id = sent.id;
        let mut group = Group::from(sent);
        group.size = group.size.filter(|&size| size > 0);
        group.members.truncate(MAX_GROUP_MEMBERS);
        let is_taken = id > 0 && define(&mut self.groups, id, group, MAX_GROUPS);
        self.refused += u64::from(!is_taken);
    }

    pub(super) fn define_lane(&mut self, sent: LaneDefinition) {
        let id = sent.id;
        let lane = Lane::from(sent);
        let is_sound = id > 0
            && lane.placement.index() < self.sent.len()
            && lane.device.is_none_or(|device| device.index() < self.devices.len());
        if is_sound && define(&mut self.lanes, id, lane, MAX_LANES) {
            define(&mut self.facts, id, None, MAX_LANES);
        } else {
            self.refused += 1;
        }
    }

    /// Whether every id in a record's span has been defined. The methods below take only such ids.
    #[inline]
    pub(super) fn defines(&self, span: &Span) -> bool {
        span.node.index() < self.sent.len()
            && span.lane.index() < self.lanes.len()
            && span.call.group.index() < self.groups.len()
            && span.string_ids().iter().all(|id| id.index() < self.sent.len())
    }

    /// `find` is called once for each name.
    #[inline]
    pub(super) fn node_named(&mut self, name: StringId, find: impl FnOnce(&str) -> NodeId) -> NodeId {
        let sent = &mut self.sent[name];
        *sent.node.get_or_insert_with(|| find(sent.text.as_str()))
    }

    #[inline]
    pub(super) fn stored_id(&mut self, sent: StringId) -> StringId {
        self.sent[sent].stored.unwrap_or_else(|| self.store_string(sent))
    }

    #[cold]
    fn store_string(&mut self, sent: StringId) -> StringId {
        let id = StringId::at(self.strings.len());
        self.strings.push(self.sent[sent].text.as_str().into());
        *self.sent[sent].stored.insert(id)
    }

    /// `own_task` is empty if the worker has not said which task it is.
    #[inline]
    pub(super) fn lane_facts(&mut self, lane: LaneId, own_task: &str) -> LaneFacts {
        self.facts[lane].unwrap_or_else(|| self.find_lane_facts(lane, own_task))
    }

    #[cold]
    fn find_lane_facts(&mut self, lane: LaneId, own_task: &str) -> LaneFacts {
        let id = self.stored_id(self.lanes[lane].placement);
        let text = &self.strings[id];
        let task = &self.lanes[lane].task;
        let is_another_task = if own_task.is_empty() { placement::only_serves(task) } else { task != own_task };
        *self.facts[lane].insert(LaneFacts {
            placement: id,
            is_canonical: placement::is_canonical(text),
            is_on_gpu: uncounted::is_on_gpu(text),
            is_remote: !task.is_empty() && is_another_task,
        })
    }

    /// Gives up its own copy of each node's name.
    pub(super) fn share_names(&mut self, definition_of: impl Fn(NodeId) -> Arc<NodeDefinition>) {
        for sent in &mut self.sent {
            if let (Text::Own(_), Some(node)) = (&sent.text, sent.node) {
                sent.text = Text::NameOf(definition_of(node));
            }
        }
    }

    /// A worker with these tables, and no nodes or steps.
    pub(super) fn finish(mut self) -> Worker {
        for lane in LaneId::all(self.lanes.len()) {
            self.lanes[lane].placement = self.stored_id(self.lanes[lane].placement);
        }
        let Self { strings, lanes, devices, groups, .. } = self;
        Worker { strings, lanes, devices, groups, ..Worker::default() }
    }
}
