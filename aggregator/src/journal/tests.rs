//! Properties of the path from deliveries to profile.pb.

use std::fs;

use fleetprof_analysis::Query;
use fleetprof_common::{
    Counts, Device, DeviceId, HostTime, Lane, LaneId, LaneKind, Memory, NodeId, Record, Span, StringId, Summary,
    caveat::SessionCaveat,
};
use fleetprof_proto::{
    tensorflow::tfprof::{CodeDef, OpLogEntry, OpLogProto, code_def::Trace},
    v1::{GraphNode, StepNumber, StepRecord, WorkerRecord},
};
use fleetprof_store::{Manifest, Profile};
use proptest::{collection::vec, prelude::*};

use super::*;
use crate::merge::{Merge, complete};

const NODES: u32 = 6;
const DEVICES: [(&str, Counts); 4] = [
    ("/job:worker/task:0/device:gpu:0", Counts::Cpu),
    ("/job:ps/task:0/cpu:0", Counts::Cpu),
    ("/device:gpu:0/stream:all", Counts::Accelerator),
    ("/device:gpu:0/stream:7", Counts::Presence),
];

/// A node, a device and microseconds.
type Run = (u32, usize, i64);

#[derive(Debug, Clone)]
struct Worker {
    host: u8,
    /// For each node, its op type (0 leaves it out of the graph) and the line that made it.
    graph: Vec<(u8, i32)>,
    steps: BTreeMap<i64, Vec<Run>>,
}

fn workers() -> impl Strategy<Value = Vec<Worker>> {
    let steps = prop::collection::btree_map(0..5i64, vec((0..NODES, 0..DEVICES.len(), 1..900i64), 0..12), 1..4);
    vec(
        (0..3u8, vec((0..3u8, 0..4), NODES as usize), steps).prop_map(|(host, graph, steps)| Worker {
            host,
            graph,
            steps,
        }),
        1..5,
    )
}

fn lane_of(device: usize) -> Lane {
    let (placement, counts) = DEVICES[device];
    let is_stream = counts != Counts::Cpu;
    Lane {
        kind: if is_stream { LaneKind::Stream } else { LaneKind::Thread },
        device: is_stream.then_some(DeviceId(0)),
        placement: StringId::at(NODES as usize + 1 + device),
        task: fleetprof_vocabulary::placement::task(placement).unwrap_or_default(),
        ..Lane::default()
    }
}

/// The graph comes before or after the steps, which are cut into parts of `part` spans.
fn records(worker: &Worker, part: usize, graph_first: bool) -> Vec<Record> {
    let name = |node: u32| format!("scope{}/node{node}", node % 2);
    let strings = (0..NODES).map(name).chain(DEVICES.map(|(device, _)| device.into())).collect();
    let mut graph = StepRecord::default();
    let mut log = OpLogProto { id_to_string: [(0, "model.py".into())].into(), ..Default::default() };
    for (&(op, lineno), node) in worker.graph.iter().zip(0..).filter(|((op, _), _)| *op > 0) {
        graph.nodes.push(GraphNode {
            name: name(node),
            op: format!("Op{op}"),
            inputs: vec![name((node + 1) % NODES)],
            attrs: Vec::new(),
        });
        let code_def = Some(CodeDef { traces: vec![Trace { lineno, ..Trace::default() }] });
        log.log_entries.push(OpLogEntry { name: name(node), float_ops: lineno.into(), types: Vec::new(), code_def });
    }
    graph.op_logs.push(log);
    let lanes = (0..DEVICES.len()).map(|device| lane_of(device).into_definition(LaneId::at(device + 1))).collect();
    let devices = vec![Device::default().into_definition(DeviceId(0))];
    let head = StepRecord { first_string_id: 1, strings, lanes, devices, ..Default::default() };
    let mut records = vec![Record { head, ..Record::default() }];
    for (&number, runs) in &worker.steps {
        for runs in runs.chunks(part).chain([&[][..]]) {
            let mut record = Record::default();
            record.head.step = Some(StepNumber { number, from_job: true });
            for &(node, device, micros) in runs {
                let span = Span {
                    node: NodeId(node + 1),
                    lane: LaneId::at(device + 1),
                    counts: DEVICES[device].1,
                    start: HostTime::from_unix_ns((number + 1) * 1_000_000 + micros * 7000),
                    duration_ns: micros * 1000,
                    self_ns: micros * 1000,
                    memory: Memory { requested_bytes: micros * 3, ..Memory::default() },
                    ..Span::default()
                };
                record.spans.push(span, &[], &[]);
            }
            records.push(record);
        }
    }
    records.insert(if graph_first { 0 } else { records.len() }, Record { head: graph, ..Record::default() });
    records
}

