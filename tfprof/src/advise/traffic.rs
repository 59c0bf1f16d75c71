//! The tensors that pass between a TensorFlow cluster's tasks.

use std::{collections::BTreeMap, ops::AddAssign};

use fleetprof_common::phrase;
use fleetprof_store::Profile;
use fleetprof_vocabulary::placement;

use super::report::Report;
use crate::metrics::Metric::{Bytes, Micros};

const TOP_LINKS: usize = 4;
const TOP_TENSORS: usize = 3;

#[derive(Default, Clone, Copy)]
pub(super) struct Traffic {
    pub(super) tensors: f64,
    pub(super) bytes: f64,
    pub(super) micros: f64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.tensors += other.tensors;
        self.bytes += other.bytes;
        self.micros += other.micros;
    }
}

impl Traffic {
    pub(super) fn per_step(self, steps: f64) -> Self {
        Self { tensors: self.tensors / steps, bytes: self.bytes / steps, micros: self.micros / steps }
    }

    fn describe(self) -> String {
        let bytes = Bytes.format(self.bytes.round() as i64);
        let tensors = phrase::count(self.tensors.round(), "tensor");
        format!("{bytes} in {tensors}, {}", Micros.format(self.micros.round() as i64))
    }
}

/// One tensor's way from task to task.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    from: String,
    to: String,
    tensor: String,
}

impl Route {
    /// Reads TensorFlow's label of a transfer: `[size] [rate] edge_12_TENSOR from DEVICE to DEVICE`.
    pub(super) fn parse(label: &str) -> Option<Self> {
        let (rest, to) = label.rsplit_once(" to ")?;
        let (rest, from) = rest.rsplit_once(" from ")?;
        let edge = rest.rsplit(' ').next()?;
        let numbered = edge.strip_prefix("edge_").and_then(|rest| rest.split_once('_'));
        Some(Self {
            from: placement::task(&from.to_lowercase())?,
            to: placement::task(&to.to_lowercase())?,
            tensor: numbered.map_or(edge, |(_, tensor)| tensor).into(),
        })
    }
}

/// A task's name, after that of its host where that is known.
pub(super) fn task_label(profile: &Profile, task: &str) -> String {
    let host = profile.summary.hosts.iter().find(|host| host.tasks.iter().any(|own| own == task));
    host.map_or_else(|| task.into(), |host| format!("{} ({task})", host.name))
}

/// `routes` and `op_micros` are of the average step. None if nothing passed between tasks.
pub(super) fn report<'a>(
    profile: &Profile,
    routes: impl Iterator<Item = (&'a Route, &'a Traffic)>,
    op_micros: f64,
) -> Option<Report> {
    let mut total = Traffic::default();
    let mut links: BTreeMap<(&str, &str), Traffic> = BTreeMap::new();
    let mut tensors: BTreeMap<&str, Traffic> = BTreeMap::new();
    for (route, &traffic) in routes {
        total += traffic;
        *links.entry((&route.from, &route.to)).or_default() += traffic;
        *tensors.entry(&route.tensor).or_default() += traffic;
    }
    if links.is_empty() {
        return None;
    }
    let mut lines = vec![format!(
        "traffic between hosts per step (RecvTensor, which no view counts): {}, beside {} of op time. \
         Transfer times overlap, and include waiting for the sender.",
        total.describe(),
        Micros.format(op_micros.round() as i64)
    )];
    for (((from, to), traffic), place) in most_bytes_first(links).zip(1..=TOP_LINKS) {
        let [from, to] = [from, to].map(|task| task_label(profile, task));
        lines.push(format!("top {place} link: {from} to {to}, {}", traffic.describe()));
    }
    for ((tensor, traffic), place) in most_bytes_first(tensors).zip(1..=TOP_TENSORS) {
        lines.push(format!("top {place} tensor: {tensor}, {}", traffic.describe()));
    }
    Some(Report { lines })
}

fn most_bytes_first<K>(traffic: BTreeMap<K, Traffic>) -> impl Iterator<Item = (K, Traffic)> {
    let mut sorted = Vec::from_iter(traffic);
    sorted.sort_by(|(_, a), (_, b)| b.bytes.total_cmp(&a.bytes));
    sorted.into_iter()
}
