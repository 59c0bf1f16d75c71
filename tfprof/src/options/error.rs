//! What can be wrong with an option.

use super::spec::{OPTIONS, option_choices};

/// As much as Linux allows in one argument.
pub(super) const MAX_PATTERN_BYTES: usize = 128 << 10;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum OptionError {
    #[error("there is no option '{option}'. Use any of {}", option_names())]
    Unknown { option: String },
    #[error("{option} takes a whole number, not '{value}'")]
    NotANumber { option: String, value: String },
    #[error("{option} takes true or false, not '{value}'")]
    NotASwitch { option: String, value: String },
    #[error("order_by takes one of {}, not '{value}'", option_choices("order_by").join(", "))]
    BadOrder { value: String },
    #[error("output takes one of {} (with a path after =), not '{value}'", option_choices("output").join(", "))]
    BadOutput { value: String },
    #[error("select has no column '{column}'. Use any of {}", option_choices("select").join(", "))]
    BadColumn { column: String },
    #[error("{option} is longer than the limit of {} KiB. Use fewer or wider patterns", MAX_PATTERN_BYTES >> 10)]
    PatternsTooLong { option: String },
    #[error(
        "{option}: '{pattern}' is not a regular expression ({cause}). Escape special characters with \\; commas separate patterns"
    )]
    BadPattern { option: String, pattern: String, cause: String },
    #[error("the op view has no timeline. Use the graph, scope or code view")]
    NoTimeline,
    #[error("the graph view's timeline shows one step. Name it with -step")]
    TimelineNeedsStep,
    #[error("this view has no pprof output. Use the code or scope view")]
    NoPprof,
    #[error("pprof holds one value. Give -select one kind of time or bytes, params or float_ops")]
    PprofNeedsOneMetric,
}

fn option_names() -> String {
    OPTIONS.iter().map(|spec| spec.name).collect::<Vec<_>>().join(", ")
}