fn deliveries(workers: &[Worker], part: usize, graph_first: bool) -> Vec<(String, Delivery)> {
    let of_worker = |(index, worker): (usize, &Worker)| {
        let records = records(worker, part, graph_first).into_iter().zip(0..);
        let sent = records.map(|(record, sequence)| WorkerRecord {
            worker: format!("w{index}"),
            sequence,
            record: record.encode(),
            ..WorkerRecord::default()
        });
        let content = sent.map(|record| Delivery { content: Some(Content::Record(record)), ..Delivery::default() });
        content.map(|delivery| (format!("host{}", worker.host), delivery)).collect::<Vec<_>>()
    };
    workers.iter().enumerate().flat_map(of_worker).collect()
}

fn journal_of(deliveries: &[(String, Delivery)], folder: &Path) -> Journal {
    let mut journal = Journal::create(folder, b"first").unwrap();
    add_all(&mut journal, deliveries);
    journal
}

fn add_all(journal: &mut Journal, deliveries: &[(String, Delivery)]) {
    for (host, delivery) in deliveries {
        if journal.novelty(host, delivery) == Novelty::New {
            journal.add(host, delivery);
        }
    }
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(journal.write()).unwrap();
}

fn merge(journal: Journal, folder: &Path, threads: usize) -> Manifest {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    pool.install(|| finish(Merge::new(folder), &journal, &Bookmarks::default()))
}

fn finish(merge: Merge, journal: &Journal, bookmarks: &Bookmarks) -> Manifest {
    let profile = merge.finish(journal.last_feeds(bookmarks), Summary::default(), Manifest::new("s".into(), None));
    complete(&profile.unwrap(), u64::MAX).unwrap()
}

fn merged(deliveries: &[(String, Delivery)], threads: usize) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    merge(journal_of(deliveries, folder.path()), folder.path(), threads);
    folder
}

fn scope(profile: &Profile, parameters: &[(&str, &str)]) -> serde_json::Value {
    serde_json::from_slice(&Query::parse("scope", parameters.iter().copied()).unwrap().answer(profile).unwrap().bytes)
        .unwrap()
}

/// tfprof's rules, written again as plainly as they can be.
fn true_micros(worker: &Worker, step: i64) -> i64 {
    let mut first_device = BTreeMap::new();
    let runs = worker.steps.iter().flat_map(|(number, runs)| runs.iter().map(move |run| (*number, *run)));
    let counted = runs.filter(|&(_, (node, device, _))| match DEVICES[device].1 {
        Counts::Cpu => *first_device.entry(node).or_insert(device) == device,
        counts => counts == Counts::Accelerator,
    });
    counted.filter(|(number, _)| *number == step).map(|(_, run)| run.2).sum()
}

