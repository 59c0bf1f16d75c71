//! One timed event, and a batch of them.

use crate::limits::{MAX_DURATION_NS, MAX_INSTANT_NS};

/// The label of spans on threads that prepare batches beside the training loop.
pub const INPUT_PIPELINE: &str = "input pipeline";

/// What a span is. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Op = 0,
    /// A tensor's passage between tasks.
    Transfer = 1,
    /// A copy between a host and its device.
    Copy = 2,
    Kernel = 3,
    /// The host's call that starts a kernel or copy.
    Launch = 4,
    Collective = 5,
    /// Waiting for the next batch.
    Input = 6,
    /// A named range around other spans.
    Annotation = 7,
    /// A Python call.
    Frame = 8,
}

/// What a span adds to its node in tfprof's views. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Counts {
    /// Only that the node took part in the step.
    #[default]
    Presence = 0,
    /// One run, its memory, and its self time as CPU time.
    Cpu = 1,
    /// Its self time as accelerator time.
    Accelerator = 2,
    Nothing = 3,
}

/// `device`, `label`, `group` and `shapes` are ids in the worker's string table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    /// In a profile, an index into the worker's nodes. In a record, the string id of the node's name.
    pub node: u32,
    /// In a profile, 1 + an index into the worker's steps, or 0 outside any step. Unused in a record.
    pub step_id: u32,
    pub kind: Kind,
    pub counts: Counts,
    /// In lower case.
    pub device: u32,
    pub thread: i64,
    /// Unix time by the clock of the host that it ran on. 0 when the tracer gave none.
    pub start_ns: i64,
    pub duration_ns: i64,
    /// The duration less that of the spans nested in this one.
    pub self_ns: i64,
    /// Names this span within its worker, for `parent`. 0 for none.
    pub span_id: i64,
    pub parent: i64,
    /// Shared by a launch and the device work that it starts. 0 for none.
    pub link: i64,
    /// A collective's group, and 1 + its number within that group (0 for unknown).
    pub group: u32,
    pub sequence: i64,
    pub label: u32,
    pub shapes: u32,
    /// Where the tracer counted them for this very span. Otherwise see the node.
    pub float_ops: i64,
    /// What a transfer, copy or collective moved.
    pub payload_bytes: i64,
    /// The next four are tfprof's kinds of bytes, so they include the temporary and persistent ones.
    pub requested_bytes: i64,
    pub peak_bytes: i64,
    pub residual_bytes: i64,
    pub output_bytes: i64,
    pub temp_bytes: i64,
    pub persistent_bytes: i64,
    pub allocator_bytes_in_use: i64,
    /// Where [`Spans::outputs`] and [`Spans::allocations`] lie.
    pub details: Details,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Details {
    pub(crate) at: usize,
    pub(crate) outputs: u32,
    pub(crate) allocations: u32,
}

impl Span {
    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// Brings its times within the limits, which all later arithmetic relies on. True if any was outside them.
    #[inline]
    pub(crate) fn bound_times(&mut self) -> bool {
        let is_outside = self.start_ns as u64 > MAX_INSTANT_NS as u64
            || (self.duration_ns as u64).max(self.self_ns as u64) > MAX_DURATION_NS as u64;
        if is_outside {
            self.start_ns = if (0..=MAX_INSTANT_NS).contains(&self.start_ns) { self.start_ns } else { 0 };
            self.duration_ns = self.duration_ns.clamp(0, MAX_DURATION_NS);
            self.self_ns = self.self_ns.clamp(0, MAX_DURATION_NS);
        }
        is_outside
    }

    pub fn string_ids(&mut self) -> [&mut u32; 4] {
        [&mut self.device, &mut self.label, &mut self.group, &mut self.shapes]
    }
}

/// Turns one worker's self times into tfprof's whole microseconds. Rounding each alone would lose ops shorter than
/// that, so the remainder is carried along each node's step.
pub struct Rounder(Vec<(u32, [i64; 2])>);

impl Rounder {
    pub fn new(nodes: usize) -> Self {
        Self(vec![(0, [0; 2]); nodes])
    }

    #[inline]
    pub fn micros(&mut self, span: &Span) -> i64 {
        let (step_id, remainders) = &mut self.0[span.node as usize];
        if *step_id != span.step_id {
            (*step_id, *remainders) = (span.step_id, [0; 2]);
        }
        let remainder = &mut remainders[usize::from(span.counts == Counts::Accelerator)];
        let nanos = span.self_ns.saturating_add(*remainder);
        *remainder = nanos % 1000;
        nanos / 1000
    }
}

/// Spans, and the bytes of their variable-length parts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spans {
    pub rows: Vec<Span>,
    pub(crate) details: Vec<u8>,
}

impl Spans {
    /// `outputs` is an encoded `ExecMemory` that holds only `output_memory`, and `allocations` an encoded
    /// `ExecProfile` that holds only `allocations`. They stay encoded because most are only ever copied.
    #[inline]
    pub fn push(&mut self, mut span: Span, outputs: &[u8], allocations: &[u8]) {
        span.details = self.keep(outputs, allocations);
        self.rows.push(span);
    }

    #[inline]
    pub(crate) fn keep(&mut self, outputs: &[u8], allocations: &[u8]) -> Details {
        let at = self.details.len();
        self.details.extend_from_slice(outputs);
        self.details.extend_from_slice(allocations);
        Details { at, outputs: outputs.len() as u32, allocations: allocations.len() as u32 }
    }

    #[inline]
    pub fn outputs(&self, span: &Span) -> &[u8] {
        &self.details[span.details.at..][..span.details.outputs as usize]
    }

    #[inline]
    pub fn allocations(&self, span: &Span) -> &[u8] {
        &self.details[span.details.at + span.details.outputs as usize..][..span.details.allocations as usize]
    }

    pub fn detail_bytes(&self) -> usize {
        self.details.len()
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.details.clear();
    }
}

/// One integer field of [`Span`] as a column, for the wire and for Parquet.
pub(crate) struct Column {
    pub(crate) name: &'static str,
    pub(crate) get: fn(&[Span], &mut Vec<i64>),
    pub(crate) set: fn(&mut [Span], &[i64]),
}

trait Cell: Copy {
    fn from_cell(cell: i64) -> Self;
}

impl Cell for i64 {
    fn from_cell(cell: i64) -> Self {
        cell
    }
}

impl Cell for u32 {
    fn from_cell(cell: i64) -> Self {
        cell as u32
    }
}

impl Cell for Kind {
    fn from_cell(cell: i64) -> Self {
        use Kind::*;
        *[Op, Transfer, Copy, Kernel, Launch, Collective, Input, Annotation, Frame].get(cell as usize).unwrap_or(&Op)
    }
}

impl Cell for Counts {
    fn from_cell(cell: i64) -> Self {
        *[Self::Presence, Self::Cpu, Self::Accelerator].get(cell as usize).unwrap_or(&Self::Nothing)
    }
}

macro_rules! columns {
    ($($field:ident)*) => {
        &[$(Column {
            name: stringify!($field),
            get: |rows, cells| cells.extend(rows.iter().map(|span| span.$field as i64)),
            set: |rows, cells| rows.iter_mut().zip(cells).for_each(|(span, &cell)| span.$field = Cell::from_cell(cell)),
        }),*]
    };
}

/// The names are part of the stored format.
pub(crate) const COLUMNS: &[Column] = columns!(
    node step_id kind counts device thread start_ns duration_ns self_ns span_id parent link group sequence label shapes
    float_ops payload_bytes requested_bytes peak_bytes residual_bytes output_bytes temp_bytes persistent_bytes
    allocator_bytes_in_use
);
