//! The rules, against simulated jobs whose heartbeats come once a second.

mod restart;
mod under_nccl;

use fleetprof_analysis::answers::diagnosis::{Cause, Verdict};
use fleetprof_proto::v1::{StepSample, StepSummary, WorkerBeat};

use super::{capture::Stragglers, *};

const MS: f64 = 1e6;
const SECOND: i64 = 1_000_000_000;

struct Random(u64);

impl Random {
    /// From 0 to 1, by SplitMix64.
    fn next(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A factor within `spread` of 1, and now and then a pause of up to two steps more.
    fn noise(&mut self, spread: f64) -> f64 {
        1.0 + spread * (2.0 * self.next() - 1.0) + if self.next() < 0.01 { 2.0 * self.next() } else { 0.0 }
    }
}

/// A synchronous job with a host for each rank. Each host's clock is a second ahead of the last one's.
struct Simulation {
    watch: Watch,
    began: Instant,
    seconds: i64,
    step_end_ns: i64,
    beats: Vec<WorkerBeat>,
    sees_waits: bool,
    /// The share of each rank's own time for which it had no core.
    queued: Vec<f64>,
    /// By rank and step: the part of its own time that it spends on a checkpoint.
    saving_ms: fn(usize, i64) -> f64,
    /// By rank, and all ranks' own times in ns. The times of its arrivals count from the step's start.
    sample: fn(usize, &[f64]) -> Option<StepSample>,
    /// Ranks whose agents say nothing, and ranks that their agents leave out.
    unreachable: Vec<usize>,
    exited: Vec<usize>,
}

impl Simulation {
    fn new(ranks: usize) -> Self {
        let beat = |rank| WorkerBeat { name: format!("w{rank}"), rank: Some(rank as i64), ..WorkerBeat::default() };
        Self {
            watch: Watch::new(Duration::from_secs(8)),
            began: Instant::now(),
            seconds: 0,
            step_end_ns: 0,
            beats: (0..ranks).map(beat).collect(),
            sees_waits: true,
            queued: vec![0.0; ranks],
            saving_ms: |_, _| 0.0,
            sample: |_, _| None,
            unreachable: Vec::new(),
            exited: Vec::new(),
        }
    }

    fn tick(&mut self) {
        self.seconds += 1;
        let now = self.began + Duration::from_secs(self.seconds as u64);
        for (rank, beat) in self.beats.iter_mut().enumerate().filter(|(rank, _)| !self.unreachable.contains(rank)) {
            let workers = if self.exited.contains(&rank) { Vec::new() } else { vec![beat.clone()] };
            self.watch.record_heartbeat(&format!("h{rank}"), Heartbeat { workers }, rank as i64 * SECOND, now);
            beat.steps.clear();
            beat.samples.clear();
        }
        self.watch.review(now);
    }

    /// `own_ms` gives a rank's own time in a step.
    fn train(&mut self, seconds: i64, mut own_ms: impl FnMut(usize, i64) -> f64) {
        for _ in 0..seconds {
            while self.step_end_ns < (self.seconds + 1) * SECOND {
                let number = self.beats[0].finished as i64;
                let own: Vec<f64> = (0..self.beats.len()).map(|rank| own_ms(rank, number) * MS).collect();
                let duration_ns = (own.iter().copied().fold(0.0, f64::max) + 2.0 * MS) as i64;
                self.step_end_ns += duration_ns;
                for (rank, beat) in self.beats.iter_mut().enumerate() {
                    let (wait_ns, queued_ns) = (duration_ns - own[rank] as i64, (own[rank] * self.queued[rank]) as i64);
                    let (end_ns, wait_ns) =
                        (self.step_end_ns + rank as i64 * SECOND, self.sees_waits.then_some(wait_ns));
                    let excused_ns = ((self.saving_ms)(rank, number) * MS) as i64;
                    beat.steps.push(StepSummary {
                        number,
                        count: 1,
                        end_ns,
                        duration_ns,
                        wait_ns,
                        queued_ns,
                        excused_ns,
                    });
                    if let Some(mut sample) = (self.sample)(rank, &own) {
                        sample.arrivals.iter_mut().for_each(|arrival| arrival.time_ns += end_ns - duration_ns);
                        beat.samples.push(StepSample { step: number, stride: 1, ..sample });
                    }
                    beat.groups.clear();
                    beat.evaluating = false;
                    (beat.finished, beat.step) = (beat.finished + 1, Some(number + 1));
                    (beat.open_ns, beat.silent_ns, beat.waiting_ns, beat.still_ns) = (0, 0, 0, 0);
                    (beat.saving_ns, beat.compiling_ns) = (0, 0);
                }
            }
            self.tick();
        }
    }

