//! A question about a profile, and its answer.

use std::path::PathBuf;

use fleetprof_common::{Profile, phrase};
use serde_json::Value;

use crate::{
    QueryError,
    diagnosis::Diagnosis,
    diff::Diff,
    hosts,
    job::Job,
    selection::{Filter, Selection},
    steps,
    tfprof::{self, Options, View},
    top::Top,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Hosts,
    Top,
    Scope,
    Graph,
    Op,
    Code,
    Advise,
    Steps,
    Diagnose,
    Diff,
}

impl Tool {
    /// Those that ask about one profile.
    pub const ALL: [Self; 9] = [
        Self::Diagnose,
        Self::Steps,
        Self::Hosts,
        Self::Top,
        Self::Scope,
        Self::Graph,
        Self::Op,
        Self::Code,
        Self::Advise,
    ];

    fn facts(self) -> (&'static str, Option<View>, &'static str) {
        match self {
            Self::Diagnose => ("diagnose", None, "Say which worker is slow, why, and what a fix would save"),
            Self::Steps => ("steps", None, "Split each worker's steps into compute, input, transfer, wait and idle"),
            Self::Diff => ("diff", None, "Show what changed in step time between two profiles, by part, op and host"),
            Self::Hosts => ("hosts", None, "Show each host's status, workers and steps"),
            Self::Top => ("top", None, "Show the heaviest ops, with each host's share and the spread between hosts"),
            Self::Scope => ("scope", Some(View::Scope), "tfprof's view by name scope"),
            Self::Graph => ("graph", Some(View::Graph), "tfprof's view of each node above its inputs"),
            Self::Op => ("op", Some(View::Op), "tfprof's view by op type"),
            Self::Code => ("code", Some(View::Code), "tfprof's view by the Python stacks that made the nodes"),
            Self::Advise => ("advise", None, "tfprof's checkers, and a check of traffic and load across hosts"),
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn about(self) -> &'static str {
        self.facts().2
    }

    /// Whether it takes tfprof's options.
    pub fn is_view(self) -> bool {
        self.facts().1.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    /// tfprof's own result message.
    Proto,
}

#[derive(Debug)]
pub struct Query {
    tool: Tool,
    format: Format,
    pub(crate) filter: Filter,
    pub(crate) options: Options,
    /// The views' options that were given to the advisor. As in tfprof, it has no use for them.
    unused: Vec<String>,
    limit: usize,
    each_step: bool,
}

#[derive(Debug)]
pub struct Answer {
    pub format: Format,
    pub bytes: Vec<u8>,
    /// What `-output` asks for, and where. Writing it is up to the caller.
    pub file: Option<(PathBuf, Vec<u8>)>,
    /// A JSON answer holds these too.
    pub caveats: Vec<String>,
}

/// Checks each value alone, for options that are kept for views still to be chosen.
pub fn check_view_options<'a>(parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), QueryError> {
    Query::with(Tool::Scope, parameters).map(drop)
}

impl Query {
    /// `parameters` are `host`, `on` and `rank` (comma-separated lists), `format`, and tfprof's options for its views.
    /// The error lists every fault.
    pub fn parse<'a>(tool: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, QueryError> {
        let Some(tool) = Tool::ALL.into_iter().chain([Tool::Diff]).find(|known| known.name() == tool) else {
            return Err(QueryError::Usage(format!(
                "there is no tool '{tool}'. Use one of {}",
                phrase::list(Tool::ALL.map(Tool::name), 20)
            )));
        };
        let query = Self::with(tool, parameters)?;
        tool.facts().1.map_or(Ok(()), |view| query.options.check_for(view)).map_err(QueryError::Usage)?;
        Ok(query)
    }

