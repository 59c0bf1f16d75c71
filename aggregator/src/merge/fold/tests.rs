use fleetprof_common::{Caveat, CollectiveCall, DeviceId, GroupId, LaneId, NodeId, Span};
use fleetprof_proto::v1::{DeviceDefinition, GroupDefinition, LaneDefinition, StepRecord};
use proptest::{collection::vec, option, prelude::*};

use super::*;

/// The worker, and its spans as they are to be stored.
fn fold(records: impl IntoIterator<Item = (StepRecord, Vec<Span>)>) -> (Folded, Vec<Span>) {
    let mut fold = Fold::new(Arc::default(), "host".into(), "worker".into(), 0);
    let mut stored = Vec::new();
    for (head, rows) in records {
        let mut spans = Spans::default();
        spans.rows = rows;
        stored.extend(fold.add(Record { head, spans }).rows);
        fold.rest();
    }
    (fold.finish(), stored)
}

fn span(name: u32, lane: u32, group: u32) -> Span {
    let call = CollectiveCall { group: GroupId(group), ..CollectiveCall::default() };
    Span { node: NodeId(name), lane: LaneId(lane), call, ..Span::default() }
}

#[test]
fn tables_are_folded_and_a_later_definition_replaces_an_earlier_one() {
    let first = StepRecord {
        first_string_id: 1,
        strings: vec!["product".into(), "/device:gpu:0/stream:all".into()],
        devices: vec![DeviceDefinition { index: 5, ..DeviceDefinition::default() }],
        lanes: vec![LaneDefinition { id: 1, device: Some(0), placement: 2, ..LaneDefinition::default() }],
        groups: vec![GroupDefinition { id: 1, members: vec![2, 3], ..GroupDefinition::default() }],
        ..StepRecord::default()
    };
    let named = DeviceDefinition { index: 5, model: Some("chip".into()), ..DeviceDefinition::default() };
    let second = StepRecord { devices: vec![named], ..StepRecord::default() };
    let (Folded { worker, info, .. }, stored) = fold([(first, vec![span(1, 1, 1)]), (second, Vec::new())]);
    assert_eq!(worker.nodes[stored[0].node].definition.name, "product");
    assert_eq!(worker.string(worker.placement(stored[0].lane)), "/device:gpu:0/stream:all");
    assert_eq!(worker.lanes[stored[0].lane].device, Some(DeviceId(0)));
    assert_eq!(worker.groups[stored[0].call.group].members, [2, 3]);
    assert_eq!(worker.devices.iter().map(|device| device.model.as_deref()).collect::<Vec<_>>(), [Some("chip")]);
    assert!(!info.is_lossy());
}

#[test]
fn a_forged_id_makes_no_table_grow_and_its_spans_count_as_dropped() {
    let head = StepRecord {
        devices: vec![DeviceDefinition { id: u32::MAX, ..DeviceDefinition::default() }],
        lanes: vec![LaneDefinition { id: 1, device: Some(7), ..LaneDefinition::default() }],
        groups: vec![GroupDefinition { id: 0, name: "not unknown".into(), ..GroupDefinition::default() }],
        ..StepRecord::default()
    };
    let (Folded { worker, info, .. }, _) =
        fold([(head, vec![span(0, 0, 0), span(0, 1, 0), span(0, 0, 1), span(1, 0, 0)])]);
    assert_eq!((worker.devices.len(), worker.lanes.len(), &*worker.groups[0].name), (0, 1, ""));
    assert_eq!((info.events, info.dropped), (1, 3));
    assert_eq!(info.losses, [Caveat::from(MergeCaveat::DefinitionsRefused { definitions: 3 })]);
}

#[test]
fn a_command_and_a_flood_of_caveats_are_cut_to_their_limits() {
    let identity = WorkerIdentity {
        command: vec!["python".into(), "é".repeat(MAX_COMMAND_BYTES), "unseen".into()],
        framework_version: "2.8.0".into(),
        ..WorkerIdentity::default()
    };
    let caveats = (0..1200).map(|number| Caveat::Quoted(number.to_string()).into()).collect();
    let (Folded { info, .. }, _) =
        fold([(StepRecord { identity: Some(identity), caveats, ..StepRecord::default() }, vec![])]);
    assert_eq!((info.command.len(), &*info.command[0], &*info.framework_version), (2, "python", "2.8.0"));
    assert!(info.command[1].len() < MAX_COMMAND_BYTES && info.command[1].ends_with("é…"));
    assert_eq!(info.caveats[1000..], [MergeCaveat::RemarksLeftOut { remarks: 200 }.into()]);
}

fn any_record() -> impl Strategy<Value = (StepRecord, Vec<Span>)> {
    let id = || 0..4u32;
    let lane = (id(), option::of(id()), id()).prop_map(|(id, device, placement)| LaneDefinition {
        id,
        device,
        placement,
        ..LaneDefinition::default()
    });
    let device = id().prop_map(|id| DeviceDefinition { id, ..DeviceDefinition::default() });
    let group = id().prop_map(|id| GroupDefinition { id, ..GroupDefinition::default() });
    let step = option::of((0..3i64).prop_map(|number| StepNumber { number, from_job: false }));
    let head = (id(), vec("(/cpu:[01])?", 0..3), vec(lane, 0..4), vec(device, 0..3), vec(group, 0..3), step).prop_map(
        |(first_string_id, strings, lanes, devices, groups, step)| StepRecord {
            first_string_id,
            strings,
            lanes,
            devices,
            groups,
            step,
            ..StepRecord::default()
        },
    );
    let span = (id(), id(), id(), id(), any::<i64>()).prop_map(|(name, lane, group, label, ns)| Span {
        label: StringId(label),
        start: HostTime::from_unix_ns(ns),
        duration_ns: ns,
        ..span(name, lane, group)
    });
    (head, vec(span, 0..30))
}

proptest! {
    #[test]
    fn whatever_is_sent_every_stored_id_is_defined_and_every_span_is_counted(records in vec(any_record(), 0..12)) {
        let sent: usize = records.iter().map(|(_, spans)| spans.len()).sum();
        let (Folded { worker, info, .. }, stored) = fold(records);
        prop_assert!(stored.iter().all(|span| worker.defines(span)));
        for lane in &worker.lanes {
            prop_assert!(lane.placement.index() < worker.strings.len());
            prop_assert!(lane.device.is_none_or(|device| device.index() < worker.devices.len()));
        }
        prop_assert_eq!((info.events, info.events + info.dropped), (stored.len() as u64, sent as u64));
    }
}
