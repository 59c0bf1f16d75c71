//! `diff` as text.

use fleetprof_common::phrase;

use super::table::{or_dash, table, time};
use crate::{
    answers::diff::{CauseChange, Change, DiffAnswer, OpChange, signed_time},
    short_names,
    words::Who,
};

/// Of the hosts, and of the ranks. JSON has them all.
const SHOWN_WORKERS: usize = 10;

pub fn text(diff: &DiffAnswer) -> String {
    let own_row = |change: &Change| row(change.name.clone(), change);
    let step_title = if diff.set_aside.is_some() { "A WORKER'S TYPICAL STEP" } else { "A WORKER'S STEP" };
    let set_aside = diff.set_aside.iter().flat_map(|set_aside| set_aside.each.iter().chain([&set_aside.per_step]));
    // Steps that were set aside for being short add nothing.
    let set_aside = set_aside.filter(|change| change.before_ns > 0 || change.after_ns > 0);
    let ranks = diff.ranks.iter().take(SHOWN_WORKERS).map(|rank| {
        let who = Who::new([(rank.host.as_str(), Some(rank.rank))]);
        row(who.to_string(), &rank.work.own_work)
    });
    // With a rank on each host, their rows would only repeat those of the ranks.
    let shown_hosts = if diff.hosts.len() == diff.ranks.len() { 0 } else { SHOWN_WORKERS };
    let hosts = diff.hosts.iter().take(shown_hosts).map(|host| own_row(&host.own_work));
    let op_names = short_names::of_all(diff.ops.iter().map(|op| op.mean.name.as_str()));
    let tables = [
        changes(step_title, [&diff.step].into_iter().chain(&diff.parts).map(own_row)),
        changes("STEPS SET ASIDE", set_aside.map(own_row)),
        causes(&diff.causes),
        changes("OWN WORK OF", ranks),
        changes("OWN WORK ON", hosts),
        changes("OP", op_names.into_iter().zip(&diff.ops).map(|(name, op)| op_row(name, op))),
    ];
    let tables: Vec<String> = tables.into_iter().flatten().collect();
    format!("{}\n\n{}", phrase::printable(&diff.summary), tables.join("\n"))
}

/// None for no rows.
fn changes(title: &str, rows: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| table(&[title, "BEFORE", "AFTER", "CHANGE", "NOISE", ""], rows))
}

fn causes(causes: &[CauseChange]) -> Option<String> {
    let row = |cause: &CauseChange| {
        let [before, after] = [cause.before_ns, cause.after_ns].map(|ns| or_dash(ns.map(time)));
        vec![cause.cause.to_string(), before, after, signed_time(cause.change_ns), phrase::ranges(&cause.ranks)]
    };
    (!causes.is_empty()).then(|| table(&["COST OF", "BEFORE", "AFTER", "CHANGE", "RANKS"], causes.iter().map(row)))
}

fn op_row(name: String, op: &OpChange) -> Vec<String> {
    match op.on_one_host() {
        Some(host) => row(format!("{name} on {}", host.name), host),
        None => row(name, &op.mean),
    }
}

fn row(name: String, change: &Change) -> Vec<String> {
    vec![
        name,
        time(change.before_ns),
        time(change.after_ns),
        change.signed_time(),
        format!("±{}", time(change.noise_ns)),
        if change.significant { "changed" } else { "" }.into(),
    ]
}
