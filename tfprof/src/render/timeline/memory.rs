//! The plots of an accelerator's memory: the bytes in use, and the nodes that hold most of them.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Map, Value};

use super::{
    activity::Activity,
    trace::{Event, Trace},
};
use crate::{metrics::six_digits, nodes::Nodes};

const TOP_ALLOCATIONS: usize = 10;
/// Memory is plotted no more densely than this.
const SPACING_MICROS: i64 = 100;

pub(super) fn plot(trace: &mut Trace, nodes: &Nodes, activities: &[Activity], prefix: &str) {
    let mut accelerators: BTreeMap<&str, Vec<&Activity>> = BTreeMap::new();
    for activity in activities.iter().filter(|activity| !activity.placement.contains("cpu")) {
        accelerators.entry(activity.placement).or_default().push(activity);
    }
    for (device, users) in accelerators {
        let total_pid = trace.add_process(&format!("mem usage on:{prefix}{device}"));
        let top_pid = trace.add_process(&format!("mem usage on:{prefix}{device} allocations"));
        let in_use: BTreeMap<&i64, &i64> = users.iter().flat_map(|user| &user.bytes_in_use).collect();
        let mut last_plotted = 0;
        for (&ts, &bytes) in in_use {
            if ts - last_plotted < SPACING_MICROS {
                continue;
            }
            last_plotted = ts;
            let mut counter =
                |pid, name, args| trace.add(Event::Counter { cat: "Memory", name, pid, tid: 0, ts, args });
            counter(total_pid, "Allocated Bytes", Map::from_iter([("Allocator Bytes in Use".into(), bytes.into())]));
            counter(top_pid, "Top Allocations", top_allocations(nodes, &users, ts, bytes));
        }
    }
}

/// Shares out the bytes in use at one time among the nodes that hold the most.
fn top_allocations(nodes: &Nodes, users: &[&Activity], time: i64, bytes_in_use: i64) -> Map<String, Value> {
    let mut holders: Vec<(i64, &str)> =
        users.iter().map(|user| (held_bytes(user, time), nodes.name(user.node))).collect();
    holders.retain(|&(held, _)| held > 0);
    holders.sort_unstable_by_key(|&(held, name)| (Reverse(held), name));

    let key = |place: usize| format!("Top Allocation {place:02}");
    // tfprof has a placeholder for every place but the first.
    let mut args: Map<String, Value> = (1..TOP_ALLOCATIONS).map(|place| (key(place), "N/A".into())).collect();
    let mut place = 0;
    let mut unexplained = bytes_in_use;
    for (held, name) in holders {
        if held <= unexplained && place < TOP_ALLOCATIONS {
            args.insert(key(place), format!("{} MB from {name}", megabytes(held)).into());
            place += 1;
            unexplained -= held;
        }
    }
    args.insert("Not Displayed".into(), format!("{:.2} MB", unexplained as f64 / 1e6).into());
    args
}

fn held_bytes(activity: &Activity, time: i64) -> i64 {
    let persistent = activity.persistent_bytes.values().copied().max().unwrap_or(0);
    activity.allocations.range(..time).fold(persistent, |held, (_, &change)| held.saturating_add(change))
}

/// As C's `%g` prints it.
fn megabytes(bytes: i64) -> String {
    let value = six_digits(bytes as f64 / 1e6);
    if (1e-4..1e6).contains(&value) { value.to_string() } else { format!("{value:e}").replace("e-", "e-0") }
}
