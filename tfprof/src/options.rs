//! tfprof's options.

use std::{cmp::Ordering, path::PathBuf};

use fleetprof_common::phrase;

use super::{
    Row, View,
    metrics::{Metric, Metrics},
    patterns::Patterns,
};

pub struct OptionSpec {
    /// In tfprof's spelling.
    pub name: &'static str,
    pub value: &'static str,
    pub default: &'static str,
    pub help: &'static str,
}

const fn spec(name: &'static str, value: &'static str, default: &'static str, help: &'static str) -> OptionSpec {
    OptionSpec { name, value, default, help }
}

pub const OPTIONS: &[OptionSpec] = &[
    spec("max_depth", "N", "10", "Show rows down to this depth; in the op view, this many after the first"),
    spec("min_bytes", "N", "0", "Show rows that requested at least this many bytes"),
    spec("min_peak_bytes", "N", "0", "Show rows with at least this many bytes in use at their peak"),
    spec("min_residual_bytes", "N", "0", "Show rows that left at least this many bytes allocated"),
    spec("min_output_bytes", "N", "0", "Show rows whose outputs have at least this many bytes"),
    spec("min_micros", "N", "0", "Show rows that took at least this many microseconds"),
    spec("min_accelerator_micros", "N", "0", "The same for accelerator time alone"),
    spec("min_cpu_micros", "N", "0", "The same for CPU time alone"),
    spec("min_params", "N", "0", "Show rows with at least this many parameters"),
    spec("min_float_ops", "N", "0", "Show rows with at least this many float operations"),
    spec("min_occurrence", "N", "0", "Show rows with at least this many runs; in the op view, nodes"),
    spec("step", "N", "-1", "One step, or -1 for the average of all"),
    spec(
        "order_by",
        "KEY",
        "name",
        "name, micros, accelerator_micros, cpu_micros, bytes, peak_bytes, residual_bytes, output_bytes, params, float_ops or occurrence",
    ),
    spec("account_type_regexes", "REGEXES", ".*", "Count only nodes with a matching op type, logged type or device"),
    spec("start_name_regexes", "REGEXES", ".*", "Start at the rows that match"),
    spec("trim_name_regexes", "REGEXES", "", "Leave out what is below the rows that match"),
    spec("show_name_regexes", "REGEXES", ".*", "Show only the rows that match"),
    spec("hide_name_regexes", "REGEXES", "", "Hide the rows that match"),
    spec("account_displayed_op_only", "BOOL", "false", "Make totals from the shown rows alone"),
    spec(
        "select",
        "COLUMNS",
        "micros",
        "Any of the keys of order_by but name, and device, op_types, input_shapes, tensor_value",
    ),
    spec(
        "output",
        "OUTPUT",
        "stdout",
        "stdout, none, file:outfile=F, timeline:outfile=F (writes F_<step>) or pprof:outfile=F",
    ),
    spec("checkpoint_path", "PREFIX", "", "The checkpoint that tensor_value reads: its prefix or its folder"),
    spec("pool_runtime_nodes", "BOOL", "false", "Give the op type RunTimeOp to all nodes that ran but are in no graph"),
];

/// The columns that are no metric.
const OTHER_COLUMNS: [&str; 4] = ["device", "op_types", "input_shapes", "tensor_value"];

/// The values of an option that takes one or more of a fixed set.
pub fn option_choices(option: &str) -> Vec<&'static str> {
    let metrics = Metric::NAMED.iter().map(|named| named.1).chain(["occurrence"]);
    match option {
        "order_by" => ["name"].into_iter().chain(metrics).collect(),
        "select" => metrics.chain(OTHER_COLUMNS).collect(),
        "output" => vec!["stdout", "none", "file:outfile=", "timeline:outfile=", "pprof:outfile="],
        "account_displayed_op_only" | "pool_runtime_nodes" => vec!["true", "false"],
        _ => Vec::new(),
    }
}

/// Each file's path is as given.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Output {
    #[default]
    Stdout,
    None,
    File(String),
    Timeline(String),
    Pprof(String),
}

