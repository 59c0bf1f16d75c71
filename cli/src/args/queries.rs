//! The arguments of the commands that read a profile.

use std::{ffi::OsString, path::PathBuf};

use clap::{Arg, ArgMatches, Args, FromArgMatches};
use fleetprof_tfprof::OPTIONS as VIEW_OPTIONS;

use super::Remote;

/// A query's options by name, as the analysis crate and gRPC take them.
pub(crate) type Parameters = Vec<(String, String)>;

pub(crate) fn as_pairs(parameters: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()))
}

#[derive(Args, Default)]
pub(crate) struct SourceArgs {
    /// A session folder, a profile.pb, traces (a file, folder or archive), s3://BUCKET/PREFIX/ID, or with --aggregator
    /// a session id
    #[arg(conflicts_with_all = ["profile_path", "graph_path", "run_meta_path", "op_log_path"])]
    pub(crate) profile: Option<PathBuf>,
    /// More traces, which are merged with the first
    #[arg(value_name = "TRACES", conflicts_with = "aggregator")]
    pub(crate) more_inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) remote: Remote,
    /// The same as PROFILE, in tfprof's spelling
    #[arg(long, value_name = "PATH", conflicts_with_all = ["graph_path", "run_meta_path", "op_log_path"])]
    pub(crate) profile_path: Option<PathBuf>,
    /// A GraphDef, in place of PROFILE
    #[arg(long, value_name = "FILE")]
    pub(crate) graph_path: Option<PathBuf>,
    /// RunMetadata files, in place of PROFILE
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(crate) run_meta_path: Vec<PathBuf>,
    /// An OpLogProto, in place of PROFILE
    #[arg(long, value_name = "FILE")]
    pub(crate) op_log_path: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Only what this host recorded (repeatable)
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Only what ran on this host, or on this task, such as ps-0 (repeatable)
    #[arg(long, value_name = "NAME")]
    on: Vec<String>,
    /// Only the worker of this rank (repeatable)
    #[arg(long, value_name = "N")]
    rank: Vec<String>,
}

impl FilterArgs {
    pub(crate) fn parameters(&self) -> Parameters {
        let lists = [("host", &self.host), ("on", &self.on), ("rank", &self.rank)];
        lists
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(key, names)| (key.into(), names.join(",")))
            .collect()
    }
}

#[derive(Args)]
pub(crate) struct QueryArgs {
    #[command(flatten)]
    pub(crate) source: SourceArgs,
    #[command(flatten)]
    pub(crate) filter: FilterArgs,
    /// text, json or csv; for tfprof's views also proto, which is tfprof's own message
    #[arg(long, default_value = "text")]
    pub(crate) format: String,
}

impl QueryArgs {
    pub(crate) fn parameters(&self) -> Parameters {
        let mut parameters = self.filter.parameters();
        parameters.push(("format".into(), self.format.clone()));
        parameters
    }
}

#[derive(Args)]
pub(crate) struct TopArgs {
    #[command(flatten)]
    pub(crate) query: QueryArgs,
    /// Sum device time by op, module or category, and show flops and their share of the device's peak
    #[arg(long, value_name = "WHAT")]
    pub(crate) by: Option<String>,
    /// How many ops to show; 0 for all
    #[arg(long, value_name = "N", default_value = "20")]
    pub(crate) limit: usize,
}

#[derive(Args)]
pub(crate) struct DiagnoseArgs {
    #[command(flatten)]
    pub(crate) query: QueryArgs,
    /// Also write the answer as one self-contained HTML file, to attach to a ticket
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct UiArgs {
    /// Session folders, folders of them, trace files, or with --aggregator session ids [default: the repository root]
    #[arg(value_name = "PROFILE")]
    pub(crate) profiles: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) remote: Remote,
    /// Where to listen. Port 0 picks a free one [default: 127.0.0.1:7422, or a free port]
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<String>,
    /// Allow listening beyond loopback without a token. Anyone who can reach the address can then read the sessions
    #[arg(long)]
    pub(crate) insecure: bool,
}

