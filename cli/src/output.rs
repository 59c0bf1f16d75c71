//! Results to stdout; progress, caveats and errors to stderr; and the folders that commands fill.

use std::{
    fs,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::bail;
use fleetprof_analysis::QueryError;
use fleetprof_common::{
    Error,
    terminal::{printable, printable_document},
};
use indicatif::{ProgressBar, ProgressStyle};

pub(crate) enum Outcome {
    Whole,
    /// A profile was written, but part of it is missing.
    Partial,
    /// The exit status of the job that was run.
    Status(u8),
}

/// The command cannot work as it was typed, whatever the data.
#[derive(Debug)]
pub(crate) struct UsageError(pub(crate) String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Text or JSON. Whatever a name holds, no control or bidirectional character but line breaks and tabs gets through.
pub(crate) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    write_to_stdout(printable_document(&String::from_utf8_lossy(text.as_ref())).as_bytes())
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
    if error.is::<UsageError>() || matches!(error.downcast_ref(), Some(QueryError::Usage(_))) {
        message.lines().for_each(|fault| tell("error", fault));
    } else {
        tell("error", &message);
    }
}

pub(crate) fn caveats<'a>(sentences: impl IntoIterator<Item = &'a String>) {
    sentences.into_iter().for_each(|sentence| tell("caveat", sentence));
}

/// A spinner on a terminal, and a line every few seconds in a log.
pub(crate) struct Progress {
    bar: ProgressBar,
    last_line: (Instant, String),
}

impl Progress {
    pub(crate) fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        if let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}") {
            bar.set_style(style);
        }
        if io::stderr().is_terminal() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar, last_line: (Instant::now(), String::new()) }
    }

    pub(crate) fn set(&mut self, message: String) {
        let pause = Duration::from_secs(if message == self.last_line.1 { 30 } else { 2 });
        if self.bar.is_hidden() && self.last_line.0.elapsed() > pause {
            self.last_line = (Instant::now(), message.clone());
            tell("progress", &message);
        }
        self.bar.set_message(printable(&message).into_owned());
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
