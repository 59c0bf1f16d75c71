//! `diff` as text.

use fleetprof_common::phrase;

use super::table::{table, time};
use crate::{
    answers::diff::{Change, DiffAnswer, OpChange},
    words,
};

const SHOWN_HOSTS: usize = 20;
const NAME_WIDTH: usize = 60;
const NAME_WIDTH_BESIDE_A_HOST: usize = 50;

pub fn text(diff: &DiffAnswer) -> String {
    let step_and_parts = [&diff.step].into_iter().chain(&diff.parts);
    let hosts = diff.hosts.iter().take(SHOWN_HOSTS).map(|host| &host.own_work);
    let tables = [
        changes("A WORKER'S STEP", step_and_parts.map(|change| row(change.name.clone(), change))),
        changes("OWN WORK ON", hosts.map(|change| row(change.name.clone(), change))),
        changes("OP", diff.ops.iter().map(op_row)),
    ];
    format!("{}\n\n{}", phrase::printable(&diff.summary), tables.join("\n"))
}

fn changes(title: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    table(&[title, "BEFORE", "AFTER", "CHANGE", "NOISE", ""], rows)
}

fn op_row(op: &OpChange) -> Vec<String> {
    match op.on_one_host() {
        Some(host) => row(format!("{} on {}", words::short(&op.mean.name, NAME_WIDTH_BESIDE_A_HOST), host.name), host),
        None => row(words::short(&op.mean.name, NAME_WIDTH), &op.mean),
    }
}

fn row(name: String, change: &Change) -> Vec<String> {
    vec![
        name,
        time(change.before_ns),
        time(change.after_ns),
        change.signed_time(),
        change.noise_ns.map_or("unknown".into(), |ns| format!("±{}", time(ns))),
        if change.significant { "changed" } else { "" }.into(),
    ]
}
