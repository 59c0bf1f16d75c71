//! `attach`: loads the hooks into processes that run already, through Python's `sys.remote_exec`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use procfs::process::Process;
use tokio::{process::Command, sync::watch, time::sleep};

use super::{
    alone::{self, Alone},
    hooks::Hooks,
    tracing::{JobState, Reach},
    watched::Watched,
};
use crate::{
    args::AttachArgs,
    commands::serve::interruption,
    output::{self, Outcome},
    settings::Settings,
};

/// Python runs the script at its main thread's next line, so not while that is inside native code.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const ELSE: &str = "Start the job with `fleetprof run` or FLEETPROF_ATTACH instead";

/// The two ends of `sys.remote_exec` must be the same version, so the job's own interpreter runs this.
const SENDER: &str = r#"
import sys
if not hasattr(sys, "remote_exec"):
    sys.exit("it runs Python %d.%d, and attaching needs 3.14 or later" % sys.version_info[:2])
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except PermissionError:
    sys.exit("this user may not trace it. That takes kernel.yama.ptrace_scope=0, or the capability SYS_PTRACE")
except Exception as error:
    sys.exit(str(error))
"#;

/// It runs in the job, after lines that set the three paths. The modules that load late are loaded at once, since the
/// package's folder goes when this command ends.
const SCRIPT: &str = r#"
import os, sys
sys.path.insert(0, import_root)
try:
    from fleetprof import _install
    from fleetprof._exit import signal_trap
    reply = "" if _install.attach_from_outside(state_dir) else "it is attached to an agent already"
except Exception as error:
    reply = f"the hooks did not load: {error!r}"
finally:
    sys.path.remove(import_root)
with open(reply_file + ".partial", "w") as file:
    file.write(reply)
os.rename(file.name, reply_file)
"#;

pub(crate) async fn attach(args: AttachArgs, settings: Settings) -> anyhow::Result<Outcome> {
    let aggregator = super::aggregator(args.remote, &args.trace, &settings)?;
    let targets = args.pids.iter().map(|&pid| Target::find(pid).map_err(|cause| refusal(pid, cause)));
    let targets: Vec<Target> = targets.collect::<anyhow::Result<_>>()?;
    let interrupted = interruption()?;
    let over = async {
        tokio::select! {
            () = interrupted => {}
            () = all_ended(&targets) => {}
        }
    };
    let Some(address) = aggregator else {
        alone::check_out(&args.trace)?;
        let alone = Alone::prepare(args.trace, Reach::Running, settings).await?;
        let (job, watched_job) = watch::channel(JobState::Running);
        let answer = async {
            hook_all(&targets, &alone.hooks, alone.state_dir.path()).await?;
            alone.tracing.follow(watched_job).await
        };
        let end = async {
            over.await;
            job.send_replace(JobState::Ended);
            std::future::pending().await
        };
        return tokio::select! {
            answer = answer => answer.map(|()| Outcome::Whole),
            () = end => unreachable!("it never ends"),
        };
    };
    let hooks = Hooks::unpack()?;
    let watched = Watched::prepare(address, settings.agent)?;
    hook_all(&targets, &hooks, watched.state_dir().path()).await?;
    output::tell("attached", "this command is the host's agent, unless it has one. Ctrl-C leaves the job running");
    watched.serve_until(over, true).await;
    Ok(Outcome::Whole)
}

fn refusal(pid: i32, cause: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot attach to process {pid}: {cause}. {ELSE}")
}

async fn hook_all(targets: &[Target], hooks: &Hooks, state_dir: &Path) -> anyhow::Result<()> {
    let hook = async |target: &Target| target.hook(hooks, state_dir).await.map_err(|it| refusal(target.pid(), it));
    futures::future::try_join_all(targets.iter().map(hook)).await.map(drop)
}

async fn all_ended(targets: &[Target]) {
    while targets.iter().any(|target| target.process.is_alive()) {
        sleep(POLL).await;
    }
}

struct Target {
    process: Process,
    python: PathBuf,
}

impl Target {
    fn find(pid: i32) -> anyhow::Result<Self> {
        let process = Process::new(pid).ok().context("there is no such process")?;
        // Its interpreter is about to run with our rights, and it must be able to read our files.
        let owner = process.uid()?;
        ensure!(owner == rustix::process::geteuid().as_raw(), "it belongs to uid {owner}, so run this as that user");
        let python = process.exe()?;
        let name = python.file_name().unwrap_or_default().to_string_lossy();
        ensure!(name.starts_with("python"), "it runs {name}, and not Python");
        Ok(Self { process, python })
    }

    fn pid(&self) -> i32 {
        self.process.pid
    }

    async fn hook(&self, hooks: &Hooks, state_dir: &Path) -> anyhow::Result<()> {
        let script = hooks.scratch.path().join(format!("attach-{}.py", self.pid()));
        let reply_file = script.with_extension("reply");
        let mut text = String::new();
        for (name, path) in
            [("import_root", &*hooks.import_root()), ("state_dir", state_dir), ("reply_file", &reply_file)]
        {
            // A JSON string is a Python literal too.
            text += &format!("{name} = {}\n", serde_json::to_string(path)?);
        }
        fs::write(&script, text + SCRIPT)?;
        if !Path::new(&format!("/proc/{}/root{}", self.pid(), script.display())).exists() {
            bail!("it cannot see {}, as in another container. Run this inside that", script.display());
        }

        let mut sender = Command::new(&self.python);
        sender.args(["-I", "-S", "-c", SENDER]).arg(self.pid().to_string()).arg(&script).stdin(Stdio::null());
        let sent = sender.output().await.with_context(|| format!("{} does not start", self.python.display()))?;
        ensure!(sent.status.success(), "{}", String::from_utf8_lossy(&sent.stderr).trim());

        let reply = async {
            loop {
                match fs::read_to_string(&reply_file) {
                    Ok(reply) => return reply,
                    Err(_) if !self.process.is_alive() => return "it has ended".into(),
                    Err(_) => sleep(POLL).await,
                }
            }
        };
        let reply = tokio::time::timeout(PATIENCE, reply).await;
        let reply = reply.ok().context("its main thread has run no Python for a minute, and may hang")?;
        ensure!(reply.is_empty(), "{reply}");
        Ok(())
    }
}
