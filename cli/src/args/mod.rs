//! The command line.

mod capture;
mod examples;
mod queries;

use std::path::PathBuf;

pub(crate) use capture::{CaptureArgs, TraceArgs};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use fleetprof_aggregator::ProfileSize;
use fleetprof_analysis::Tool;
pub(crate) use queries::{
    CollectivesArgs, DeriveArgs, DiagnoseArgs, DiffArgs, ExportArgs, Parameters, QueryArgs, SourceArgs, StepsArgs,
    TopArgs, UiArgs, ViewArgs, as_pairs,
};

use crate::settings::{Flags, GlobalFlags};

/// A profiler for multi-host training jobs.
#[derive(Parser)]
#[command(
    name = "fleetprof",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad usage, 3 a profile was written but part of it is missing, \
                  4 `diff --fail-above` found the step slower."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) global: GlobalFlags,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Diagnose a made-up job of eight GPUs, to see what fleetprof does
    Demo(DemoArgs),
    /// Run the cluster's server, which watches jobs, stores captures and serves the web UI
    Aggregator(Flags<fleetprof_aggregator::Settings>),
    /// Run a host's daemon, which sends its traces to the aggregator
    Agent(Flags<fleetprof_agent::Settings>),
    /// Run your job and profile it. Without an aggregator, this traces a few steps and prints the diagnosis
    Run(RunArgs),
    /// Profile a job that is already running. The job needs Python 3.14 or later
    Attach(AttachArgs),
    /// Be the agent of a worker under FLEETPROF_ATTACH, until stdin closes. The hook starts it
    #[command(hide = true)]
    StandIn(StandInArgs),
    /// Show the hosts, their attached workers and tracers, step times, alerts and open sessions
    Status(StatusArgs),
    /// Trace a running job on all its hosts, and print the diagnosis and the session's folder. With --aggregator A,B,
    /// each aggregator traces its own hosts
    Capture(CaptureArgs),
    /// List the aggregator's sessions
    Sessions(TableArgs),
    /// End a capture early, and keep the steps traced so far
    Stop(StopArgs),
    /// Copy a session's folder from the aggregator
    Fetch(FetchArgs),
    /// Make one profile from trace files, archives of them, saved profiles and session folders
    Merge(MergeArgs),
    #[command(about = Tool::Diagnose.about())]
    Diagnose(DiagnoseArgs),
    #[command(about = Tool::Steps.about())]
    Steps(StepsArgs),
    #[command(about = Tool::Collectives.about())]
    Collectives(CollectivesArgs),
    #[command(about = Tool::Diff.about())]
    Diff(DiffArgs),
    #[command(about = Tool::Hosts.about())]
    Hosts(QueryArgs),
    #[command(about = Tool::Top.about())]
    Top(TopArgs),
    #[command(about = Tool::Scope.about())]
    Scope(ViewArgs),
    #[command(about = Tool::Graph.about())]
    Graph(ViewArgs),
    #[command(about = Tool::Op.about())]
    Op(ViewArgs),
    #[command(about = Tool::Code.about())]
    Code(ViewArgs),
    #[command(about = Tool::Advise.about())]
    Advise(ViewArgs),
    /// Open a profile once and run many queries on it, typed at a prompt or piped in
    Shell(ViewArgs),
    /// Open sessions in the web UI
    Ui(UiArgs),
    /// Convert a profile for another viewer, such as Perfetto or pprof
    Export(ExportArgs),
    /// Write the steps and the collectives for SQL. `fleetprof.open` runs it
    #[command(hide = true)]
    Derive(DeriveArgs),
    /// Print the certificate of a server that uses --tls-from-token, so that other programs can trust it
    Authority,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub(crate) fn command() -> clap::Command {
    examples::added_to(Cli::command())
}

/// Exits on bad usage, and after help.
pub(crate) fn parse() -> Cli {
    let matches = command().try_get_matches_from(queries::respell(std::env::args_os()));
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        // It quotes the arguments, which may be file names that a shell has expanded.
        crate::output::aside(&error.to_string());
        std::process::exit(error.exit_code())
    })
}

#[derive(Args, Clone, Default)]
pub(crate) struct Remote {
    /// The aggregator's gRPC address, as HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub(crate) aggregator: Option<String>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) remote: Remote,
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<std::ffi::OsString>,
    #[command(flatten)]
    pub(crate) trace: TraceArgs,
}

#[derive(Args)]
pub(crate) struct AttachArgs {
    /// The process of each rank on this host
    #[arg(required = true, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub(crate) pids: Vec<i32>,
    #[command(flatten)]
    pub(crate) remote: Remote,
    #[command(flatten)]
    pub(crate) trace: TraceArgs,
}

#[derive(Args)]
pub(crate) struct StandInArgs {
    #[arg(long, value_name = "ADDR")]
    pub(crate) aggregator: String,
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: PathBuf,
    /// Print the alerts of this host's jobs
    #[arg(long)]
    pub(crate) alerts: bool,
}

#[derive(Args)]
pub(crate) struct DemoArgs {
    /// Keep the session in this new folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ListFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct ListArgs {
    #[command(flatten)]
    pub(crate) remote: Remote,
    #[arg(long, value_enum, default_value = "text")]
    pub(crate) format: ListFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum TableFormat {
    Text,
    Json,
    Csv,
}

#[derive(Args)]
pub(crate) struct TableArgs {
    #[command(flatten)]
    pub(crate) remote: Remote,
    #[arg(long, value_enum, default_value = "text")]
    pub(crate) format: TableFormat,
}

#[derive(Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    pub(crate) table: TableArgs,
    /// Refresh every second until interrupted. If stdout is not a terminal, print only when something changes
    #[arg(long)]
    pub(crate) watch: bool,
}

#[derive(Args)]
pub(crate) struct StopArgs {
    #[arg(value_name = "ID")]
    pub(crate) session_id: String,
    #[command(flatten)]
    pub(crate) list: ListArgs,
}

#[derive(Args)]
pub(crate) struct FetchArgs {
    #[arg(value_name = "ID")]
    pub(crate) session_id: String,
    /// The new session folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) remote: Remote,
}

#[derive(Args)]
pub(crate) struct MergeArgs {
    /// A file, a folder whose subfolders are hosts, a zip or tar archive, or HOST=PATH. The content tells the format, and
    /// a trace that is there twice counts once
    #[arg(required = true, value_name = "INPUT")]
    pub(crate) inputs: Vec<PathBuf>,
    /// How many ranks each host had, for traces that name a rank but no host
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) ranks_per_host: Option<u32>,
    /// The session folder to write. It must be new or empty
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) size: Flags<ProfileSize>,
}
