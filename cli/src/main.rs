//! The `fleetprof` command: arguments and printing.

mod args;
mod cleanup;
mod client;
mod commands;
mod offline;
mod output;
mod privacy;
mod runtime;
mod scratch;
mod settings;
mod source;

use std::process::ExitCode;

use args::{Cli, Command};
use fleetprof_analysis::Tool;
use output::Outcome;
use runtime::block_on;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if commands::run::witness::is_this_process() {
        return commands::run::witness::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    match run(args::parse()) {
        Ok(Outcome::Whole) => ExitCode::SUCCESS,
        Ok(Outcome::Status(status)) => ExitCode::from(status),
        Ok(Outcome::Partial) => ExitCode::from(3),
        Ok(Outcome::Slower) => ExitCode::from(4),
        Err(error) => {
            output::error(&error);
            ExitCode::from(if output::is_usage(&error) { 2 } else { 1 })
        }
    }
}

fn run(Cli { global, command }: Cli) -> anyhow::Result<Outcome> {
    let settings = settings::Settings::load(&global)?;
    privacy::set(settings.general.umask);
    settings.device_peaks.clone().install();
    if let Some(threads) = settings.general.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get().into()).build_global()?;
    }
    let view = |tool, args: args::ViewArgs| commands::query::run(tool, args.query, args.options.0, &settings);
    match command {
        Command::Demo(args) => block_on(commands::demo::run(args)),
        Command::Aggregator(flags) => block_on(commands::serve::aggregator(flags.over(settings.aggregator)?)),
        Command::Agent(flags) => block_on(commands::serve::agent(flags.over(settings.agent)?)),
        Command::Run(args) => block_on(commands::run::run(args, settings)),
        Command::Attach(args) => block_on(commands::run::attach(args, settings)),
        Command::StandIn(args) => block_on(commands::run::stand_in(args, settings)),
        Command::Top(args) => {
            let mut options = vec![("limit".into(), args.limit.to_string())];
            options.extend(args.by.map(|by| ("by".into(), by)));
            commands::query::run(Tool::Top, args.query, options, &settings)
        }
        Command::Status(args) => block_on(commands::status::status(args, &settings)),
        Command::Sessions(args) => block_on(commands::status::sessions(args, &settings)),
        Command::Capture(args) => block_on(commands::capture::capture(args, &settings)),
        Command::Stop(args) => block_on(commands::capture::stop(args, &settings)),
        Command::Fetch(args) => block_on(commands::fetch::run(args, &settings)),
        Command::Merge(args) => commands::merge::run(args, &settings),
        Command::Diagnose(args) => commands::query::diagnose(args, &settings),
        Command::Ui(args) => block_on(commands::ui::run(args, settings)),
        Command::Steps(args) => commands::query::run(
            Tool::Steps,
            args.query,
            vec![("each_step".into(), args.each_step.to_string())],
            &settings,
        ),
        Command::Collectives(args) => {
            let options = vec![("limit".into(), args.limit.to_string())];
            commands::query::run(Tool::Collectives, args.query, options, &settings)
        }
        Command::Diff(args) => commands::query::diff(args, &settings),
        Command::Hosts(args) => commands::query::run(Tool::Hosts, args, Vec::new(), &settings),
        Command::Scope(args) => view(Tool::Scope, args),
        Command::Graph(args) => view(Tool::Graph, args),
        Command::Op(args) => view(Tool::Op, args),
        Command::Code(args) => view(Tool::Code, args),
        Command::Advise(args) => view(Tool::Advise, args),
        Command::Shell(args) => commands::shell::run(args, &settings),
        Command::Derive(args) => commands::query::derive(args),
        Command::Authority => commands::authority::run(&settings),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "fleetprof", &mut script);
            output::print(script).map(|()| Outcome::Whole)
        }
        Command::Export(args) => commands::export::run(args, &settings),
    }
}
