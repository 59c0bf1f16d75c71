//! A view's rows, ready to be rendered in any format.

use std::{path::PathBuf, rc::Rc};

use fleetprof_common::{Caveat, caveat::ViewCaveat};
use fleetprof_store::{Selection, SelectionError};

use crate::{
    checkpoint::Checkpoint,
    metrics::Metric,
    nodes::Nodes,
    options::{Column, Options, Output},
    render::{json, pprof, proto, text, timeline},
    view::View,
    views::{code, graph, op, row::Row, scope},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    File(#[from] fleetprof_files::Error),
}

pub struct ViewAnswer<'a> {
    view: View,
    options: &'a Options,
    nodes: Nodes<'a>,
    rows: Vec<Row<'static>>,
    /// The selection's, and then the view's own.
    pub caveats: Vec<Caveat>,
}

/// A row of a view, for a flat table.
pub struct FlatRow<'a> {
    pub name: &'a str,
    /// 0 for the root. A row's parent is the nearest one above it that is less deep.
    pub depth: usize,
    /// Its own values, and those with the rows below it, each in the order of [`Self::headings`].
    pub own: Vec<i64>,
    pub total: Vec<i64>,
}

impl FlatRow<'_> {
    const COLUMNS: [(&'static str, Metric); 10] = [
        ("exec_micros", Metric::Micros),
        ("accelerator_exec_micros", Metric::AcceleratorMicros),
        ("cpu_exec_micros", Metric::CpuMicros),
        ("requested_bytes", Metric::Bytes),
        ("peak_bytes", Metric::PeakBytes),
        ("residual_bytes", Metric::ResidualBytes),
        ("output_bytes", Metric::OutputBytes),
        ("parameters", Metric::Params),
        ("float_ops", Metric::FloatOps),
        ("run_count", Metric::Runs),
    ];

    /// The field names of tfprof's result messages.
    pub fn headings() -> impl Iterator<Item = &'static str> {
        Self::COLUMNS.into_iter().map(|(heading, _)| heading)
    }
}

/// Answers one view of the selected workers.
pub fn view<'a>(view: View, selection: &Selection<'a>, options: &'a Options) -> Result<ViewAnswer<'a>, Error> {
    let mut selection = selection.clone();
    selection.check_step(options.step)?;
    let nodes = Nodes::measure(&selection, options.step, options.pool_runtime_nodes)?;
    let (rows, caveat) = match view {
        View::Scope => (scope::rows_by_module(&nodes, &selection, options)?, None),
        View::Op => (op::rows(&nodes, options), None),
        View::Graph => graph::rows(&nodes, options),
        View::Code => (code::rows(&nodes, options), code::caveat(&nodes)),
    };
    let mut rows: Vec<Row> = rows.into_iter().map(Row::into_owned).collect();
    let mut caveats = selection.caveats;
    caveats.extend(caveat.map(Caveat::from));
    if options.selects(Column::TensorValue) {
        caveats.extend(add_tensors(view, &mut rows, options)?.into_iter().map(Caveat::from));
    }
    Ok(ViewAnswer { view, options, nodes, rows, caveats })
}

impl ViewAnswer<'_> {
    /// tfprof's table. It is empty if `-output` names another place than stdout.
    pub fn text(&self) -> String {
        match self.options.output {
            Output::Stdout => text::render(self.view, &self.rows, &self.nodes, self.options),
            _ => String::new(),
        }
    }

    /// One line, with the field names of tfprof's result message and the caveats.
    pub fn json(&self) -> Vec<u8> {
        json::render(self.view, &self.rows, &self.nodes, &self.caveats)
    }

    pub fn flat_rows(&self) -> impl Iterator<Item = FlatRow<'_>> {
        self.rows.iter().map(|row| FlatRow {
            name: &row.name,
            depth: row.depth,
            own: FlatRow::COLUMNS.map(|(_, metric)| row.own[metric]).into(),
            total: FlatRow::COLUMNS.map(|(_, metric)| row.total[metric]).into(),
        })
    }

    /// An encoded `GraphNodeProto` or `MultiGraphNodeProto`.
    pub fn proto(&self) -> Vec<u8> {
        proto::render(self.view, &self.rows, &self.nodes)
    }

    /// The file that `-output` asks for: its path and its bytes. Writing it is up to the caller.
    pub fn file(&self) -> fleetprof_files::Result<Option<(PathBuf, Vec<u8>)>> {
        let Self { view, options, nodes, rows, caveats } = self;
        Ok(match &options.output {
            Output::Stdout | Output::None => None,
            Output::File(path) => Some((path.into(), text::render(*view, rows, nodes, options).into_bytes())),
            Output::Pprof(path) => Some((path.into(), pprof::render(*view, rows, nodes, options, caveats))),
            Output::Timeline(prefix) => {
                let trace = match (view, options.step) {
                    (View::Graph, Some(step)) => timeline::of_step(rows, nodes, step)?,
                    _ => timeline::of_tree(rows),
                };
                Some((format!("{prefix}_{}", options.step.unwrap_or(-1)).into(), trace))
            }
        })
    }
}

/// Gives each row that names a variable its value from the checkpoint.
fn add_tensors(view: View, rows: &mut [Row], options: &Options) -> fleetprof_files::Result<Vec<ViewCaveat>> {
    let Some(path) = options.checkpoint.as_ref().filter(|_| !view.groups_nodes()) else {
        return Ok(vec![ViewCaveat::ValuesNeedCheckpoint]);
    };
    let checkpoint = Checkpoint::open(path)?;
    let mut caveats = Vec::new();
    for row in rows.iter_mut() {
        match checkpoint.tensor(&row.name) {
            Ok(tensor) => row.tensor = tensor.map(Rc::new),
            Err(cause) => {
                caveats.push(ViewCaveat::ValueNotShown { variable: row.name.to_string(), cause: cause.to_string() });
            }
        }
    }
    if rows.iter().all(|row| row.tensor.is_none()) {
        caveats.push(ViewCaveat::NoValuesForRows { checkpoint: path.display().to_string() });
    }
    Ok(caveats)
}
