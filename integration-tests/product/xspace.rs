//! GPU and TPU planes, made up from their documented layout, and damaged XSpaces.

use fleetprof_proto::wire::{put_bytes, put_int, put_nested};

use crate::{
    kineto::{exported, op},
    support::named,
    traces::*,
};

/// A name, a start and a duration in microseconds, and integer stats.
type Event<'a> = (&'a str, i64, i64, &'a [(&'a str, i64)]);

pub(crate) fn plane(name: &str, lines: &[(&str, &[Event])]) -> Vec<u8> {
    let (mut out, mut names) = (Vec::new(), Vec::<String>::new());
    let mut id = |name: &str| {
        names.extend((!names.iter().any(|known| known == name)).then(|| name.into()));
        1 + names.iter().position(|known| known == name).unwrap() as i64
    };
    let mut body = Vec::new();
    put_bytes(&mut body, 2, name.as_bytes());
    for (&(name, events), thread) in lines.iter().zip(1..) {
        put_nested(&mut body, 3, |line| {
            put_int(line, 1, thread);
            put_bytes(line, 2, name.as_bytes());
            for &(name, start, micros, stats) in events {
                put_nested(line, 4, |event| {
                    [(1, id(name)), (2, start * 1_000_000), (3, micros * 1_000_000)]
                        .into_iter()
                        .for_each(|(field, value)| put_int(event, field, value));
                    for &(name, value) in stats {
                        put_nested(event, 4, |stat| {
                            [(1, id(name)), (4, value)]
                                .into_iter()
                                .for_each(|(field, value)| put_int(stat, field, value))
                        });
                    }
                });
            }
        });
    }
    for (table, (name, id)) in
        [4, 5].into_iter().flat_map(|table| names.iter().zip(1..).map(move |entry| (table, entry)))
    {
        put_nested(&mut body, table, |entry| {
            put_int(entry, 1, id);
            put_nested(entry, 2, |metadata| put_bytes(metadata, 2, name.as_bytes()));
        });
    }
    put_bytes(&mut out, 1, &body);
    out
}

fn gpu_space() -> Vec<u8> {
    let host: &[Event] = &[
        ("train", 10, 100, &[("step_num", 7)]),
        ("train", 110, 100, &[("step_num", 8)]),
        ("cuLaunchKernel", 100, 2, &[("correlation_id", 3)]),
    ];
    let kernels: &[Event] = &[("gemm", 120, 30, &[("correlation_id", 3)]), ("ncclAllReduce", 160, 5, &[])];
    [
        plane("/host:CPU", &[("main", host)]),
        plane("/device:GPU:0", &[("Stream #7(Compute)", kernels), ("XLA Ops", &[("gemm", 120, 30, &[])])]),
    ]
    .concat()
}

#[test]
fn a_kernel_is_in_the_step_of_its_launch_and_derived_lines_add_nothing() {
    let scratch = Scratch::new();
    write(&scratch.path("in/node-a.xplane.pb"), gpu_space());
    scratch.merge().exits(0);
    assert_eq!([scratch.micros(&["-step", "7", "--on", "node-a"]), scratch.micros(&["-step", "8"])], [30, 5]);
    assert_eq!(op(&scratch, "gemm"), [1, 30_000, 30_000]);
    assert_eq!(exported(&scratch, &[], "f").len(), 1);
    assert_eq!(scratch.ask("hosts", &[])["caveats"], serde_json::json!([]));
    scratch.run(&["merge", "out", "--out", "again"]).exits(0);
    assert!(std::fs::read(scratch.path("again/node-a.xplane.pb")).unwrap() == gpu_space());
}

#[test]
fn tpu_ops_nest_and_take_their_steps_from_the_device() {
    let ops: &[Event] = &[("while.1", 10, 50, &[]), ("fusion.2", 20, 30, &[("flops", 900)])];
    let scratch = Scratch::new();
    write(
        &scratch.path("in/t.xplane.pb"),
        plane(
            "/device:TPU:0",
            &[("Steps", &[("12", 5, 90, &[])]), ("XLA Modules", &[("jit_f", 9, 60, &[])]), ("XLA Ops", ops)],
        ),
    );
    scratch.merge().exits(0);
    assert_eq!(op(&scratch, "while.1"), [1, 50_000, 20_000]);
    let root = scratch.ask("op", &["-step", "12"]);
    assert_eq!([&root["total_accelerator_exec_micros"], &named(&root, "fusion")["exec_micros"]], [50, 30]);
    assert_eq!(root["caveats"], serde_json::json!([]));
}

#[test]
fn a_cut_space_keeps_its_whole_planes() {
    let (scratch, space) = (Scratch::new(), gpu_space());
    write(&scratch.path("in/a.xplane.pb"), &space[..space.len() - 9]);
    scratch.merge().exits(3).says(&["a.xplane.pb is cut short", "capture it again"]);
    assert_eq!(exported(&scratch, &[], "X").len(), 3);
}

#[test]
fn a_viewers_copy_beside_its_space_is_not_a_second_worker() {
    let scratch = Scratch::new();
    write(&scratch.path("in/a.xplane.pb"), gpu_space());
    for name in ["a.trace", "remote.trace", "perfetto_trace"] {
        let copy = r#"{"traceEvents": [{"ph": "X", "name": "gemm", "pid": 1, "tid": 1, "ts": 5, "dur": 1}]}"#;
        write(&scratch.path(&format!("in/{name}.json.gz")), copy);
    }
    scratch.merge().exits(0);
    assert_eq!(op(&scratch, "gemm"), [1, 30_000, 30_000]);
}
