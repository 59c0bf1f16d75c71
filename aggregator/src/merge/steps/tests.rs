use std::ops::Range;

use fleetprof_common::HostTime;
use proptest::prelude::*;

use super::*;

const PERIOD: i64 = 1_000_000;

fn step(local_number: i64, from_job: bool, start_ns: i64, length: i64) -> Step {
    let start = HostTime::from_unix_ns(start_ns);
    Step { number: local_number, local_number, from_job, start, end: start + length, events: 1, ..Step::default() }
}

/// Counted steps with no time between them, the first of which starts at `start_ns`.
fn run_of(numbers: Range<i64>, mut start_ns: i64, length: impl Fn(i64) -> i64) -> Vec<Step> {
    let next = |number| {
        start_ns += length(number);
        step(number, false, start_ns - length(number), length(number))
    };
    numbers.map(next).collect()
}

/// Each collective is given by the index of each worker's step in it.
fn matched(mut workers: Vec<Vec<Step>>, collectives: &[[usize; 2]], is_pinged: bool) -> Vec<Vec<i64>> {
    let mut timelines: Vec<_> =
        workers.iter_mut().map(|steps| Timeline { steps, clock_offset_ns: 0, clock_error_ns: 0, is_pinged }).collect();
    let members =
        |steps: &[usize; 2]| WorkerId::all(2).map(|worker| WorkerStep { worker, step: steps[worker] }).collect();
    match_steps(&mut timelines, || collectives.iter().map(members).collect());
    workers.iter().map(|steps| steps.iter().map(|step| step.number).collect()).collect()
}

fn numbers(range: Range<i64>) -> Vec<i64> {
    range.collect()
}

proptest! {
    /// Each worker saw its own stretch of one synchronous job, counted from its own number, by its own clock.
    #[test]
    fn true_steps_get_equal_numbers(shapes in prop::collection::vec((0..4i64, 5..12i64, -3_000i64..3_000, 0..PERIOD / 5), 1..6)) {
        let mut workers: Vec<Vec<Step>> = shapes.iter().zip(0..).map(|(&(first, end, skew, lag), worker)| {
            let start = |true_step| 10_000 * PERIOD + (true_step + skew) * PERIOD + lag;
            (first..end).map(|true_step| step(100 * worker + true_step - first, false, start(true_step), PERIOD / 2)).collect()
        }).collect();
        let mut timelines: Vec<_> = workers.iter_mut().zip(&shapes)
            .map(|(steps, &(_, _, skew, _))| Timeline { steps, clock_offset_ns: skew * PERIOD, clock_error_ns: 0, is_pinged: true })
            .collect();
        match_steps(&mut timelines, Vec::new);
        let shift = workers[0][0].number - shapes[0].0;
        for (&(first, end, ..), steps) in shapes.iter().zip(&workers) {
            prop_assert_eq!(steps.iter().map(|step| step.number).collect::<Vec<_>>(), numbers(first + shift..end + shift));
            prop_assert!(steps[0].number >= 0);
        }
    }

    /// Whatever the steps' lengths, and whether or not collectives join them.
    #[test]
    fn no_pause_changes_a_count_that_all_workers_share(
        lengths in prop::collection::vec(prop::collection::vec(1..20i64, 8), 2),
        has_collectives: bool,
        is_pinged: bool,
    ) {
        let workers = lengths.iter().map(|lengths| run_of(2..10, PERIOD, |number| lengths[number as usize - 2] * PERIOD));
        let collectives: Vec<_> = (0..8).filter(|_| has_collectives).map(|step| [step, step]).collect();
        prop_assert_eq!(matched(workers.collect(), &collectives, is_pinged), [numbers(2..10), numbers(2..10)]);
    }
}

#[test]
fn a_worker_that_attached_late_moves_by_one_offset_despite_its_pauses() {
    // The second worker pauses at the end of its step 3, and the first waits for it in the step after.
    let early = run_of(12..20, PERIOD, |number| if number == 14 { 7 * PERIOD } else { PERIOD });
    let late = run_of(2..9, PERIOD, |number| if number == 3 { 7 * PERIOD } else { PERIOD });
    let in_each_step: Vec<_> = (0..7).map(|step| [step, step]).collect();
    for collectives in [&in_each_step[..], &[]] {
        assert_eq!(matched(vec![early.clone(), late.clone()], collectives, true), [numbers(12..20), numbers(12..19)]);
    }
}

