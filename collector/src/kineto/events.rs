//! What each trace event means.

use std::hash::BuildHasher;

use fleetprof_common::{Counts, Kind, phrase};
use foldhash::HashMap;

use super::{
    flops,
    json::{Cursor, Limit, Stop, integer, nanoseconds, unescape},
};
use crate::{
    recorder::{MAX_NAME_BYTES, Recorder},
    timeline::{CPU, Class, Details, Marker, Timeline},
};

const STEP: &[u8] = b"ProfilerStep#";
const MAX_SHAPES_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Category {
    Op,
    Annotation,
    Launch,
    Kernel,
    Copy,
    /// On a device's lane, but not work.
    DeviceNote,
    Frame,
    Allocation,
}

/// The fields that we use, as they stand in the text.
#[derive(Default)]
struct Raw<'a> {
    phase: &'a [u8],
    category: &'a [u8],
    name: &'a [u8],
    pid: &'a [u8],
    tid: &'a [u8],
    ts: &'a [u8],
    dur: &'a [u8],
    correlation: &'a [u8],
    dims: &'a [u8],
    bytes: &'a [u8],
    collective: &'a [u8],
    group: &'a [u8],
    sequence: &'a [u8],
    elements: &'a [u8],
    dtype: &'a [u8],
    finished: &'a [u8],
}

impl<'a> Raw<'a> {
    #[inline(always)]
    fn parse(cursor: &mut Cursor<'a>) -> Result<Self, Stop> {
        let mut raw = Self::default();
        cursor.object(|key, cursor| {
            if key == b"args" && cursor.peek()? == b'{' {
                return cursor.object(|key, cursor| cursor.value().map(|value| raw.set_arg(key, value)));
            }
            let value = cursor.value()?;
            match key {
                b"ph" => raw.phase = value,
                b"cat" => raw.category = value,
                b"name" => raw.name = value,
                b"pid" => raw.pid = value,
                b"tid" => raw.tid = value,
                b"ts" => raw.ts = value,
                b"dur" => raw.dur = value,
                _ => {}
            }
            Ok(())
        })?;
        Ok(raw)
    }

    #[inline(always)]
    fn set_arg(&mut self, key: &[u8], value: &'a [u8]) {
        match key {
            b"correlation" => self.correlation = value,
            b"Input Dims" | b"Input dims" => self.dims = value,
            b"bytes" | b"Bytes" => self.bytes = value,
            b"Collective name" => self.collective = value,
            b"Process Group Name" => self.group = value,
            b"Seq" => self.sequence = value,
            b"In msg nelems" => self.elements = value,
            b"dtype" => self.dtype = value,
            b"finished" => self.finished = value,
            _ => {}
        }
    }

