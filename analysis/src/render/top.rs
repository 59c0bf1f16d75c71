//! `top` as text.

use std::cmp::Reverse;

use fleetprof_common::phrase;

use super::table::{or_dash, table, time};
use crate::{
    answers::top::{HostShare, TopAnswer, TopOp},
    short_names,
};

const SHOWN_HOSTS: usize = 3;

pub fn text(answer: &TopAnswer) -> String {
    let names = short_names::of_all(answer.ops.iter().map(|op| op.name.as_str()));
    let rows = answer.ops.iter().zip(names).map(|(op, name)| {
        vec![
            name,
            op.on.name().into(),
            op.runs.count.to_string(),
            time(op.runs.self_ns),
            phrase::percent(op.runs.self_ns as f64, answer.self_ns as f64),
            time(op.runs.total_ns),
            or_dash(op.spread_ns.map(time)),
            largest_shares(op),
        ]
    });
    let mut text = table(&["OP", "ON", "COUNT", "SELF", "OF ALL", "TOTAL", "SPREAD", "HOSTS"], rows);
    if answer.ops_left_out > 0 {
        text += &format!("... and {} more; --limit 0 shows all\n", answer.ops_left_out);
    }
    if let Some(outside_ns) = answer.outside_ops_ns {
        let share = phrase::percent(outside_ns as f64, answer.self_ns as f64);
        text += &format!("The steps spend another {} ({share}) outside any op.\n", time(outside_ns));
    }
    text
}

fn largest_shares(op: &TopOp) -> String {
    let mut hosts: Vec<&HostShare> = op.hosts.iter().collect();
    hosts.sort_by_key(|host| Reverse(host.runs.self_ns));
    let shares = hosts.into_iter().map(|host| {
        let share = phrase::percent(host.runs.self_ns as f64, op.runs.self_ns as f64);
        format!("{} {share}{}", host.name, if host.lossy { " (lossy)" } else { "" })
    });
    phrase::list(shares, SHOWN_HOSTS)
}
