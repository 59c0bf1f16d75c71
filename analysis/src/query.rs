//! A question about a profile, and its answer.

use fleetprof_common::{Profile, phrase};
use serde_json::Value;

use crate::{
    QueryError, hosts,
    selection::{Filter, Selection},
    tfprof::{self, Options, View},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Hosts,
    Scope,
    Op,
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Hosts, Self::Scope, Self::Op];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hosts => "hosts",
            Self::Scope => "scope",
            Self::Op => "op",
        }
    }

    fn view(self) -> Option<View> {
        match self {
            Self::Hosts => None,
            Self::Scope => Some(View::Scope),
            Self::Op => Some(View::Op),
        }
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
    filter: Filter,
    format: Format,
    options: Options,
}

#[derive(Debug)]
pub struct Answer {
    pub format: Format,
    pub bytes: Vec<u8>,
    /// A JSON answer holds these too.
    pub caveats: Vec<String>,
}

impl Query {
    /// `parameters` are `host`, `on` and `rank` (comma-separated lists), `format`, and tfprof's options for its views.
    /// The error lists every fault.
    pub fn parse<'a>(tool: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, QueryError> {
        let Some(tool) = Tool::ALL.into_iter().find(|known| known.name() == tool) else {
            return Err(QueryError::Usage(format!(
                "there is no tool '{tool}'. Use one of {}",
                phrase::list(Tool::ALL.map(Tool::name), 20)
            )));
        };
        let mut query = Self { tool, filter: Filter::default(), format: Format::Json, options: Options::default() };
        let faults: Vec<String> =
            parameters.into_iter().filter_map(|(key, value)| query.set(key, value).err()).collect();
        if faults.is_empty() { Ok(query) } else { Err(QueryError::Usage(faults.join("\n"))) }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match (key.trim_start_matches('-').replace('-', "_").as_str(), self.tool.view()) {
            ("host", _) => self.filter.hosts.push(value.into()),
            ("on", _) => self.filter.on.push(value.into()),
            ("rank", _) => {
                for rank in value.split(',') {
                    self.filter
                        .ranks
                        .push(rank.trim().parse().map_err(|_| format!("rank takes a whole number, not '{rank}'"))?);
                }
            }
            ("format", view) => {
                self.format = match (value, view) {
                    ("text", _) => Format::Text,
                    ("json", _) => Format::Json,
                    ("proto", Some(_)) => Format::Proto,
                    (_, Some(_)) => return Err(format!("format takes text, json or proto, not '{value}'")),
                    (_, None) => {
                        return Err(format!("format takes text or json for {}, not '{value}'", self.tool.name()));
                    }
                }
            }
            (key, Some(_)) => self.options.set(key, value)?,
            (key, None) => {
                return Err(format!("{} has no option '{key}'. It takes host, on, rank and format", self.tool.name()));
            }
        }
        Ok(())
    }

    pub fn answer(&self, profile: &Profile) -> Result<Answer, QueryError> {
        let mut selection = Selection::new(profile, &self.filter)?;
        let bytes = match self.tool.view() {
            Some(view) => tfprof::answer(view, &mut selection, &self.options, self.format)?,
            None if self.format == Format::Text => hosts::text(&selection).into_bytes(),
            None => json_line(hosts::json(&selection), &selection.caveats),
        };
        Ok(Answer { format: self.format, bytes, caveats: selection.caveats })
    }
}

fn json_line(mut answer: Value, caveats: &[String]) -> Vec<u8> {
    answer["caveats"] = caveats.into();
    format!("{answer}\n").into_bytes()
}
