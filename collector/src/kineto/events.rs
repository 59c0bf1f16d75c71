//! Adds each trace event to the timeline.

use std::num::NonZeroU32;

use fleetprof_common::{HostTime, Kind, TimeRange, caveat::TraceCaveat, limits::MAX_DURATION_NS};
use fleetprof_vocabulary::pytorch::{self, Category};
use foldhash::HashMap;

use super::{
    calls::{Calls, cached},
    classes::classify,
    json::{Cursor, Stop, integer, nanoseconds, unescape},
    lanes::Lanes,
    modules::Modules,
    raw::Raw,
    tensors::Tensors,
};
use crate::{
    recorder::{MAX_NAME_BYTES, NAME_LIMIT, Recorder},
    timeline::{Allocator, Class, ClassId, Details, Marker, Timeline},
};

/// What an event is read as.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Span(Category),
    Allocation,
}

/// The classes of one form, by name.
struct Classes {
    form: Form,
    by_name: HashMap<Box<[u8]>, ClassId>,
}

#[derive(Default)]
pub(super) struct Events {
    categories: HashMap<Box<[u8]>, Category>,
    /// Events come in long runs of one category, which spares most of them the look-up.
    last_category: Option<(Vec<u8>, Category)>,
    classes: Vec<Classes>,
    lanes: Lanes,
    tensors: Tensors,
    calls: Calls,
    modules: Modules,
    odd_names: u64,
    has_unfinished: bool,
}

impl Events {
    /// False for an event whose time makes no sense.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        cursor: &mut Cursor,
        timeline: &mut Timeline,
        recorder: &mut Recorder,
    ) -> Result<bool, Stop> {
        let mut raw = Raw::default();
        raw.read(cursor)?;
        let Some(form) = self.form(&raw) else { return Ok(true) };
        let category = if let Form::Span(category) = form { category } else { Category::Op };
        let longest_name = raw.call.as_ref().map_or(0, |call| call.collective.len().max(call.group_name.len()));
        if raw.name.len().max(longest_name) > MAX_NAME_BYTES {
            return Err(Stop::Past(NAME_LIMIT));
        }
        let duration_ns = if raw.dur.is_empty() { Some(0) } else { nanoseconds(raw.dur) };
        let (Some(start_ns), Some(duration_ns @ 0..=MAX_DURATION_NS)) = (nanoseconds(raw.ts), duration_ns) else {
            return Ok(false);
        };
        let start = HostTime::from_unix_ns(start_ns);
        self.has_unfinished |= raw.finished == b"false";

        let mut name = raw.name;
        if let Some(number) = name.strip_prefix(pytorch::STEP_PREFIX.as_bytes()).and_then(integer) {
            name = pytorch::STEP_NAME.as_bytes();
            if matches!(category, Category::Annotation | Category::Op) {
                timeline.markers.push(Marker { number, from_job: false, start, end: start + duration_ns });
            }
        }
        let class = self.class(form, name, timeline);
        let lane = self.lanes.of(&raw, category, timeline, recorder);
        let range = TimeRange { start, end: start + duration_ns };
        if category == Category::Frame && timeline.classes[class].is_module_call {
            self.modules.hold_call(class, lane, range);
            return Ok(true);
        }
        self.modules.note_op(&raw, lane, range);

        let mut details = Details::default();
        if !raw.shapes.is_empty() || !raw.input_types.is_empty() {
            details = self.tensors.read(&raw, class, &timeline.classes[class], recorder);
        }
        details.payload_bytes = integer(raw.bytes).unwrap_or(details.payload_bytes);
        if form == Form::Allocation {
            let device = integer(raw.device_number).and_then(|number| u32::try_from(number).ok());
            details.allocator = device.map_or(Allocator::Host, Allocator::Device);
            details.in_use_bytes = integer(raw.in_use_bytes).unwrap_or(0);
        }
        if let Some(call) = &raw.call {
            let class = &timeline.classes[class];
            if class.is_hand_off || class.kind == Kind::Collective {
                self.calls.read(call, &mut details, timeline, recorder);
            }
        }
        let is_linked = !matches!(category, Category::Op | Category::Annotation | Category::Frame);
        let link = integer(raw.correlation).filter(|_| is_linked).and_then(|id| NonZeroU32::new(id as u32));
        let details = timeline.details_id(details);
        timeline.add(class, lane, start, duration_ns, link, details);
        Ok(true)
    }

    /// None for an event that adds nothing to the timeline.
    #[inline(always)]
    fn form(&mut self, raw: &Raw) -> Option<Form> {
        match raw.phase {
            b"X" => {
                let names_a_collective = raw.call.as_ref().is_some_and(|call| !call.collective.is_empty());
                match self.category(raw.category) {
                    Category::Ignored => None,
                    Category::Kernel(_) if names_a_collective => Some(Form::Span(Category::Collective)),
                    category => Some(Form::Span(category)),
                }
            }
            b"i" | b"I" if raw.name == pytorch::ALLOCATION.as_bytes() => Some(Form::Allocation),
            b"M" if raw.name == b"thread_name" => {
                self.lanes.add_name(raw);
                None
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn category(&mut self, name: &[u8]) -> Category {
        if let Some((_, category)) = self.last_category.as_ref().filter(|(last, _)| last == name) {
            return *category;
        }
        let category = cached(&mut self.categories, name, || pytorch::category(&unescape(name)));
        let (last, last_category) = self.last_category.get_or_insert((Vec::new(), category));
        name.clone_into(last);
        *last_category = category;
        category
    }

    #[inline(always)]
    fn class(&mut self, form: Form, name: &[u8], timeline: &mut Timeline) -> ClassId {
        let place = self.classes.iter().position(|classes| classes.form == form).unwrap_or_else(|| {
            self.classes.push(Classes { form, by_name: HashMap::default() });
            self.classes.len() - 1
        });
        cached(&mut self.classes[place].by_name, name, || {
            self.odd_names += u64::from(name.iter().any(|&byte| byte < b' ') || str::from_utf8(name).is_err());
            timeline.add_class(match form {
                Form::Span(category) => classify(&unescape(name), category),
                Form::Allocation => Class { is_allocation: true, ..classify(pytorch::ALLOCATION, Category::Ignored) },
            })
        })
    }

    /// Returns the id of the process, if the trace gives it.
    pub(super) fn finish(self, timeline: &mut Timeline, recorder: &mut Recorder) -> Option<i64> {
        if self.odd_names > 0 {
            recorder.caveat(TraceCaveat::OddNames { names: self.odd_names });
        }
        if self.has_unfinished {
            recorder.caveat(TraceCaveat::UnfinishedSpans);
        }
        self.modules.finish(timeline, recorder);
        self.lanes.apply_names(timeline);
        self.lanes.process_id
    }
}
