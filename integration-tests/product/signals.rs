//! A job under `run` gets each signal as it would alone.

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::support::{Daemon, wait_until};

const SIGNALS: [(&str, Signal); 6] = [
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("HUP", Signal::HUP),
    ("QUIT", Signal::QUIT),
    ("INT", Signal::INT),
    ("TERM", Signal::TERM),
];
/// It logs each signal, and exits with 7 at an alarm.
const JOB: &str = r#"ulimit -c 0
for name in USR1 USR2 HUP QUIT INT TERM; do trap "echo $name >> log" $name; done
trap "exit 7" ALRM
: > log
while :; do sleep 0.02; done"#;

struct Run {
    process: Daemon,
    folder: TempDir,
}

impl Run {
    /// `disposition` is an option of `env`, since the tests themselves may have inherited ignored signals.
    fn start(disposition: &str, job: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("env");
        command.args([disposition, env!("CARGO_BIN_EXE_fleetprof"), "run", "--", "sh", "-c", job]);
        command.current_dir(&folder).process_group(0).stdin(Stdio::null()).stderr(Stdio::null());
        let run = Self { process: Daemon(command.spawn().unwrap()), folder };
        wait_until("the job is ready", || run.folder.path().join("log").exists());
        run
    }

    fn log(&self) -> Vec<String> {
        fs::read_to_string(self.folder.path().join("log")).unwrap().lines().map(String::from).collect()
    }

    fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Signals are passed on in order, so any second copy has arrived before this one.
    fn end(&mut self) -> Option<i32> {
        self.process.signal(Signal::ALARM);
        self.process.0.wait().unwrap().code()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if matches!(self.process.0.try_wait(), Ok(None)) {
            self.signal_group(Signal::KILL);
        }
    }
}

fn assert_each_arrives_once(send: impl Fn(&Run, Signal)) {
    let mut run = Run::start("--default-signal", JOB);
    for (name, signal) in SIGNALS {
        send(&run, signal);
        wait_until(&format!("the job has {name}"), || run.log().iter().any(|logged| logged == name));
    }
    assert_eq!(run.end(), Some(7));
    assert_eq!(run.log(), SIGNALS.map(|(name, _)| name));
}

#[test]
fn a_signal_to_run_reaches_the_job_once() {
    assert_each_arrives_once(|run, signal| run.process.signal(signal));
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_job_once() {
    assert_each_arrives_once(Run::signal_group);
}

#[test]
fn a_job_that_a_signal_kills_gives_the_shells_status() {
    let mut run = Run::start("--default-signal", ": > log; exec sleep 60");
    run.process.signal(Signal::USR1);
    assert_eq!(run.process.0.wait().unwrap().code(), Some(128 + Signal::USR1.as_raw()));
}

#[test]
fn under_nohup_the_job_survives_a_hangup() {
    let mut run = Run::start("--ignore-signal=HUP", JOB);
    run.signal_group(Signal::HUP);
    assert_eq!(run.end(), Some(7));
    assert_eq!(run.log(), [""; 0]);
}
