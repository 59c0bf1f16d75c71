//! A question about a profile: its options, and the code that answers it.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use fleetprof_common::{Caveat, caveat::ViewCaveat};
use fleetprof_store::{Filter, Profile, Selection};
use fleetprof_tfprof::{Options, View};
use serde::Serialize;

use crate::{
    advisor,
    answers::{
        collectives::CollectivesAnswer,
        diagnosis::{DiagnosisAnswer, HeavyOp},
        diff::DiffAnswer,
        hosts::HostsAnswer,
        steps::StepsAnswer,
        top::{StepMarkers, TopAnswer},
        top_by::{Grouping, TopByAnswer},
    },
    error::{QueryError, UsageFault, UsageFaults},
    model::Job,
    render::{self, csv},
    rules::Diagnosis,
    tool::{Format, Tool},
    utilization::Utilization,
};

const DEFAULT_LIMIT: usize = 20;

#[derive(Debug)]
pub struct Query {
    tool: Tool,
    format: Format,
    pub(crate) filter: Filter,
    pub(crate) view_options: Options,
    /// The views' options that were given to the advisor. As in tfprof, it has no use for them.
    ignored_options: Vec<String>,
    /// How many ops or rows to list. 0 lists all.
    limit: usize,
    grouping: Option<Grouping>,
    each_step: bool,
}

/// An answer in the format that its query asked for.
#[derive(Debug)]
pub struct Answer {
    pub format: Format,
    pub bytes: Vec<u8>,
    /// What `-output` asks for, and where. Writing it is up to the caller.
    pub file: Option<(PathBuf, Vec<u8>)>,
    /// A JSON answer holds these too.
    pub caveats: Vec<Caveat>,
}

/// The diagnosis of a whole profile, for callers that act on it.
pub fn diagnose(profile: &Profile) -> Result<DiagnosisAnswer, QueryError> {
    diagnose_selection(&Selection::all(profile))
}

fn diagnose_selection(selection: &Selection) -> Result<DiagnosisAnswer, QueryError> {
    let job = Job::read(selection.profile, Tool::Diagnose.name())?;
    let diagnosis = Diagnosis::of(&job)?;
    let heaviest_ops = HeavyOp::heaviest(&diagnosis, &job.timelines, &job.op_names, selection);
    Ok(DiagnosisAnswer::new(&diagnosis, Utilization::of(&job, &diagnosis.steps)?, heaviest_ops, selection))
}

/// Checks each value alone, for options that are kept for views still to be chosen.
pub fn check_view_options<'a>(parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), QueryError> {
    Query::new(Tool::Scope, Format::Json).set_all(parameters)
}

fn parse_value<T: FromStr>(option: &'static str, expected: &'static str, value: &str) -> Result<T, UsageFault> {
    value.trim().parse().map_err(|_| UsageFault::BadValue { option, expected, value: value.into() })
}

impl Query {
    /// With no filter, and every option at its default.
    pub fn new(tool: Tool, format: Format) -> Self {
        Self {
            tool,
            format,
            filter: Filter::default(),
            view_options: Options::default(),
            ignored_options: Vec::new(),
            limit: DEFAULT_LIMIT,
            grouping: None,
            each_step: false,
        }
    }

