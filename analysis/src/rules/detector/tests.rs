use super::*;

/// Steps of 100 ns, on hosts of two rows.
fn table(rows: usize, steps: usize, extra_ns: impl Fn(usize, usize) -> f64) -> Table {
    let row = |row| Row {
        own_ns: (0..steps).map(|step| 80.0 + extra_ns(row, step)).collect(),
        role: 0,
        host: row / 2,
        is_whole: true,
    };
    Table { rows: (0..rows).map(row).collect(), step_ns: 100.0, thresholds: Thresholds::default() }
}

/// `slow` lists a row, a step and its extra time.
fn with_spikes(rows: usize, steps: usize, slow: &[(usize, usize, f64)]) -> Table {
    table(rows, steps, |row, step| slow.iter().filter(|it| (it.0, it.1) == (row, step)).map(|it| it.2).sum())
}

fn found(table: &Table) -> Vec<(usize, SlowSteps)> {
    table.outliers().into_iter().map(|outlier| (outlier.row, outlier.steps)).collect()
}

#[test]
fn a_steady_excess_counts_from_a_twentieth_of_a_step_in_any_number_of_steps() {
    for steps in [1, 2, 10] {
        let slow_by = |ns: f64| found(&table(8, steps, |row, _| if row == 3 { ns } else { 0.0 }));
        assert_eq!(slow_by(4.9), []);
        assert_eq!(slow_by(5.1), [(3, SlowSteps::All)]);
    }
}

#[test]
fn in_one_step_the_spread_among_the_members_is_the_noise() {
    // The others lie 2 ns around their mean of 80, which makes a deviation of 2.96 and a bar of 28.1.
    let others = [-2.0, -2.0, -2.0, 0.0, 0.0, 2.0, 2.0, 2.0];
    let slow_by = |ns: f64| found(&table(9, 1, |row, _| others.get(row).copied().unwrap_or(ns)));
    assert_eq!(slow_by(28.0), []);
    assert_eq!(slow_by(28.3), [(8, SlowSteps::All)]);
}

#[test]
fn a_small_or_scattered_sample_is_marked() {
    let confidence = |rows, steps, spread_ns: f64| {
        let extra_ns = |row: usize, _| if row == 0 { 500.0 } else { (row % 3) as f64 * spread_ns };
        table(rows, steps, extra_ns).outliers()[0].confidence
    };
    assert_eq!(confidence(7, 2, 0.0), Confidence::FewValues);
    assert_eq!([confidence(8, 2, 0.0), confidence(7, 3, 0.0)], [Confidence::Firm; 2]);
    assert_eq!(confidence(10, 12, 1.4), Confidence::WideSpread);
    assert_eq!([confidence(10, 12, 1.3), confidence(10, 13, 1.4)], [Confidence::Firm; 2]);
}

#[test]
fn half_may_be_slow_and_most_only_by_a_fifth_of_a_step() {
    let slow = |from: usize, ns: f64| table(4, 8, |row, _| if row >= from { ns } else { 0.0 }).outliers().len();
    assert_eq!([slow(2, 6.0), slow(1, 19.0), slow(1, 21.0)], [2, 0, 3]);
}

#[test]
fn slow_steps_count_from_a_fifth_of_a_step_and_a_lone_one_from_four_fifths() {
    let twice = |ns| found(&with_spikes(4, 6, &[(1, 1, ns), (1, 4, ns)]));
    assert_eq!(twice(19.0), []);
    assert_eq!(twice(21.0), [(1, SlowSteps::Only(vec![1, 4]))]);
    let once = |ns| found(&with_spikes(4, 6, &[(1, 4, ns)]));
    assert_eq!(once(79.0), [(1, SlowSteps::Moving(vec![4]))]);
    assert_eq!(once(81.0), [(1, SlowSteps::Only(vec![4]))]);
}

#[test]
fn slow_steps_move_once_enough_of_them_fall_on_another_member_even_of_the_same_host() {
    let beside = |ns| found(&with_spikes(4, 10, &[(0, 1, 140.0), (0, 4, 140.0), (1, 7, ns)]));
    assert_eq!(beside(30.0), [(0, SlowSteps::Only(vec![1, 4]))]);
    assert_eq!(beside(119.0), [(0, SlowSteps::Only(vec![1, 4])), (1, SlowSteps::Only(vec![7]))]);
    assert_eq!(beside(121.0), [(0, SlowSteps::Moving(vec![1, 4])), (1, SlowSteps::Moving(vec![7]))]);
}

#[test]
fn a_members_slow_steps_must_be_twice_its_peers() {
    let beside = |ns| found(&with_spikes(4, 10, &[(0, 1, 60.0), (0, 4, 60.0), (2, 7, ns)]))[0].1.clone();
    assert_eq!([beside(29.0), beside(31.0)], [SlowSteps::Only(vec![1, 4]), SlowSteps::Moving(vec![1, 4])]);
}

#[test]
fn slow_steps_move_between_roles_too() {
    let mut table = with_spikes(4, 6, &[(0, 1, 90.0), (3, 4, 90.0)]);
    table.rows[2..].iter_mut().for_each(|row| row.role = 1);
    assert_eq!(found(&table), [(0, SlowSteps::Moving(vec![1])), (3, SlowSteps::Moving(vec![4]))]);
}

#[test]
fn two_hosts_that_stop_together_are_at_fault_and_three_are_not() {
    let kinds = |hosts: usize| {
        let extra_ns = |row: usize, step: usize| if row < 2 * hosts && step % 4 == 1 { 50.0 } else { 0.0 };
        table(16, 8, extra_ns).outliers().into_iter().map(|outlier| outlier.steps).collect::<Vec<_>>()
    };
    assert_eq!(kinds(2), vec![SlowSteps::Only(vec![1, 5]); 4]);
    assert_eq!(kinds(3), vec![SlowSteps::Moving(vec![1, 5]); 6]);
}

#[test]
fn a_step_that_is_long_for_all_and_an_empty_table_name_nobody() {
    assert_eq!(found(&table(4, 6, |_, step| if step == 3 { 900.0 } else { 0.0 })), []);
    assert_eq!([found(&table(0, 3, |_, _| 0.0)), found(&table(3, 0, |_, _| 0.0))], [[], []]);
}

#[test]
fn a_row_that_lost_events_is_no_yardstick() {
    let mut table = table(2, 8, |row, _| if row == 0 { -50.0 } else { 0.0 });
    assert_eq!(found(&table), [(1, SlowSteps::All)]);
    table.rows[0].is_whole = false;
    assert_eq!(found(&table), []);
}
