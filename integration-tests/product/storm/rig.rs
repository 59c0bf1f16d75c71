//! An aggregator and agents that can be killed, started again, and given a full disk.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use tempfile::TempDir;

use super::tap::Tap;
use crate::{
    support::{Daemon, Ran, command, text, wait_until},
    traces::{save, save_host, step},
};

/// With SIGXFSZ ignored, a write past the limit on file size fails as one to a full disk does, and needs no privilege.
fn daemon(args: &[&str]) -> Command {
    let (inner, mut shell) = (command(args), Command::new("sh"));
    shell.args(["-c", r#"trap "" XFSZ; exec "$0" "$@""#]).arg(inner.get_program()).args(args);
    for (name, _) in inner.get_envs() {
        shell.env_remove(name);
    }
    shell.stdin(Stdio::null()).stderr(Stdio::null());
    shell
}

/// None makes room again.
pub(crate) fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    let own = getrlimit(Resource::Fsize);
    prlimit(Some(Pid::from_child(&daemon.0)), Resource::Fsize, Rlimit { current: bytes.or(own.current), ..own })
        .unwrap();
}

pub(crate) struct Rig {
    pub(crate) aggregator: Option<Daemon>,
    /// None while no aggregator runs, as its port may then be anyone's.
    target: Arc<Mutex<Option<String>>>,
    /// For commands, whose address then outlives a restart.
    front: Tap,
    flags: Vec<String>,
    scratch: TempDir,
}

pub(crate) struct Host {
    pub(crate) name: &'static str,
    pub(crate) agent: Option<Daemon>,
    pub(crate) tap: Tap,
    /// Its steps are 1 to this.
    pub(crate) steps: i64,
    /// Step N's heaviest op takes this and N microseconds.
    pub(crate) micros: i64,
    pub(crate) folder: PathBuf,
    launch: Command,
}

impl Rig {
    pub(crate) fn new(flags: &[&str]) -> Self {
        let (target, scratch) = (Arc::<Mutex<_>>::default(), tempfile::tempdir().unwrap());
        let flags = flags.iter().map(|&flag| flag.into()).collect();
        let mut rig = Self { aggregator: None, front: Tap::to(target.clone()), target, flags, scratch };
        rig.start();
        rig
    }

    pub(crate) fn start(&mut self) {
        let root = self.session("");
        let mut start = daemon(&["aggregator", "--listen", "127.0.0.1:0", "--repository-root", text(&root)]);
        let aggregator =
            self.aggregator.insert(Daemon(start.args(&self.flags).stdout(Stdio::piped()).spawn().unwrap()));
        let line = BufReader::new(aggregator.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        *self.target.lock().unwrap() = Some(line.split(['=', ' ']).nth(2).unwrap().into());
    }

    /// Takes it out of the taps' sight. To drop it is `kill -9`.
    pub(crate) fn take_aggregator(&mut self) -> Daemon {
        *self.target.lock().unwrap() = None;
        self.aggregator.take().unwrap()
    }

    pub(crate) fn limit_files(&self, bytes: Option<u64>) {
        limit_files(self.aggregator.as_ref().unwrap(), bytes);
    }

    pub(crate) fn session(&self, id: &str) -> PathBuf {
        self.scratch.path().join("repository").join(id)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.front.address)
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        command(&[args, &["--aggregator", &self.front.address]].concat())
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Opens a session that only a stop ends.
    pub(crate) fn open(&self, id: &str, hosts: &str) -> Ran {
        let endless = ["capture", "--duration-ms", "0", "--max-session-duration-ms", "0", "--detach"];
        self.run(&[&endless[..], &["--session-id", id, "--hosts", hosts]].concat())
    }

    /// Not yet started. `clock` is a library that sets its clock off.
    pub(crate) fn host(&self, name: &'static str, micros: i64, clock: Option<&Path>) -> Host {
        let (folder, tap) = (self.scratch.path().join(format!("{name}-{micros}")), Tap::to(self.target.clone()));
        let (state, traces) = (folder.join("state"), folder.join("traces"));
        save_host(&traces, [], 0);
        let mut launch = daemon(&["agent", "--aggregator", &tap.address, "--host-name", name]);
        launch.args(["--state-dir", text(&state), "--watch", text(&traces)]).envs(clock.map(|it| ("LD_PRELOAD", it)));
        Host { name, agent: None, tap, steps: 0, micros, folder, launch }
    }

    pub(crate) fn joined(&self, name: &'static str, micros: i64, clock: Option<&Path>) -> Host {
        let mut host = self.host(name, micros, clock);
        host.start();
        wait_until("the agent is connected", || host.tap.ledger().welcomes > 0);
        host
    }
}

impl Host {
    /// Kills the agent that runs.
    pub(crate) fn start(&mut self) {
        self.agent = None;
        self.agent = Some(Daemon(self.launch.spawn().unwrap()));
    }

    pub(crate) fn run_step(&mut self) {
        self.steps += 1;
        let draft = self.folder.join("draft");
        save(&draft, &step(self.steps, self.micros + self.steps));
        std::fs::rename(draft, self.folder.join(format!("traces/run_meta_{}.pb", self.steps))).unwrap();
    }

    pub(crate) fn is_all_acknowledged(&self) -> bool {
        self.tap.ledger().acknowledged_steps.len() as i64 == self.steps
    }
}
