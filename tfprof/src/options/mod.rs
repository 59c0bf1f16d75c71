//! tfprof's options.

mod column;
mod error;
mod output;
mod patterns;
mod spec;

use std::path::PathBuf;

pub(crate) use column::Column;
pub use error::OptionError;
pub(crate) use output::Output;
pub(crate) use patterns::Patterns;
pub use spec::{OPTIONS, OptionSpec, option_choices};

use crate::{
    metrics::{Metric, Metrics},
    view::View,
};

/// [`OPTIONS`] says what each one means.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) max_depth: i64,
    pub(crate) minimums: Metrics,
    /// None for the average.
    pub(crate) step: Option<i64>,
    /// None orders by name.
    pub(crate) order_by: Option<Metric>,
    pub(crate) account_types: Patterns,
    pub(crate) start_names: Patterns,
    pub(crate) trim_names: Patterns,
    pub(crate) show_names: Patterns,
    pub(crate) hide_names: Patterns,
    pub(crate) account_displayed_only: bool,
    select: Vec<Column>,
    pub(crate) output: Output,
    pub(crate) checkpoint: Option<PathBuf>,
    pub(crate) pool_runtime_nodes: bool,
}

impl Default for Options {
    /// The defaults that [`OPTIONS`] lists.
    fn default() -> Self {
        let mut options = Self {
            max_depth: 0,
            minimums: Metrics::default(),
            step: None,
            order_by: None,
            account_types: Patterns::Empty,
            start_names: Patterns::Empty,
            trim_names: Patterns::Empty,
            show_names: Patterns::Empty,
            hide_names: Patterns::Empty,
            account_displayed_only: false,
            select: Vec::new(),
            output: Output::Stdout,
            checkpoint: None,
            pool_runtime_nodes: false,
        };
        for spec in OPTIONS {
            options.set(spec.name, spec.default).expect("the defaults are valid");
        }
        options
    }
}

impl Options {
    /// `option` is in tfprof's spelling, without a dash.
    pub fn set(&mut self, option: &str, value: &str) -> Result<(), OptionError> {
        match option {
            "max_depth" => self.max_depth = number(option, value)?,
            "step" => self.step = Some(number(option, value)?).filter(|&step| step >= 0),
            "order_by" => self.order_by = order(value)?,
            "account_type_regexes" => self.account_types = Patterns::parse(option, value)?,
            "start_name_regexes" => self.start_names = Patterns::parse(option, value)?,
            "trim_name_regexes" => self.trim_names = Patterns::parse(option, value)?,
            "show_name_regexes" => self.show_names = Patterns::parse(option, value)?,
            "hide_name_regexes" => self.hide_names = Patterns::parse(option, value)?,
            "account_displayed_op_only" => self.account_displayed_only = switch(option, value)?,
            "pool_runtime_nodes" => self.pool_runtime_nodes = switch(option, value)?,
            "checkpoint_path" => self.checkpoint = (!value.is_empty()).then(|| value.into()),
            "output" => {
                self.output = Output::parse(value).ok_or_else(|| OptionError::BadOutput { value: value.into() })?;
            }
            "select" => self.select = columns(value)?,
            _ => match option.strip_prefix("min_").and_then(Metric::from_name) {
                Some(metric) => self.minimums[metric] = number(option, value)?,
                None => return Err(OptionError::Unknown { option: option.into() }),
            },
        }
        Ok(())
    }

    /// Refuses an output that this view cannot give.
    pub fn check_for(&self, view: View) -> Result<(), OptionError> {
        match (&self.output, view) {
            (Output::Timeline(_), View::Op) => Err(OptionError::NoTimeline),
            (Output::Timeline(_), View::Graph) if self.step.is_none() => Err(OptionError::TimelineNeedsStep),
            (Output::Pprof(_), View::Op | View::Graph) => Err(OptionError::NoPprof),
            (Output::Pprof(_), _) if self.pprof_metric().is_none() => Err(OptionError::PprofNeedsOneMetric),
            _ => Ok(()),
        }
    }

    /// None for the average of all steps.
    pub fn step(&self) -> Option<i64> {
        self.step
    }

    /// Whether a view reads a checkpoint. A server must not do that for a peer.
    pub fn reads_files(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub fn writes_file(&self) -> bool {
        !matches!(self.output, Output::Stdout | Output::None)
    }

    pub(crate) fn selects(&self, column: Column) -> bool {
        self.select.contains(&column)
    }

    /// The one selected column, if it is a value that pprof can show.
    pub(crate) fn pprof_metric(&self) -> Option<Metric> {
        match self.select[..] {
            [Column::Number(metric)] if metric != Metric::Runs => Some(metric),
            _ => None,
        }
    }
}

fn number(option: &str, value: &str) -> Result<i64, OptionError> {
    value.trim().parse().map_err(|_| OptionError::NotANumber { option: option.into(), value: value.into() })
}

/// A switch with no value is on.
fn switch(option: &str, value: &str) -> Result<bool, OptionError> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(OptionError::NotASwitch { option: option.into(), value: value.into() }),
    }
}

fn order(value: &str) -> Result<Option<Metric>, OptionError> {
    match value {
        "name" => Ok(None),
        _ => Metric::from_name(value).map(Some).ok_or_else(|| OptionError::BadOrder { value: value.into() }),
    }
}

fn columns(list: &str) -> Result<Vec<Column>, OptionError> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| Column::from_name(name).ok_or_else(|| OptionError::BadColumn { column: name.into() })).collect()
}
