//! `collectives` on traces whose sums are known.

use serde_json::{Value, json};

use crate::{
    simulation::Simulation,
    support::{Ui, assert_holds, http::get},
    traces::{Scratch, write},
};

/// One step, in microseconds. Ranks 2n and 2n+1 are a group. Twice they reduce 4 MB: the even one comes 3 ms early and
/// computes through the first of those, and the transfer takes 2 ms, or 8 ms in the last group. Then it sends 1 kB.
fn pairs(world_size: usize, written: usize) -> Scratch {
    let scratch = Scratch::new();
    for rank in 0..written {
        let even = rank - rank % 2;
        let transfer = if even + 2 == world_size { 8e3 } else { 2e3 };
        let span = |cat: &str, name: &str, tid: i64, start: f64, end: f64, args: Value| json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": 1e6 + start, "dur": end - start, "args": args});
        let call = |name: &str, elements: i64| {
            json!({"Collective name": name, "In msg nelems": elements, "Out msg nelems": elements, "dtype": "Float", "Group size": 2,
                   "Process Group Name": format!("g{even}"), "Process Group Description": "mesh_tp",
                   "Process Group Ranks": format!("[{even}, {}]", even + 1)})
        };
        let mut events = vec![span("user_annotation", "ProfilerStep#1", 1, 0.0, 50e3, json!({}))];
        for at in [0.0, 20e3] {
            let (computed, came) = if rank == even { (at + 8e3, at + 7e3) } else { (at + 10e3, at + 10e3) };
            events.push(span("kernel", "mm", 7, at, computed, json!({})));
            let args = call("allreduce", 1_000_000);
            events.push(span("kernel", "ncclDevKernel_AllReduce", 20, came, at + 10e3 + transfer, args));
        }
        let (name, peer_key, peer) =
            if rank == even { ("send", "Dst Rank", rank + 1) } else { ("recv", "Src Rank", even) };
        let mut args = call(name, 250);
        args[peer_key] = peer.into();
        events.push(span("kernel", "ncclDevKernel_SendRecv", 20, 40e3, 40.1e3, args));
        let info = json!({"rank": rank, "world_size": world_size});
        let trace = json!({"host_name": "h", "distributedInfo": info, "traceEvents": events});
        write(&scratch.path(&format!("in/rank{rank}.json")), trace.to_string());
    }
    scratch.merge().exits(0);
    scratch
}

#[track_caller]
fn assert_has(row: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(row.get(key), Some(value), "{key} of {row}");
    }
}

#[test]
fn one_step_gives_each_groups_bytes_times_bandwidth_and_last_rank() {
    let scratch = pairs(4, 4);
    let answer = scratch.ask("collectives", &[]);
    let rows = answer["collectives"].as_array().unwrap();
    assert_eq!((rows.len(), &answer["caveats"]), (4, &json!([])), "{answer}");
    assert_has(&rows[0], json!({"group": "g2", "ranks": [2, 3], "transfer_ns": 16_000_000, "bus_bytes_per_s": 0.5e9}));
    assert_has(
        &rows[1],
        json!({"kind": "all_reduce", "group": "g0", "axis": "tensor", "ranks": [0, 1], "dtype": "float32", "bytes": 4_000_000, "count": 2,
               "transfer_ns": 4_000_000, "wait_ns": 3_000_000, "exposed_ns": 6_000_000, "bus_bytes_per_s": 2e9, "last_rank": 1}),
    );
    assert_has(
        &rows[2],
        json!({"kind": "send_recv", "ranks": [0, 1], "bytes": 1000, "count": 1, "bus_bytes_per_s": 1e7}),
    );

    let of_rank_0 = scratch.ask("collectives", &["--rank", "0"]);
    assert_eq!(of_rank_0["collectives"].as_array().unwrap().len(), 2);
    assert_has(&of_rank_0["collectives"][0], json!({"wait_ns": 6_000_000, "exposed_ns": 8_000_000, "last_rank": 1}));

    assert_holds(scratch.run(&["collectives", "in"]).exits(0).text(), &["4.00 MB", "2.00 GB/s", "rank 1 (2 of 2)"]);
    let ui = Ui::of(&[&scratch.path("out")]);
    assert_eq!(get(&ui.address, "/api/sessions/out/query/collectives").json(200), answer);
}

#[test]
fn without_every_members_trace_wait_is_not_told_from_transfer() {
    let scratch = pairs(4, 1);
    let answer = scratch.ask("collectives", &[]);
    assert_has(
        &answer["collectives"][0],
        json!({"ranks": [0, 1], "bytes": 4_000_000, "count": 2, "duration_ns": 10_000_000, "exposed_ns": 8_000_000,
               "transfer_ns": null, "wait_ns": null, "bus_bytes_per_s": null, "last_rank": null, "least_bus_bytes_per_s": 0.8e9}),
    );
    let ran = scratch.run(&["collectives", "out"]).exits(0).says(&["1 of the job's 4 ranks", "wait cannot be told"]);
    assert_holds(ran.text(), &["≤ 10.0 ms", "≥ 800 MB/s"]);

    let answer = pairs(4, 3).ask("collectives", &[]);
    assert_has(&answer["collectives"][0], json!({"ranks": [2, 3], "wait_ns": null}));
    assert_has(&answer["collectives"][1], json!({"ranks": [0, 1], "wait_ns": 3_000_000}));
}

#[test]
fn like_groups_that_do_not_fit_share_a_line_that_names_the_slowest() {
    let scratch = pairs(24, 24);
    let folded = scratch.run(&["collectives", "out"]).exits(0);
    assert_holds(folded.text(), &["12 groups of 2", "500 MB/s on 22-23", "all 24 rows"]);
    assert_eq!(folded.text().matches("all_reduce").count(), 1);
    let whole = scratch.run(&["collectives", "out", "--limit", "0"]).exits(0);
    assert_eq!(whole.text().matches("all_reduce").count(), 12);
}

#[test]
fn a_job_with_no_collectives_has_no_rows() {
    let scratch = Simulation { collective: "", ..Simulation::default() }.merged();
    assert_eq!(scratch.ask("collectives", &[])["collectives"], json!([]));
    assert_holds(scratch.run(&["collectives", "out"]).exits(0).text(), &["No collective"]);
}
