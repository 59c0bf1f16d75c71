//! Jobs whose hosts never block in a collective.

use fleetprof_proto::v1::{Arrival, GroupProgress, PipelineStage, UnfinishedCall};

use super::*;

fn blind(ranks: usize, sample: fn(usize, &[f64]) -> Option<StepSample>) -> Simulation {
    Simulation { sees_waits: false, sample, ..Simulation::new(ranks) }
}

fn arrival(group: usize, ns: f64, is_device_busy: Option<bool>) -> Arrival {
    Arrival { group: group as u32, calls: 1, time_ns: ns as i64, is_device_busy }
}

fn arrives(arrivals: impl Into<Vec<Arrival>>) -> Option<StepSample> {
    Some(StepSample { arrivals: arrivals.into(), ..StepSample::default() })
}

fn waits_ms(job: &Simulation) -> Vec<Option<i64>> {
    let workers = job.watch.step_times(&StepsRequest::default());
    workers.iter().map(|worker| worker.wait_ns.map(|ns| (ns as f64 / MS).round() as i64)).collect()
}

fn slow(culprit: usize) -> impl Fn(usize, i64) -> f64 {
    move |rank, _| if rank == culprit { 500.0 } else { 100.0 }
}

#[test]
fn the_rank_that_enqueues_last_is_named_and_the_others_wait() {
    let mut job = blind(3, |rank, own| arrives([arrival(0, own[rank], None)]));
    job.train(8, slow(1));
    assert_eq!(job.alerts(false), [(Kind::Straggler, vec![1])]);
    assert_eq!(waits_ms(&job), [Some(400), Some(0), Some(400)]);
}

#[test]
fn noisy_arrivals_blame_nobody() {
    for (ranks, seconds) in [(2, 600), (8, 600), (256, 40)] {
        let mut job = blind(ranks, |rank, own| arrives([arrival(0, own[rank], None)]));
        let mut random = Random(ranks as u64);
        let mut changes = job.watch.follow().1;
        job.train(seconds, |_, _| 200.0 * random.noise(0.4));
        let raised: Vec<Alert> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
        assert!(raised.iter().all(|alert| alert.kind() == Kind::Slowdown), "{ranks} ranks: {raised:?}");
    }
}

#[test]
fn in_a_mesh_only_the_slow_rank_is_named_whether_or_not_its_partner_blocks() {
    type Sample = fn(usize, &[f64]) -> Option<StepSample>;
    let runs_ahead: Sample =
        |rank, own| arrives([arrival(rank / 2, own[rank], None), arrival(2 + rank % 2, own[rank], None)]);
    let blocks: Sample = |rank, own| {
        arrives([arrival(rank / 2, own[rank], None), arrival(2 + rank % 2, own[rank].max(own[rank ^ 1]), None)])
    };
    for sample in [runs_ahead, blocks] {
        let mut job = blind(4, sample);
        job.train(8, slow(3));
        assert_eq!(job.alerts(false), [(Kind::Straggler, vec![3])]);
    }
}

#[test]
fn a_late_host_counts_only_while_its_device_is_idle_and_gives_no_figure_for_the_wait() {
    let mut starved = blind(2, |rank, own| arrives([arrival(0, own[rank], Some(false))]));
    let mut fed = blind(2, |rank, own| arrives([arrival(0, own[rank], Some(true))]));
    for (job, alerts) in [(&mut starved, vec![(Kind::Straggler, vec![1])]), (&mut fed, vec![])] {
        job.train(8, slow(1));
        assert_eq!(job.alerts(false), alerts);
        assert_eq!(waits_ms(job), [None, None]);
    }
}

#[test]
fn a_slow_device_is_named_by_the_waits_of_the_other_devices() {
    let mut job = blind(3, |rank, own| {
        let device_wait_ns = Some((own.iter().copied().fold(0.0, f64::max) - own[rank]) as i64);
        Some(StepSample { device_wait_ns, ..arrives([arrival(0, 0.0, Some(true))])? })
    });
    job.train(8, slow(2));
    assert_eq!(job.alerts(false), [(Kind::Straggler, vec![2])]);
    assert_eq!(waits_ms(&job), [Some(400), Some(400), Some(0)]);
}

#[test]
fn ranks_that_have_no_collective_in_common_have_no_wait() {
    let mut job = blind(2, |rank, own| arrives([arrival(rank, own[rank], None)]));
    job.train(8, slow(1));
    assert_eq!((job.alerts(false), waits_ms(&job)), (vec![], vec![None, None]));
}

#[test]
fn a_heavy_stage_is_no_straggler_and_a_slow_rank_in_it_is() {
    for (last_ms, alerts) in [(200.0, vec![]), (300.0, vec![(Kind::Straggler, vec![5])])] {
        let mut job = Simulation { sample: |_, _| arrives([]), ..Simulation::new(6) };
        for (rank, beat) in (0i64..).zip(&mut job.beats) {
            beat.stage = Some(PipelineStage { upstream_rank: (rank >= 2).then_some(rank - 2) });
        }
        job.train(10, |rank, _| [100.0, 100.0, 100.0, 100.0, 200.0, last_ms][rank]);
        assert_eq!(job.alerts(false), alerts);
    }
}