    fn category(&self) -> Option<Category> {
        Some(match (self.phase, self.category) {
            (b"i" | b"I", _) if self.name == b"[memory]" => Category::Allocation,
            (b"X", b"Trace" | b"overhead") => return None,
            (b"X", b"user_annotation") => Category::Annotation,
            (b"X", b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime") => Category::Launch,
            (b"X", b"kernel" | b"Kernel") => Category::Kernel,
            (b"X", b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset") => Category::Copy,
            (b"X", b"gpu_user_annotation" | b"cuda_sync") => Category::DeviceNote,
            (b"X", b"python_function") => Category::Frame,
            (b"X", _) => Category::Op,
            _ => return None,
        })
    }
}

fn classify(name: &str, category: Category) -> Class {
    let lower = name.to_ascii_lowercase();
    let (kind, counts) = match category {
        Category::Kernel if lower.starts_with("nccl") || lower.starts_with("rccl") => {
            (Kind::Collective, Counts::Accelerator)
        }
        Category::Kernel => (Kind::Kernel, Counts::Accelerator),
        Category::Copy => (Kind::Copy, Counts::Accelerator),
        Category::Launch => (Kind::Launch, Counts::Cpu),
        Category::Frame => (Kind::Frame, Counts::Nothing),
        Category::DeviceNote | Category::Allocation => (Kind::Annotation, Counts::Nothing),
        _ if lower.starts_with("gloo:") => (Kind::Collective, Counts::Cpu),
        _ if lower.starts_with("enumerate(dataloader)") => (Kind::Input, Counts::Cpu),
        Category::Annotation => (Kind::Annotation, Counts::Cpu),
        Category::Op => (Kind::Op, Counts::Cpu),
    };
    Class {
        is_allocation: category == Category::Allocation,
        ..Class::new(if name.is_empty() { "(unnamed)" } else { name }, kind, counts)
    }
}

fn element_bytes(dtype: &[u8]) -> i64 {
    match dtype {
        b"Double" | b"Long" => 8,
        b"Float" | b"Int" => 4,
        b"Half" | b"BFloat16" | b"Short" => 2,
        b"Byte" | b"Char" | b"Bool" => 1,
        _ => 0,
    }
}

/// A thread or stream as a number: itself, the one that ends `stream 7`, or one made from its name.
fn thread_number(tid: &[u8]) -> i64 {
    let named = || integer(tid.rsplit(|&byte| byte == b' ').next()?);
    integer(tid).or_else(named).unwrap_or_else(|| (foldhash::fast::FixedState::default().hash_one(tid) >> 33) as i64)
}

#[derive(Default)]
pub(super) struct Events {
    /// By category, then by name.
    classes: [HashMap<Box<[u8]>, u32>; 8],
    /// By pid, tid and whether it is a device's.
    lanes: HashMap<(i64, i64, u8), u32>,
    float_ops: HashMap<(u32, u32), i64>,
    odd_names: usize,
    unfinished: usize,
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
        let raw = Raw::parse(cursor)?;
        let Some(category) = raw.category() else { return Ok(true) };
        if raw.name.len().max(raw.collective.len()).max(raw.group.len()) > MAX_NAME_BYTES {
            return Err(Stop::Past(Limit::Name));
        }
        let duration = if raw.dur.is_empty() { Some(0) } else { nanoseconds(raw.dur) };
        let (Some(start), Some(duration @ 0..=1_000_000_000_000_000)) = (nanoseconds(raw.ts), duration) else {
            return Ok(false);
        };
        self.unfinished += usize::from(raw.finished == b"false");

        let step = raw.name.strip_prefix(STEP).and_then(integer);
        if let (Some(number), Category::Annotation | Category::Op) = (step, category) {
            timeline.markers.push(Marker {
                number,
                from_job: false,
                start_ns: start,
                end_ns: start.saturating_add(duration),
            });
        }
        let name = if step.is_some() { b"ProfilerStep*" } else { raw.name };
        let known = &mut self.classes[category as usize];
        let class = known.get(name).copied().unwrap_or_else(|| {
            self.odd_names += usize::from(name.iter().any(|&byte| byte < b' ') || str::from_utf8(name).is_err());
            *known.entry(name.into()).or_insert(timeline.class(classify(&unescape(name), category)))
        });
        let place = match category {
            Category::Kernel | Category::Copy => 1,
            Category::DeviceNote => 2,
            _ => 0,
        };
        let (pid, thread) = (thread_number(raw.pid), thread_number(raw.tid));
        let lane = *self.lanes.entry((pid, thread, place)).or_insert_with(|| {
            let device = [CPU.into(), format!("/device:gpu:{pid}/stream:all"), format!("/device:gpu:{pid}/notes")];
            timeline.lane(recorder.intern(device[place as usize].as_bytes()), thread)
        });

        let mut details = Details { payload_bytes: integer(raw.bytes).unwrap_or(0), ..Details::default() };
        if !raw.dims.is_empty() && raw.dims.len() <= MAX_SHAPES_BYTES {
            let dims: Vec<u8> = raw.dims.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            details.shapes = recorder.intern(&dims);
            details.float_ops = *self
                .float_ops
                .entry((class, details.shapes))
                .or_insert_with(|| flops::count(name, &dims).unwrap_or(0));
        }
        if !raw.collective.is_empty() {
            (details.label, details.group) = (recorder.intern(raw.collective), recorder.intern(raw.group));
            details.sequence = integer(raw.sequence).map_or(0, |sequence| sequence.saturating_add(1));
            details.payload_bytes = integer(raw.elements).unwrap_or(0).saturating_mul(element_bytes(raw.dtype));
        }
        timeline.add(class, lane, start, duration, integer(raw.correlation).unwrap_or(0), details);
        Ok(true)
    }

    pub(super) fn add_caveats(&self, recorder: &mut Recorder) {
        if self.odd_names > 0 {
            recorder.caveat(format!(
                "The trace has {} with control bytes or bytes that are not UTF-8; all were kept.",
                phrase::count(self.odd_names, "name")
            ));
        }
        if self.unfinished > 0 {
            recorder.caveat("Some spans were still open when tracing stopped, and end there.".into());
        }
    }
}
