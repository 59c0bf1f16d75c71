//! `top --by`: the devices' time and flops by op, module or category.

use std::{cmp::Reverse, str::FromStr};

use fleetprof_common::{
    Caveat, WorkerId,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::{Modules, Selection};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    error::QueryError,
    op_table::Processor,
    op_work::{self, Names, Piece, Sums},
    peaks,
};

const NO_MODULE: &str = "(no module)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Op,
    Module,
    Category,
}

impl FromStr for Grouping {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        [Self::Op, Self::Module, Self::Category].into_iter().find(|known| known.name() == name).ok_or(())
    }
}

impl Grouping {
    pub fn name(self) -> &'static str {
        match self {
            Self::Op => "op",
            Self::Module => "module",
            Self::Category => "category",
        }
    }

    fn row_of<'a>(self, piece: &Piece<'a>) -> &'a str {
        match self {
            Self::Op => piece.op,
            Self::Module => piece.module.unwrap_or(NO_MODULE),
            Self::Category => piece.category.name(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct TopByAnswer {
    pub by: Grouping,
    /// The CPU if no worker has a device. The times are then its ops' self times.
    pub on: Processor,
    /// Most time first.
    pub ops: Vec<TopRow>,
    pub ops_left_out: usize,
    /// Of all rows, also those left out.
    #[serde(flatten)]
    pub all: Figures,
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Serialize)]
pub struct TopRow {
    pub name: String,
    /// The runs of ops that have work in it.
    pub count: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    pub device_ns: i64,
    pub flops: Option<i128>,
    /// These two are over `device_ns`.
    pub flops_per_s: Option<f64>,
    pub peak_share: Option<f64>,
    /// The share of the kernel time that has known flops.
    pub covered: Option<f64>,
}

impl Figures {
    fn of(sums: &Sums) -> Self {
        Self {
            device_ns: sums.ns,
            flops: Some(sums.flops).filter(|&flops| flops > 0),
            flops_per_s: sums.flops_per_s(sums.ns as f64),
            peak_share: sums.peak_share(sums.ns as f64),
            covered: sums.covered(),
        }
    }
}

#[derive(Default)]
struct Row {
    sums: Sums,
    runs: u64,
    last_run: Option<usize>,
}

type Rows<'a> = HashMap<&'a str, Row>;

fn read_rows<'a>(
    selection: &Selection<'a>,
    id: WorkerId,
    names: &'a Names,
    by: Grouping,
) -> Result<Rows<'a>, QueryError> {
    let worker = &selection.profile.workers[id];
    let modules = (by == Grouping::Module).then(|| Modules::read(selection.profile, id)).transpose()?;
    let mut rows = Rows::default();
    let mut peaks = peaks::Cache::default();
    for piece in op_work::read(selection.profile, id, names, modules.as_ref())? {
        if selection.includes(id, &worker.nodes[piece.node]) {
            let row = rows.entry(by.row_of(&piece)).or_default();
            row.sums.add_piece(&piece, worker, &mut peaks);
            row.runs += u64::from(piece.run.is_none() || piece.run != row.last_run);
            row.last_run = piece.run;
        }
    }
    Ok(rows)
}

impl TopByAnswer {
    /// A `limit` of 0 keeps every row.
    pub(crate) fn new(selection: &Selection, by: Grouping, limit: usize) -> Result<Self, QueryError> {
        let profile = selection.profile;
        if !profile.is_folder() {
            return Err(QueryError::needs_folder("top"));
        }
        let is_on_devices = |&worker: &WorkerId| op_work::is_on_devices(&profile.workers[worker]);
        let has_devices = selection.workers.iter().any(is_on_devices);
        let mut workers = selection.workers.clone();
        workers.retain(|worker| is_on_devices(worker) == has_devices);
        let names = Names::of(profile, &workers);
        let by_worker = workers.par_iter().map(|&worker| read_rows(selection, worker, &names, by));
        let by_worker: Vec<Rows> = by_worker.collect::<Result<_, _>>()?;

        let mut rows = Rows::default();
        for (name, of_worker) in by_worker.into_iter().flatten() {
            let row = rows.entry(name).or_default();
            row.sums.add(&of_worker.sums);
            row.runs += of_worker.runs;
        }
        let mut rows: Vec<(&str, Row)> = rows.into_iter().collect();
        rows.sort_unstable_by_key(|(name, row)| (Reverse(row.sums.ns), *name));
        let mut all = Sums::default();
        rows.iter().for_each(|(_, row)| all.add(&row.sums));

        let mut caveats = selection.caveats.clone();
        if by == Grouping::Module && rows.iter().all(|&(name, _)| name == NO_MODULE) {
            caveats.push(AnswerCaveat::NoModules.into());
        }
        let listed = if limit == 0 { rows.len() } else { limit.min(rows.len()) };
        let top_row = |(name, row): &(&str, Row)| TopRow {
            name: (*name).into(),
            count: row.runs,
            figures: Figures::of(&row.sums),
        };
        Ok(Self {
            by,
            on: if has_devices { Processor::Device } else { Processor::Cpu },
            ops: rows[..listed].iter().map(top_row).collect(),
            ops_left_out: rows.len() - listed,
            all: Figures::of(&all),
            caveats,
        })
    }
}
