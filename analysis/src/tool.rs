//! The questions that a profile can be asked, and the forms of their answers.

use fleetprof_tfprof::View;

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
    Collectives,
    Diagnose,
    Diff,
}

impl Tool {
    /// Those that ask about one profile.
    pub const ALL: [Self; 10] = [
        Self::Diagnose,
        Self::Steps,
        Self::Collectives,
        Self::Hosts,
        Self::Top,
        Self::Scope,
        Self::Graph,
        Self::Op,
        Self::Code,
        Self::Advise,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::Diff]).find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Diagnose => "diagnose",
            Self::Steps => "steps",
            Self::Collectives => "collectives",
            Self::Diff => "diff",
            Self::Hosts => "hosts",
            Self::Top => "top",
            Self::Scope => "scope",
            Self::Graph => "graph",
            Self::Op => "op",
            Self::Code => "code",
            Self::Advise => "advise",
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            Self::Diagnose => "Say why the job is slow, where, and what each fix would save",
            Self::Steps => "Split each worker's steps into compute, input, transfer, wait and idle",
            Self::Collectives => "Show each group's bytes, transfer, wait, exposed time, bandwidth and last rank",
            Self::Diff => "Show what changed in step time between two profiles, by part, op and host",
            Self::Hosts => "Show each host's status, workers, devices and steps",
            Self::Top => "Show the heaviest ops, with each host's share and the spread between hosts",
            Self::Scope => "tfprof's view by name scope",
            Self::Graph => "tfprof's view of each node above its inputs",
            Self::Op => "tfprof's view by op type",
            Self::Code => "tfprof's view by the Python stacks that made the nodes",
            Self::Advise => "tfprof's checkers, and a check of traffic and load across hosts",
        }
    }

    pub(crate) fn view(self) -> Option<View> {
        match self {
            Self::Scope => Some(View::Scope),
            Self::Graph => Some(View::Graph),
            Self::Op => Some(View::Op),
            Self::Code => Some(View::Code),
            Self::Hosts | Self::Top | Self::Advise | Self::Steps | Self::Collectives | Self::Diagnose | Self::Diff => {
                None
            }
        }
    }

    /// Whether tfprof's options apply to it.
    pub fn is_view(self) -> bool {
        self.view().is_some()
    }

    /// The formats that it can answer in.
    pub fn formats(self) -> &'static [Format] {
        match self {
            Self::Advise => &[Format::Text, Format::Json, Format::Proto],
            _ if self.is_view() => &[Format::Text, Format::Json, Format::Csv, Format::Proto],
            _ => &[Format::Text, Format::Json, Format::Csv],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
    /// tfprof's own result message.
    Proto,
}

impl Format {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Text, Self::Json, Self::Csv, Self::Proto].into_iter().find(|format| format.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Proto => "proto",
        }
    }
}
