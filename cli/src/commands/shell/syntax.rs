//! The shell's commands and options, and how a line is split into them.

use anyhow::bail;
use fleetprof_analysis::{Tool, render::table};
use fleetprof_tfprof::OPTIONS;

use crate::args::Parameters;

/// The options that pick workers. Each takes a list.
pub(super) const FILTERS: [&str; 3] = ["host", "on", "rank"];
/// What every tool takes. The other options are the views' alone.
pub(super) const COMMON_OPTIONS: [&str; 4] = ["host", "on", "rank", "format"];

pub(super) struct Command {
    pub(super) name: &'static str,
    about: &'static str,
}

const OWN_COMMANDS: [Command; 4] = [
    Command { name: "set", about: "Keep these options for later commands; alone, list them all" },
    Command { name: "host", about: "Keep to these hosts; `host all` undoes it; alone, list them" },
    Command { name: "help", about: "This text" },
    Command { name: "exit", about: "Leave; so do quit and Ctrl-D" },
];

pub(super) fn commands() -> impl Iterator<Item = Command> {
    Tool::ALL.into_iter().map(|tool| Command { name: tool.name(), about: tool.about() }).chain(OWN_COMMANDS)
}

pub(super) fn help() -> String {
    let view_options = OPTIONS.iter().map(|spec| vec![format!("-{} {}", spec.name, spec.value), spec.help.into()]);
    let common_options = [
        ["-host NAME", "Only what this host recorded"],
        ["-on NAME", "Only what ran on this host or task"],
        ["-rank N", "Only this worker"],
        ["-format FORMAT", "text, json or csv"],
    ];
    format!(
        "{}\n{}\nExample: op -order_by micros -max_depth 5 -select micros,bytes\n",
        table(&["COMMAND", ""], commands().map(|command| vec![command.name.into(), command.about.into()])),
        table(&["OPTION", ""], view_options.chain(common_options.map(|row| row.map(String::from).into())))
    )
}

/// Splits at spaces outside quotes. A backslash is left alone, for the regular expressions' sake.
pub(super) fn words(line: &str) -> anyhow::Result<Vec<String>> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut open_quote = None;
    for character in line.chars() {
        match (open_quote, character) {
            (None, '"' | '\'') => {
                open_quote = Some(character);
                // Empty quotes are a word too.
                word.get_or_insert_default();
            }
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => word.get_or_insert_default().push(character),
        }
    }
    if let Some(quote) = open_quote {
        bail!("a {quote} is never closed");
    }
    words.extend(word);
    Ok(words)
}

/// A filter that is given twice gets both values.
pub(super) fn options(words: &[String]) -> anyhow::Result<Parameters> {
    let is_flag = |word: &str| word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic);
    let mut words = words.iter().map(String::as_str).peekable();
    let mut options = Parameters::new();
    while let Some(word) = words.next() {
        if !is_flag(word) {
            bail!("'{word}' is not an option. Write options as in -max_depth 3");
        }
        let (flag, value) = match word.split_once('=') {
            Some(flag_and_value) => flag_and_value,
            None => (word, words.next_if(|word| !is_flag(word)).unwrap_or_default()),
        };
        let name = flag.trim_start_matches('-').replace('-', "_");
        match options.iter_mut().find(|(known, _)| *known == name && FILTERS.contains(&known.as_str())) {
            Some((_, list)) => *list += &format!(",{value}"),
            None => options.push((name, value.into())),
        }
    }
    Ok(options)
}
