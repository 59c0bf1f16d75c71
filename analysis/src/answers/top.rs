//! `top`: the heaviest ops of the whole capture, and how they differ between hosts.

use fleetprof_common::{Caveat, Kind, caveat};
use fleetprof_store::Selection;
use fleetprof_vocabulary::pytorch;
use serde::Serialize;

pub use crate::op_table::{Processor, Runs};
use crate::{
    error::QueryError,
    op_table::{OpSums, OpTable},
};

#[derive(Debug, Serialize)]
pub struct TopAnswer {
    /// Most self time first.
    pub ops: Vec<TopOp>,
    pub ops_left_out: usize,
    /// Of all ops, also those left out.
    pub self_ns: i64,
    /// The step markers' self time, where they were set aside.
    #[serde(skip)]
    pub outside_ops_ns: Option<i64>,
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Serialize)]
pub struct TopOp {
    pub name: String,
    pub on: Processor,
    #[serde(flatten)]
    pub runs: Runs,
    /// The most less the least self time of a worker, among the hosts that lost nothing. It takes two of those.
    pub spread_ns: Option<i64>,
    pub hosts: Vec<HostShare>,
}

#[derive(Debug, Serialize)]
pub struct HostShare {
    pub name: String,
    #[serde(flatten)]
    pub runs: Runs,
    /// Its part of the op's self time.
    pub share: f64,
    /// It lost events, so its sums are too low.
    pub lossy: bool,
}

/// A step marker is no op, and its self time is what the step spends outside any.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StepMarkers {
    /// So that the rows add up to all self time, as those of the stored tables do.
    Listed,
    SetAside,
}

fn is_step_marker(op: &OpSums) -> bool {
    pytorch::op(op.name).is_some_and(|meaning| meaning.kind == Kind::StepMarker)
}

impl TopAnswer {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn new(selection: &Selection, limit: usize, markers: StepMarkers) -> Result<Self, QueryError> {
        let mut table = OpTable::read(selection)?;
        let self_ns = table.self_ns();
        let set_aside = table.ops.extract_if(.., |op| markers == StepMarkers::SetAside && is_step_marker(op));
        let outside_ops_ns = set_aside.map(|marker| marker.runs.self_ns).reduce(i64::saturating_add);
        let listed = if limit == 0 { table.ops.len() } else { limit.min(table.ops.len()) };
        let top_op = |op: &OpSums| {
            let shares = table.hosts.iter().zip(&op.by_host).map(|(host, &runs)| HostShare {
                name: host.name.into(),
                runs,
                share: runs.self_ns as f64 / op.runs.self_ns.max(1) as f64,
                lossy: host.is_lossy,
            });
            let spread_ns = table.spread_ns(op);
            TopOp { name: op.name.into(), on: op.on, runs: op.runs, spread_ns, hosts: shares.collect() }
        };
        Ok(Self {
            ops: table.ops[..listed].iter().map(top_op).collect(),
            ops_left_out: table.ops.len() - listed,
            self_ns,
            outside_ops_ns,
            caveats: selection.caveats.clone(),
        })
    }
}