impl Output {
    /// Over gRPC the file comes back in the reply, so a bare `timeline` or `pprof` will do.
    fn parse(value: &str) -> Option<Self> {
        let (kind, rest) = value.split_once(':').unwrap_or((value, ""));
        let path = rest.strip_prefix("outfile=").filter(|path| !path.is_empty()).map(String::from);
        let or_kind = || path.clone().or(rest.is_empty().then(|| kind.into()));
        match kind {
            "" | "stdout" if rest.is_empty() => Some(Self::Stdout),
            "none" if rest.is_empty() => Some(Self::None),
            "file" => path.map(Self::File),
            "timeline" => or_kind().map(Self::Timeline),
            "pprof" => or_kind().map(Self::Pprof),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(super) max_depth: i64,
    minimums: Metrics,
    /// None for the average.
    pub(crate) step: Option<i64>,
    /// None orders by name.
    order_by: Option<Metric>,
    pub(super) account_types: Patterns,
    pub(super) start_names: Patterns,
    pub(super) trim_names: Patterns,
    show_names: Patterns,
    hide_names: Patterns,
    pub(super) displayed_only: bool,
    select: Vec<String>,
    pub(super) output: Output,
    pub(crate) checkpoint: Option<PathBuf>,
    pub(super) pool_runtime_nodes: bool,
}

impl Default for Options {
    fn default() -> Self {
        let [account_types, start_names, trim_names, show_names, hide_names] = Default::default();
        let mut options = Self {
            max_depth: 0,
            minimums: Metrics::default(),
            step: None,
            order_by: None,
            account_types,
            start_names,
            trim_names,
            show_names,
            hide_names,
            displayed_only: false,
            select: Vec::new(),
            output: Output::Stdout,
            checkpoint: None,
            pool_runtime_nodes: false,
        };
        OPTIONS.iter().for_each(|spec| options.set(spec.name, spec.default).expect("the defaults are valid"));
        options
    }
}

impl Options {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number = || value.trim().parse::<i64>().map_err(|_| format!("{name} takes a whole number, not '{value}'"));
        let choices = || option_choices(name).join(", ");
        let switch = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(format!("{name} takes true or false, not '{value}'")),
        };
        match name {
            "max_depth" => self.max_depth = number()?,
            "step" => self.step = Some(number()?).filter(|&step| step >= 0),
            "order_by" if value == "name" => self.order_by = None,
            "order_by" => {
                self.order_by = Some(
                    Metric::from_option(value)
                        .ok_or_else(|| format!("order_by takes one of {}, not '{value}'", choices()))?,
                )
            }
            "account_type_regexes" => self.account_types = Patterns::parse(name, value)?,
            "start_name_regexes" => self.start_names = Patterns::parse(name, value)?,
            "trim_name_regexes" => self.trim_names = Patterns::parse(name, value)?,
            "show_name_regexes" => self.show_names = Patterns::parse(name, value)?,
            "hide_name_regexes" => self.hide_names = Patterns::parse(name, value)?,
            "account_displayed_op_only" => self.displayed_only = switch()?,
            "pool_runtime_nodes" => self.pool_runtime_nodes = switch()?,
            "checkpoint_path" => self.checkpoint = (!value.is_empty()).then(|| value.into()),
            "output" => {
                self.output = Output::parse(value)
                    .ok_or_else(|| format!("output takes one of {} (with a path after =), not '{value}'", choices()))?
            }
            "select" => {
                let columns: Vec<&str> = value.split(',').map(str::trim).filter(|column| !column.is_empty()).collect();
                if let Some(unknown) = columns
                    .iter()
                    .find(|column| Metric::from_option(column).is_none() && !OTHER_COLUMNS.contains(column))
                {
                    return Err(format!("select has no column '{unknown}'. Use any of {}", choices()));
                }
                self.select = columns.into_iter().map(String::from).collect();
            }
            _ => match name.strip_prefix("min_").and_then(Metric::from_option) {
                Some(metric) => self.minimums[metric] = number()?,
                None => {
                    return Err(format!(
                        "there is no option '{name}'. Use any of {}",
                        phrase::list(OPTIONS.iter().map(|spec| spec.name), 50)
                    ));
                }
            },
        }
        Ok(())
    }

    /// Refuses an output that this view cannot give.
    pub(crate) fn check_for(&self, view: View) -> Result<(), String> {
        let fault = match (&self.output, view) {
            (Output::Timeline(_), View::Op) => "the op view has no timeline. Use the graph, scope or code view",
            (Output::Timeline(_), View::Graph) if self.step.is_none() => {
                "the graph view's timeline shows one step. Name it with -step"
            }
            (Output::Pprof(_), View::Op | View::Graph) => "this view has no pprof output. Use the code or scope view",
            (Output::Pprof(_), _) if self.only_metric().is_none() => {
                "pprof holds one value. Give -select one kind of time or bytes, params or float_ops"
            }
            _ => return Ok(()),
        };
        Err(fault.into())
    }

    pub(super) fn only_metric(&self) -> Option<Metric> {
        self.select
            .first()
            .filter(|_| self.select.len() == 1)
            .and_then(|only| Metric::from_option(only))
            .filter(|&metric| metric != Metric::Runs)
    }

    pub(crate) fn writes_file(&self) -> bool {
        !matches!(self.output, Output::Stdout | Output::None)
    }

    pub(super) fn selects(&self, column: &str) -> bool {
        self.select.iter().any(|selected| selected == column)
    }

    /// Whether a row at this depth passes the minimums and the name patterns.
    pub(super) fn shows(&self, view: View, row: &Row, depth: i64) -> bool {
        let mut tested = row.total;
        if view.is_multi() {
            tested[Metric::Runs] = if view == View::Op { row.nodes.len() as i64 } else { i64::MAX };
        } else {
            [Metric::Params, Metric::FloatOps, Metric::Runs]
                .into_iter()
                .for_each(|metric| tested[metric] = row.own[metric]);
        }
        depth <= self.max_depth
            && tested.0.iter().zip(self.minimums.0).all(|(&value, minimum)| value >= minimum)
            && self.show_names.matches(&row.name)
            && !self.hide_names.matches(&row.name)
    }

    pub(super) fn order(&self, view: View, a: &Row, b: &Row) -> Ordering {
        match self.order_by {
            Some(Metric::Runs) if view.is_multi() => b.nodes.len().cmp(&a.nodes.len()),
            None | Some(Metric::Runs) => a.name.cmp(&b.name),
            Some(metric) => b.total[metric].cmp(&a.total[metric]),
        }
    }
}
