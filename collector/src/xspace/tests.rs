//! What the reader makes of small spaces, made up from the documented layout.

use fleetprof_common::{CollectiveKind, DeviceKind, Kind, LaneKind, LinkId};
use fleetprof_proto::wire::{put_bytes, put_int, put_nested};

use crate::timeline::{StepHints, sent::Sent};

/// Times are in microseconds. Stats are written as text, which tracers do for numbers too.
#[derive(Clone)]
struct Event {
    name: String,
    start: i64,
    duration: i64,
    stats: Vec<(&'static str, String)>,
}

fn event(name: impl ToString, start: i64, duration: i64) -> Event {
    Event { name: name.to_string(), start, duration, stats: Vec::new() }
}

impl Event {
    fn with(mut self, stat: &'static str, value: impl ToString) -> Self {
        self.stats.push((stat, value.to_string()));
        self
    }
}

/// One table of names serves for both events and stats.
#[derive(Default)]
struct Names(Vec<String>);

impl Names {
    fn id(&mut self, name: &str) -> i64 {
        if !self.0.iter().any(|known| known == name) {
            self.0.push(name.into());
        }
        1 + self.0.iter().position(|known| known == name).unwrap() as i64
    }

    fn put_stats(&mut self, out: &mut Vec<u8>, field: u32, stats: &[(&str, String)]) {
        for (name, value) in stats {
            put_nested(out, field, |stat| {
                put_int(stat, 1, self.id(name));
                put_bytes(stat, 5, value.as_bytes());
            });
        }
    }
}

fn plane_with(name: &str, stats: &[(&str, String)], lines: &[(&str, Vec<Event>)]) -> Vec<u8> {
    let mut names = Names::default();
    let mut space = Vec::new();
    put_nested(&mut space, 1, |plane| {
        put_bytes(plane, 2, name.as_bytes());
        for ((name, events), id) in lines.iter().zip(1..) {
            put_nested(plane, 3, |line| {
                put_int(line, 1, id);
                put_bytes(line, 2, name.as_bytes());
                for event in events {
                    put_nested(line, 4, |out| {
                        put_int(out, 1, names.id(&event.name));
                        put_int(out, 2, event.start * 1_000_000);
                        put_int(out, 3, event.duration * 1_000_000);
                        names.put_stats(out, 4, &event.stats);
                    });
                }
            });
        }
        names.put_stats(plane, 6, stats);
        for table in [4, 5] {
            for (name, id) in names.0.iter().zip(1..) {
                put_nested(plane, table, |entry| {
                    put_int(entry, 1, id);
                    put_nested(entry, 2, |metadata| put_bytes(metadata, 2, name.as_bytes()));
                });
            }
        }
    });
    space
}

fn plane(name: &str, lines: &[(&str, Vec<Event>)]) -> Vec<u8> {
    plane_with(name, &[], lines)
}

fn read(planes: &[Vec<u8>]) -> Sent {
    Sent::of_trace(&StepHints::default(), |recorder| super::read(&planes.concat(), "The trace", recorder))
}

fn four(event: impl Fn(i64) -> Event) -> Vec<Event> {
    (0..4).map(event).collect()
}

/// Four runs of 1,000 us, with the device's own count of steps if `counts_steps`.
fn tpu(index: i64, counts_steps: bool) -> Vec<u8> {
    let at = |run: i64| 1000 * (run + 1) + index;
    let runs = four(|run| event("jit_f(1)", at(run), 990).with("_c", 10 * index + run).with("run_id", run));
    let steps = if counts_steps { four(|run| event(run, at(run), 995)) } else { Vec::new() };
    let ops = four(|run| event("fusion.1", at(run) + 900, 80));
    plane(&format!("/device:TPU:{index}"), &[("Steps", steps), ("XLA Modules", runs), ("XLA Ops", ops)])
}

/// The loop makes all its calls at once. Another thread passes them on to two devices, as each becomes free.
fn host_that_runs_ahead(markers: Vec<Event>) -> Vec<u8> {
    let calls = four(|run| event("Execute", 110 + 100 * run, 10).with("_p", 100 + run));
    let passed = |run: i64| {
        let at = 1000 * (run + 1) - 50;
        let enqueue = |device: i64| event("DoEnqueueProgram", at + 10 + device, 1).with("_p", 10 * device + run);
        [event("Scheduled", at, 40).with("_c", 100 + run), enqueue(0), enqueue(1)]
    };
    plane("/host:CPU", &[("main", [markers, calls].concat()), ("pool", (0..4).flat_map(passed).collect())])
}

fn early_markers() -> Vec<Event> {
    four(|run| event("train", 100 + 100 * run, 90).with("step_num", 70 + run))
}

#[test]
fn a_program_run_is_in_the_step_that_launched_it() {
    let sent = read(&[tpu(0, true), tpu(1, true), host_that_runs_ahead(early_markers())]);
    assert_eq!(sent.steps_of("fusion.1"), [70, 70, 71, 71, 72, 72, 73, 73].map(Some));
    let launch = sent.named("Execute")[3];
    assert!(launch.kind == Kind::Launch && launch.link != LinkId::NONE);
    assert_eq!(sent.named("fusion.1")[7].link, launch.link);
}

#[test]
fn without_flows_a_run_id_finds_the_launch_and_earlier_runs_are_in_no_step() {
    let calls = (2..4).map(|run| event("Execute", 110 + 100 * run, 10).with("run_id", run));
    let sent =
        read(&[tpu(0, false), plane("/host:CPU", &[("main", early_markers().into_iter().chain(calls).collect())])]);
    assert_eq!(sent.steps_of("fusion.1"), [None, None, Some(72), Some(73)]);
}

#[test]
fn without_markers_each_run_of_the_main_program_is_a_step() {
    for host in [host_that_runs_ahead(Vec::new()), Vec::new()] {
        let sent = read(&[tpu(0, false), tpu(1, false), host]);
        assert_eq!(sent.steps_of("fusion.1"), [0, 0, 1, 1, 2, 2, 3, 3].map(Some));
        assert_eq!(sent.inferred_from(), Some("each run of the device's main program"));
    }
}

#[test]
fn steps_come_from_the_host_or_from_the_device_and_never_from_both() {
    let in_step = four(|run| event("train", 1000 * (run + 1) + 3, 20).with("step_num", 70 + run));
    let hosts = [70, 71, 72, 73];
    for (markers, counts_steps, expected) in [
        (in_step.clone(), true, hosts),
        (in_step, false, hosts),
        (early_markers(), true, hosts),
        (early_markers(), false, hosts),
        (early_markers()[1..].into(), true, [0, 1, 2, 3]),
    ] {
        let sent = read(&[tpu(0, counts_steps), plane("/host:CPU", &[("main", markers)])]);
        assert_eq!(sent.steps, expected);
        assert_eq!(sent.steps_of("fusion.1"), expected.map(Some));
    }
}

#[test]
fn a_tpus_ops_are_what_their_categories_say() {
    let op = |name, start, category| event(name, start, 5).with("hlo_category", category);
    let ops = vec![
        event("while.1", 5, 90),
        op("recv-done.1", 10, "host recv-done"),
        op("all-gather-done.2", 20, "async-done"),
        op("copy-done", 30, "copy-done"),
        op("all-reduce.3", 40, "all-reduce").with("shape_with_layout", "bf16[8,128]{1,0:T(8,128)}"),
        op("fusion", 50, "loop fusion"),
    ];
    let stats = [("device_type_string", "TPU v6 Lite".into()), ("peak_teraflops_per_second", "918".into())];
    let sent = read(&[
        plane_with("/device:TPU:3", &stats, &[("XLA Ops", ops)]),
        plane("/device:TPU:4", &[("XLA Ops", vec![])]),
    ]);
    let kinds: Vec<Kind> = sent.spans.iter().map(|(span, _)| span.kind).collect();
    assert_eq!(kinds, [Kind::Wrapper, Kind::Collective, Kind::Collective, Kind::Copy, Kind::Collective, Kind::Op]);
    assert_eq!(sent.named("while.1")[0].self_ns, 65_000);
    let sum = sent.named("all-reduce.3")[0];
    assert_eq!((sum.call.kind, sum.payload_bytes), (CollectiveKind::AllReduce, 2048));
    assert_eq!([&sent.strings[sum.label], &sent.strings[sum.call.element_type]], ["all-reduce.3", "bfloat16"]);
    let [device] = &sent.devices[..] else { panic!() };
    assert_eq!((device.kind, device.index, device.model.as_deref()), (DeviceKind::Tpu, 3, Some("TPU v6 Lite")));
    assert_eq!(device.peak_flops_per_s, Some(918e12));
}

#[test]
fn a_gpus_kernel_is_a_collective_if_its_op_is() {
    let kernels = vec![
        event("custom", 10, 5).with("hlo_op", "all-to-all.4"),
        event("custom", 20, 5).with("hlo_op", "fusion.2"),
        event("MemcpyH2D", 30, 5).with("memcpy_details", "kind_src:pinned kind_dst:device size:4096 dest:0"),
    ];
    let host = [("tf_data_iterator_resource", vec![event("Iterator::Map", 40, 5)])];
    let sent = read(&[plane("/device:GPU:1", &[("Stream #7(Compute)", kernels)]), plane("/host:CPU", &host)]);
    let [(exchange, _), (fusion, _), (copy, _), (input, _)] = sent.spans[..] else { panic!() };
    assert_eq!((exchange.kind, exchange.call.kind), (Kind::Collective, CollectiveKind::AllToAll));
    assert_eq!((fusion.kind, sent.strings[fusion.label].as_str()), (Kind::Kernel, "fusion.2"));
    assert_eq!((copy.kind, copy.payload_bytes), (Kind::Copy, 4096));
    assert_eq!(sent.lanes[input.lane].kind, LaneKind::InputThread);
}

#[test]
fn events_are_read_whole_wherever_the_window_ends() {
    let mut events: Vec<Event> = (0..30_000).map(|at| event(format!("op{}", at % 7), 10 * at + 1, at % 9)).collect();
    events[12_345] = events[12_345].clone().with("shape", "x".repeat(300_000));
    let sent = read(&[plane("/host:CPU", &[("first", events.clone()), ("second", four(|at| event("last", at, 1)))])]);
    assert_eq!((sent.spans.len(), sent.named("last").len(), &sent.losses[..]), (30_004, 4, &[][..]));
    let total_ns: i64 = sent.spans.iter().map(|(span, _)| span.duration_ns).sum();
    assert_eq!(total_ns, 1000 * (4 + events.iter().map(|event| event.duration).sum::<i64>()));
    assert_eq!(sent.spans.iter().filter(|(span, _)| sent.strings[span.shapes].len() == 300_000).count(), 1);
}

#[test]
fn a_space_that_is_cut_anywhere_keeps_its_whole_planes_and_says_so() {
    let [first, second] = ["first", "second"].map(|name| plane("/host:CPU", &[(name, four(|at| event(name, at, 1)))]));
    for cut in 1..second.len() {
        let sent = read(&[first.clone(), second[..cut].to_vec()]);
        assert_eq!((sent.spans.len(), sent.losses.len()), (4, 1), "cut at {cut}");
    }
}

#[test]
fn a_line_whose_origin_follows_its_events_is_a_loss_and_not_a_wrong_time() {
    let mut space = Vec::new();
    put_nested(&mut space, 1, |plane| {
        put_nested(plane, 3, |line| {
            put_nested(line, 4, |event| put_int(event, 1, 1));
            put_int(line, 3, 1_000_000);
        })
    });
    assert_eq!(read(&[space]).losses.len(), 1);
}