#[test]
fn a_background_threads_collectives_move_nothing() {
    let workers = || vec![run_of(2..10, PERIOD, |_| PERIOD), run_of(2..10, PERIOD, |number| number * PERIOD / 4)];
    let background = [[6, 1]; 30];
    let in_each_step = (0..8).map(|step| [step, step]);
    for collectives in [background.to_vec(), in_each_step.chain(background).collect()] {
        assert_eq!(matched(workers(), &collectives, true), [numbers(2..10), numbers(2..10)]);
    }
}

#[test]
fn collectives_show_where_a_count_missed_a_step() {
    let whole = run_of(1..7, PERIOD, |_| PERIOD);
    let holed = [1, 2, 4, 5, 6].into_iter().zip(1..).map(|(at, count)| step(count, false, at * PERIOD, PERIOD));
    let collectives = [[0, 0], [1, 1], [3, 2], [4, 3], [5, 4]];
    assert_eq!(matched(vec![whole, holed.collect()], &collectives, true), [numbers(1..7), vec![1, 2, 4, 5, 6]]);
}

#[test]
fn unnumbered_files_may_lack_one_and_come_in_any_order() {
    let files = |times: &[i64]| times.iter().zip(0..).map(|(at, count)| step(count, false, at * PERIOD, 900)).collect();
    assert_eq!(matched(vec![files(&[1, 2, 3, 4]), files(&[4, 1, 3])], &[], false), [numbers(0..4), vec![3, 0, 2]]);
}

#[test]
fn a_clock_that_is_in_doubt_by_a_whole_step_moves_no_count() {
    for (clock_error_ns, first_number) in [(PERIOD, 0), (PERIOD / 10, 1)] {
        let mut first = run_of(0..8, 5 * PERIOD, |_| PERIOD);
        let mut second = first.clone();
        let mut timelines = [
            Timeline { steps: &mut first, clock_offset_ns: 0, clock_error_ns: 0, is_pinged: false },
            Timeline { steps: &mut second, clock_offset_ns: -PERIOD, clock_error_ns, is_pinged: false },
        ];
        match_steps(&mut timelines, Vec::new);
        assert_eq!(second[0].number, first_number);
    }
}

#[test]
fn the_odd_worker_out_is_the_one_that_moves() {
    let from = |first: i64| run_of(first..first + 4, PERIOD, |_| PERIOD);
    assert_eq!(matched(vec![from(3), from(50), from(50)], &[], true), vec![numbers(50..54); 3]);
}

#[test]
fn the_jobs_numbers_stay_and_counted_steps_join_them() {
    let job = (0..3).map(|index| step(100 + 10 * index, true, PERIOD * (index + 1), 900)).collect();
    let counted = (1..4).map(|index| step(index, false, PERIOD * (index + 1) + 50, 900)).collect();
    assert_eq!(matched(vec![job, counted], &[], true), [[100, 110, 120], [110, 120, 121]]);
}

#[test]
fn a_counted_step_never_takes_a_number_that_the_job_gave_its_worker() {
    let mixed = vec![step(0, true, PERIOD, 900), step(1, true, 2 * PERIOD, 900), step(0, false, 90 * PERIOD, 900)];
    assert_eq!(matched(vec![mixed.clone(), mixed], &[], false), [[0, 1, 2], [0, 1, 2]]);
}

#[test]
fn captures_that_never_overlap_pair_up_in_order_only_if_they_are_live() {
    let workers = || vec![run_of(10..13, PERIOD, |_| PERIOD), run_of(20..23, 900 * PERIOD, |_| PERIOD)];
    assert_eq!(matched(workers(), &[], true), [numbers(10..13), numbers(10..13)]);
    assert_eq!(matched(workers(), &[], false), [numbers(10..13), numbers(20..23)]);
}