    /// `parameters` are `host`, `on` and `rank` (comma-separated lists), `format`, and the tool's own options.
    /// The error lists every fault.
    pub fn parse<'a>(tool: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, QueryError> {
        let tool = Tool::from_name(tool).ok_or_else(|| UsageFault::UnknownTool { name: tool.into() })?;
        let mut query = Self::new(tool, Format::Json);
        query.set_all(parameters)?;
        if let Some(view) = tool.view() {
            query.view_options.check_for(view).map_err(UsageFault::from)?;
        }
        Ok(query)
    }

    fn set_all<'a>(&mut self, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), QueryError> {
        let faults: Vec<_> = parameters.into_iter().filter_map(|(key, value)| self.set(key, value).err()).collect();
        if faults.is_empty() { Ok(()) } else { Err(UsageFaults(faults).into()) }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), UsageFault> {
        let option = key.trim_start_matches('-').replace('-', "_");
        match (option.as_str(), self.tool) {
            ("host", _) => self.filter.hosts.push(value.into()),
            ("on", _) => self.filter.on.push(value.into()),
            ("rank", _) => {
                for rank in value.split(',') {
                    self.filter.ranks.push(parse_value("rank", "a whole number", rank)?);
                }
            }
            ("format", _) => self.format = self.parse_format(value)?,
            ("by", Tool::Top) => self.grouping = Some(parse_value("by", "op, module or category", value)?),
            ("each_step", Tool::Steps) => self.each_step = parse_value("each_step", "true or false", value)?,
            ("limit", Tool::Top | Tool::Collectives | Tool::Diff) => {
                self.limit = parse_value("limit", "a whole number, or 0 for all", value)?;
            }
            (_, Tool::Advise) => {
                Options::default().set(&option, value)?;
                self.ignored_options.push(option);
            }
            (_, tool) if tool.is_view() => self.view_options.set(&option, value)?,
            (_, tool) => return Err(UsageFault::UnknownOption { tool, option }),
        }
        Ok(())
    }

    fn parse_format(&self, value: &str) -> Result<Format, UsageFault> {
        let known = Format::from_name(value).filter(|format| self.tool.formats().contains(format));
        known.ok_or_else(|| UsageFault::BadFormat { tool: self.tool, value: value.into() })
    }

    /// Whether it reads a checkpoint. A server must not do that for a peer.
    pub fn reads_files(&self) -> bool {
        self.view_options.reads_files()
    }

    /// Whether it reads a checkpoint, or its answer has a file.
    pub fn uses_files(&self) -> bool {
        self.reads_files() || self.view_options.writes_file()
    }

    /// Whether it reads nothing of the events but [`Profile::runs_by_node`].
    pub fn needs_only_sums(&self) -> bool {
        self.tool == Tool::Top && self.grouping.is_none()
    }

    pub fn answer(&self, profile: &Profile) -> Result<Answer, QueryError> {
        let selection = Selection::new(profile, &self.filter)?;
        match self.tool {
            Tool::Hosts => {
                let hosts = HostsAnswer::new(&selection);
                Ok(self.render(&hosts, &hosts.caveats, render::hosts::text, csv::hosts))
            }
            Tool::Top => self.top(&selection),
            Tool::Steps => {
                let steps = StepsAnswer::new(&Job::read(profile, self.tool.name())?, &selection);
                Ok(self.render(&steps, &steps.caveats, |steps| render::steps::text(steps, self.each_step), csv::steps))
            }
            Tool::Collectives => {
                let answer = CollectivesAnswer::new(&Job::read(profile, self.tool.name())?, &selection);
                let as_text = |answer: &_| render::collectives::text(answer, self.limit);
                Ok(self.render(&answer, &answer.caveats, as_text, csv::collectives))
            }
            Tool::Diagnose => Ok(self.render_diagnosis(&diagnose_selection(&selection)?)),
            Tool::Scope => self.view(View::Scope, &selection),
            Tool::Graph => self.view(View::Graph, &selection),
            Tool::Op => self.view(View::Op, &selection),
            Tool::Code => self.view(View::Code, &selection),
            Tool::Advise => self.advise(&selection),
            Tool::Diff => Err(UsageFault::DiffNeedsTwoProfiles.into()),
        }
    }

    /// Opens a session folder and answers. `diff` also needs the folder of the earlier session.
    pub fn answer_stored(&self, folder: &Path, before: Option<&Path>) -> Result<Answer, QueryError> {
        match before {
            Some(before) => Ok(self.render_diff(&self.compare(&Profile::open(before)?, &Profile::open(folder)?)?)),
            None => self.answer(&Profile::open(folder)?),
        }
    }

    /// The answer to `diff`.
    pub fn compare(&self, before: &Profile, after: &Profile) -> Result<DiffAnswer, QueryError> {
        let before = Selection::new(before, &self.filter)?;
        let after = Selection::new(after, &self.filter)?;
        DiffAnswer::new(&before, &after, self.limit)
    }

    pub fn render_diff(&self, diff: &DiffAnswer) -> Answer {
        self.render(diff, &diff.caveats, render::diff::text, csv::diff)
    }

    pub(crate) fn render_diagnosis(&self, diagnosis: &DiagnosisAnswer) -> Answer {
        self.render(diagnosis, &diagnosis.caveats, render::diagnosis::text, csv::diagnosis)
    }

    fn top(&self, selection: &Selection) -> Result<Answer, QueryError> {
        if let Some(grouping) = self.grouping {
            let top = TopByAnswer::new(selection, grouping, self.limit)?;
            return Ok(self.render(&top, &top.caveats, render::flops::top_by, csv::top_by));
        }
        let markers = if self.format == Format::Text { StepMarkers::SetAside } else { StepMarkers::Listed };
        let top = TopAnswer::new(selection, self.limit, markers)?;
        Ok(self.render(&top, &top.caveats, render::top::text, csv::top))
    }

    fn view(&self, view: View, selection: &Selection) -> Result<Answer, QueryError> {
        let answer = fleetprof_tfprof::view(view, selection, &self.view_options)?;
        let bytes = match self.format {
            Format::Text => answer.text().into_bytes(),
            Format::Json => answer.json(),
            Format::Csv => csv::view(&answer).into_bytes(),
            Format::Proto => answer.proto(),
        };
        Ok(Answer { format: self.format, bytes, file: answer.file()?, caveats: answer.caveats })
    }

    fn advise(&self, selection: &Selection) -> Result<Answer, QueryError> {
        let diagnosis = selection.profile.is_folder().then(|| diagnose_selection(selection)).transpose()?;
        let mut advice = fleetprof_tfprof::advise(selection, diagnosis.map(advisor::diagnosed).as_ref())?;
        if !self.ignored_options.is_empty() {
            advice.caveats.push(ViewCaveat::AdvisorIgnoresOptions { options: self.ignored_options.clone() }.into());
        }
        let bytes = match self.format {
            Format::Proto => advice.proto(),
            Format::Json => render::json(&advice).into_bytes(),
            Format::Text | Format::Csv => advice.to_string().into_bytes(),
        };
        Ok(Answer { format: self.format, bytes, file: None, caveats: advice.caveats })
    }

    fn render<T: Serialize>(
        &self,
        answer: &T,
        caveats: &[Caveat],
        as_text: impl FnOnce(&T) -> String,
        as_csv: fn(&T) -> String,
    ) -> Answer {
        let rendered = match self.format {
            Format::Text => as_text(answer),
            Format::Csv => as_csv(answer),
            Format::Json | Format::Proto => render::json(answer),
        };
        Answer { format: self.format, bytes: rendered.into_bytes(), file: None, caveats: caveats.to_vec() }
    }
}
