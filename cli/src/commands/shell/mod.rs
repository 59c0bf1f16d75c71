//! `shell`: the `tfprof>` prompt.

mod completion;

use std::{
    collections::BTreeMap,
    io::{self, BufRead, IsTerminal},
};

use anyhow::bail;
use completion::Completion;
use fleetprof_analysis::{Tool, VIEW_OPTIONS, table};
use fleetprof_common::{Profile, content, phrase};
use rustyline::{CompletionType, Config, Editor, error::ReadlineError};

use super::query;
use crate::{
    args::{Parameters, ViewArgs},
    output::{self, Outcome},
    settings::Settings,
};

const OTHER_COMMANDS: [(&str, &str); 4] = [
    ("set", "Keep these options for later commands; alone, list them all"),
    ("host", "Keep to these hosts; `host all` undoes it; alone, list them"),
    ("help", "This text"),
    ("exit", "Leave; so do quit and Ctrl-D"),
];
/// What every tool takes. The other options are the views' alone.
const FILTERS: [&str; 4] = ["host", "on", "rank", "format"];

struct Shell<'a> {
    profile: &'a Profile,
    /// The options that `set`, `host` and the command line have given.
    kept: BTreeMap<String, String>,
}

pub(crate) fn run(args: ViewArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let parameters =
        [args.query.filter.parameters(), vec![("format".into(), args.query.format)], args.options.0].concat();
    query::parse("scope", &parameters)?;
    let opened = args.query.source.open(settings)?;
    let mut shell = Shell { profile: &opened.profile, kept: BTreeMap::new() };
    shell.keep(parameters)?;
    if io::stdin().is_terminal() { shell.prompt() } else { shell.read_pipe() }.map(|()| Outcome::Whole)
}

/// Splits at spaces outside quotes. A backslash is left alone, for the regular expressions' sake.
fn words(line: &str) -> anyhow::Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in line.chars() {
        match (quote, c) {
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (None, _) if c.is_whitespace() => words.extend(word.take()),
            (Some(open), _) if open == c => quote = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    if let Some(open) = quote {
        bail!("a {open} is never closed");
    }
    Ok(words.into_iter().chain(word).collect())
}

fn options(words: &[String]) -> anyhow::Result<Parameters> {
    let is_flag =
        |word: &&String| word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic);
    let (mut words, mut options) = (words.iter().peekable(), Parameters::new());
    while let Some(word) = words.next() {
        if !is_flag(&word) {
            bail!("'{word}' is not an option. Write options as in -max_depth 3");
        }
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let name = name.trim_start_matches('-').replace('-', "_");
        let value = value.or_else(|| words.next_if(|word| !is_flag(word)).map(String::as_str)).unwrap_or_default();
        match options.iter_mut().find(|(known, _)| *known == name && FILTERS[..3].contains(&known.as_str())) {
            Some((_, list)) => *list += &format!(",{value}"),
            None => options.push((name, value.into())),
        }
    }
    Ok(options)
}

