//! The distributed check: traffic between hosts, and uneven load among parameter servers and among workers.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Kind, Profile, device, node, phrase};
use rayon::prelude::*;

use super::Report;
use crate::{
    QueryError,
    selection::Selection,
    tfprof::metrics::Metric::{Bytes, Micros, Params},
};

/// A load this many times the median of the others is uneven.
const UNEVEN: f64 = 1.2;

/// Per step, on average.
#[derive(Default, Clone, Copy)]
struct Traffic {
    tensors: f64,
    bytes: f64,
    micros: f64,
}

impl Traffic {
    fn add(&mut self, other: Self) {
        *self = Self {
            tensors: self.tensors + other.tensors,
            bytes: self.bytes + other.bytes,
            micros: self.micros + other.micros,
        };
    }

    fn describe(self) -> String {
        let (bytes, time) = (Bytes.format(self.bytes.round() as i64), time(self.micros));
        format!("{bytes} in {}, {time}", phrase::count(self.tensors.round(), "tensor"))
    }
}

fn time(micros: f64) -> String {
    Micros.format(micros.round() as i64)
}

/// What one worker recorded in its average step.
#[derive(Default)]
struct Recorded {
    own_micros: f64,
    /// By parameter server.
    served_micros: BTreeMap<String, f64>,
    /// By source task, destination task and tensor.
    traffic: BTreeMap<(String, String, String), Traffic>,
}

/// Reads `[size] [rate] edge_12_TENSOR from DEVICE to DEVICE`.
fn route(label: &str) -> Option<(String, String, String)> {
    let (rest, to) = label.rsplit_once(" to ")?;
    let (rest, from) = rest.rsplit_once(" from ")?;
    let edge = rest.rsplit(' ').next()?;
    let tensor = edge.strip_prefix("edge_").and_then(|rest| rest.split_once('_')).map_or(edge, |(_, tensor)| tensor);
    Some((device::task(&from.to_lowercase())?, device::task(&to.to_lowercase())?, tensor.into()))
}

fn record(selection: &Selection, index: usize) -> Result<Recorded, QueryError> {
    let worker = &selection.profile.workers[index];
    let (mut nanos, mut transfers) = (vec![0.0; worker.nodes.len()], BTreeMap::<(u32, u32), Traffic>::new());
    let columns = ["node", "step_id", "kind", "counts", "device", "self_ns", "label", "payload_bytes"];
    selection.profile.scan(index, Some(&columns), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.step_id > 0) {
            if span.kind == Kind::Transfer {
                let traffic =
                    Traffic { tensors: 1.0, bytes: span.payload_bytes as f64, micros: span.self_ns as f64 / 1e3 };
                transfers.entry((span.label, span.device)).or_default().add(traffic);
            } else if matches!(span.counts, Counts::Cpu | Counts::Accelerator) && span.kind != Kind::Collective {
                nanos[span.node as usize] += span.self_ns as f64;
            }
        }
    })?;
    let (mut recorded, steps) = (Recorded::default(), worker.steps.len().max(1) as f64);
    for (node, nanos) in worker
        .nodes
        .iter()
        .zip(nanos)
        .filter(|(node, _)| !node::is_hidden(&node.definition) && selection.includes(index, node))
    {
        match device::task(worker.string(node.device)).filter(|task| device::only_serves(task)) {
            Some(server) => *recorded.served_micros.entry(server).or_default() += nanos / 1e3 / steps,
            None => recorded.own_micros += nanos / 1e3 / steps,
        }
    }
    for ((label, _), sum) in transfers.into_iter().filter(|((_, device), _)| selection.includes_device(index, *device))
    {
        let average = Traffic { tensors: sum.tensors / steps, bytes: sum.bytes / steps, micros: sum.micros / steps };
        route(worker.string(label))
            .into_iter()
            .for_each(|route| recorded.traffic.entry(route).or_default().add(average));
    }
    Ok(recorded)
}

/// A task by its host, where that is known.
fn place(profile: &Profile, task: &String) -> String {
    let host = profile.summary.hosts.iter().find(|host| host.tasks.contains(task));
    host.map_or_else(|| task.clone(), |host| format!("{} ({task})", host.name))
}

