//! The command line.

mod access;
mod capture;
mod examples;
mod queries;

use std::{
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
};

pub(crate) use access::AccessArgs;
pub(crate) use capture::CaptureArgs;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use fleetprof_analysis::Tool;
pub(crate) use queries::{
    DiagnoseArgs, DiffArgs, ExportArgs, Parameters, QueryArgs, SourceArgs, StepsArgs, TopArgs, UiArgs, ViewArgs,
};

/// A profiler for multi-host training jobs.
#[derive(Parser)]
#[command(
    name = "fleetprof",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad usage, 3 a profile was written but part of it is missing."
)]
pub(crate) struct Cli {
    /// A TOML file of settings. FLEETPROF_* variables override it, and flags override those
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    pub(crate) config: Option<PathBuf>,
    /// Threads for merging and queries [default: one for each core]
    #[arg(long, global = true, value_name = "N", display_order = 901)]
    pub(crate) threads: Option<NonZeroU16>,
    #[command(flatten)]
    pub(crate) access: AccessArgs,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run an aggregator, several agents and one session on this machine, with made-up data
    Demo(DemoArgs),
    /// Run sessions over the agents, store their profiles and answer queries
    Aggregator(AggregatorArgs),
    /// Trace this host for an aggregator
    Agent(AgentArgs),
    /// Run a job with the hooks loaded. With no aggregator, capture a few steps and print the diagnosis
    Run(RunArgs),
    /// Show the hosts, their attached workers and tracers, step times, alerts and open sessions
    Status(StatusArgs),
    /// Run one session, and print its diagnosis and folder. With --aggregator A,B each takes its share of the hosts
    Capture(CaptureArgs),
    /// List the aggregator's sessions
    Sessions(ListArgs),
    /// End a session early, and keep what it holds
    Stop(StopArgs),
    /// Copy a session's folder from the aggregator
    Fetch(FetchArgs),
    /// Make one profile from trace files, archives of them, saved profiles and session folders
    Merge(MergeArgs),
    #[command(about = Tool::Diagnose.about())]
    Diagnose(DiagnoseArgs),
    #[command(about = Tool::Steps.about())]
    Steps(StepsArgs),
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
    /// Ask many questions of one profile at the tfprof> prompt, or from a pipe
    Shell(ViewArgs),
    /// Look at sessions in a browser
    Ui(UiArgs),
    /// Write a profile, or some hosts of it, for another viewer
    Export(ExportArgs),
    /// Print the certificate that other programs need to trust a server with --tls-from-token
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
    /// Without an aggregator, keep the session in this new folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub(crate) struct DemoArgs {
    /// Keep the session in this new folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct AggregatorArgs {
    /// The gRPC address; port 0 picks a free one [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// The HTTP address [default: the port after the gRPC one]
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<String>,
    /// Where sessions are stored: a folder, or s3://BUCKET/PREFIX [default: fleetprof-sessions]
    #[arg(long, value_name = "DIR")]
    pub(crate) repository_root: Option<PathBuf>,
    /// With a bucket, holds journals, sessions that await upload, and the cache [default: fleetprof-work]
    #[arg(long, value_name = "DIR")]
    pub(crate) work_dir: Option<PathBuf>,
    /// The most that copies of the bucket's sessions take there [default: 10240]
    #[arg(long, value_name = "MB")]
    pub(crate) cache_mb: Option<u64>,
    /// Where no AWS_* variable gives credentials, ask this machine's metadata service
    #[arg(long)]
    pub(crate) s3_instance_credentials: bool,
    /// Remove sessions that were stored longer ago than this [default: never]
    #[arg(long, value_name = "DAYS")]
    pub(crate) retention_days: Option<f64>,
    /// Remove the oldest sessions while all together are larger than this [default: never]
    #[arg(long, value_name = "GB")]
    pub(crate) retention_gb: Option<f64>,
    /// Allow addresses other than loopback with no token
    #[arg(long)]
    pub(crate) insecure: bool,
    /// A further address, with no token or TLS, on which TensorFlow's and JAX's own clients may capture
    #[arg(long, value_name = "ADDR")]
    pub(crate) stock_listen: Option<String>,
    /// Raise an alert when a job has begun no step for this long, and for five of its usual steps [default: 8]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) hang_after_s: Option<NonZeroU32>,
    /// Capture and diagnose a job when its step time rises or a worker is slow
    #[arg(long)]
    pub(crate) auto_capture: bool,
    /// The least time between two such captures of one job [default: 600]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) auto_capture_interval_s: Option<u32>,
    /// Refuse agents past this many [default: 16384]
    #[arg(long, value_name = "N")]
    pub(crate) max_hosts: Option<std::num::NonZeroUsize>,
    /// Refuse a host's workers past this many [default: 2048]
    #[arg(long, value_name = "N")]
    pub(crate) max_workers_per_host: Option<std::num::NonZeroUsize>,
    /// Refuse captures while this many are open [default: 256]
    #[arg(long, value_name = "N")]
    pub(crate) max_open_sessions: Option<std::num::NonZeroUsize>,
    /// The only hosts, IPs and ranges whose profiler servers it dials [default: loopback, or any if it listens only there]
    #[arg(long, value_name = "A,B")]
    pub(crate) dial_allow: Option<String>,
    #[command(flatten)]
    pub(crate) size: ProfileSize,
}

#[derive(Args)]
pub(crate) struct ProfileSize {
    /// Past this size, profile.pb holds fewer steps than the folder's tables [default: 256]
    #[arg(long, value_name = "MB")]
    pub(crate) max_profile_mb: Option<u64>,
}

#[derive(Args)]
pub(crate) struct AgentArgs {
    #[command(flatten)]
    pub(crate) remote: Remote,
    /// This host's name in profiles [default: the machine's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) host_name: Option<String>,
    /// Holds the spool and the socket that training processes attach to [default: under /tmp/fleetprof-UID]
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// In each session, send the trace files in this folder that no session has had yet
    #[arg(long, value_name = "DIR")]
    pub(crate) watch: Option<PathBuf>,
    /// Trace the TensorFlow or JAX profiler server at this HOST:PORT (repeatable)
    #[arg(long, value_name = "ADDR")]
    pub(crate) profiler_service: Vec<String>,
    /// The most that may wait on disk for the aggregator [default: 1024]
    #[arg(long, value_name = "MB")]
    pub(crate) spool_mb: Option<u64>,
    /// Dial the ports that a session names only if this list holds localhost [default: loopback]
    #[arg(long, value_name = "A,B")]
    pub(crate) dial_allow: Option<String>,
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

#[derive(Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    pub(crate) list: ListArgs,
    /// Refresh every second until interrupted. Where stdout is no terminal, print only when something changes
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
    /// A file, a folder whose subfolders are hosts, a zip or tar archive, or HOST=PATH. Formats are told by content, and
    /// a trace that is there twice counts once
    #[arg(required = true, value_name = "INPUT")]
    pub(crate) inputs: Vec<PathBuf>,
    /// Group the traces that name only a rank into hosts of this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) ranks_per_host: Option<u32>,
    /// The session folder to write. It must be new or empty
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) size: ProfileSize,
}
