use fleetprof_common::{CollectiveKind, CollectiveKind::*, Group, Kind};
use serde_json::{Value, json};

use super::*;

const SEND_RECEIVE: &str = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)";

#[derive(Debug, PartialEq)]
struct Call<'a> {
    kind: CollectiveKind,
    group: &'a str,
    bytes: i64,
    element_type: &'a str,
    peer: Option<u32>,
}

fn calls(sent: &Sent, kind: Kind) -> Vec<Call<'_>> {
    let spans = sent.spans.iter().map(|(span, _)| span).filter(|span| span.kind == kind);
    spans
        .map(|span| Call {
            kind: span.call.kind,
            group: &sent.groups[span.call.group].name,
            bytes: span.payload_bytes,
            element_type: &sent.strings[span.call.element_type],
            peer: span.call.peer,
        })
        .collect()
}

fn stated(collective: &str, elements: i64) -> Value {
    json!({"Collective name": collective, "Process Group Name": "1", "In msg nelems": elements, "dtype": "Float",
        "Src Rank": 2, "Dst Rank": 2})
}

fn float_call(kind: CollectiveKind, bytes: i64, peer: Option<u32>) -> Call<'static> {
    Call { kind, group: "1", bytes, element_type: "float32", peer }
}

#[test]
fn a_kernel_of_any_name_that_states_a_collective_is_one() {
    let args = json!({"Collective name": "_allgather_base", "Process Group Name": "3", "Seq": 12,
        "In msg nelems": 10, "Out msg nelems": 80, "dtype": "Float8_e4m3fn"});
    let sent = read([event("kernel", "some_new_kernel", 10, 5, args), kernel("some_new_kernel", 20, 5, 0)]);
    let expected = Call { kind: AllGather, group: "3", bytes: 80, element_type: "float8_e4m3fn", peer: None };
    assert_eq!(calls(&sent, Kind::Collective), [expected]);
    assert_eq!(sent.spans[0].0.call.sequence, Some(12));
}

#[test]
fn a_kernel_gets_its_call_from_the_events_around_its_launch() {
    let shapes = json!({"Input Dims": [[8, 16]], "Input type": ["c10::BFloat16"]});
    let sent = read([
        op("c10d::allreduce_", 10, 30),
        event("cpu_op", "record_param_comms", 11, 28, stated("allreduce", 100)),
        range("nccl:coalesced", 12, 20),
        launch(15, 1),
        event("user_annotation", "nccl:all_to_all", 50, 20, shapes),
        launch(55, 2),
        kernel("void rcclGenericKernel<1, false>()", 100, 5, 1),
        kernel(SEND_RECEIVE, 110, 5, 2),
    ]);
    let by_shapes = Call { kind: AllToAll, group: "", bytes: 256, element_type: "bfloat16", peer: None };
    assert_eq!(calls(&sent, Kind::Collective), [float_call(AllReduce, 400, None), by_shapes]);
    assert_eq!(calls(&sent, Kind::Enqueue), [float_call(AllReduce, 400, None)]);
}

#[test]
fn a_batch_is_described_by_the_calls_before_its_launch() {
    let described = |at, name: &str, elements| {
        [op(&format!("c10d::{name}"), at, 8), event("cpu_op", "record_param_comms", at + 1, 6, stated(name, elements))]
    };
    let launched =
        |at, link| [range("nccl:coalesced", at, 8), launch(at + 1, link), kernel(SEND_RECEIVE, 500 + at, 5, link)];
    let mut events = Vec::new();
    events.extend(described(10, "send", 100).into_iter().chain(launched(20, 1)));
    events.extend(described(30, "send", 100).into_iter().chain(described(40, "recv", 150)).chain(launched(50, 2)));
    events.extend(launched(60, 3));
    // No kernel of another library runs what was left over.
    events.extend(
        described(70, "send", 100).into_iter().chain([launch(80, 4), kernel("cross_device_reduce_1stage", 600, 5, 4)]),
    );
    let bare = |kind| Call { kind, group: "", bytes: 0, element_type: "", peer: None };
    assert_eq!(
        calls(&read(events), Kind::Collective),
        [float_call(Send, 400, Some(2)), float_call(SendReceive, 600, Some(2)), bare(SendReceive), bare(AllReduce)]
    );
}

#[test]
fn gloos_spans_get_their_sizes_from_shapes_or_from_the_hook() {
    let shapes = json!({"Input Dims": [[25]], "Input type": ["double"]});
    let events = [
        event("user_annotation", "gloo:all_reduce", 10, 5, shapes.clone()),
        event("user_annotation", "gloo:all_gather", 20, 5, shapes),
        event("user_annotation", "gloo:recv", 30, 5, stated("recv", 3)),
        kernel("ncclKernel_Broadcast_RING_LL_Sum_int8_t", 40, 5, 0),
    ];
    let info = json!({"world_size": 4, "pg_count": 1, "pg_config": [{"pg_name": "0", "pg_size": 4, "ranks": []}]});
    let sent = read_with(json!({"traceEvents": events, "distributedInfo": info}), &StepHints::default());
    let of_all = |kind, bytes| Call { kind, group: "0", bytes, element_type: "float64", peer: None };
    assert_eq!(
        calls(&sent, Kind::Collective)[..3],
        [of_all(AllReduce, 200), of_all(AllGather, 800), float_call(Receive, 12, Some(2))]
    );
    assert_eq!(sent.groups[sent.spans[0].0.call.group].members, [0, 1, 2, 3]);
}

#[test]
fn mentions_of_a_group_join_its_entry_and_siblings_stay_apart() {
    let mention = |at, name: &str, ranks: &str, size: i64| {
        let args = json!({"Collective name": "allreduce", "Process Group Name": name, "Process Group Ranks": ranks, "Group size": size});
        event("kernel", "k", at, 1, args)
    };
    let events = [
        mention(10, "1", "[0, 2, ..., 78]", 40),
        event("kernel", "k", 20, 1, stated("allreduce", 1)),
        mention(30, "2", "[0, 1]", 2),
        mention(40, "2", "[0, 8]", 2),
        event(
            "cpu_op",
            "record_param_comms",
            45,
            1,
            json!({"Collective name": "wait", "Process Group Name": "1",
            "Process Group Ranks": "[]", "Group size": 1}),
        ),
        mention(50, "3", "[0, 4, ..., 156]", 40),
    ];
    let even: Vec<i64> = (0..80).step_by(2).collect();
    let listed = json!([{"pg_name": "1", "pg_desc": "mesh_dp", "pg_size": 40, "ranks": even}, {"pg_name": 9, "ranks": "[0, 9]"}]);
    // The list follows the events, as in traces taken on demand.
    let text = format!(r#"{{"traceEvents": {}, "distributedInfo": {{"pg_config": {listed}}}}}"#, json!(events));
    let sent = Sent::of_trace(&StepHints::default(), |recorder| {
        crate::kineto::read(text.as_bytes(), 0, &Default::default(), "", recorder)
    });
    let group = |name: &str, description: &str, members: &[i64], size| Group {
        name: name.into(),
        description: description.into(),
        members: members.into(),
        size: Some(size),
    };
    assert_eq!(
        sent.groups[1..],
        [
            group("1", "mesh_dp", &even, 40),
            group("2", "", &[0, 1], 2),
            group("2", "", &[0, 8], 2),
            group("3", "", &[0, 4, 156], 40),
            group("9", "", &[0, 9], 2),
        ]
    );
    assert_eq!(sent.named("k").iter().map(|span| span.call.group.0).collect::<Vec<_>>(), [1, 1, 2, 3, 4]);
}
