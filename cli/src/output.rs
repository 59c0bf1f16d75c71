//! Results to stdout; progress, caveats and errors to stderr; and the folders that commands fill.

use std::{
    fmt::Display,
    fs,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::bail;
use fleetprof_agent::AgentError;
use fleetprof_aggregator::AggregatorError;
use fleetprof_analysis::{QueryError, render};
use fleetprof_common::terminal::{printable, printable_document};
use fleetprof_files::{BadSettings, Error};
use indicatif::{ProgressBar, ProgressStyle};

pub(crate) enum Outcome {
    Whole,
    /// A profile was written, but part of it is missing.
    Partial,
    /// `diff --fail-above` found the step too much slower.
    Slower,
    /// The exit status of the job that was run.
    Status(u8),
}

/// The command cannot work as it was typed, whatever the data.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// Whether the fault lies in the command line or the settings, which has an exit status of its own.
pub(crate) fn is_usage(error: &anyhow::Error) -> bool {
    error.is::<UsageError>()
        || error.is::<BadSettings>()
        || error.downcast_ref().is_some_and(QueryError::is_usage)
        || matches!(error.downcast_ref(), Some(AgentError::Settings(_)))
        || matches!(error.downcast_ref(), Some(AggregatorError::Settings(_)))
}

/// Text or JSON. Whatever a name holds, no control or bidirectional character but line breaks and tabs gets through.
pub(crate) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    write_to_stdout(printable_document(&String::from_utf8_lossy(text.as_ref())).as_bytes())
}

/// An answer as one line of JSON.
pub(crate) fn print_json(answer: &impl serde::Serialize) -> anyhow::Result<()> {
    print(render::json(answer))
}

/// A path on a line of its own.
pub(crate) fn print_path(path: &Path) -> anyhow::Result<()> {
    print(format!("{}\n", printable(&path.to_string_lossy())))
}

/// Bytes that cannot be escaped, and are therefore kept from a terminal.
pub(crate) fn print_binary(bytes: &[u8]) -> anyhow::Result<()> {
    if io::stdout().is_terminal() {
        bail!(UsageError("this answer is binary, and is not shown in a terminal. Redirect it with > FILE".into()));
    }
    write_to_stdout(bytes)
}

/// A reader that has had enough, as `head` has, is no error.
fn write_to_stdout(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write to stdout: {error}"),
        _ => Ok(()),
    }
}

/// Several lines for the user, which scripts that read stdout must not get.
pub(crate) fn aside(text: &str) {
    let _ = io::stderr().write_all(printable_document(text).as_bytes());
}

pub(crate) fn tell(label: &str, sentence: &str) {
    let _ = writeln!(io::stderr(), "{label}: {}", printable(sentence));
}

/// Only bad usage is a list of faults, one to a line. In any other error, a line break comes from a name.
pub(crate) fn error(error: &anyhow::Error) {
    let message = error.to_string();
    if is_usage(error) {
        message.lines().for_each(|fault| tell("error", fault));
    } else {
        tell("error", &message);
    }
}

pub(crate) fn caveats(caveats: impl IntoIterator<Item: Display>) {
    caveats.into_iter().for_each(|caveat| tell("caveat", &caveat.to_string()));
}

/// A spinner on a terminal, and a line every few seconds in a log.
pub(crate) struct Progress {
    bar: ProgressBar,
    last_logged: String,
    last_logged_at: Instant,
}

impl Progress {
    const SPINNER_PERIOD: Duration = Duration::from_millis(100);
    /// The least time before the log gets a new message, and before it gets the same one again.
    const LOG_PAUSE: Duration = Duration::from_secs(2);
    const LOG_REPEAT_PAUSE: Duration = Duration::from_secs(30);

    pub(crate) fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        if let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}") {
            bar.set_style(style);
        }
        if io::stderr().is_terminal() {
            bar.enable_steady_tick(Self::SPINNER_PERIOD);
        }
        Self { bar, last_logged: String::new(), last_logged_at: Instant::now() }
    }

    pub(crate) fn set(&mut self, message: String) {
        self.bar.set_message(printable(&message).into_owned());
        let pause = if message == self.last_logged { Self::LOG_REPEAT_PAUSE } else { Self::LOG_PAUSE };
        if self.bar.is_hidden() && self.last_logged_at.elapsed() > pause {
            tell("progress", &message);
            self.last_logged = message;
            self.last_logged_at = Instant::now();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// A new or empty folder that is emptied again unless it is kept, so that a failed command can simply be run again.
pub(crate) struct NewFolder {
    path: Option<PathBuf>,
    existed: bool,
}

impl NewFolder {
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        let existed = path.exists();
        if existed && fs::read_dir(path).map_or(true, |mut entries| entries.next().is_some()) {
            bail!("{} exists and is not an empty folder. Give --out a new path, or remove it first", path.display());
        }
        fs::create_dir_all(path).map_err(Error::writing(path))?;
        Ok(Self { path: Some(path.into()), existed })
    }

    pub(crate) fn keep(mut self) {
        self.path = None;
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        let Some(path) = &self.path else { return };
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
        if !self.existed {
            let _ = fs::remove_dir(path);
        }
    }
}