pub(super) fn check(selection: &mut Selection) -> Result<Vec<Report>, QueryError> {
    let profile = selection.profile;
    let stepping: Vec<usize> =
        selection.workers.iter().copied().filter(|&worker| !profile.workers[worker].steps.is_empty()).collect();
    let recorded = stepping.par_iter().map(|&worker| record(selection, worker)).collect::<Result<Vec<_>, _>>()?;
    let mut servers: BTreeMap<&String, f64> = BTreeMap::new();
    recorded
        .iter()
        .flat_map(|it| &it.served_micros)
        .for_each(|(server, micros)| *servers.entry(server).or_default() += micros);
    if !servers.is_empty() && !profile.is_folder() {
        selection
            .caveats
            .push("A profile.pb holds no transfers. Give the session folder to see the traffic between hosts.".into());
    }

    let op_micros = servers.values().chain(recorded.iter().map(|it| &it.own_micros)).sum();
    let mut reports: Vec<Report> = traffic_report(profile, &recorded, op_micros).into_iter().collect();
    let parameters = parameters_by_task(selection);
    let times = servers.iter().map(|(server, &micros)| (place(profile, server), micros)).collect();
    reports.extend(balance(
        "parameter servers",
        "op time per step",
        times,
        time,
        "Spread the busiest variables over more servers.",
    ));
    let held = servers
        .keys()
        .map(|server| (place(profile, server), parameters.get(*server).copied().unwrap_or(0) as f64))
        .collect();
    let fix = "Partition the largest variables, or place them with GreedyLoadBalancingStrategy.";
    reports.extend(balance("parameter servers", "parameters", held, |count| Params.format(count as i64), fix));
    let name = |worker: usize| match profile.host_of(worker) {
        host if host.workers.len() > 1 => format!("{} ({})", host.name, profile.info(worker).name),
        host => host.name.clone(),
    };
    let own = stepping
        .iter()
        .zip(&recorded)
        .filter(|(_, it)| it.own_micros > 0.0)
        .map(|(&worker, it)| (name(worker), it.own_micros))
        .collect();
    reports.extend(balance("workers", "op time per step", own, time, "Compare them with `op --host`."));
    Ok(reports)
}

fn parameters_by_task(selection: &Selection) -> BTreeMap<String, i64> {
    let (graph, mut held) = (selection.graph(), BTreeMap::<String, i64>::new());
    for variable in graph.nodes.iter().filter(|node| node.op().starts_with("Var")) {
        for task in graph.devices(variable).into_iter().filter_map(device::task) {
            let count = held.entry(task).or_default();
            *count = count.saturating_add(node::parameters(&node::shape(variable.definition)));
        }
    }
    held
}

fn traffic_report(profile: &Profile, recorded: &[Recorded], op_micros: f64) -> Option<Report> {
    let (mut total, mut links, mut tensors) =
        (Traffic::default(), BTreeMap::<_, Traffic>::new(), BTreeMap::<_, Traffic>::new());
    for ((from, to, tensor), &traffic) in recorded.iter().flat_map(|it| &it.traffic) {
        total.add(traffic);
        links.entry((from, to)).or_default().add(traffic);
        tensors.entry(tensor).or_default().add(traffic);
    }
    let head = format!(
        "traffic between hosts per step (RecvTensor, which no view counts): {}, beside {} of op time. \
         Transfer times overlap, and include waiting for the sender.",
        total.describe(),
        time(op_micros)
    );
    let (mut links, mut tensors) = (Vec::from_iter(links), Vec::from_iter(tensors));
    links.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes));
    tensors.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes));
    let top_links = links.iter().zip(1..=4).map(|(((from, to), traffic), rank)| {
        format!("top {rank} link: {} to {}, {}", place(profile, from), place(profile, to), traffic.describe())
    });
    let top_tensors = tensors
        .iter()
        .zip(1..=3)
        .map(|((tensor, traffic), rank)| format!("top {rank} tensor: {tensor}, {}", traffic.describe()));
    (!links.is_empty()).then(|| Report([head].into_iter().chain(top_links).chain(top_tensors).collect()))
}

/// Compares the greatest of several loads with the median of the others.
fn balance(
    among: &str,
    measure: &str,
    mut loads: Vec<(String, f64)>,
    format: impl Fn(f64) -> String,
    fix: &str,
) -> Option<Report> {
    loads.sort_by(|a, b| b.1.total_cmp(&a.1));
    let ((heaviest, most), others) = loads.split_first()?;
    let (typical, least) = (others.get(others.len().saturating_sub(1) / 2)?.1, others.last()?.1);
    let line = if *most > UNEVEN * typical {
        let ratio = if typical > 0.0 { format!(" ({:.1}x)", most / typical) } else { String::new() };
        format!(
            "uneven load among {among}, in {measure}: {heaviest} has {}, and the others typically {}{ratio}. {fix}",
            format(*most),
            format(typical)
        )
    } else if *most > 2.0 * least {
        let lightest = &others[others.len() - 1].0;
        format!(
            "uneven load among {among}, in {measure}: {lightest} has only {}, and the busiest {}. {fix}",
            format(least),
            format(*most)
        )
    } else {
        format!(
            "balanced load among {} {among}, in {measure}: from {} to {}",
            loads.len(),
            format(least),
            format(*most)
        )
    };
    Some(line.into())
}
