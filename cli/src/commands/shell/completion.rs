//! Tab completion of commands, options and their values.

use fleetprof_common::phrase::printable;
use fleetprof_store::Profile;
use fleetprof_tfprof::{OPTIONS, option_choices};
use rustyline::{Context, Helper, completion::Completer, highlight::Highlighter, hint::Hinter, validate::Validator};

use super::syntax::{COMMON_OPTIONS, commands};

pub(super) struct Completion {
    hosts: Vec<String>,
    steps: Vec<String>,
}

impl Completion {
    pub(super) fn of(profile: &Profile) -> Self {
        // The editor shows a candidate as it is, and an escaped name would match no host.
        let hosts = profile.summary.hosts.iter().filter(|host| printable(&host.name) == host.name);
        Self {
            hosts: hosts.map(|host| host.name.clone()).collect(),
            steps: profile.step_numbers(profile.worker_ids()).iter().map(i64::to_string).collect(),
        }
    }
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let word_start = line[..end].rfind(' ').map_or(0, |space| space + 1);
        let start = line[word_start..end].rfind(',').map_or(word_start, |comma| word_start + comma + 1);
        let before: Vec<&str> = line[..word_start].split_whitespace().collect();
        let candidates: Vec<String> = match (before.first(), before.last().and_then(|word| word.strip_prefix('-'))) {
            (None, _) => commands().map(|command| command.name.into()).collect(),
            (Some(&"host"), _) | (_, Some("host" | "on")) => self.hosts.clone(),
            (_, Some("step")) => self.steps.clone(),
            (_, Some(option)) if !line[start..end].starts_with('-') => {
                option_choices(option).into_iter().map(String::from).collect()
            }
            _ => OPTIONS.iter().map(|spec| spec.name).chain(COMMON_OPTIONS).map(|name| format!("-{name}")).collect(),
        };
        Ok((start, candidates.into_iter().filter(|candidate| candidate.starts_with(&line[start..end])).collect()))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}

impl Validator for Completion {}

impl Helper for Completion {}