proptest! {
    #[test]
    fn order_repeats_parts_and_threads_change_no_byte(
        workers in workers(), part in 1..6usize, threads in 1..5usize, graph_first: bool, picks in vec(any::<prop::sample::Index>(), 120),
    ) {
        let plain = merged(&deliveries(&workers, usize::MAX, true), 1);
        let mut arrivals = deliveries(&workers, part, graph_first);
        let (repeats, swaps) = picks.split_at(10);
        repeats.iter().for_each(|pick| arrivals.push(pick.get(&arrivals).clone()));
        let count = arrivals.len();
        swaps.iter().enumerate().for_each(|(at, pick)| arrivals.swap(at % count, pick.index(count)));
        let shuffled = merged(&arrivals, threads);
        prop_assert!(fs::read(plain.path().join("profile.pb")).unwrap() == fs::read(shuffled.path().join("profile.pb")).unwrap());
    }

    #[test]
    fn folding_records_as_they_arrive_changes_no_byte(
        workers in workers(), graph_first: bool, batch in 1..8usize, most_bytes in 1..2000u64, swaps in vec(any::<prop::sample::Index>(), 0..6),
    ) {
        let mut arrivals = deliveries(&workers, 3, graph_first);
        let count = arrivals.len();
        swaps.windows(2).for_each(|pair| arrivals.swap(pair[0].index(count), pair[1].index(count)));
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, mut merge, mut bookmarks) = (journal_of(&[], folder.path()), Merge::new(folder.path()), Bookmarks::default());
        let mut early_feeds = 0;
        for arrived in arrivals.chunks(batch) {
            add_all(&mut journal, arrived);
            prop_assert!(journal.continues(&bookmarks));
            let feeds = journal.next_feeds(&mut bookmarks, 1, most_bytes);
            early_feeds += feeds.len();
            merge.advance(feeds).unwrap();
        }
        prop_assert!(early_feeds > 0);
        finish(merge, &journal, &bookmarks);
        let at_once = merged(&arrivals, 1);
        prop_assert!(fs::read(folder.path().join("profile.pb")).unwrap() == fs::read(at_once.path().join("profile.pb")).unwrap());
        prop_assert_eq!(scope(&Profile::open(folder.path()).unwrap(), &[]), scope(&Profile::open(at_once.path()).unwrap(), &[]));
    }

    #[test]
    fn a_journal_cut_anywhere_takes_the_rest_and_gives_the_same_profile(workers in workers(), cut: prop::sample::Index) {
        let (sent, folder) = (deliveries(&workers, 3, true), tempfile::tempdir().unwrap());
        let first = journal_of(&sent, folder.path());
        prop_assert!(Journal::reopen(folder.path()).unwrap().is_none());
        first.file.set_len(cut.index(first.written as usize) as u64).unwrap();
        drop(first);
        let mut journal = Journal::reopen(folder.path()).unwrap().unwrap();
        while journal.replay().unwrap().is_some() {}
        add_all(&mut journal, &sent);
        merge(journal, folder.path(), 1);
        prop_assert!(fs::read(folder.path().join("profile.pb")).unwrap() == fs::read(merged(&sent, 1).path().join("profile.pb")).unwrap());
    }

    #[test]
    fn in_each_step_the_hosts_sum_to_the_whole(workers in workers()) {
        let folder = merged(&deliveries(&workers, 4, true), 2);
        let (tables, lone) = (Profile::open(folder.path()).unwrap(), fleetprof_tfprof::open(&folder.path().join("profile.pb")).unwrap());
        for step in tables.step_numbers(tables.worker_ids()) {
            let (step_text, mut sum) = (step.to_string(), 0);
            for host in &tables.summary.hosts {
                let parameters = [("step", step_text.as_str()), ("host", host.name.as_str())];
                let own = workers.iter().filter(|worker| format!("host{}", worker.host) == host.name);
                let expected: i64 = own.map(|worker| true_micros(worker, step)).sum();
                prop_assert_eq!(&scope(&tables, &parameters)["total_exec_micros"], expected);
                prop_assert_eq!(scope(&tables, &parameters), scope(&lone, &parameters));
                sum += expected;
            }
            prop_assert_eq!(&scope(&tables, &[("step", &step_text)])["total_exec_micros"], sum);
        }
        prop_assert_eq!(scope(&tables, &[]), scope(&lone, &[]));
    }
}

#[test]
fn a_damaged_frame_is_a_counted_loss() {
    let worker = Worker {
        host: 0,
        graph: vec![(1, 1); NODES as usize],
        steps: [(1, vec![(0, 0, 5)]), (2, vec![(0, 0, 7)])].into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let journal = journal_of(&deliveries(&[worker], 9, true), folder.path());
    journal.file.write_all_at(&[0xff], journal.records["host0"]["w0"][&0][&3].offset - 1).unwrap();
    let host = merge(journal, folder.path(), 1).summary.hosts.remove(0);
    assert_eq!((host.status.name(), host.events()), ("partial", 1));
    assert_eq!(host.reasons(), [SessionCaveat::RecordsUnreadable { worker: "w0".into(), records: 1 }.into()]);
}

#[test]
fn an_early_merge_is_given_up_after_a_new_attempt_or_an_unreadable_record() {
    let worker = Worker { host: 0, graph: vec![(1, 1); NODES as usize], steps: [(1, vec![(0, 0, 5)])].into() };
    let mut sent = deliveries(&[worker], 9, true);
    let folder = tempfile::tempdir().unwrap();
    let mut journal = journal_of(&sent, folder.path());
    let read_all = |journal: &Journal| {
        let mut bookmarks = Bookmarks::default();
        journal.next_feeds(&mut bookmarks, 1, u64::MAX).into_iter().for_each(|feed| (feed.read)(&mut drop));
        bookmarks
    };
    let bookmarks = read_all(&journal);
    assert!(journal.continues(&bookmarks));
    for (_, delivery) in &mut sent {
        let Some(Content::Record(record)) = &mut delivery.content else { panic!() };
        record.attempt = 1;
    }
    add_all(&mut journal, &sent);
    assert!(!journal.continues(&bookmarks));
    assert!(journal.continues(&read_all(&journal)));
    journal.file.write_all_at(&[0xff; 4], journal.written - 4).unwrap();
    assert!(!journal.continues(&read_all(&journal)));
}
