//! The JobChecker: traffic between hosts, and uneven load among parameter servers and among workers.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, WorkerId, caveat::ViewCaveat};
use fleetprof_files::Result;
use fleetprof_store::{Profile, Selection};
use fleetprof_vocabulary::{node, placement};
use rayon::prelude::*;

use super::{
    balance::{Comparison, Load},
    load::WorkerLoad,
    report::Report,
    traffic::{self, task_label},
};
use crate::{merged_graph::Graph, metrics::Metric};

const SERVER_TIME: Comparison = Comparison {
    among: "parameter servers",
    measure: "op time per step",
    metric: Metric::Micros,
    fix: "Spread the busiest variables over more servers.",
};
const SERVER_PARAMETERS: Comparison = Comparison {
    among: "parameter servers",
    measure: "parameters",
    metric: Metric::Params,
    fix: "Partition the largest variables, or place them with GreedyLoadBalancingStrategy.",
};
const WORKER_TIME: Comparison = Comparison {
    among: "workers",
    measure: "op time per step",
    metric: Metric::Micros,
    fix: "Compare them with `op --host`.",
};

pub(super) fn check(
    selection: &Selection,
    graph: &Graph,
    peers: Option<&[Vec<WorkerId>]>,
    caveats: &mut Vec<Caveat>,
) -> Result<Vec<Report>> {
    let profile = selection.profile;
    let with_steps = selection.workers.par_iter().filter(|&&worker| !profile.workers[worker].steps.is_empty());
    let loads = with_steps.map(|&worker| WorkerLoad::measure(selection, worker)).collect::<Result<Vec<_>>>()?;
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
    reports.extend(compare_servers(graph, &server_micros));
    reports.extend(compare_workers(profile, &loads, peers, caveats));
    Ok(reports)
}

fn compare_servers(graph: &Graph, server_micros: &BTreeMap<&str, f64>) -> impl Iterator<Item = Report> {
    let parameters = parameters_by_task(graph);
    let mut times = Vec::new();
    let mut held = Vec::new();
    for (&server, &micros) in server_micros {
        let name = task_label(graph.profile(), server);
        times.push(Load { name: name.clone(), amount: micros });
        held.push(Load { name, amount: parameters.get(server).copied().unwrap_or(0) as f64 });
    }
    SERVER_TIME.report(times).into_iter().chain(SERVER_PARAMETERS.report(held))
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

fn compare_workers(
    profile: &Profile,
    loads: &[WorkerLoad],
    peers: Option<&[Vec<WorkerId>]>,
    caveats: &mut Vec<Caveat>,
) -> Vec<Report> {
    let mut own_micros: BTreeMap<WorkerId, f64> = BTreeMap::new();
    let mut left_out = Vec::new();
    for load in loads.iter().filter(|load| load.own_micros > 0.0) {
        if profile.info(load.worker).is_lossy() {
            left_out.push(worker_label(profile, load.worker));
        } else {
            own_micros.insert(load.worker, load.own_micros);
        }
    }
    if !left_out.is_empty() && left_out.len() + own_micros.len() > 1 {
        caveats.push(ViewCaveat::LeftOutOfBalance { workers: left_out }.into());
    }

    let everyone = [own_micros.keys().copied().collect()];
    let load_of =
        |&worker: &WorkerId| Some(Load { amount: *own_micros.get(&worker)?, name: worker_label(profile, worker) });
    let sets = peers.unwrap_or(&everyone).iter().map(|set| set.iter().filter_map(load_of).collect::<Vec<_>>());
    let sets: Vec<Vec<Load>> = sets.filter(|set| !set.is_empty()).collect();
    let is_one_set = sets.len() == 1;
    let report = |set: Vec<Load>| {
        let among = if is_one_set { WORKER_TIME.among.into() } else { format!("workers like {}", set[0].name) };
        Comparison { among: &among, ..WORKER_TIME }.report(set)
    };
    sets.into_iter().filter_map(report).collect()
}

fn worker_label(profile: &Profile, worker: WorkerId) -> String {
    match profile.host_of(worker) {
        host if host.workers.len() > 1 => format!("{} ({})", host.name, profile.info(worker).name),
        host => host.name.clone(),
    }
}