#[derive(Args)]
pub(crate) struct StepsArgs {
    #[command(flatten)]
    pub(crate) query: QueryArgs,
    /// Show a row for every step instead of each worker's mean. JSON always has every step
    #[arg(long)]
    pub(crate) each_step: bool,
}

#[derive(Args)]
pub(crate) struct CollectivesArgs {
    #[command(flatten)]
    pub(crate) query: QueryArgs,
    /// How many lines to show; 0 for every group on its own. JSON always has them all
    #[arg(long, value_name = "N", default_value = "20")]
    pub(crate) limit: usize,
}

#[derive(Args)]
pub(crate) struct DiffArgs {
    /// A session folder, traces (a file, folder or archive), or with --aggregator a session id
    pub(crate) before: PathBuf,
    /// The profile to compare with it, given in the same way
    pub(crate) after: PathBuf,
    #[command(flatten)]
    pub(crate) remote: Remote,
    #[command(flatten)]
    pub(crate) filter: FilterArgs,
    /// How many ops to show; 0 for all
    #[arg(long, value_name = "N", default_value = "10")]
    pub(crate) limit: usize,
    /// text, json or csv
    #[arg(long, default_value = "text")]
    pub(crate) format: String,
    /// Exit with status 4 if the step became slower by more than this, and noise cannot explain it
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    pub(crate) fail_above: Option<f64>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|percent| (0.0..f64::INFINITY).contains(percent)).ok_or("give a number of 0 or more, such as 5")
}

#[derive(Args)]
pub(crate) struct DeriveArgs {
    /// A session folder
    pub(crate) profile: PathBuf,
    /// A folder that exists
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
}

#[derive(Args)]
pub(crate) struct ExportArgs {
    #[command(flatten)]
    pub(crate) source: SourceArgs,
    /// perfetto or chrome (a timeline), pprof, or tfprof (a ProfileProto)
    #[arg(long, value_name = "FORMAT")]
    pub(crate) to: String,
    #[arg(long, value_name = "FILE")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) filter: FilterArgs,
    /// Only this step
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) step: Option<i64>,
    /// The value that pprof gets: a kind of time or bytes, params or float_ops [default: micros]
    #[arg(long, value_name = "COLUMN")]
    pub(crate) select: Option<String>,
}

#[derive(Args)]
pub(crate) struct ViewArgs {
    #[command(flatten)]
    pub(crate) query: QueryArgs,
    #[command(flatten)]
    pub(crate) options: ViewOptions,
}

/// The tfprof options that were given, by tfprof's names. The tfprof crate knows and checks them.
pub(crate) struct ViewOptions(pub(crate) Parameters);

impl FromArgMatches for ViewOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            VIEW_OPTIONS
                .iter()
                .filter_map(|spec| Some((spec.name.into(), matches.get_one::<String>(spec.name)?.clone())))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl Args for ViewOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args_override_self(true).args(VIEW_OPTIONS.iter().map(|spec| {
            let default = if spec.default.is_empty() { String::new() } else { format!(" [default: {}]", spec.default) };
            let arg = Arg::new(spec.name)
                .long(spec.name.replace('_', "-"))
                .value_name(spec.value)
                .allow_negative_numbers(true);
            let arg = arg
                .help(format!("{}{default}", spec.help))
                .help_heading("tfprof's options (its spelling, as in -max_depth 4, works too)");
            if spec.value == "BOOL" { arg.num_args(0..=1).default_missing_value("true") } else { arg }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// Rewrites tfprof's `-max_depth` and `--max_depth` as `--max-depth`. We have no one-letter flags to confuse them with.
pub(crate) fn respell(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut flags_ended = false;
    let respelt = |argument: OsString| {
        flags_ended |= argument == "--";
        let Some(flag) = argument.to_str().filter(|_| !flags_ended).and_then(|text| text.strip_prefix('-')) else {
            return argument;
        };
        let flag = flag.strip_prefix('-').unwrap_or(flag);
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        let is_name = name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte));
        if is_name { format!("--{}{value}", name.replace('_', "-")).into() } else { argument }
    };
    arguments.map(respelt).collect()
}
