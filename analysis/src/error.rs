//! Why a query has no answer.

use std::fmt;

use fleetprof_common::phrase;
use fleetprof_store::SelectionError;
use fleetprof_tfprof::OptionError;

use crate::tool::Tool;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The query is wrong for any profile.
    #[error(transparent)]
    Usage(#[from] UsageFaults),
    /// It asks for something that this profile lacks.
    #[error(transparent)]
    NotInProfile(#[from] Absent),
    #[error(transparent)]
    Profile(#[from] fleetprof_files::Error),
}

impl QueryError {
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_))
    }

    /// `what` is the subject of the message, such as a tool's name.
    pub(crate) fn needs_folder(what: &str) -> Self {
        Absent::Tables { what: what.into() }.into()
    }
}

/// Everything that is wrong with a query. It is shown one fault to a line.
#[derive(Debug, thiserror::Error)]
pub struct UsageFaults(pub Vec<UsageFault>);

impl fmt::Display for UsageFaults {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(|fault| phrase::printable(&fault.to_string()).into()).collect();
        out.write_str(&lines.join("\n"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UsageFault {
    #[error("there is no tool '{name}'. Use one of {}", Tool::ALL.map(Tool::name).join(", "))]
    UnknownTool { name: String },
    #[error("there is no export to '{name}'. Use perfetto, chrome, pprof or tfprof")]
    UnknownExport { name: String },
    #[error("{} has no option '{option}'. It takes host, on, rank and format", tool.name())]
    UnknownOption { tool: Tool, option: String },
    #[error("{option} takes {expected}, not '{value}'")]
    BadValue { option: &'static str, expected: &'static str, value: String },
    #[error("{option} takes one of {}, not '{value}'", choices.join(", "))]
    BadChoice { option: &'static str, choices: Vec<&'static str>, value: String },
    #[error("format takes {} for {}, not '{value}'", format_names(*tool), tool.name())]
    BadFormat { tool: Tool, value: String },
    #[error(transparent)]
    ViewOption(#[from] OptionError),
    #[error("diff needs two profiles: name the earlier session in `before`")]
    DiffNeedsTwoProfiles,
    #[error("`to` must lie after `from`, and `width` above 0")]
    EmptyWindow,
}

/// As `text, json or csv`.
fn format_names(tool: Tool) -> String {
    let mut names: Vec<&str> = tool.formats().iter().map(|format| format.name()).collect();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

/// What a query asks for and the profile lacks.
#[derive(Debug, thiserror::Error)]
pub enum Absent {
    /// A host, task, rank or step.
    #[error(transparent)]
    Selected(SelectionError),
    #[error("{what} needs the session folder: a profile.pb holds only what tfprof's views use")]
    Tables { what: String },
    #[error("one of the profiles has no timed step, so there is nothing to compare")]
    StepsToCompare,
    #[error("a session has no route '{name}'")]
    Route { name: String },
    #[error("there is no worker {id}: this session has {count}")]
    Worker { id: usize, count: usize },
    #[error("{worker} has no step {step}")]
    Step { worker: String, step: i64 },
    #[error("{worker} has no timed step")]
    TimedStep { worker: String },
    #[error("{worker} has no span that starts there")]
    Span { worker: String },
    #[error("these hosts have no node '{name}'")]
    Node { name: String },
}

impl From<UsageFault> for QueryError {
    fn from(fault: UsageFault) -> Self {
        UsageFaults(vec![fault]).into()
    }
}

impl From<SelectionError> for QueryError {
    fn from(error: SelectionError) -> Self {
        Absent::Selected(error).into()
    }
}

impl From<fleetprof_tfprof::Error> for QueryError {
    fn from(error: fleetprof_tfprof::Error) -> Self {
        match error {
            fleetprof_tfprof::Error::Selection(error) => error.into(),
            fleetprof_tfprof::Error::File(error) => error.into(),
        }
    }
}
