//! `top --by`: the devices' time and flops by op, module or category.

use std::{cmp::Reverse, str::FromStr};

use fleetprof_common::{
    Caveat, Worker, WorkerId,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::{Modules, Profile, Selection};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use crate::{
    error::QueryError,
    op_table::Processor,
    op_work::{self, Inputs, Names, Piece, Sums},
    peaks, short_names,
};

const NO_MODULE: &str = "(no module)";
const MOST_SHAPES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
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

#[derive(Debug, Serialize, TS)]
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
    /// A roofline's two limits. The first is for the job's mix of element types.
    pub peak_flops_per_s: Option<f64>,
    pub peak_bytes_per_s: Option<f64>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Serialize, TS)]
pub struct TopRow {
    pub name: String,
    /// For a kernel with a long name, its function and what tells it from the others.
    pub short_name: String,
    /// The runs of ops that have work in it.
    pub count: u64,
    #[serde(flatten)]
    pub figures: Figures,
    /// The op's costliest inputs. Empty for a module or a category, and if the trace has no shapes.
    pub by_shape: Vec<ShapeRow>,
    pub shapes_left_out: usize,
}

/// The runs of one op that had the same inputs.
#[derive(Debug, Serialize, TS)]
pub struct ShapeRow {
    pub shapes: String,
    pub input_types: String,
    pub count: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize, TS)]
pub struct Figures {
    pub device_ns: i64,
    pub flops: Option<i128>,
    /// These two are over `device_ns`.
    pub flops_per_s: Option<f64>,
    pub peak_share: Option<f64>,
    /// The share of the kernel time that has known flops.
    pub covered: Option<f64>,
    /// If each input is read once and the output is written once.
    pub flops_per_byte: Option<f64>,
}

impl Figures {
    fn of(sums: &Sums) -> Self {
        Self {
            device_ns: sums.ns,
            flops: Some(sums.flops).filter(|&flops| flops > 0),
            flops_per_s: sums.flops_per_s(sums.ns as f64),
            peak_share: sums.peak_share(sums.ns as f64),
            covered: sums.covered(),
            flops_per_byte: sums.flops_per_byte(),
        }
    }
}

#[derive(Default)]
struct Tally {
    sums: Sums,
    runs: u64,
    last_run: Option<usize>,
}

impl Tally {
    fn add_piece(&mut self, piece: &Piece, worker: &Worker, peaks: &mut peaks::Cache) {
        self.sums.add_piece(piece, worker, peaks);
        self.runs += u64::from(piece.run.is_none() || piece.run != self.last_run);
        self.last_run = piece.run;
    }

    fn add(&mut self, other: &Self) {
        self.sums.add(&other.sums);
        self.runs += other.runs;
    }
}

#[derive(Default)]
struct Row<'a> {
    all: Tally,
    by_inputs: HashMap<Inputs<'a>, Tally>,
}

impl Row<'_> {
    fn answer(&self, name: &str, short_name: String) -> TopRow {
        let mut by_inputs: Vec<_> = self.by_inputs.iter().collect();
        by_inputs.sort_unstable_by_key(|&(inputs, tally)| (Reverse(tally.sums.ns), inputs));
        let by_shape = by_inputs.iter().take(MOST_SHAPES).map(|(inputs, tally)| ShapeRow {
            shapes: inputs.shapes.into(),
            input_types: inputs.types.into(),
            count: tally.runs,
            figures: Figures::of(&tally.sums),
        });
        TopRow {
            name: name.into(),
            short_name,
            count: self.all.runs,
            figures: Figures::of(&self.all.sums),
            by_shape: by_shape.collect(),
            shapes_left_out: by_inputs.len().saturating_sub(MOST_SHAPES),
        }
    }
}

type Rows<'a> = HashMap<&'a str, Row<'a>>;

/// None unless all the workers' devices have the same.
fn peak_bytes_per_s(profile: &Profile, workers: &[WorkerId]) -> Option<f64> {
    let mut all = workers.iter().flat_map(|&worker| &profile.workers[worker].devices).map(peaks::bytes_per_s);
    let first = all.next()?;
    first.filter(|_| all.all(|other| other == first))
}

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
            row.all.add_piece(&piece, worker, &mut peaks);
            if by == Grouping::Op && !piece.inputs.shapes.is_empty() {
                row.by_inputs.entry(piece.inputs).or_default().add_piece(&piece, worker, &mut peaks);
            }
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
            row.all.add(&of_worker.all);
            for (inputs, tally) in of_worker.by_inputs {
                row.by_inputs.entry(inputs).or_default().add(&tally);
            }
        }
        let mut rows: Vec<(&str, Row)> = rows.into_iter().collect();
        rows.sort_unstable_by_key(|(name, row)| (Reverse(row.all.sums.ns), *name));
        let mut all = Sums::default();
        rows.iter().for_each(|(_, row)| all.add(&row.all.sums));

        let mut caveats = selection.caveats.clone();
        if by == Grouping::Module && rows.iter().all(|&(name, _)| name == NO_MODULE) {
            caveats.push(AnswerCaveat::NoModules.into());
        }
        let listed = if limit == 0 { rows.len() } else { limit.min(rows.len()) };
        let names = rows[..listed].iter().map(|&(name, _)| name);
        // A module's path says most at its end.
        let short_names =
            if by == Grouping::Op { short_names::of_long(names) } else { names.map(Into::into).collect() };
        Ok(Self {
            by,
            on: if has_devices { Processor::Device } else { Processor::Cpu },
            ops: rows.iter().zip(short_names).map(|((name, row), short_name)| row.answer(name, short_name)).collect(),
            ops_left_out: rows.len() - listed,
            all: Figures::of(&all),
            peak_flops_per_s: all.peak_flops_per_s(),
            peak_bytes_per_s: peak_bytes_per_s(profile, &workers),
            caveats,
        })
    }
}
