//! The user's command, as a child process.

use std::{ffi::OsString, os::unix::process::ExitStatusExt, path::Path, process::ExitStatus};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use rustix::process::{Pid, Signal};
use tokio::process::Command;

use super::{
    forwarder::{BROADCAST_SPREAD, Forwarder},
    hooks::Environment,
    signals::Signals,
};

/// A shell's status for a process that a signal ended is this plus the signal's number.
const SIGNALLED: i32 = 128;

/// Programs that may start the job's processes on other nodes.
const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "deepspeed"];

pub(super) struct Job {
    command: Vec<OsString>,
}

pub(super) struct EndedJob {
    /// As a shell would give it.
    pub(super) status: u8,
    signals: Signals,
}

impl Job {
    pub(super) fn new(command: Vec<OsString>) -> Self {
        Self { command }
    }

    pub(super) fn may_span_nodes(&self) -> bool {
        let program = self.command.first().and_then(|program| Path::new(program).file_stem());
        program.is_some_and(|program| LAUNCHERS.iter().any(|launcher| program == *launcher))
    }

    pub(super) async fn run(self, environment: Option<Environment>) -> anyhow::Result<EndedJob> {
        let (program, arguments) = self.command.split_first().context("there is no command after --")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(environment.unwrap_or_default());
        let mut forwarder = Forwarder::new().await?;
        let mut child = crate::privacy::as_inherited(|| command.spawn())
            .map_err(|error| anyhow!("cannot run {}: {error}. Check the command after --", program.display()))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("the job has no process id")?;
        let status = tokio::select! {
            status = child.wait() => status?,
            () = forwarder.forward_to(pid) => unreachable!("it forwards for as long as the job runs"),
        };
        Ok(EndedJob { status: shell_status(status), signals: forwarder.into_received() })
    }
}

impl EndedJob {
    /// Lets `work` finish unless the user interrupts it, and gives the job's status either way.
    pub(super) async fn status_after(mut self, work: impl Future) -> u8 {
        // The signal that ended the job may reach us a moment after its exit.
        let interruption = async {
            let _ = tokio::time::timeout(BROADCAST_SPREAD, (&mut self.signals).count()).await;
            while self.signals.next().await.is_some_and(|signal| ![Signal::INT, Signal::TERM].contains(&signal)) {}
        };
        tokio::select! {
            _ = work => {}
            () = interruption => {}
        }
        self.status
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or(SIGNALLED + status.signal().unwrap_or(0)) as u8
}
