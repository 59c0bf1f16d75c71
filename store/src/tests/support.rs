//! A session of one worker that has a row in every table.

use std::{path::Path, sync::Arc};

use fleetprof_common::*;
use fleetprof_files::Result;
use fleetprof_proto::v1::{Frame, NodeDefinition};
use tempfile::TempDir;

use crate::{EventWriter, Events, Manifest, Profile};

pub(super) const TABLE_KEY: u32 = 7;
/// How many nodes, steps, strings, lanes and groups the worker has.
pub(super) const ENTRIES: usize = 5;

pub(super) fn worker() -> Worker {
    let mut worker = Worker::default();
    let model = Some("H100".into());
    let described =
        Device { index: 3, model, memory_bytes: Some(80 << 30), peak_flops_per_s: Some(1e15), ..Device::default() };
    worker.devices = vec![Device { kind: DeviceKind::Tpu, ..Device::default() }, described];
    for place in 0..ENTRIES {
        let definition = NodeDefinition { name: format!("node {place}"), frames: vec![0], ..NodeDefinition::default() };
        worker.nodes.push(Node { definition: Arc::new(definition), placement: StringId::at(place) });
        let start = HostTime::from_unix_ns(place as i64);
        worker.steps.push(Step {
            number: 10 + place as i64,
            from_job: place > 1,
            start,
            end: start,
            ..Step::default()
        });
    }
    for place in 1..ENTRIES {
        worker.strings.push(format!("a string of more than twelve bytes, {place}"));
        worker.lanes.push(Lane {
            kind: LaneKind::ALL[place - 1],
            device: place.checked_sub(3).map(DeviceId::at),
            number: -(place as i64),
            name: "é".repeat(place - 1),
            placement: StringId::at(place - 1),
            task: "ps-0".into(),
        });
        let members = (1..place as i64).collect();
        let size = (place > 2).then_some(8);
        worker.groups.push(Group { name: place.to_string(), description: "tp".repeat(place - 1), members, size });
    }
    worker
}

pub(super) fn frames() -> Vec<Frame> {
    vec![Frame { file: "train.py".into(), function: "main".into(), text: String::new(), line: 3, function_line: 0 }]
}

pub(super) fn counters() -> Vec<Counter> {
    let time = HostTime::from_unix_ns(5);
    vec![Counter { host: "a".into(), device: "gpu:0".into(), name: "watts".into(), time, value: 0.5 }]
}

pub(super) fn stored(batches: &[Spans]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = EventWriter::new(folder.path(), TABLE_KEY);
    batches.iter().for_each(|spans| writer.write(spans).unwrap());
    let info = WorkerInfo { table_key: TABLE_KEY, command: vec!["python".into()], ..WorkerInfo::default() };
    let summary = Summary {
        hosts: vec![Host { name: "a".into(), workers: vec![info], ..Host::default() }],
        ..Summary::default()
    };
    let events = vec![Events::Files(writer.finish().unwrap())];
    let profile = Profile::new(folder.path(), summary, vec![worker()], frames(), events);
    profile.placed(counters(), Manifest::new("test".into(), None)).unwrap().complete_folder(|_| Ok(None)).unwrap();
    folder
}

/// A span with its details, which can be compared whatever batch it was in.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct WholeSpan {
    pub(super) span: Span,
    pub(super) outputs: Vec<u8>,
    pub(super) allocations: Vec<u8>,
}

pub(super) fn whole(spans: &Spans) -> impl Iterator<Item = WholeSpan> {
    spans.rows.iter().map(|span| WholeSpan {
        span: Span { details: Details::default(), ..*span },
        outputs: spans.outputs(span).into(),
        allocations: spans.allocations(span).into(),
    })
}

pub(super) fn scanned(folder: &Path, fields: Option<&[Field]>, steps: Option<&[bool]>) -> Result<Vec<WholeSpan>> {
    let mut all = Vec::new();
    Profile::open(folder)?.scan(WorkerId(0), fields, steps, |spans| all.extend(whole(spans)))?;
    Ok(all)
}

/// Spans of these steps. Each side table has rows for some of them, at a spacing of its own.
pub(super) fn varied(steps: impl Iterator<Item = u32>) -> Spans {
    let mut spans = Spans::default();
    for (step, place) in steps.zip(1i64..) {
        let every = |spacing: i64| if place % spacing == 0 { place } else { 0 };
        let span = Span {
            step: StepId(step),
            node: NodeId::at(place as usize % ENTRIES),
            kind: Kind::from_number(place % 4),
            start: HostTime::from_unix_ns(place),
            link: LinkId(every(2)),
            float_ops: every(7),
            call: CollectiveCall { sequence: (every(11) > 0).then_some(0), ..CollectiveCall::default() },
            memory: Memory { peak_bytes: every(3), ..Memory::default() },
            ..Span::default()
        };
        spans.push(span, if every(5) > 0 { b"outputs" } else { b"" }, b"");
    }
    spans
}
