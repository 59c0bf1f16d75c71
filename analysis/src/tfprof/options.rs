//! tfprof's options.

use std::cmp::Ordering;

use fleetprof_common::phrase;
use regex::RegexSet;

use super::{
    Row, View,
    metrics::{Metric, Metrics},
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
    spec("select", "COLUMNS", "micros", "Any of the keys of order_by but name, and device, op_types, input_shapes"),
];

/// The columns that are no metric.
const OTHER_COLUMNS: [&str; 4] = ["device", "op_types", "input_shapes", "tensor_value"];

/// Regular expressions, of which one must match a whole string.
#[derive(Debug, Clone, Default)]
pub(super) struct Patterns {
    set: Option<RegexSet>,
    /// It is just `.*`, which tfprof takes to match anything, a newline too.
    pub(super) is_all: bool,
}

impl Patterns {
    fn parse(option: &str, list: &str) -> Result<Self, String> {
        let patterns = split_list(list);
        let fault = |pattern: &str, error: regex::Error| {
            let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_string();
            format!(
                "{option}: '{pattern}' is not a regular expression ({cause}). Escape special characters with \\; commas separate patterns"
            )
        };
        if patterns.is_empty() || patterns == [".*"] {
            return Ok(Self { set: None, is_all: !patterns.is_empty() });
        }
        // Checked alone first: wrapped in a group, ")(" would pass.
        patterns
            .iter()
            .try_for_each(|pattern| regex::Regex::new(pattern).map(drop).map_err(|error| fault(pattern, error)))?;
        let set = RegexSet::new(patterns.iter().map(|pattern| format!("^(?:{pattern})$")))
            .map_err(|error| fault(list, error))?;
        Ok(Self { set: Some(set), is_all: false })
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.is_all || self.set.as_ref().is_some_and(|set| set.is_match(text))
    }
}

/// Splits at commas, except those that are escaped or inside `{2,3}` or `[a,b]`.
fn split_list(list: &str) -> Vec<&str> {
    let (mut closer, mut escaped) = (None, false);
    let separates = move |c: char| {
        match (std::mem::take(&mut escaped), closer, c) {
            (true, ..) => {}
            (_, _, '\\') => escaped = true,
            (_, None, '{') => closer = Some('}'),
            (_, None, '[') => closer = Some(']'),
            (_, None, ',') => return true,
            _ => closer = closer.filter(|&closer| closer != c),
        }
        false
    };
    list.split(separates).filter(|part| !part.is_empty()).collect()
}

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(super) max_depth: i64,
    minimums: Metrics,
    /// None for the average.
    pub(super) step: Option<i64>,
    /// None orders by name.
    order_by: Option<Metric>,
    pub(super) account_types: Patterns,
    pub(super) start_names: Patterns,
    pub(super) trim_names: Patterns,
    show_names: Patterns,
    hide_names: Patterns,
    pub(super) displayed_only: bool,
    select: Vec<String>,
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
        };
        OPTIONS.iter().for_each(|spec| options.set(spec.name, spec.default).expect("the defaults are valid"));
        options
    }
}

impl Options {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number = || value.trim().parse::<i64>().map_err(|_| format!("{name} takes a whole number, not '{value}'"));
        let keys = || phrase::list(Metric::NAMED.iter().map(|named| named.1).chain(["occurrence"]), 20);
        match name {
            "max_depth" => self.max_depth = number()?,
            "step" => self.step = Some(number()?).filter(|&step| step >= 0),
            "order_by" if value == "name" => self.order_by = None,
            "order_by" => {
                self.order_by = Some(
                    Metric::from_option(value)
                        .ok_or_else(|| format!("order_by takes one of name, {}, not '{value}'", keys()))?,
                )
            }
            "account_type_regexes" => self.account_types = Patterns::parse(name, value)?,
            "start_name_regexes" => self.start_names = Patterns::parse(name, value)?,
            "trim_name_regexes" => self.trim_names = Patterns::parse(name, value)?,
            "show_name_regexes" => self.show_names = Patterns::parse(name, value)?,
            "hide_name_regexes" => self.hide_names = Patterns::parse(name, value)?,
            "account_displayed_op_only" => {
                self.displayed_only = match value.to_ascii_lowercase().as_str() {
                    "true" | "1" | "" => true,
                    "false" | "0" => false,
                    _ => return Err(format!("{name} takes true or false, not '{value}'")),
                }
            }
            "select" => {
                let columns: Vec<&str> = value.split(',').map(str::trim).filter(|column| !column.is_empty()).collect();
                if let Some(unknown) = columns
                    .iter()
                    .find(|column| Metric::from_option(column).is_none() && !OTHER_COLUMNS.contains(column))
                {
                    return Err(format!(
                        "select has no column '{unknown}'. Use any of {}, {}",
                        keys(),
                        OTHER_COLUMNS.join(", ")
                    ));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_strings_and_keep_their_own_commas() {
        let patterns = Patterns::parse("x", r"a{1,2},[b,]c|d,e\,f").unwrap();
        assert_eq!(
            ["aa", "aaa", ",c", "d", "dd", "e,f"].map(|text| patterns.matches(text)),
            [true, false, true, true, false, true]
        );
        assert!(Patterns::parse("x", ")(").is_err());
    }
}
