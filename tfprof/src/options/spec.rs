//! The list of tfprof's options, with their defaults and help.

use super::column::Column;
use crate::metrics::Metric;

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

/// The values of an option that takes one or more of a fixed set.
pub fn option_choices(option: &str) -> Vec<&'static str> {
    match option {
        "order_by" => ["name"].into_iter().chain(Metric::SELECTABLE.map(Metric::name)).collect(),
        "select" => Column::all().map(Column::name).collect(),
        "output" => vec!["stdout", "none", "file:outfile=", "timeline:outfile=", "pprof:outfile="],
        "account_displayed_op_only" | "pool_runtime_nodes" => vec!["true", "false"],
        _ => Vec::new(),
    }
}
