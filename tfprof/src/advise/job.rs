//! The JobChecker: traffic between hosts, what the diagnosis finds, and the loads of a TensorFlow cluster's tasks.
//!
//! The loads are only listed. Op time alone cannot show who holds up whom.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{Caveat, WorkerId, caveat::ViewCaveat, phrase};
use fleetprof_files::Result;
use fleetprof_store::{Profile, Selection};
use fleetprof_vocabulary::{node, placement, tensorflow};
use rayon::prelude::*;

use super::{
    balance::{self, Balance, Diagnosed},
    load::WorkerLoad,
    report::Report,
    traffic::{self, task_label},
};
use crate::{merged_graph::Graph, metrics::Metric};

const LISTED_LOADS: usize = 8;
const SERVER_ADVICE: &str = "Partition the largest variables, or place them with GreedyLoadBalancingStrategy.";

struct Load {
    name: String,
    amount: i64,
}

pub(super) fn check(
    selection: &Selection,
    graph: &Graph,
    diagnosed: Option<&Diagnosed>,
    caveats: &mut Vec<Caveat>,
) -> Result<Vec<Report>> {
    let profile = selection.profile;
    let has_steps = |worker: &WorkerId| !profile.workers[*worker].steps.is_empty();
    let with_steps: Vec<WorkerId> = selection.workers.iter().copied().filter(has_steps).collect();
    // In other frameworks' traces, a wait for the others can be the time of an ordinary op.
    let in_tensorflow = with_steps.par_iter().filter(|&&id| tensorflow::may_be_framework(&profile.info(id).framework));
    let loads = in_tensorflow.map(|&worker| WorkerLoad::measure(selection, worker)).collect::<Result<Vec<_>>>()?;
    let mut server_micros: BTreeMap<&str, f64> = BTreeMap::new();
    for (server, micros) in loads.iter().flat_map(|load| &load.served_micros) {
        *server_micros.entry(server).or_default() += micros;
    }
    if !server_micros.is_empty() && !profile.is_folder() {
        caveats.push(ViewCaveat::NoTransfersInProfilePb.into());
    }

    let op_micros = server_micros.values().chain(loads.iter().map(|load| &load.own_micros)).sum();
    let mut reports = Vec::new();
    reports.extend(traffic::report(profile, loads.iter().flat_map(|load| &load.traffic), op_micros));
    if with_steps.len() > 1 || diagnosed.is_some_and(Diagnosed::says_something) {
        reports.extend(balance::reports(diagnosed));
        let theirs = diagnosed.iter().flat_map(|diagnosed| &diagnosed.caveats);
        caveats.extend(theirs.filter(|caveat| !selection.caveats.contains(caveat)).cloned());
    }
    let balance = diagnosed.map(|diagnosed| &diagnosed.balance);
    if matches!(balance, None | Some(Balance::Unknown { .. })) {
        reports.extend(list_workers(profile, &loads, caveats));
    }
    reports.extend(list_servers(graph, &server_micros));
    if balance == Some(&Balance::UnevenServers) {
        reports.push(Report::line(SERVER_ADVICE));
    }
    Ok(reports)
}

/// The greatest first. None for fewer than two loads.
fn list(title: &str, metric: Metric, mut loads: Vec<Load>) -> Option<Report> {
    loads.sort_by_key(|load| Reverse(load.amount));
    let items = loads.iter().map(|load| format!("{} has {}", load.name, metric.format(load.amount)));
    (loads.len() > 1).then(|| Report::line(format!("{title}: {}", phrase::list(items, LISTED_LOADS))))
}

fn list_servers(graph: &Graph, server_micros: &BTreeMap<&str, f64>) -> impl Iterator<Item = Report> {
    let parameters = parameters_by_task(graph);
    let mut times = Vec::new();
    let mut held = Vec::new();
    for (&server, &micros) in server_micros {
        let name = task_label(graph.profile(), server);
        times.push(Load { name: name.clone(), amount: micros.round() as i64 });
        held.push(Load { name, amount: parameters.get(server).copied().unwrap_or(0) });
    }
    let times = list("parameter servers, in op time per step", Metric::Micros, times);
    times.into_iter().chain(list("parameter servers, in parameters", Metric::Params, held))
}

fn parameters_by_task(graph: &Graph) -> BTreeMap<String, i64> {
    let mut held: BTreeMap<String, i64> = BTreeMap::new();
    // The op types of variables are Variable, VariableV2 and VarHandleOp.
    for variable in graph.nodes.iter().filter(|node| node.op().starts_with("Var")) {
        for task in graph.placements(variable).into_iter().filter_map(placement::task) {
            let count = held.entry(task).or_default();
            *count = count.saturating_add(node::parameters(&node::shape(variable.definition)));
        }
    }
    held
}

fn list_workers(profile: &Profile, loads: &[WorkerLoad], caveats: &mut Vec<Caveat>) -> Option<Report> {
    let mut listed = Vec::new();
    let mut left_out = Vec::new();
    for load in loads.iter().filter(|load| load.own_micros > 0.0) {
        let name = worker_label(profile, load.worker);
        if profile.info(load.worker).is_lossy() {
            left_out.push(name);
        } else {
            listed.push(Load { name, amount: load.own_micros.round() as i64 });
        }
    }
    if !left_out.is_empty() && left_out.len() + listed.len() > 1 {
        caveats.push(ViewCaveat::LeftOutOfBalance { workers: left_out }.into());
    }
    list("workers, in op time per step", Metric::Micros, listed)
}

fn worker_label(profile: &Profile, worker: WorkerId) -> String {
    match profile.host_of(worker) {
        host if host.workers.len() > 1 => format!("{} ({})", host.name, profile.info(worker).name),
        host => host.name.clone(),
    }
}