    fn with<'a>(tool: Tool, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, QueryError> {
        let mut query = Self {
            tool,
            filter: Filter::default(),
            format: Format::Json,
            options: Options::default(),
            unused: Vec::new(),
            limit: 20,
            each_step: false,
        };
        let faults: Vec<String> = parameters
            .into_iter()
            .filter_map(|(key, value)| Some(phrase::printable(&query.set(key, value).err()?).into()))
            .collect();
        if faults.is_empty() { Ok(query) } else { Err(QueryError::Usage(faults.join("\n"))) }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let is_tfprofs = self.tool.is_view() || self.tool == Tool::Advise;
        match key.trim_start_matches('-').replace('-', "_").as_str() {
            "host" => self.filter.hosts.push(value.into()),
            "on" => self.filter.on.push(value.into()),
            "rank" => {
                for rank in value.split(',') {
                    self.filter
                        .ranks
                        .push(rank.trim().parse().map_err(|_| format!("rank takes a whole number, not '{rank}'"))?);
                }
            }
            "each_step" if self.tool == Tool::Steps => {
                self.each_step = value.parse().map_err(|_| format!("each_step takes true or false, not '{value}'"))?
            }
            "limit" if matches!(self.tool, Tool::Top | Tool::Diff) => {
                self.limit = value
                    .trim()
                    .parse()
                    .map_err(|_| format!("limit takes a whole number, or 0 for all, not '{value}'"))?
            }
            "format" => {
                self.format = match value {
                    "text" => Format::Text,
                    "json" => Format::Json,
                    "proto" if is_tfprofs => Format::Proto,
                    _ if is_tfprofs => return Err(format!("format takes text, json or proto, not '{value}'")),
                    _ => return Err(format!("format takes text or json for {}, not '{value}'", self.tool.name())),
                }
            }
            key if self.tool == Tool::Advise => {
                Options::default().set(key, value).map(|()| self.unused.push(format!("-{key}")))?
            }
            key if is_tfprofs => self.options.set(key, value)?,
            key => {
                return Err(format!("{} has no option '{key}'. It takes host, on, rank and format", self.tool.name()));
            }
        }
        Ok(())
    }

    /// Whether it reads a checkpoint. A server must not do that for a peer.
    pub fn reads_files(&self) -> bool {
        self.options.checkpoint.is_some()
    }

    /// Whether it reads a checkpoint, or its answer has a file.
    pub fn uses_files(&self) -> bool {
        self.reads_files() || self.options.writes_file()
    }

    pub fn answer(&self, profile: &Profile) -> Result<Answer, QueryError> {
        let mut selection = Selection::new(profile, &self.filter)?;
        if !self.unused.is_empty() {
            selection.caveats.push(format!(
                "The advisor always looks at all nodes and steps: {} had no effect.",
                self.unused.join(", ")
            ));
        }
        let (bytes, file) = match (self.tool, self.tool.facts().1) {
            (_, Some(view)) => tfprof::answer(view, &mut selection, &self.options, self.format)?,
            (Tool::Advise, _) => (tfprof::advise(&mut selection, self.format)?, None),
            (Tool::Diff, _) => {
                return Err(QueryError::Usage("diff needs two profiles: name the earlier session in `before`".into()));
            }
            (Tool::Steps, _) => {
                let job = Job::read(profile, self.tool.name())?;
                selection.caveats.extend(job.caveats());
                let text = || steps::text(&job, &selection, self.each_step);
                (self.render(text, || steps::json(&job, &selection), &selection.caveats), None)
            }
            (Tool::Diagnose, _) => {
                let mut diagnosis = Diagnosis::of(&Job::read(profile, self.tool.name())?)?;
                diagnosis.narrow(&mut selection);
                (self.render(|| diagnosis.text(profile), || diagnosis.json(profile), &selection.caveats), None)
            }
            (Tool::Top, _) => {
                let top = Top::measure(&selection, self.limit)?;
                (self.render(|| top.text(), || top.json(), &selection.caveats), None)
            }
            _ => (self.render(|| hosts::text(&selection), || hosts::json(&selection), &selection.caveats), None),
        };
        Ok(Answer { format: self.format, bytes, file, caveats: selection.caveats })
    }

    /// The answer to `diff`.
    pub fn compare(&self, before: &Profile, after: &Profile) -> Result<Answer, QueryError> {
        let diff = Diff::of(before, after, &self.filter, self.limit)?;
        let bytes = self.render(|| diff.text(), || diff.json(), &diff.caveats);
        Ok(Answer { format: self.format, bytes, file: None, caveats: diff.caveats })
    }

    fn render(&self, text: impl FnOnce() -> String, json: impl FnOnce() -> Value, caveats: &[String]) -> Vec<u8> {
        if self.format == Format::Text { text().into_bytes() } else { json_line(json(), caveats) }
    }
}

pub(crate) fn json_line(mut answer: Value, caveats: &[String]) -> Vec<u8> {
    answer["caveats"] = caveats.into();
    format!("{answer}\n").into_bytes()
}
