//! `diagnose` on slow links. Each host has two ranks, and each all-reduce 67 MB.

use std::fs;

use serde_json::{Value, json};

use crate::{diagnosis::assert_finds, simulation::Simulation, support::assert_holds, traces::write};

/// Four hosts, each with a row partner and a column partner.
const MESH: [[usize; 2]; 8] = [[0, 2], [1, 3], [4, 6], [5, 7], [0, 4], [1, 5], [2, 6], [3, 7]];

/// The groups for which `is_slow` holds take 40 ms, and the others 10.
fn job(ranks: usize, groups: &[[usize; 2]], is_slow: fn(&[usize]) -> bool) -> Simulation {
    let transfer = Box::new(move |group: &[usize], _| if is_slow(group) { 40e3 } else { 10e3 });
    Simulation { ranks, groups: groups.iter().map(|group| group.to_vec()).collect(), transfer, ..Simulation::default() }
}

#[track_caller]
fn assert_blames_no_link(answer: &Value) {
    assert!(answer["findings"].as_array().unwrap().iter().all(|finding| finding["cause"] != "network"), "{answer}");
}

#[test]
fn one_step_places_a_slow_link_if_its_groups_have_three_transfers() {
    let one_step = |rounds| Simulation { steps: 1, ..job(8, &MESH.repeat(rounds), |group| group[1] >= 6) }.diagnose();
    let answer = one_step(3);
    assert_finds(&answer, "network", "network", &[6, 7], 180.0);
    assert_holds(&answer["findings"][0]["evidence"].to_string(), &["4 of 8 groups", "h3 is the only host"]);
    assert_blames_no_link(&one_step(2));
}

#[test]
fn a_host_is_named_when_most_groups_go_through_it() {
    let answer = job(6, &[[0, 2], [1, 4], [3, 5]], |group| group[0] < 2).diagnose();
    assert_finds(&answer, "network", "network", &[0, 1], 30.0);
}

#[test]
fn one_slow_card_names_its_host_and_then_its_rank() {
    let answer = job(8, &MESH, |group| group.contains(&7)).diagnose();
    assert_finds(&answer, "network", "network", &[6, 7], 60.0);
    assert_holds(&answer["findings"][0]["evidence"].to_string(), &["Only the groups of rank 7 on h3"]);
}

#[test]
fn two_hosts_that_talk_only_to_each_other_are_not_told_apart() {
    let answer = job(8, &MESH[..4], |group| group[0] >= 4).diagnose();
    assert_finds(&answer, "network", "network", &[4, 5, 6, 7], 30.0);
    assert_holds(&answer["findings"][0]["evidence"].to_string(), &["cannot tell whose link is slow: h2, h3"]);
}

#[test]
fn groups_inside_a_host_are_compared_only_with_each_other() {
    let groups = [[0, 1], [2, 3], [0, 2], [1, 3]];
    assert_blames_no_link(&job(4, &groups, |group| group[0] / 2 != group[1] / 2).diagnose());
    let answer = job(4, &groups, |group| group == [2, 3]).diagnose();
    assert_finds(&answer, "network", "network", &[2, 3], 30.0);
    assert_holds(answer["findings"][0]["summary"].as_str().unwrap(), &["inside h1"]);
}

#[test]
fn traces_that_name_no_hosts_do_not_make_all_groups_alike() {
    let groups = [[0, 1], [2, 3], [0, 2], [1, 3]];
    let scratch = job(4, &groups, |group| group[0] / 2 != group[1] / 2).write();
    for rank in 0..4 {
        let path = scratch.path(&format!("in/rank{rank}.json"));
        let mut trace: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        trace["host_name"] = json!(null);
        write(&path, trace.to_string());
    }
    scratch.merge().exits(0);
    assert_blames_no_link(&scratch.ask("diagnose", &[]));
}

#[test]
fn a_few_groups_with_a_short_cut_do_not_make_the_rest_slow() {
    assert_blames_no_link(&job(8, &MESH, |group| group[1] >= 4).diagnose());
}

#[test]
fn slow_steps_are_found_inside_one_host() {
    let transfer = Box::new(|_: &[usize], step| if step % 5 == 2 { 110e3 } else { 10e3 });
    let answer = Simulation { ranks: 2, transfer, ..Simulation::default() }.diagnose();
    assert_finds(&answer, "network", "network", &[0, 1], 20.0);
    assert_eq!(answer["findings"][0]["steps"], json!([3, 8]));
}

#[test]
fn a_slow_first_step_alone_is_no_slow_link() {
    let slow_in = |slow_step| {
        let transfer = Box::new(move |_: &[usize], step| if step == slow_step { 110e3 } else { 10e3 });
        Simulation { steps: 3, transfer, ..Simulation::default() }.diagnose()
    };
    assert_blames_no_link(&slow_in(0));
    assert_finds(&slow_in(1), "network", "network", &[], 33.3);
}

/// Four ranks move 101 MB over each link, which takes 80.5 ms at 10 Gbit/s.
#[test]
fn with_nothing_to_compare_a_link_is_slow_below_half_of_ten_gigabits() {
    let taking =
        |micros: f64| Simulation { transfer: Box::new(move |_, _| micros), ..Simulation::default() }.diagnose();
    assert_blames_no_link(&taking(157e3));
    let answer = taking(167e3);
    assert_finds(&answer, "network", "network", &[], 86.5);
    assert_holds(&answer["findings"][0].to_string(), &["10 Gbit/s", "against 1.25 GB/s", "cannot tell which link"]);
}
