//! What an event's arguments state of a collective.

use fleetprof_common::{CollectiveCall, CollectiveKind, Group, GroupId, StringId};
use fleetprof_vocabulary::{collectives, element_types::ElementType, pytorch};
use foldhash::HashMap;

use super::{
    header::{count, ranks, text},
    json::{items, unescape, whole_number},
    raw::RawCall,
};
use crate::{
    recorder::Recorder,
    timeline::{Details, Timeline},
};

/// What each text that has come up means.
#[derive(Default)]
pub(super) struct Calls {
    kinds: HashMap<Box<[u8]>, CollectiveKind>,
    element_types: HashMap<Box<[u8]>, Option<(ElementType, StringId)>>,
    /// By all that an event says of its group, since sibling groups may share a name.
    groups: HashMap<Box<[u8]>, GroupId>,
    group_key: Vec<u8>,
}

/// Works out a value only for a text that is new.
#[inline(always)]
pub(super) fn cached<T: Copy>(known: &mut HashMap<Box<[u8]>, T>, text: &[u8], work_out: impl FnOnce() -> T) -> T {
    known.get(text).copied().unwrap_or_else(|| *known.entry(text.into()).or_insert(work_out()))
}

impl Calls {
    pub(super) fn read(
        &mut self,
        raw: &RawCall,
        details: &mut Details,
        timeline: &mut Timeline,
        recorder: &mut Recorder,
    ) {
        let kind = cached(&mut self.kinds, raw.collective, || collectives::kind(&unescape(raw.collective)));
        let element_type = cached(&mut self.element_types, raw.element_type, || {
            ElementType::named(&unescape(raw.element_type)).map(|it| (it, recorder.intern(it.name.as_bytes())))
        });
        let peer = match kind {
            CollectiveKind::Send => raw.destination,
            CollectiveKind::Receive => raw.source,
            _ => b"",
        };
        details.call = CollectiveCall {
            kind,
            group: self.group(raw, kind, timeline),
            sequence: whole_number(raw.sequence).filter(|&sequence| sequence >= 0),
            element_type: element_type.map_or(details.call.element_type, |(_, name)| name),
            peer: whole_number(peer).and_then(|rank| rank.try_into().ok()),
        };
        let bytes = |elements| Some(element_type?.0.bytes(count(elements)?));
        let input_bytes = bytes(raw.elements_in);
        let output_bytes = bytes(raw.elements_out);
        let payload_bytes = if kind == CollectiveKind::AllGather { output_bytes } else { input_bytes.or(output_bytes) };
        details.payload_bytes = payload_bytes.unwrap_or(details.payload_bytes);
        details.input_bytes = input_bytes.unwrap_or(details.input_bytes);
    }

    fn group(&mut self, raw: &RawCall, kind: CollectiveKind, timeline: &mut Timeline) -> GroupId {
        // The record of a wait has a made-up size and no ranks, and is no call.
        let is_call = kind != CollectiveKind::Unknown || raw.collective.is_empty();
        if items(raw.group_ranks).next().is_none() && (raw.group_name.is_empty() || !is_call) {
            return GroupId::UNKNOWN;
        }
        self.group_key.clear();
        for part in [raw.group_name, raw.group_description, raw.group_ranks, raw.group_size] {
            self.group_key.extend_from_slice(part);
            self.group_key.push(0);
        }
        cached(&mut self.groups, &self.group_key, || {
            timeline.add_group(Group {
                name: text(raw.group_name).unwrap_or_default(),
                description: text(raw.group_description).filter(|it| it != pytorch::NO_DESCRIPTION).unwrap_or_default(),
                members: ranks(raw.group_ranks),
                size: count(raw.group_size),
            })
        })
    }
}
