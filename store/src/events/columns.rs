//! The columns of `events` and of its side tables.
//!
//! Each table begins with `event`, the event's id, and `worker`. An event has at most one row in a side table, and none
//! if it has nothing to put there. Rows are in the order of their events.

use arrow_schema::DataType;
use fleetprof_common::{CollectiveCall, CollectiveKind, Counts, Field, Kind, LinkId, Memory, Span, Spans, StringId};

use super::form::{
    Column,
    Form::{self, Id, IdOrNull, Name, Number, NumberOrNull, Optional},
    detail_fields, id_field,
};
use crate::layout;

pub(crate) const EVENT: &str = "event";
const WORKER: &str = "worker";

pub(crate) struct EventTable {
    pub(crate) name: &'static str,
    pub(crate) columns: &'static [Column],
    /// Whether it ends with the columns of [`Field::Details`].
    pub(crate) has_details: bool,
    /// Lists the places of the spans that have a row. The spans are some of the batch that is given first.
    pub(crate) select: fn(&Spans, &[Span], &mut Vec<usize>),
    /// The column by which a reader skips row groups.
    pub(crate) ranged_column: &'static str,
}

impl EventTable {
    pub(crate) fn written_fields(&self) -> Vec<arrow_schema::Field> {
        let mut fields = vec![id_field(EVENT), id_field(WORKER)];
        fields.extend(self.columns.iter().map(Column::written_field));
        if self.has_details {
            fields.extend(detail_fields(DataType::Binary));
        }
        fields
    }
}

const fn column(name: &'static str, field: Field, form: Form) -> Column {
    Column { name, field, form }
}

#[inline]
fn select_where(spans: &[Span], places: &mut Vec<usize>, has_row: impl Fn(&Span) -> bool) {
    places.extend(spans.iter().enumerate().filter(|(_, span)| has_row(span)).map(|(place, _)| place));
}

pub(crate) const ALL_TABLES: [&EventTable; 5] = [&EVENTS, &KERNELS, &COLLECTIVE_CALLS, &ARGUMENTS, &MEMORY];
pub(crate) const SIDE_TABLES: [&EventTable; 4] = [&KERNELS, &COLLECTIVE_CALLS, &ARGUMENTS, &MEMORY];

/// A row of `steps`. Null outside any step.
pub(crate) const STEP: Column = column("step_id", Field::Step, IdOrNull);

/// Every span, in the order of its recording.
pub(crate) const EVENTS: EventTable = EventTable {
    name: layout::EVENTS,
    columns: &[
        // A row of `nodes`, which has its name.
        column("node", Field::Node, Id),
        STEP,
        // A row of `lanes`. Null if the source does not say where it ran.
        column("lane", Field::Lane, IdOrNull),
        // What it is.
        column("kind", Field::Kind, Name(|| Kind::ALL.iter().map(|kind| kind.name()).collect())),
        // What it adds to its node in tfprof's views.
        column("counts", Field::Counts, Name(|| Counts::ALL.iter().map(|counts| counts.name()).collect())),
        // By its lane's clock. Null if the tracer gave none.
        column("start_ns", Field::Start, NumberOrNull),
        column("duration_ns", Field::Duration, Number),
        // The duration less that of the events nested in it.
        column("self_ns", Field::SelfTime, Number),
        // Its number within its worker, and that of the event around it. Null where the source's events do not nest.
        column("span_id", Field::Id, NumberOrNull),
        column("parent", Field::Parent, NumberOrNull),
    ],
    has_details: false,
    select: |_, spans, places| places.extend(0..spans.len()),
    ranged_column: STEP.name,
};

/// Kernels and other device work, and the calls that launched them.
const KERNELS: EventTable = EventTable {
    name: layout::KERNELS,
    columns: &[
        // Shared, within one worker, by a launch and the device work that it starts. Null if the trace lacks that tie.
        column("link", Field::Link, NumberOrNull),
    ],
    has_details: false,
    select: |_, spans, places| {
        select_where(spans, places, |span| span.link != LinkId::NONE || span.kind == Kind::Kernel)
    },
    ranged_column: EVENT,
};

/// What a collective, or the call that enqueues it, says of itself.
const COLLECTIVE_CALLS: EventTable = EventTable {
    name: layout::COLLECTIVE_CALLS,
    columns: &[
        // Such as `all_reduce`.
        column(
            "collective",
            Field::CollectiveKind,
            Name(|| CollectiveKind::ALL.iter().map(|kind| kind.name()).collect()),
        ),
        // A row of `groups`.
        column("group_id", Field::Group, IdOrNull),
        // Its number within its group.
        column("sequence", Field::Sequence, Optional),
        // A row of `strings`, such as `bfloat16`.
        column("element_type", Field::ElementType, IdOrNull),
        // The global rank at the other end of a send or a receive.
        column("peer", Field::Peer, Optional),
    ],
    has_details: false,
    select: |_, spans, places| {
        let is_call = |span: &Span| matches!(span.kind, Kind::Collective | Kind::Enqueue);
        select_where(spans, places, |span| is_call(span) || span.call != CollectiveCall::default())
    },
    ranged_column: EVENT,
};

/// What an event worked on.
const ARGUMENTS: EventTable = EventTable {
    name: layout::ARGUMENTS,
    columns: &[
        // A row of `strings`: a transfer's edge, or the compiler's op that a kernel or collective runs.
        column("label", Field::Label, IdOrNull),
        // Rows of `strings`: the sizes and the element types of its inputs, each as a JSON list.
        column("shapes", Field::Shapes, IdOrNull),
        column("input_types", Field::InputTypes, IdOrNull),
        // Where the tracer counted them for this very event.
        column("float_ops", Field::FloatOps, NumberOrNull),
        // What a transfer, copy or collective moved.
        column("payload_bytes", Field::PayloadBytes, NumberOrNull),
    ],
    has_details: false,
    select: |_, spans, places| {
        let has_texts = |span: &Span| [span.label, span.shapes, span.input_types] != [StringId::EMPTY; 3];
        select_where(spans, places, |span| has_texts(span) || span.float_ops != 0 || span.payload_bytes != 0)
    },
    ranged_column: EVENT,
};

/// tfprof's memory records. `outputs` is an encoded `ExecMemory` that holds only `output_memory`, and `allocations` an
/// encoded `ExecProfile` that holds only `allocations`.
const MEMORY: EventTable = EventTable {
    name: layout::MEMORY,
    columns: &[
        // What the op asked its allocators for, the most that it held, and what it still held at its end.
        column("requested_bytes", Field::RequestedBytes, Number),
        column("peak_bytes", Field::PeakBytes, Number),
        column("residual_bytes", Field::ResidualBytes, Number),
        // The size of its outputs.
        column("output_bytes", Field::OutputBytes, Number),
        // Its scratch space, and what it keeps between steps.
        column("temp_bytes", Field::TempBytes, NumberOrNull),
        column("persistent_bytes", Field::PersistentBytes, NumberOrNull),
        // All that its allocator had given out.
        column("allocator_bytes_in_use", Field::AllocatorBytesInUse, NumberOrNull),
    ],
    has_details: true,
    select: |batch, spans, places| {
        let may_have_details = batch.detail_bytes() > 0;
        let has_details = |span: &Span| !batch.outputs(span).is_empty() || !batch.allocations(span).is_empty();
        select_where(spans, places, |span| span.memory != Memory::default() || (may_have_details && has_details(span)))
    },
    ranged_column: EVENT,
};
