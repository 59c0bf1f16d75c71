//! The layouts that real jobs leave: several cycles, several runs, a front end. And queries straight on them.

use std::{
    collections::BTreeSet,
    fs,
    ops::Range,
    process::{Command, Stdio},
};

use fleetprof_proto::wire::put_bytes;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    duplicates::{gzip, merges_alike, names_in},
    support::{Daemon, Ran, assert_holds, command, wait_until},
    traces::{Scratch, write},
    xspace::plane,
};

const XSPACE_HOST_NAMES: u32 = 4;
const STEP_US: i64 = 10_000;
const MINUTE_US: i64 = 60_000_000;

/// One Kineto file. In each step an op launches a kernel, and a ranked process then joins an all-reduce.
#[derive(Clone)]
struct Cycle {
    rank: Option<i64>,
    host: Option<&'static str>,
    pid: i64,
    /// When the process ran its step 0.
    run_start_us: i64,
    steps: Range<i64>,
    /// What the profiler calls the first of them. None for a trace with no markers.
    first_marker: Option<i64>,
    has_device: bool,
}

impl Cycle {
    fn of_rank(rank: i64, steps: Range<i64>) -> Self {
        let first_marker = Some(steps.start);
        Self { rank: Some(rank), host: None, pid: 700 + rank, run_start_us: 0, steps, first_marker, has_device: true }
    }

    fn restarted(self, minutes: i64) -> Self {
        Self { pid: self.pid + 100 * minutes, run_start_us: minutes * MINUTE_US, ..self }
    }

    fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        for step in self.steps.clone() {
            let start = 1_700_000_000_000_000 + self.run_start_us + step * STEP_US;
            let mut add = |cat: &str, name: &str, at: i64, dur: i64, args: Value| {
                let (pid, tid) = if cat == "kernel" { (0, 7) } else { (self.pid, self.pid) };
                let ts = start + at;
                events.push(json!({"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}));
            };
            if let Some(first) = self.first_marker {
                add(
                    "user_annotation",
                    &format!("ProfilerStep#{}", first + step - self.steps.start),
                    0,
                    STEP_US,
                    json!({}),
                );
            }
            add("cpu_op", "aten::mm", 10, 100, json!({}));
            let all_reduce = self.rank.map(|_| ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 8000, 1000));
            let kernels = [("gemm", 200, 7000)].into_iter().chain(all_reduce).filter(|_| self.has_device);
            for ((name, at, dur), place) in kernels.zip(0..) {
                let args = json!({"correlation": 1 + 2 * step + place, "device": 0, "stream": 7});
                add("cuda_runtime", "cudaLaunchKernel", 20 + 30 * place, 10, args.clone());
                add("kernel", name, at, dur, args);
            }
            add("user_annotation", "Optimizer.step#SGD.step", 9500, 400, json!({}));
        }
        events
    }

    fn json(&self) -> Value {
        let mut trace = json!({"traceEvents": self.events()});
        if let Some(rank) = self.rank {
            trace["distributedInfo"] = json!({"rank": rank, "world_size": 3});
        }
        if let Some(host) = self.host {
            trace["host_name"] = host.into();
        }
        trace
    }

    fn save(&self, scratch: &Scratch, path: &str) {
        write(&scratch.path(&format!("in/{path}")), self.json().to_string());
    }
}

/// Each worker as `host/name: [steps]`.
fn workers(answer: &Value) -> Vec<String> {
    let mut workers = Vec::new();
    for host in answer["hosts"].as_array().unwrap() {
        for worker in host["workers"].as_array().unwrap() {
            workers.push(format!(
                "{}/{}: {}",
                host["name"].as_str().unwrap(),
                worker["name"].as_str().unwrap(),
                worker["steps"]
            ));
        }
    }
    workers
}

#[track_caller]
fn merged(scratch: &Scratch) -> Value {
    scratch.merge().exits(0);
    scratch.ask("hosts", &[])
}

fn op_count(scratch: &Scratch, name: &str) -> i64 {
    let top = scratch.ask("top", &["--limit", "0"]);
    top["ops"].as_array().unwrap().iter().find(|op| op["name"] == name).unwrap()["count"].as_i64().unwrap()
}

/// Two ranks with three cycles each. `path` takes the rank and the cycle's first step.
fn cycles(path: impl Fn(i64, i64) -> String) -> Scratch {
    let scratch = Scratch::new();
    for (rank, first) in [0, 1].into_iter().flat_map(|rank| [5, 20, 100].map(|first| (rank, first))) {
        Cycle::of_rank(rank, first..first + 2).save(&scratch, &path(rank, first));
    }
    scratch
}

#[test]
fn a_ranks_cycles_are_one_worker_wherever_they_lie() {
    let layouts = [
        (cycles(|rank, step| format!("iteration_{step}/r{rank}.json")), ["rank0/r0", "rank1/r1"]),
        (cycles(|rank, step| format!("r{rank}_step_{step}.json")), ["rank0/r0_step", "rank1/r1_step"]),
        (cycles(|rank, step| format!("node{rank}/{step}/t.json")), ["node0/t", "node1/t"]),
        (cycles(|rank, step| format!("{step}/node{rank}/t.json")), ["node0/t", "node1/t"]),
    ];
    for (scratch, names) in layouts {
        let answer = merged(&scratch);
        assert_eq!(workers(&answer), names.map(|name| format!("{name}: [5,6,20,21,100,101]")));
        assert_eq!(answer["caveats"], json!([]));
        assert_eq!(op_count(&scratch, "gemm"), 12);
        let on_traces = Ran::of(&mut with_own_tmp(&scratch, &["top", "in", "--format", "json"])).exits(0).json();
        assert_eq!(on_traces, scratch.ask("top", &[]));
        let step_ns = scratch.ask("diagnose", &[])["step_ns"].as_i64().unwrap();
        assert!((8_500_000..=10_500_000).contains(&step_ns), "the gaps between cycles are in no step: {step_ns}");
    }
}

#[test]
fn joined_cycles_give_the_same_profile_for_any_threads_and_leave_no_stray_table() {
    let scratch = cycles(|rank, step| format!("iteration_{step}/r{rank}.json"));
    scratch.merge().exits(0);
    merges_alike(&scratch, &["in", "--threads", "1"], &[]);
    merges_alike(&scratch, &["in", "--threads", "5"], &[]);
    merges_alike(&scratch, &["in/iteration_100", "in/iteration_5", "in/iteration_20"], &[]);
    merges_alike(&scratch, &["out"], &[]);
    let with_own_merge = scratch.run(&["hosts", "in", "out", "--format", "json"]).exits(0).json();
    assert_eq!(workers(&with_own_merge), workers(&scratch.ask("hosts", &[])));
    assert!(!names_in(&scratch.path("out")).iter().any(|name| name.starts_with("worker-")));
}

#[test]
fn a_count_that_starts_over_in_one_process_goes_on() {
    // With no markers, what comes before the first optimizer step is in no step.
    for (first_marker, expected) in [(None, "[0,1,2,3]"), (Some(2), "[2,3,4,5,6,7]")] {
        let scratch = Scratch::new();
        for first in [10, 50] {
            let cycle = Cycle { rank: None, first_marker, ..Cycle::of_rank(0, first..first + 3) };
            cycle.save(&scratch, &format!("job.17000000000{first}.pt.trace.json"));
        }
        assert_eq!(workers(&merged(&scratch)), [format!("in/job: {expected}")]);
    }
}

#[test]
fn a_kernel_keeps_its_own_launch_where_each_cycle_numbers_them_anew() {
    let scratch = Scratch::new();
    Cycle::of_rank(0, 0..2).save(&scratch, "a.json");
    Cycle { run_start_us: MINUTE_US, first_marker: Some(8), ..Cycle::of_rank(0, 0..2) }.save(&scratch, "b.json");
    assert_eq!(workers(&merged(&scratch)), ["rank0/a: [0,1,8,9]"]);
    scratch.run(&["export", "out", "--to", "chrome", "--out", "t.json"]).exits(0);
    let timeline: Value = serde_json::from_slice(&fs::read(scratch.path("t.json")).unwrap()).unwrap();
    let arrows = timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "s");
    assert_eq!(arrows.map(|arrow| arrow["id"].to_string()).collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn xspaces_of_two_processes_on_one_host_join_those_of_their_own_folder() {
    let scratch = Scratch::new();
    let space = |lag: i64, step: i64| {
        let start = step * STEP_US + lag;
        let mut space = plane(
            "/host:CPU",
            &[("main", &[("train", start, 900, &[("step_num", step)]), ("work", start + 1, 50, &[])])],
        );
        put_bytes(&mut space, XSPACE_HOST_NAMES, b"box");
        space
    };
    for (process, lag, steps) in [("a", 0, [3, 8]), ("b", 7, [3, 9])] {
        for step in steps {
            write(&scratch.path(&format!("in/logs/{process}/profile/{step}/box.xplane.pb")), space(lag, step));
        }
    }
    let answer = merged(&scratch);
    assert_eq!(workers(&answer), ["box/profile/box: [3,8]", "box/profile/box#2: [3,9]"]);
    assert_holds(&answer["caveats"].to_string(), &["xprof will show only the last"]);
    assert!(fs::read(scratch.path("out/box-w1.xplane.pb")).unwrap() == space(7, 9));
}

#[test]
fn processes_that_ran_at_one_time_stay_apart_though_their_ids_are_equal() {
    let scratch = Scratch::new();
    for (host, run_start_us) in [("a", 0), ("b", 300)] {
        Cycle { rank: None, run_start_us, ..Cycle::of_rank(0, 2..5) }.save(&scratch, &format!("{host}/t.json"));
    }
    assert_eq!(workers(&merged(&scratch)), ["a/t: [2,3,4]", "b/t: [2,3,4]"]);
}

#[test]
fn of_a_restarted_job_the_latest_run_is_merged_and_the_others_are_named() {
    let resumed = |cycle: Cycle| Cycle { first_marker: Some(40), ..cycle.restarted(9) };
    let in_a_container = |cycle: Cycle| Cycle { pid: cycle.pid, ..cycle.restarted(9) };
    let on_other_hosts = |cycle: Cycle| Cycle { host: Some("spare"), ..cycle.restarted(9) };
    type Restart = fn(Cycle) -> Cycle;
    let restarts: [(Restart, _); 3] = [
        (resumed, ["rank0/r0: [40,41]", "rank1/r1: [40,41]"]),
        (in_a_container, ["rank0/r0: [2,3]", "rank1/r1: [2,3]"]),
        (on_other_hosts, ["spare/r0: [2,3]", "spare/r1: [2,3]"]),
    ];
    for (restart, expected) in restarts {
        let scratch = Scratch::new();
        for rank in 0..2 {
            Cycle::of_rank(rank, 2..4).save(&scratch, &format!("z-first/r{rank}.json"));
            restart(Cycle::of_rank(rank, 2..4)).save(&scratch, &format!("a-second/r{rank}.json"));
        }
        let answer = merged(&scratch);
        assert_eq!(workers(&answer), expected);
        assert_holds(&answer["caveats"].to_string(), &["2 files", "in/z-first/r0.json, in/z-first/r1.json"]);
        assert_eq!(op_count(&scratch, "gemm"), 4);
    }
}

#[test]
fn a_rank_of_an_earlier_run_never_stands_in_for_one_that_the_latest_lacks() {
    let scratch = Scratch::new();
    for (minutes, ranks) in [(0, 3), (30, 2), (33, 1)] {
        for (rank, first) in (0..ranks).flat_map(|rank| [(rank, 2), (rank, 12)]) {
            Cycle::of_rank(rank, first..first + 1)
                .restarted(minutes)
                .save(&scratch, &format!("r{rank}.{minutes}.{first}.json"));
        }
    }
    let answer = merged(&scratch);
    assert_eq!(workers(&answer), ["rank0/r0.33: [2,12]"]);
    assert_holds(&answer["caveats"].to_string(), &["10 files", "in/r0.0.12.json"]);
}

#[test]
fn a_lone_process_is_known_by_its_host_and_runs_that_are_given_apart_are_all_kept() {
    let scratch = Scratch::new();
    let lone = Cycle { rank: None, host: Some("box"), ..Cycle::of_rank(0, 2..4) };
    lone.save(&scratch, "monday/t.json");
    Cycle { steps: 2..5, ..lone.restarted(1440) }.save(&scratch, "tuesday/t.json");
    assert_eq!(workers(&merged(&scratch)), ["box/t: [2,3,4]"]);
    let both = scratch.run(&["hosts", "in/monday", "in/tuesday", "--format", "json"]).exits(0).json();
    assert_eq!(workers(&both), ["box/t: [2,3]", "box/t#2: [2,3,4]"]);
}

#[test]
fn a_front_end_is_stored_but_has_no_steps_and_is_not_compared() {
    let scratch = Scratch::new();
    let front_end =
        Cycle { rank: None, has_device: false, first_marker: None, host: Some("box"), ..Cycle::of_rank(9, 0..30) };
    front_end.save(&scratch, "api.json");
    let alone = scratch.run(&["hosts", "in", "--format", "json"]).json();
    assert_eq!(alone["hosts"][0]["workers"][0]["steps"].as_array().unwrap().len(), 29);

    for rank in 0..2 {
        Cycle { host: Some("box"), ..Cycle::of_rank(rank, 2..6) }.save(&scratch, &format!("r{rank}.json"));
    }
    let answer = merged(&scratch);
    assert_eq!(workers(&answer), ["box/api: []", "box/r0: [2,3,4,5]", "box/r1: [2,3,4,5]"]);
    assert_eq!(answer["hosts"][0]["workers"][0]["events"], front_end.events().len());
    assert_eq!(answer["caveats"].as_array().unwrap().len(), 1, "{answer}");
    assert_holds(&answer["caveats"].to_string(), &["Worker api", "front end"]);
    let steps = scratch.ask("steps", &[]);
    let ranks: BTreeSet<_> = steps["steps"].as_array().unwrap().iter().map(|row| row["rank"].as_i64()).collect();
    assert_eq!(ranks, [Some(0), Some(1)].into());
    let diagnosis = scratch.ask("diagnose", &[]);
    assert!(diagnosis["findings"].as_array().unwrap().iter().all(|it| it["workers"] == json!([])), "{diagnosis}");
    merges_alike(&scratch, &["out"], &[]);
}

#[test]
fn a_trace_is_found_behind_any_amount_of_metadata_in_any_encoding() {
    let notes: String = (0..100_000).map(|number| format!("{number} é")).collect();
    let text = format!("\n{:#}", json!({"notes": notes, "traceEvents": Cycle::of_rank(0, 2..4).events()}));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes).collect::<Vec<_>>();
    let marked = format!("\u{feff}{text}");
    for bytes in [text.clone().into(), marked.into(), utf16(u16::to_be_bytes), gzip(&utf16(u16::to_le_bytes))] {
        let scratch = Scratch::new();
        write(&scratch.path("in/model.dat"), bytes);
        write(&scratch.path("in/config.json"), json!({"notes": notes, "keys": ["traceEvents"]}).to_string());
        scratch.merge().exits(0).says(&["Passed over 1 file of no trace format: in/config.json"]);
        assert_eq!(op_count(&scratch, "gemm"), 2);
    }
}

/// A command whose temporary folder is `tmp` in the scratch folder.
fn with_own_tmp(scratch: &Scratch, args: &[&str]) -> Command {
    fs::create_dir_all(scratch.path("tmp")).unwrap();
    let mut command = command(args);
    command.current_dir(scratch.path("")).env("TMPDIR", scratch.path("tmp"));
    command
}

#[test]
fn every_query_answers_on_traces_as_on_their_merge_and_leaves_nothing() {
    let scratch = Scratch::new();
    (0..2).for_each(|rank| Cycle::of_rank(rank, 2..6).save(&scratch, &format!("r{rank}.json")));
    scratch.merge().exits(0);
    assert!(
        Command::new("tar").args(["czf", "in.tgz", "in"]).current_dir(scratch.path("")).status().unwrap().success()
    );
    let run = |args: &[&str]| Ran::of(&mut with_own_tmp(&scratch, args));
    for tool in ["hosts", "top", "steps", "diagnose", "scope", "graph", "op", "code", "advise"] {
        let expected = run(&[tool, "out", "--format", "json"]).exits(0).json();
        for traces in [&["in"][..], &["in.tgz"], &["in/r0.json", "in/r1.json"]] {
            assert_eq!(
                run(&[&[tool, "--format", "json"], traces].concat()).exits(0).json(),
                expected,
                "{tool} {traces:?}"
            );
        }
    }
    assert_eq!(workers(&run(&["hosts", "box=in/r1.json", "--format", "json"]).json()), ["box/r1: [2,3,4,5]"]);
    let diff = |before, after| run(&["diff", before, after, "--format", "json"]).exits(0).json();
    assert_eq!(diff("in", "in.tgz"), diff("out", "out"));
    for format in ["chrome", "perfetto", "tfprof", "pprof"] {
        let exported = |profile| {
            run(&["export", profile, "--to", format, "--out", "exported"]).exits(0);
            fs::read(scratch.path("exported")).unwrap()
        };
        assert!(exported("in") == exported("out"), "{format}");
    }
    write(&scratch.path("script"), "top\n");
    let shell =
        Ran::of(with_own_tmp(&scratch, &["shell", "in"]).stdin(fs::File::open(scratch.path("script")).unwrap()));
    assert_holds(shell.exits(0).text(), &["gemm"]);
    run(&["top", "script"]).exits(1).says(&["script is not an XSpace", "found nothing usable"]);
    assert_eq!(names_in(&scratch.path("tmp")), [""; 0]);
    assert_eq!(names_in(&scratch.path("in")), ["r0.json", "r1.json"]);
}

#[test]
fn a_signal_removes_the_temporary_session() {
    let scratch = Scratch::new();
    Cycle::of_rank(0, 2..6).save(&scratch, "r0.json");
    for (args, signal, status) in [
        (&["shell", "in"][..], Signal::INT, 130),
        (&["shell", "in"], Signal::TERM, 143),
        (&["ui", "in", "--http", "127.0.0.1:0"], Signal::INT, 0),
    ] {
        let stdout = fs::File::create(scratch.path("stdout")).unwrap();
        let mut start = with_own_tmp(&scratch, args);
        let mut process = Daemon(start.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::null()).spawn().unwrap());
        // Waiting would close it, which ends the shell.
        let _stdin = process.0.stdin.take();
        wait_until("it has its session", || match args[0] {
            "ui" => fs::read_to_string(scratch.path("stdout")).unwrap().contains("listening"),
            _ => fs::read_dir(scratch.path("tmp"))
                .unwrap()
                .flatten()
                .any(|it| it.path().join("counters.parquet").exists()),
        });
        process.signal(signal);
        assert_eq!(process.0.wait().unwrap().code(), Some(status), "{args:?}");
        assert_eq!(names_in(&scratch.path("tmp")), [""; 0]);
    }
}
