//! A process that stands beside the job and reports the signals that it gets.
//!
//! A terminal signals a whole process group, and a scheduler may signal every process of a job. In both cases the job
//! has its own copy, and a second one from `run` could cut its checkpoint short. A signal does not say how it was
//! addressed, so `run` asks this witness: what reached the witness has reached the job too.

use std::{
    io::{self, Write},
    process::Stdio,
};

use futures::{Stream, StreamExt, stream};
use rustix::process::Signal;
use tokio::{io::AsyncReadExt, process::Command};

use super::signals::{self, FORWARDED};

/// Neither name nor command line has "fleetprof", so that `pkill fleetprof` counts as a signal to `run` alone.
const NAME: &str = "signal-witness";
/// No signal has this number.
const READY: u8 = 0;

/// Starts a witness, and gives the signals that it gets. It exits when the stream is dropped.
pub(super) async fn start() -> io::Result<impl Stream<Item = Signal>> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut witness = command.spawn()?;
    let mut reports = witness.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // Until it is ready, a signal would kill it.
    reports.read_u8().await?;
    Ok(stream::unfold((witness, reports), async |(witness, mut reports)| {
        let number = reports.read_u8().await.ok()?;
        Some((Signal::from_named_raw(number.into())?, (witness, reports)))
    }))
}

pub(crate) fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// The witness's own side: one byte on stdout for each signal, until stdin closes.
pub(crate) fn serve() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        let parent_gone = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
        let mut received = signals::listen(FORWARDED)?.take_until(parent_gone);
        report(READY)?;
        while let Some(signal) = received.next().await {
            report(signal.as_raw() as u8)?;
        }
        Ok(())
    })
}

fn report(byte: u8) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(&[byte])?;
    stdout.flush()
}