/// `waits_in` is the number and the name of its oldest unfinished collective.
fn group(name: &str, size: usize, enqueued: u64, waits_in: Option<(u64, &str)>) -> GroupProgress {
    GroupProgress {
        key: name.len() as u32,
        name: name.into(),
        size: size as u32,
        enqueued,
        is_recorded: true,
        unfinished: waits_in.map(|(number, name)| UnfinishedCall { number: Some(number), name: name.into() }),
    }
}

/// The last rank logs its loss, and so stands in another line than the rest.
fn stopped(ranks: usize, groups: impl Fn(usize) -> Vec<GroupProgress>) -> (Vec<(Kind, Vec<i64>)>, String) {
    let mut job = blind(ranks, |_, _| None);
    job.train(10, |_, _| 100.0);
    job.stand(10, |rank, beat| {
        beat.groups = groups(rank);
        beat.stack.push(if rank + 1 == ranks { "log" } else { "launch" }.into());
    });
    (job.alerts(false), job.watch.alerts().remove(0).summary)
}

#[test]
fn the_rank_with_the_fewest_collectives_never_arrived() {
    for ranks in [2, 3, 8] {
        let recorded = |rank| match rank {
            0 => group("dp", ranks, 12, None),
            _ => group("dp", ranks, 13 + rank as u64, Some((13, "all_reduce"))),
        };
        let counted = |rank| GroupProgress { is_recorded: false, unfinished: None, ..recorded(rank) };
        let (alerts, summary) = stopped(ranks, |rank| vec![recorded(rank)]);
        assert_eq!(alerts, [(Kind::Hang, vec![0])]);
        assert!(summary.contains("has not called all_reduce number 13 of group dp, and is in its own code, at launch"));
        let (alerts, summary) = stopped(ranks, |rank| vec![counted(rank)]);
        assert_eq!(alerts, [(Kind::Hang, vec![0])]);
        assert!(summary.contains("has not called collective number 13 of group dp"), "{summary}");
    }
}

#[test]
fn a_rank_that_is_absent_because_it_waits_elsewhere_is_not_blamed() {
    let (alerts, _) = stopped(3, |rank| match rank {
        0 => vec![group("data", 2, 5, Some((5, "all_reduce")))],
        1 => vec![group("data", 2, 4, None), group("tensor", 2, 9, Some((9, "all_gather")))],
        _ => vec![group("tensor", 2, 8, None)],
    });
    assert_eq!(alerts, [(Kind::Hang, vec![2])]);
}

#[test]
fn where_all_have_arrived_it_is_a_device_or_the_network() {
    let (alerts, summary) = stopped(4, |rank| vec![group("dp", 4, 13 + rank as u64, Some((13, "all_reduce")))]);
    assert_eq!(alerts, [(Kind::Hang, vec![])]);
    assert!(summary.contains("enqueued all_reduce number 13 of group dp") && summary.contains("device or the network"));

    let (alerts, summary) = stopped(3, |_| vec![group("dp", 4, 13, Some((13, "all_reduce")))]);
    assert_eq!(alerts, [(Kind::Hang, vec![])]);
    assert!(summary.contains("a process that is not attached"), "{summary}");
}

#[test]
fn ranks_in_different_collectives_are_a_deadlock() {
    let in_one_group = |rank: usize| vec![group("dp", 2, 7, Some((7, ["all_reduce", "barrier"][rank])))];
    let in_two = |rank: usize| match rank {
        0 => vec![group("a", 2, 3, Some((3, "barrier"))), group("bb", 2, 0, None)],
        _ => vec![group("a", 2, 2, None), group("bb", 2, 1, Some((1, "broadcast")))],
    };
    for (alerts, summary) in [stopped(2, in_one_group), stopped(2, in_two)] {
        assert_eq!(alerts, [(Kind::Hang, vec![])]);
        assert!(summary.contains("wait for each other in different collectives"), "{summary}");
    }
}

#[test]
fn with_no_collective_unfinished_the_rank_that_logs_is_not_blamed() {
    assert_eq!(stopped(4, |_| vec![group("dp", 4, 13, None)]).0, [(Kind::Stall, vec![])]);
}

#[test]
fn ranks_that_wait_inside_a_save_do_not_excuse_one_that_never_came() {
    let mut job = trained(2);
    job.stand(10, |rank, beat| {
        beat.saving_ns = if rank == 0 { beat.open_ns } else { 0 };
        beat.groups = vec![if rank == 0 { group("dp", 2, 4, Some((4, "gather"))) } else { group("dp", 2, 3, None) }];
    });
    assert_eq!(job.alerts(false), [(Kind::Hang, vec![1])]);
}
