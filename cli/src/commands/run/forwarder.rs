//! Passes signals on to the job, so that it gets each one once, as it would without `run`.

use std::{io, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use procfs::process::Process;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::{Instant, sleep_until};

use super::{
    signals::{FORWARDED, Signals, listen},
    witness,
};

/// A signal to `run` and the same one to the witness count as one broadcast if they are at most this far apart.
pub(super) const BROADCAST_SPREAD: Duration = Duration::from_millis(200);

pub(super) struct Forwarder {
    received: Signals,
    witnessed: BoxStream<'static, Signal>,
    /// Ignored when `run` started, as under `nohup`. The job inherits that only while we have no handler for them.
    ignored: Vec<Signal>,
}

/// A signal that reached one of `run` and the witness, and may yet reach the other.
struct Unmatched {
    signal: Signal,
    until: Instant,
}

impl Forwarder {
    /// Call it just before the job starts.
    pub(super) async fn new() -> io::Result<Self> {
        // With no witness every signal is passed on, which is better than none.
        let witnessed = witness::start().await.map_or_else(|_| stream::empty().boxed(), StreamExt::boxed);
        let status = Process::myself().and_then(|process| process.status());
        let ignored_mask = status.map_or(0, |status| status.sigign);
        let is_ignored = |signal: &Signal| ignored_mask & (1 << (signal.as_raw() - 1)) != 0;
        let (ignored, handled): (Vec<_>, Vec<_>) = FORWARDED.into_iter().partition(is_ignored);
        Ok(Self { received: listen(handled)?, witnessed: witnessed.chain(stream::pending()).boxed(), ignored })
    }

    /// Never returns. Drop it as soon as the job has been waited for, since another process may then get its id.
    pub(super) async fn forward_to(&mut self, job: Pid) {
        // The job may install a handler for a signal that it inherited as ignored.
        self.received.extend(listen(self.ignored.drain(..)).into_iter().flatten());
        let mut received: Vec<Unmatched> = Vec::new();
        let mut witnessed: Vec<Unmatched> = Vec::new();
        loop {
            let due = received.first().map(|first| first.until);
            tokio::select! {
                biased;
                // A job that has left our process group does not get the group's signals.
                Some(signal) = self.witnessed.next() => if process_group(job) == process_group(getpid()) {
                    pair(signal, &mut witnessed, &mut received);
                },
                Some(signal) = self.received.next() => {
                    witnessed.retain(|unmatched| unmatched.until > Instant::now());
                    pair(signal, &mut received, &mut witnessed);
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let _ = kill_process(job, received.remove(0).signal);
                }
            }
            // Only the latest can still find a partner, and the list must not grow while `run` itself gets nothing.
            witnessed.drain(..witnessed.len().saturating_sub(FORWARDED.len()));
        }
    }

    /// The signals that arrive once the job has ended.
    pub(super) fn into_received(self) -> Signals {
        self.received
    }
}

/// Cancels `signal` against the same one on the other side, or else notes it on its own side.
fn pair(signal: Signal, own: &mut Vec<Unmatched>, other: &mut Vec<Unmatched>) {
    match other.iter().position(|unmatched| unmatched.signal == signal) {
        Some(index) => drop(other.remove(index)),
        None => own.push(Unmatched { signal, until: Instant::now() + BROADCAST_SPREAD }),
    }
}

fn process_group(process: Pid) -> Option<i32> {
    Some(Process::new(process.as_raw_pid()).ok()?.stat().ok()?.pgrp)
}
