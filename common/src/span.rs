//! One timed event, and a batch of them.

use crate::{
    CollectiveCall, HostTime, LaneId, LinkId, NodeId, SpanId, StepId, StringId,
    limits::{MAX_DURATION_NS, MAX_INSTANT_NS},
    named::named_enum,
};

named_enum! {
    /// What a span is. The collector decides that, so that nothing after it needs to know a framework's names.
    Kind {
        /// A framework's op. On a stream, it is work of a device that runs ops and not kernels.
        #[default]
        Op = "op",
        /// A tensor's passage between tasks.
        Transfer = "transfer",
        /// A copy to, from or on a device.
        Copy = "copy",
        Kernel = "kernel",
        /// The CPU's call that starts a kernel or copy.
        Launch = "launch",
        /// A collective where it really runs and waits: on a stream, or on a thread for a backend that uses the CPU.
        Collective = "collective",
        /// Waiting for the next batch.
        Input = "input",
        /// A named range around other spans.
        Annotation = "annotation",
        /// A Python call.
        Frame = "frame",
        /// A call in which the CPU waits for a device.
        Sync = "sync",
        /// Any other call into a device's runtime, such as an allocation.
        Runtime = "runtime",
        Compile = "compile",
        Checkpoint = "checkpoint",
        /// A range that is exactly one step, on the thread that runs the loop.
        StepMarker = "step_marker",
        /// The CPU's call that hands a collective to its backend. There is one for each collective.
        Enqueue = "enqueue",
        /// An op that only waits for a collective, or for ops on other threads, as a loop or a function call does.
        Wrapper = "wrapper",
        /// An op that waits for a queue: for input on a worker, and for other workers on a parameter server.
        Dequeue = "dequeue",
        /// An op that runs the job's own Python, as a generator of batches does.
        Callback = "callback",
        /// The CPU's call that makes one stream wait for another. The CPU itself goes on.
        StreamWait = "stream_wait",
    }
}

impl Kind {
    /// Whether it only names a stretch of time in which other spans do the work.
    #[inline]
    pub fn is_range(self) -> bool {
        matches!(self, Self::StepMarker | Self::Annotation | Self::Frame)
    }
}

named_enum! {
    /// What a span adds to its node in tfprof's views.
    Counts {
        /// Only that the node took part in the step.
        #[default]
        Presence = "presence",
        /// One run, its memory, and its self time as CPU time.
        Cpu = "cpu",
        /// Its self time as accelerator time.
        Accelerator = "accelerator",
        Nothing = "nothing",
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    /// In a record, where no node has an id yet, it holds the string id of the node's name.
    pub node: NodeId,
    /// Unused in a record, which holds one step.
    pub step: StepId,
    pub lane: LaneId,
    pub kind: Kind,
    pub counts: Counts,
    pub start: HostTime,
    pub duration_ns: i64,
    /// The duration less that of the spans nested in this one.
    pub self_ns: i64,
    /// None where the source's spans do not nest.
    pub id: SpanId,
    pub parent: SpanId,
    pub link: LinkId,
    /// A transfer's edge, or the compiler's op that a kernel runs. For a collective, the name that all its members give
    /// it and that tells it from the others of a step, as a compiled program's op does; empty if there is none.
    pub label: StringId,
    /// The sizes and the element types of an op's inputs, each as a JSON list.
    pub shapes: StringId,
    pub input_types: StringId,
    /// Where the tracer counted them for this very span. Otherwise see the node.
    pub float_ops: i64,
    /// What a transfer, copy or collective moved.
    pub payload_bytes: i64,
    pub call: CollectiveCall,
    pub memory: Memory,
    /// Where [`Spans::outputs`] and [`Spans::allocations`] lie.
    pub details: Details,
}

/// tfprof's kinds of bytes. The first four include the temporary and the persistent ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Memory {
    pub requested_bytes: i64,
    pub peak_bytes: i64,
    pub residual_bytes: i64,
    pub output_bytes: i64,
    pub temp_bytes: i64,
    pub persistent_bytes: i64,
    pub allocator_bytes_in_use: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Details {
    pub(crate) at: usize,
    pub(crate) outputs: u32,
    pub(crate) allocations: u32,
}

impl Span {
    #[inline]
    pub fn end(&self) -> HostTime {
        self.start + self.duration_ns
    }

    /// Brings its times within the limits, which all later arithmetic relies on. True if any was outside them.
    #[inline]
    pub fn bound_times(&mut self) -> bool {
        // As unsigned numbers, negative times are above every limit.
        let starts_outside = self.start.unix_ns() as u64 > MAX_INSTANT_NS as u64;
        let is_outside = starts_outside || (self.duration_ns as u64).max(self.self_ns as u64) > MAX_DURATION_NS as u64;
        if is_outside {
            self.start = if starts_outside { HostTime::UNKNOWN } else { self.start };
            self.duration_ns = self.duration_ns.clamp(0, MAX_DURATION_NS);
            self.self_ns = self.self_ns.clamp(0, MAX_DURATION_NS);
        }
        is_outside
    }

    #[inline]
    pub fn string_ids(&self) -> [StringId; 4] {
        [self.label, self.shapes, self.input_types, self.call.element_type]
    }

    #[inline]
    pub fn string_ids_mut(&mut self) -> [&mut StringId; 4] {
        [&mut self.label, &mut self.shapes, &mut self.input_types, &mut self.call.element_type]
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

    /// For a span that is in `rows` already, whose `details` must be set to the result.
    #[inline]
    pub fn keep(&mut self, outputs: &[u8], allocations: &[u8]) -> Details {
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
