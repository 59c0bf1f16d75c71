//! The `fleetprof` command: arguments and printing.

mod args;
mod client;
mod commands;
mod output;
mod settings;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use output::{Outcome, UsageError};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match run(Cli::parse_from(args::respell(std::env::args_os()))) {
        Ok(Outcome::Whole) => ExitCode::SUCCESS,
        Ok(Outcome::Partial) => ExitCode::from(3),
        Err(error) => {
            error.to_string().lines().for_each(|line| output::tell("error", line));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

fn run(Cli { config, threads, command }: Cli) -> anyhow::Result<Outcome> {
    let settings = settings::Settings::load(config.as_deref())?;
    if let Some(threads) = threads.or(settings.threads) {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get().into()).build_global()?;
    }
    match command {
        Command::Demo(args) => block_on(commands::demo::run(args)),
        Command::Aggregator(args) => block_on(commands::serve::aggregator(args, settings)),
        Command::Agent(args) => block_on(commands::serve::agent(args, settings)),
        Command::Status(args) => block_on(commands::status::status(args, &settings)),
        Command::Sessions(args) => block_on(commands::status::sessions(args, &settings)),
        Command::Capture(args) => block_on(commands::capture::capture(args, &settings)),
        Command::Stop(args) => block_on(commands::capture::stop(args, &settings)),
        Command::Fetch(args) => block_on(commands::fetch::run(args, &settings)),
        Command::Merge(args) => commands::merge::run(args, &settings),
        Command::Hosts(args) => commands::query::run("hosts", args, Vec::new(), &settings),
        Command::Scope(args) => commands::query::run("scope", args.query, args.options.0, &settings),
        Command::Op(args) => commands::query::run("op", args.query, args.options.0, &settings),
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
