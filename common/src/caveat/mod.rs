//! What qualifies an answer, or is missing from it. A caveat is a value, and becomes a sentence only when it is shown.

mod answer;
mod file;
mod hook;
mod job;
mod merge;
mod session;
mod trace;
mod view;

use std::fmt;

pub use answer::AnswerCaveat;
pub use file::{Duplicate, FileCaveat};
use fleetprof_proto::v1;
pub use hook::HookCaveat;
pub use job::JobCaveat;
pub use merge::MergeCaveat;
use serde::{Deserialize, Serialize, Serializer};
pub use session::{Delay, DropCause, ServiceFault, SessionCaveat, SessionEnding};
pub use trace::{TraceCaveat, TraceDamage, TraceLimit};
pub use view::ViewCaveat;

use crate::{HostStatus, phrase};

const SHOWN_HOSTS: usize = 5;
const SHOWN_REASONS: usize = 4;

/// The variants go by the stage that notices them. Those up to `Merge` are stored, so their names must not change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    Hook(HookCaveat),
    File(FileCaveat),
    Trace(TraceCaveat),
    Session(SessionCaveat),
    Merge(MergeCaveat),
    View(ViewCaveat),
    Job(JobCaveat),
    Answer(AnswerCaveat),
    /// A sentence whose meaning this release does not know: from stored format 1, or from a later release.
    Quoted(String),
    /// A caveat that holds for these hosts alone.
    OnHosts {
        hosts: Vec<String>,
        caveat: Box<Caveat>,
    },
    /// These hosts are not complete, for these reasons.
    Incomplete {
        hosts: Vec<String>,
        status: HostStatus,
        reasons: Vec<Caveat>,
    },
}

macro_rules! from_stages {
    ($($variant:ident: $type:ty),*) => {
        $(impl From<$type> for Caveat {
            fn from(caveat: $type) -> Self {
                Self::$variant(caveat)
            }
        })*
    };
}

from_stages!(
    Hook: HookCaveat, File: FileCaveat, Trace: TraceCaveat, Session: SessionCaveat, Merge: MergeCaveat,
    View: ViewCaveat, Job: JobCaveat, Answer: AnswerCaveat
);

impl Caveat {
    pub fn on_hosts(hosts: impl IntoIterator<Item: Into<String>>, caveat: impl Into<Self>) -> Self {
        Self::OnHosts { hosts: hosts.into_iter().map(Into::into).collect(), caveat: Box::new(caveat.into()) }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hook(caveat) => caveat.fmt(out),
            Self::File(caveat) => caveat.fmt(out),
            Self::Trace(caveat) => caveat.fmt(out),
            Self::Session(caveat) => caveat.fmt(out),
            Self::Merge(caveat) => caveat.fmt(out),
            Self::View(caveat) => caveat.fmt(out),
            Self::Job(caveat) => caveat.fmt(out),
            Self::Answer(caveat) => caveat.fmt(out),
            Self::Quoted(sentence) => out.write_str(sentence),
            Self::OnHosts { hosts, caveat } => write!(out, "{}: {caveat}", phrase::list(hosts, SHOWN_HOSTS)),
            Self::Incomplete { hosts, status, reasons } => {
                write!(out, "{} ({}): {}", phrase::list(hosts, SHOWN_HOSTS), status.name(), paragraph(reasons))
            }
        }
    }
}

/// The first few as one text.
pub fn paragraph(caveats: &[Caveat]) -> String {
    let mut sentences = sentences(&caveats[..caveats.len().min(SHOWN_REASONS)]);
    if caveats.len() > SHOWN_REASONS {
        sentences.push(format!("manifest.json lists {} more.", caveats.len() - SHOWN_REASONS));
    }
    sentences.join(" ")
}

pub fn sentences(caveats: &[Caveat]) -> Vec<String> {
    caveats.iter().map(Caveat::to_string).collect()
}

/// For `#[serde(serialize_with)]` in answers, whose caveats are sentences.
pub fn as_sentences<S: Serializer>(caveats: &[Caveat], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(sentences(caveats))
}

/// For `#[serde(with)]` in what is stored. Each caveat is kept with its sentence, for people and for releases that do
/// not know its kind.
pub mod stored {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Caveat;

    #[derive(Serialize, Deserialize)]
    struct Stored {
        text: String,
        #[serde(default)]
        value: serde_json::Value,
    }

    pub fn serialize<S: Serializer>(caveats: &[Caveat], serializer: S) -> Result<S::Ok, S::Error> {
        let store = |caveat: &Caveat| Stored {
            text: caveat.to_string(),
            value: serde_json::to_value(caveat).unwrap_or_default(),
        };
        serializer.collect_seq(caveats.iter().map(store))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Caveat>, D::Error> {
        let read = |stored: Stored| serde_json::from_value(stored.value).unwrap_or(Caveat::Quoted(stored.text));
        Ok(Vec::<Stored>::deserialize(deserializer)?.into_iter().map(read).collect())
    }
}

impl From<Caveat> for v1::Caveat {
    fn from(caveat: Caveat) -> Self {
        Self { text: caveat.to_string(), value: serde_json::to_string(&caveat).unwrap_or_default() }
    }
}

impl From<SessionCaveat> for v1::Caveat {
    fn from(caveat: SessionCaveat) -> Self {
        Caveat::from(caveat).into()
    }
}

impl From<v1::Caveat> for Caveat {
    fn from(sent: v1::Caveat) -> Self {
        serde_json::from_str(&sent.value).unwrap_or(Self::Quoted(sent.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caveat_crosses_the_wire_and_one_of_an_unknown_kind_keeps_its_sentence() {
        let known = Caveat::from(TraceCaveat::TakenAsOneStep);
        assert_eq!(Caveat::from(v1::Caveat::from(known.clone())), known);
        let unknown = v1::Caveat { text: "It rained.".into(), value: r#"{"weather": "rain"}"#.into() };
        assert_eq!(Caveat::from(unknown).to_string(), "It rained.");
    }
}