    /// `state` changes a beat that says its worker is in its own code.
    fn stand(&mut self, seconds: i64, state: impl Fn(usize, &mut WorkerBeat)) {
        for second in 1..=seconds {
            for (rank, beat) in self.beats.iter_mut().enumerate() {
                (beat.open_ns, beat.still_ns, beat.stack) = (second * SECOND, second * SECOND, vec!["train".into()]);
                state(rank, beat);
            }
            self.tick();
        }
    }

    /// The kind of each alert so far, and the ranks that it blames.
    fn alerts(&self, open_only: bool) -> Vec<(Kind, Vec<i64>)> {
        let blamed = |alert: &Alert| alert.workers.iter().filter(|it| it.blamed).flat_map(|it| it.rank).collect();
        let alerts = self.watch.alerts().into_iter().filter(|alert| !open_only || alert.cleared_ns.is_none());
        alerts.map(|alert| (alert.kind(), blamed(&alert))).collect()
    }
}

fn trained(ranks: usize) -> Simulation {
    let mut job = Simulation::new(ranks);
    job.train(10, |_, _| 100.0);
    job
}

fn waits(beat: &mut WorkerBeat) {
    beat.waiting_ns = beat.open_ns;
}

fn falls_silent(beat: &mut WorkerBeat, state: &str) {
    (beat.silent_ns, beat.open_ns, beat.process_state) = (beat.open_ns, 0, state.into());
}

#[test]
fn noise_blames_nobody() {
    for (seed, (ranks, step_ms, spread, seconds)) in
        [(2, 100.0, 0.3, 600), (3, 100.0, 0.5, 600), (2, 900.0, 0.3, 600), (8, 400.0, 0.5, 600), (1024, 500.0, 0.3, 60)]
            .into_iter()
            .enumerate()
    {
        let (mut job, mut random) = (Simulation::new(ranks), Random(seed as u64));
        let mut changes = job.watch.follow().1;
        job.train(seconds, |_, _| step_ms * random.noise(spread));
        let raised: Vec<Alert> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
        assert!(raised.iter().all(|alert| alert.kind() == Kind::Slowdown), "{ranks} ranks: {raised:?}");
    }
}

#[test]
fn a_rank_that_turns_30_percent_slower_is_named_and_then_cleared() {
    for (seed, ranks) in (0..20).map(|seed| (seed, [2, 3, 4, 16][seed % 4])).chain([(20, 1024)]) {
        let (mut job, mut random, slow) = (Simulation::new(ranks), Random(seed as u64), seed % ranks);
        job.train(10, |_, _| 100.0 * random.noise(0.05));
        job.train(13, |rank, _| random.noise(0.05) * if rank == slow { 130.0 } else { 100.0 });
        if ranks < 1024 {
            assert_eq!(job.alerts(true), [(Kind::Straggler, vec![slow as i64])], "seed {seed}");
        } else {
            // So many pauses hide 30%, and they must not move the blame.
            job.train(10, |rank, _| random.noise(0.05) * if rank == slow { 300.0 } else { 100.0 });
            assert_eq!(job.alerts(true), [(Kind::Straggler, vec![slow as i64])]);
        }
        job.train(10, |_, _| 100.0 * random.noise(0.05));
        assert_eq!(job.alerts(true), [], "seed {seed}");
    }
}

#[test]
fn regular_pauses_are_named_and_a_single_one_is_not() {
    let mut job = trained(4);
    job.train(20, |rank, step| if rank == 2 && step == 120 { 4000.0 } else { 100.0 });
    assert_eq!(job.alerts(false), []);
    job.train(10, |rank, step| if rank == 2 && step % 3 == 0 { 180.0 } else { 100.0 });
    assert_eq!(job.alerts(true), [(Kind::Straggler, vec![2])]);
}

#[test]
fn a_light_rank_makes_no_stragglers_of_the_others_and_hides_none() {
    for (last_ms, blamed) in [(104.0, false), (130.0, true)] {
        let mut job = Simulation::new(4);
        job.train(10, |rank, _| [60.0, 100.0, 100.0, last_ms][rank]);
        assert_eq!(job.alerts(false), Vec::from_iter(blamed.then(|| (Kind::Straggler, vec![3]))));
    }
}

#[test]
fn regular_checkpoints_on_one_rank_name_no_straggler() {
    let saving_ms = |rank: usize, step: i64| if rank == 0 && step % 3 == 0 { 80.0 } else { 0.0 };
    let mut job = Simulation { saving_ms, ..Simulation::new(4) };
    job.train(30, |rank, step| 100.0 + saving_ms(rank, step));
    assert_eq!(job.alerts(false), []);
}

#[test]
fn a_long_checkpoint_or_compile_is_a_stall_for_ten_minutes() {
    type Task = fn(&mut WorkerBeat);
    let tasks: [(Task, &str); 3] = [
        (|beat| beat.saving_ns = beat.open_ns, "while rank 0 on h0 (last step 99) saves a checkpoint"),
        (|beat| beat.compiling_ns = beat.open_ns, "compiles"),
        (|beat| (beat.compiling_ns, beat.silent_ns, beat.open_ns) = (1, beat.open_ns, 0), "compiles"),
    ];
    for (task, words) in tasks {
        let mut job = trained(3);
        let state = |rank, beat: &mut WorkerBeat| if rank == 0 { task(beat) } else { waits(beat) };
        job.stand(599, state);
        assert_eq!(job.alerts(false), [(Kind::Stall, vec![])]);
        assert!(job.watch.alerts()[0].summary.contains(words), "{:?}", job.watch.alerts());
        assert_eq!(job.watch.progress(None, ["h0".to_string()].iter()), Progress::Unremarkable);
        job.stand(601, state);
        assert_eq!(job.alerts(true), [(Kind::Hang, vec![0])]);
    }
}

#[test]
fn an_evaluation_is_a_stall_for_as_long_as_the_model_runs() {
    let mut job = trained(3);
    job.stand(710, |rank, beat| match rank {
        0 => beat.evaluating = beat.open_ns <= 700 * SECOND,
        _ => waits(beat),
    });
    assert_eq!(job.alerts(true), [(Kind::Hang, vec![0])]);

    let mut job = trained(3);
    job.stand(700, |rank, beat| if rank == 0 { beat.evaluating = true } else { waits(beat) });
    assert_eq!(job.alerts(false), [(Kind::Stall, vec![])]);
    assert_eq!(job.watch.progress(None, ["h0".to_string()].iter()), Progress::Unremarkable);
}

#[test]
fn after_a_checkpoint_a_rank_has_the_usual_time_to_end_its_step() {
    for (seconds, alert) in [(22, (Kind::Stall, vec![])), (23, (Kind::Hang, vec![0]))] {
        let mut job = trained(3);
        job.stand(seconds, |rank, beat| match rank {
            0 => beat.saving_ns = if beat.open_ns <= 15 * SECOND { beat.open_ns } else { 0 },
            _ => waits(beat),
        });
        assert_eq!(job.alerts(true), [alert]);
    }
}

#[test]
fn a_rank_that_is_stopped_in_a_checkpoint_hangs() {
    let mut job = trained(3);
    job.beats[0].saving_ns = SECOND;
    job.stand(10, |rank, beat| if rank == 0 { falls_silent(beat, "T") } else { waits(beat) });
    assert_eq!(job.alerts(false), [(Kind::Hang, vec![0])]);
}

#[test]
fn a_rise_that_no_rank_explains_blames_nobody() {
    let mut all_slow = trained(4);
    all_slow.train(10, |_, _| 200.0);
    let mut blind = Simulation { sees_waits: false, ..Simulation::new(4) };
    blind.train(10, |_, _| 100.0);
    blind.train(10, |rank, _| if rank == 1 { 200.0 } else { 100.0 });
    for job in [&all_slow, &blind] {
        assert_eq!(job.alerts(false), [(Kind::Slowdown, vec![])]);
        assert!(job.watch.alerts()[0].summary.starts_with("Step time rose from 102 ms to 202 ms. Heartbeats cannot"));
    }
    all_slow.train(610, |_, _| 200.0);
    assert_eq!(all_slow.alerts(true), []);
}

#[test]
fn the_diagnosis_of_a_capture_names_the_rank_that_heartbeats_could_not() {
    let mut job = Simulation { sees_waits: false, ..Simulation::new(4) };
    job.train(10, |_, _| 100.0);
    assert!(job.watch.uncaptured(|_| true).is_empty());
    job.train(10, |_, _| 200.0);
    let stragglers = Some(Stragglers { cause: Cause::Input, hosts: vec!["h2".into()], ranks: vec![2] });
    let conclusion = Conclusion { verdict: Verdict::Straggler, summary: String::new(), stragglers };
    job.watch.conclude(&job.watch.uncaptured(|_| true)[0], conclusion);
    job.train(1, |_, _| 200.0);
    assert_eq!(job.alerts(false), [(Kind::Straggler, vec![2])]);
    job.train(10, |_, _| 100.0);
    job.train(10, |_, _| 400.0);
    assert_eq!(job.alerts(true), [(Kind::Slowdown, vec![])]);
}

#[test]
fn a_smaller_share_of_the_cores_is_blamed_only_when_it_is_severe() {
    for (own_ms, blamed) in [(140.0, false), (300.0, true)] {
        let mut job = Simulation { queued: vec![0.0, 1.0 - 100.0 / own_ms, 0.0], ..Simulation::new(3) };
        job.train(20, |rank, _| if rank == 1 { own_ms } else { 100.0 });
        assert_eq!(job.alerts(false), Vec::from_iter(blamed.then(|| (Kind::Straggler, vec![1]))));
    }
}

#[test]
fn an_asynchronous_worker_that_falls_behind_is_named() {
    let mut job = Simulation::new(3);
    for second in 0..20 {
        for (rank, beat) in job.beats.iter_mut().enumerate() {
            let (count, end_ns) = (if rank == 1 && second >= 10 { 5 } else { 10 }, (second + rank as i64) * SECOND);
            beat.steps.push(StepSummary { count, end_ns, duration_ns: SECOND, ..StepSummary::default() });
            beat.step = Some(second);
        }
        job.tick();
    }
    assert_eq!(job.alerts(false), [(Kind::Straggler, vec![1])]);
}

#[test]
fn the_rank_that_never_arrived_is_named_until_steps_resume() {
    type Fault = fn(&mut WorkerBeat);
    let culprits: [(Fault, &str); 3] = [
        (|beat| beat.stack.push("load".into()), "is in its own code, at load"),
        (|beat| falls_silent(beat, "T"), "is stopped by a signal"),
        (|beat| falls_silent(beat, "R"), "does not answer and is running"),
    ];
    for (culprit, reason) in culprits {
        let mut job = trained(3);
        let state = |rank, beat: &mut WorkerBeat| if rank == 1 { culprit(beat) } else { waits(beat) };
        let hosts = ["h0".to_string()];
        job.stand(7, state);
        assert_eq!((job.alerts(false), job.watch.progress(None, hosts.iter())), (vec![], Progress::Overdue));
        job.stand(8, state);
        assert_eq!(job.alerts(true), [(Kind::Hang, vec![1])]);
        let Progress::Hung(hang) = job.watch.progress(None, hosts.iter()) else { panic!("no hang") };
        assert!(hang.workers[0].reason.starts_with(reason) && hang.workers[0].last_step == job.beats[1].step);
        assert_eq!(job.watch.progress(Some("another"), hosts.iter()), Progress::Unremarkable);
        job.beats[1].process_state.clear();
        job.train(1, |_, _| 100.0);
        assert_eq!(job.alerts(true), []);
        assert_eq!(job.alerts(false), [(Kind::Stall, vec![])], "a job that went on did not hang");
        assert!(job.watch.has_gone_on(&hang));
    }
}

#[test]
fn a_rank_that_died_or_lost_its_host_is_named() {
    for mut job in [Simulation { exited: vec![2], ..trained(3) }, Simulation { unreachable: vec![2], ..trained(3) }] {
        job.stand(60, |_, beat| waits(beat));
        assert_eq!(job.alerts(false), [(Kind::Hang, vec![2])]);
    }
}

#[test]
fn a_stop_with_doubtful_evidence_blames_nobody() {
    for (waiting, kind) in [(4, Kind::Hang), (1, Kind::Hang), (0, Kind::Stall)] {
        let mut job = trained(4);
        job.stand(10, |rank, beat| beat.waiting_ns = if rank < waiting { beat.open_ns } else { 0 });
        assert_eq!(job.alerts(false), [(kind, vec![])]);
    }
}

#[test]
fn a_rank_whose_waits_are_never_seen_is_not_blamed_for_being_elsewhere() {
    let mut job = Simulation { sees_waits: false, ..Simulation::new(2) };
    job.train(10, |_, _| 100.0);
    job.stand(10, |rank, beat| beat.waiting_ns = rank as i64 * beat.open_ns);
    assert_eq!(job.alerts(false), [(Kind::Hang, vec![])]);
}

#[test]
fn where_no_wait_is_seen_the_odd_stack_out_is_named() {
    let mut job = trained(4);
    job.stand(10, |rank, beat| beat.stack.push(if rank == 3 { "load" } else { "item" }.into()));
    assert_eq!(job.alerts(false), [(Kind::Hang, vec![3])]);
}

#[test]
fn ending_compiling_and_long_steps_are_no_hang() {
    let mut ending = Simulation { exited: vec![1, 2], ..trained(3) };
    ending.stand(30, |_, _| {});
    ending.exited.push(0);
    ending.stand(30, |_, _| {});
    assert_eq!(ending.watch.step_times(&StepsRequest::default()), []);

    let mut compiling = Simulation::new(2);
    compiling.stand(60, |rank, beat| (beat.step, beat.waiting_ns) = (Some(0), rank as i64 * beat.open_ns));
    let mut slow = Simulation::new(2);
    slow.train(100, |_, _| 20_000.0);
    slow.stand(25, |rank, beat| beat.waiting_ns = rank as i64 * beat.open_ns);
    for job in [ending, compiling, slow] {
        assert_eq!(job.alerts(false), []);
    }
}

#[test]
fn the_history_is_bounded_and_on_our_clock() {
    let mut job = Simulation::new(2);
    job.train(100, |rank, _| [98.0, 90.0][rank]);
    let workers = job.watch.step_times(&StepsRequest { host: "h1".into(), recent_steps: u32::MAX, job: None });
    let [worker] = &workers[..] else { panic!("{workers:?}") };
    assert_eq!((worker.recent_steps.len(), worker.recent_steps[511].end_ns), (512, 100 * SECOND));
    assert_eq!((worker.last_step, worker.step_ns.unwrap() / 10_000), (Some(1000), 10_000));
    assert_eq!(worker.wait_ns.unwrap() / 10_000, 1000);
}
