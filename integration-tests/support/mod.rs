//! Runs the real binary: one command at a time, or an aggregator with its agents.
#![allow(dead_code)] // Each test program uses its own part.

pub(crate) mod http;

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetprof"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("FLEETPROF_")) {
        command.env_remove(name);
    }
    command.args(args).stdin(Stdio::null());
    command
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        Self::from(command.output().unwrap())
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stderr: {}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, parts: &[&str]) -> Self {
        assert_holds(&self.stderr, parts);
        self
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { code: output.status.code().expect("it was killed"), stdout: output.stdout, stderr }
    }
}

#[track_caller]
pub(crate) fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no '{part}' in: {text}"));
}

pub(crate) fn run(args: &[&str]) -> Ran {
    Ran::of(&mut command(args))
}

#[track_caller]
pub(crate) fn ask(tool: &str, profile: &Path, args: &[&str]) -> Value {
    run(&[&[tool, text(profile), "--format", "json"], args].concat()).exits(0).json()
}

/// A host of a `hosts` answer, or a child of a view's row.
#[track_caller]
pub(crate) fn named<'a>(answer: &'a Value, name: &str) -> &'a Value {
    let list = answer.get("hosts").unwrap_or(&answer["children"]).as_array().unwrap();
    list.iter().find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {answer}"))
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}

/// A process that is killed when dropped.
pub(crate) struct Daemon(pub(crate) Child);

impl Daemon {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `fleetprof ui` on a free port.
pub(crate) struct Ui {
    pub(crate) address: String,
    _server: Daemon,
}

impl Ui {
    pub(crate) fn of(profiles: &[&Path]) -> Self {
        let mut start = command(&["ui", "--http", "127.0.0.1:0"]);
        let mut server = Daemon(start.args(profiles).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { address: line.strip_prefix("listening http=").unwrap().into(), _server: server }
    }
}

pub(crate) struct Cluster {
    pub(crate) aggregator: Daemon,
    pub(crate) address: String,
    pub(crate) http: String,
    pub(crate) scratch: TempDir,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        Self::start_at("127.0.0.1:0", tempfile::tempdir().unwrap())
    }

    pub(crate) fn start_at(listen: &str, scratch: TempDir) -> Self {
        Self::start_with(listen, scratch, &[])
    }

    pub(crate) fn start_with(listen: &str, scratch: TempDir, flags: &[&str]) -> Self {
        let root = scratch.path().join("repository");
        let mut start =
            command(&["aggregator", "--listen", listen, "--http", "127.0.0.1:0", "--repository-root", text(&root)]);
        let mut aggregator = Daemon(start.args(flags).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let line = BufReader::new(aggregator.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, http) = line.strip_prefix("listening grpc=").unwrap().split_once(" http=").unwrap();
        Self { aggregator, address: address.into(), http: http.into(), scratch }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn session(&self, id: &str) -> PathBuf {
        self.path("repository").join(id)
    }

    pub(crate) fn agent_command(&self, host: &str, address: &str) -> Command {
        let mut agent = command(&[
            "agent",
            "--aggregator",
            address,
            "--host-name",
            host,
            "--state-dir",
            text(&self.path(&format!("{host}.state"))),
        ]);
        agent.stderr(Stdio::null());
        agent
    }

    /// Returns once the agent is connected.
    pub(crate) fn join(&self, host: &str, agent: &mut Command) -> Daemon {
        let agent = Daemon(agent.spawn().unwrap());
        wait_until("the agent is connected", || self.host_status(host)["connected"] == true);
        agent
    }

    pub(crate) fn agent(&self, host: &str, watch: &Path) -> Daemon {
        self.join(host, self.agent_command(host, &self.address).args(["--watch", text(watch)]))
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        command(&[args, &["--aggregator", &self.address]].concat())
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub(crate) fn status(&self) -> Value {
        self.run(&["status", "--format", "json"]).exits(0).json()
    }

    pub(crate) fn host_status(&self, host: &str) -> Value {
        self.status()["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .find(|known| known["name"] == host)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until the open session has journalled this many events of the host.
    pub(crate) fn wait_for_events(&self, host: &str, events: u64) {
        wait_until("the events have arrived", || {
            self.status()["sessions"].get(0).is_some_and(|open| named(open, host)["events"] == events)
        });
    }
}
