//! Removes a command's temporary files however it ends: by returning, by an error, or by SIGINT or SIGTERM.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    sync::{Mutex, MutexGuard, mpsc},
};

use anyhow::Context;
use fleetprof_common::lock;
use tokio::signal::unix::{SignalKind, signal};

/// On a signal, other threads are still writing while a folder is removed, so one try may not empty it.
const REMOVAL_TRIES: usize = 20;
/// Shells report death by a signal as this plus its number.
const SIGNAL_STATUS_BASE: i32 = 128;

type Action = Box<dyn FnOnce() + Send>;

/// Whoever holds this lock decides what becomes of the files.
static PENDING: Mutex<Pending> =
    Mutex::new(Pending { actions: BTreeMap::new(), next_id: 0, is_listening: false, exits_on_signal: true });

struct Pending {
    actions: BTreeMap<u64, Action>,
    next_id: u64,
    is_listening: bool,
    exits_on_signal: bool,
}

/// Runs its action when it is dropped, or before the process exits on a signal.
pub(crate) struct Cleanup(u64);

impl Cleanup {
    /// `make` returns something new and the action that removes it. A signal waits until both exist.
    pub(crate) fn after<T, A: FnOnce() + Send + 'static>(
        make: impl FnOnce() -> anyhow::Result<(T, A)>,
    ) -> anyhow::Result<(T, Self)> {
        let mut pending = lock(&PENDING);
        if !pending.is_listening {
            listen().context("cannot listen for signals")?;
            pending.is_listening = true;
        }
        let (made, action) = make()?;
        let id = pending.next_id;
        pending.next_id += 1;
        pending.actions.insert(id, Box::new(action));
        Ok((made, Self(id)))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let mut pending = lock(&PENDING);
        if let Some(action) = pending.actions.remove(&self.0) {
            action();
        }
    }
}

/// Signals wait until the result is dropped.
pub(crate) fn delay_signals() -> MutexGuard<'static, impl Sized> {
    lock(&PENDING)
}

/// For a command that has begun to listen for signals itself, and returns when one comes.
pub(crate) fn leave_signals_to_caller() {
    lock(&PENDING).exits_on_signal = false;
}

pub(crate) fn remove_folder(folder: &Path) {
    let _ = (0..REMOVAL_TRIES).any(|_| fs::remove_dir_all(folder).is_ok());
}

/// Returns once the handlers are in place. They get a thread of their own, since the caller may be in a runtime.
fn listen() -> io::Result<()> {
    let (ready, readiness) = mpsc::channel();
    std::thread::Builder::new().spawn(move || match wait_for_signal(|| drop(ready.send(Ok(())))) {
        Ok(received) => clean_up_and_exit(received),
        Err(error) => drop(ready.send(Err(error))),
    })?;
    readiness.recv().map_err(io::Error::other)?
}

fn wait_for_signal(is_listening: impl FnOnce()) -> io::Result<SignalKind> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        is_listening();
        tokio::select! {
            _ = interrupt.recv() => Ok(SignalKind::interrupt()),
            _ = terminate.recv() => Ok(SignalKind::terminate()),
        }
    })
}

fn clean_up_and_exit(received: SignalKind) {
    // The lock is held to the end, so the command cannot report the loss of its files as an error.
    let mut pending = lock(&PENDING);
    if pending.exits_on_signal {
        std::mem::take(&mut pending.actions).into_values().for_each(|action| action());
        std::process::exit(SIGNAL_STATUS_BASE + received.as_raw_value());
    }
}
