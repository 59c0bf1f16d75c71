//! The arguments that say what to trace.

use std::path::PathBuf;

use clap::Args;
use fleetprof_common::Plan;

use super::ListArgs;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("length").args(["duration_ms", "steps", "start_step"]).multiple(true))]
pub(crate) struct CaptureArgs {
    #[command(flatten)]
    pub(crate) list: ListArgs,
    /// How long to trace; 0 traces until stopped [default: 2000]
    #[arg(long, value_name = "N", conflicts_with = "steps")]
    pub(crate) duration_ms: Option<u64>,
    /// Trace this many steps of each worker
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) steps: Option<u64>,
    /// Wait this long, and then start on all hosts at once
    #[arg(long, value_name = "N", default_value = "0", conflicts_with = "start_step")]
    pub(crate) delay_ms: u64,
    /// Start when each worker reaches this step
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    pub(crate) start_step: Option<i64>,
    /// End the session this long from now, and keep what it has; 0 waits until stopped [default: none when counting
    /// steps, else the delay + the greater of 60 s and twice the duration]
    #[arg(long, value_name = "N")]
    pub(crate) max_session_duration_ms: Option<u64>,
    /// When counting steps, end the session once the next has been overdue for this long [default: 60000, or none with
    /// --max-session-duration-ms]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) step_timeout_ms: Option<u64>,
    /// Do not fail if the job has not started yet. Wait for its workers
    #[arg(long, requires = "length")]
    pub(crate) wait: bool,
    /// The session's name [default: the time, in UTC]
    #[arg(long, value_name = "ID")]
    pub(crate) session_id: Option<String>,
    /// Trace only this job. You need this when the hosts run several jobs
    #[arg(long)]
    pub(crate) job: Option<String>,
    /// Trace only these hosts [default: every agent]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(crate) hosts: Vec<String>,
    /// Trace the host of this HOST:PORT (repeatable)
    #[arg(long, value_name = "ADDR")]
    pub(crate) service_address: Vec<String>,
    #[command(flatten)]
    pub(crate) levels: Levels,
    /// Print the session's id and return at once
    #[arg(long)]
    pub(crate) detach: bool,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Levels {
    /// Give 0 to leave the frameworks' ops untraced
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(0..=3))]
    host_tracer_level: u32,
    /// Give 0 to turn off GPU tracing and GPU counters
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(0..=1))]
    device_tracer_level: u32,
    /// Give 1 to record Python calls too, where the framework can
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u32).range(0..=1))]
    python_tracer_level: u32,
}

impl Levels {
    /// A plan that asks for nothing else.
    pub(crate) fn plan(self) -> Plan {
        Plan {
            host_level: self.host_tracer_level,
            device_level: self.device_tracer_level,
            python_level: self.python_tracer_level,
            ..Plan::default()
        }
    }
}

/// What `run` and `attach` trace when they have no aggregator.
#[derive(Args, Clone)]
#[command(next_help_heading = "With no aggregator")]
pub(crate) struct TraceArgs {
    /// Keep the session in this new folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Trace this many steps of each worker [default: 8, or up to 32 if long steps come that far apart]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) steps: Option<u64>,
    /// Trace from this step, even if it is not typical [default: 2, and again later if need be]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    pub(crate) start_step: Option<i64>,
    /// Trace for this long instead of a number of steps
    #[arg(long, value_name = "N", conflicts_with = "steps")]
    pub(crate) duration_ms: Option<u64>,
    /// Stop a profiler that has run for this long, and keep its steps [default: 300000, or the duration if longer]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) max_trace_ms: Option<u64>,
    #[command(flatten)]
    pub(crate) levels: Levels,
}

impl TraceArgs {
    /// Whether any of them was given.
    pub(crate) fn are_given(&self) -> bool {
        let numbers = [self.steps, self.duration_ms, self.max_trace_ms];
        self.out.is_some()
            || self.start_step.is_some()
            || numbers.iter().any(Option::is_some)
            || self.levels.plan() != Plan::default()
    }
}
