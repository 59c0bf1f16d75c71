//! `shell`: the `tfprof>` prompt.

mod completion;
mod syntax;

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, IsTerminal},
    ops::ControlFlow,
};

use anyhow::bail;
use completion::Completion;
use fleetprof_analysis::{Tool, check_view_options};
use fleetprof_common::phrase;
use fleetprof_files::as_utf8;
use fleetprof_store::Profile;
use fleetprof_tfprof::OPTIONS;
use rustyline::{CompletionType, Config, Editor, error::ReadlineError};
use syntax::{COMMON_OPTIONS, FILTERS, commands, help, options, words};

use super::query;
use crate::{
    args::{Parameters, ViewArgs, as_pairs},
    output::{self, Outcome},
    settings::Settings,
};

struct Shell<'a> {
    profile: &'a Profile,
    /// The options that `set`, `host` and the command line have given.
    kept: BTreeMap<String, String>,
}

pub(crate) fn run(args: ViewArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let parameters = [args.query.parameters(), args.options.0].concat();
    query::parse(Tool::Scope, &parameters)?;
    let opened = args.query.source.open(settings)?;
    let mut shell = Shell { profile: &opened.profile, kept: BTreeMap::new() };
    shell.keep(parameters)?;
    if io::stdin().is_terminal() { shell.prompt() } else { shell.read_pipe() }.map(|()| Outcome::Whole)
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
            if self.obey(&line).inspect_err(output::error).is_ok_and(|next| next.is_break()) {
                return Ok(());
            }
        }
    }

    /// A bad line does not stop the later ones, but fails the whole at the end.
    fn read_pipe(&mut self) -> anyhow::Result<()> {
        let mut failed = Vec::new();
        for (line, number) in BufReader::new(as_utf8(io::stdin())).split(b'\n').zip(1..) {
            match self.obey(&String::from_utf8_lossy(&line?)).inspect_err(output::error) {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(_) => failed.push(number),
            }
        }
        if !failed.is_empty() {
            bail!("{} failed, on line {}", phrase::count(failed.len(), "command"), phrase::ranges(&failed));
        }
        Ok(())
    }

    /// Breaks once the user leaves.
    fn obey(&mut self, line: &str) -> anyhow::Result<ControlFlow<()>> {
        let words = if line.trim_start().starts_with('#') { Vec::new() } else { words(line)? };
        let Some((command, rest)) = words.split_first() else { return Ok(ControlFlow::Continue(())) };
        match command.as_str() {
            "exit" | "quit" => return Ok(ControlFlow::Break(())),
            "help" => output::print(help())?,
            "set" if rest.is_empty() => output::print(self.settings())?,
            "set" => self.keep(options(rest)?)?,
            "host" if rest.is_empty() => self.ask(Tool::Hosts, Parameters::new())?,
            "host" => self.keep(vec![("host".into(), rest.join(","))])?,
            name => match Tool::ALL.into_iter().find(|tool| tool.name() == name) {
                Some(tool) => self.ask(tool, options(rest)?)?,
                None => {
                    let known: Vec<&str> = commands().map(|command| command.name).collect();
                    bail!("there is no command '{name}'. Use one of {}", known.join(", "));
                }
            },
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The kept options with `given` laid over them. A filter that is empty or `all` is taken away.
    fn with(&self, given: Parameters) -> BTreeMap<String, String> {
        let is_host = |name: &str| self.profile.summary.hosts.iter().any(|host| host.name == name);
        let picks_all = |value: &str| value.is_empty() || (value == "all" && !is_host(value));
        let mut all = self.kept.clone();
        all.extend(given);
        all.retain(|name, value| !(FILTERS.contains(&name.as_str()) && picks_all(value)));
        all
    }

    /// Keeps nothing if any of it is wrong.
    fn keep(&mut self, given: Parameters) -> anyhow::Result<()> {
        let all = self.with(given);
        let (filters, others): (Parameters, Parameters) =
            all.clone().into_iter().partition(|(name, _)| FILTERS.contains(&name.as_str()));
        check_view_options(as_pairs(&others))?;
        // The cheapest query that refuses a filter for a host or rank that is not there.
        query::parse(Tool::Hosts, &filters)?.answer(self.profile)?;
        self.kept = all;
        Ok(())
    }

    /// Of the kept options, a tool gets only those that it takes.
    fn ask(&self, tool: Tool, given: Parameters) -> anyhow::Result<()> {
        let is_given = |name: &str| given.iter().any(|(own, _)| own == name);
        let applies = |name: &str| tool.is_view() || COMMON_OPTIONS.contains(&name) || is_given(name);
        let parameters = self.with(given.clone()).into_iter().filter(|(name, _)| applies(name)).collect();
        query::deliver(query::parse(tool, &parameters)?.answer(self.profile)?)
    }

    fn settings(&self) -> String {
        let view_defaults = OPTIONS.iter().map(|spec| (spec.name, spec.default));
        let defaults = view_defaults.chain(COMMON_OPTIONS.map(|name| (name, "all")));
        let line = |(name, default)| format!("-{name:<27}{}\n", self.kept.get(name).map_or(default, String::as_str));
        defaults.map(line).collect()
    }
}