impl Shell<'_> {
    fn prompt(&mut self) -> anyhow::Result<()> {
        let mut editor = Editor::with_config(
            Config::builder().auto_add_history(true).completion_type(CompletionType::List).build(),
        )?;
        editor.set_helper(Some(Completion::of(self.profile)));
        let history = std::env::home_dir().map(|home| home.join(".fleetprof_history"));
        // A home folder that cannot be written costs only the history.
        let _ = history.as_ref().map(|history| editor.load_history(history));
        loop {
            let line = match editor.readline("tfprof> ") {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => bail!("cannot read the terminal: {error}"),
            };
            let _ = history.as_ref().map(|history| editor.append_history(history));
            if self.obey(&line).inspect_err(output::error).is_ok_and(|go_on| !go_on) {
                return Ok(());
            }
        }
    }

    /// A bad line does not stop the later ones, but fails the whole at the end.
    fn read_pipe(&mut self) -> anyhow::Result<()> {
        let mut failed = Vec::new();
        for (line, number) in io::stdin().lock().split(b'\n').zip(1..) {
            match self.obey(&String::from_utf8_lossy(&content::as_utf8(&line?))).inspect_err(output::error) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) => failed.push(number),
            }
        }
        if !failed.is_empty() {
            bail!("{} failed, on line {}", phrase::count(failed.len(), "command"), phrase::ranges(&failed));
        }
        Ok(())
    }

    /// False once the user leaves.
    fn obey(&mut self, line: &str) -> anyhow::Result<bool> {
        let words = if line.trim_start().starts_with('#') { Vec::new() } else { words(line)? };
        let Some((command, rest)) = words.split_first() else { return Ok(true) };
        match command.as_str() {
            "exit" | "quit" => return Ok(false),
            "help" => output::print(help())?,
            "set" if rest.is_empty() => output::print(self.settings())?,
            "set" => self.keep(options(rest)?)?,
            "host" if rest.is_empty() => self.ask("hosts", Parameters::new())?,
            "host" => self.keep(vec![("host".into(), rest.join(","))])?,
            tool if Tool::ALL.iter().any(|known| known.name() == tool) => self.ask(tool, options(rest)?)?,
            _ => bail!(
                "there is no command '{command}'. Use one of {}",
                phrase::list(commands().map(|command| command.0), 20)
            ),
        }
        Ok(true)
    }

    /// The kept options with `given` laid over them.
    fn with(&self, given: Parameters) -> BTreeMap<String, String> {
        let mut all = self.kept.clone();
        all.extend(given);
        let is_host = |name: &str| self.profile.summary.hosts.iter().any(|host| host.name == name);
        all.retain(|name, value| {
            !(FILTERS[..3].contains(&name.as_str()) && (value.is_empty() || (value == "all" && !is_host(value))))
        });
        all
    }

    /// Keeps nothing if any of it is wrong.
    fn keep(&mut self, given: Parameters) -> anyhow::Result<()> {
        let all = self.with(given);
        let (filters, others) =
            all.clone().into_iter().partition::<Parameters, _>(|(name, _)| FILTERS[..3].contains(&name.as_str()));
        fleetprof_analysis::check_view_options(others.iter().map(|(name, value)| (name.as_str(), value.as_str())))?;
        query::parse("hosts", &filters)?.answer(self.profile)?;
        self.kept = all;
        Ok(())
    }

    fn ask(&self, tool: &str, given: Parameters) -> anyhow::Result<()> {
        let is_view = Tool::ALL.iter().any(|known| known.name() == tool && known.is_view());
        let applies =
            |name: &String| is_view || FILTERS.contains(&name.as_str()) || given.iter().any(|(own, _)| own == name);
        let parameters = self.with(given.clone()).into_iter().filter(|(name, _)| applies(name)).collect();
        query::deliver(query::parse(tool, &parameters)?.answer(self.profile)?)
    }

    fn settings(&self) -> String {
        let defaults =
            VIEW_OPTIONS.iter().map(|spec| (spec.name, spec.default)).chain(FILTERS.map(|name| (name, "all")));
        defaults
            .map(|(name, default)| format!("-{name:<27}{}\n", self.kept.get(name).map_or(default, String::as_str)))
            .collect()
    }
}

fn commands() -> impl Iterator<Item = (&'static str, &'static str)> {
    Tool::ALL.into_iter().map(|tool| (tool.name(), tool.about())).chain(OTHER_COMMANDS)
}

fn help() -> String {
    let options = VIEW_OPTIONS.iter().map(|spec| vec![format!("-{} {}", spec.name, spec.value), spec.help.into()]);
    let filters = [
        ("-host NAME", "Only what this host recorded"),
        ("-on NAME", "Only what ran on this host or task"),
        ("-rank N", "Only this worker"),
        ("-format FORMAT", "text or json"),
    ];
    format!(
        "{}\n{}\nExample: op -order_by micros -max_depth 5 -select micros,bytes\n",
        table::render(&["COMMAND", ""], commands().map(|(name, about)| vec![name.into(), about.into()])),
        table::render(&["OPTION", ""], options.chain(filters.map(|(name, about)| vec![name.into(), about.into()])))
    )
}
