//! The details of one span of the timeline, and the ways from it to the spans that belong with it.

mod launches;
mod link;
mod members;

use fleetprof_common::{Kind, Span, StringId, TimelineId};
use serde::Serialize;
use ts_rs::TS;

pub(super) use self::link::SpanLink;
use self::{launches::Spans, members::SpanCollective};
use super::{
    parameters::Parameters,
    rows::{Cache, Row, RowSpan},
    session::LoadedSession,
};
use crate::{
    error::{Absent, QueryError},
    rules::Context,
};

const MOST_LAUNCHED: usize = 50;

/// What the trace does not say is null.
#[derive(Serialize, TS)]
pub(crate) struct SpanAnswer {
    span: SpanLink,
    /// Among its worker's rows.
    row: usize,
    name: String,
    #[ts(type = "string")]
    kind: Kind,
    lane: String,
    step: Option<i64>,
    self_ns: i64,
    /// These two are of its op's inputs, for a kernel too.
    shapes: Option<String>,
    input_types: Option<String>,
    flops: Option<i64>,
    /// What it moved.
    bytes: Option<i64>,
    allocated_bytes: Option<i64>,
    module: Option<String>,
    source: Option<String>,
    /// The op that launched it. Where no op did, the launch itself.
    launched_by: Option<SpanLink>,
    /// The device work that it started.
    launched: Vec<SpanLink>,
    launched_left_out: usize,
    collective: Option<SpanCollective>,
}

/// The span that starts at `start`. Of several, it is the one that best fits `row`, `node` and `duration`.
fn pick(rows: &[Row], parameters: &Parameters) -> Result<Option<(usize, RowSpan)>, QueryError> {
    let start_ns: i64 = parameters.number("start")?.unwrap_or(0);
    let duration_ns: Option<i64> = parameters.number("duration")?;
    let row: Option<usize> = parameters.number("row")?;
    let node: Option<usize> = parameters.number("node")?;
    let candidates = rows.iter().enumerate().flat_map(|(place, row)| {
        let later = &row.spans[row.spans.partition_point(|span| span.start_ns < start_ns)..];
        later.iter().take_while(|span| span.start_ns == start_ns).map(move |&span| (place, span))
    });
    Ok(candidates.max_by_key(|(place, span)| {
        let has_duration = duration_ns == Some(span.end_ns - span.start_ns);
        (row == Some(*place), node == Some(span.node.index()), has_duration, span.kind == Kind::Collective)
    }))
}

/// The stored span that a row's stands for.
fn read(session: &LoadedSession, id: TimelineId, spans: Spans, shown: RowSpan) -> Result<Option<Span>, QueryError> {
    let member = &session.members[id];
    let lanes = &session.profile.workers[spans.worker].lanes;
    let offsets_ns = session.profile.clock_offsets(spans.worker);
    let is_it = |span: &Span| {
        let start_ns = || session.realigned_ns(member, span.start.aligned(offsets_ns[span.lane]));
        let is_alike = span.node == shown.node && span.duration_ns == shown.end_ns - shown.start_ns;
        is_alike && start_ns() == shown.start_ns && member.shows_lane(&lanes[span.lane])
    };
    Ok(spans.find(is_it)?.pop())
}

pub(super) fn answer(
    session: &LoadedSession,
    cache: &Cache,
    parameters: &Parameters,
) -> Result<SpanAnswer, QueryError> {
    let id = session.check_id(parameters.number("worker")?.unwrap_or(0))?;
    let absent = || Absent::Span { worker: session.members[id].label.clone() };
    let spans = Spans { profile: &session.profile, worker: session.members[id].timeline.worker };
    let worker = &session.profile.workers[spans.worker];
    let rows = cache.rows_of(session, id)?;
    let (row, shown) = pick(&rows, parameters)?.ok_or_else(absent)?;
    let span = read(session, id, spans, shown)?.ok_or_else(absent)?;

    let launch = spans.launch_of(&span)?;
    let op = launch.as_ref().map(|launch| spans.op_around(launch)).transpose()?.flatten();
    let launched = spans.launched_in(&span)?;
    let context = Context::of_run(&session.profile, spans.worker, span.node, launch.as_ref().unwrap_or(&span))?;
    let collective = SpanCollective::of(session, id, &span);
    let with_inputs = op.filter(|_| span.shapes == StringId::EMPTY).unwrap_or(span);
    let text = |id: StringId| (id != StringId::EMPTY).then(|| worker.string(id).to_owned());
    let known = |amount: i64| (amount > 0).then_some(amount);
    let link = |span: &Span| SpanLink::to_span(session, id, span);
    Ok(SpanAnswer {
        span: link(&span),
        row,
        name: worker.nodes[span.node].definition.name.clone(),
        kind: span.kind,
        lane: rows[row].lane.clone(),
        step: span.step.step().map(|step| worker.steps[step].number),
        self_ns: span.self_ns,
        shapes: text(with_inputs.shapes),
        input_types: text(with_inputs.input_types),
        flops: known(span.float_ops),
        bytes: collective.as_ref().and_then(|it| it.bytes).or(known(span.payload_bytes)),
        allocated_bytes: known(span.memory.requested_bytes),
        module: context.module,
        source: context.source,
        launched_by: op.or(launch).as_ref().map(link),
        launched: launched.iter().take(MOST_LAUNCHED).map(link).collect(),
        launched_left_out: launched.len().saturating_sub(MOST_LAUNCHED),
        collective,
    })
}
