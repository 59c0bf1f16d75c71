//! Training processes that have loaded the Python package, over a Unix socket.

mod beats;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod link;
mod protocol;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::net::UnixListener},
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use fleetprof_common::lock;
use fleetprof_proto::v1::{AttachedWorker, WorkerBeat};
use link::Link;

use super::{Capture, Report, Tracer, Unavailable};

/// The Python package looks for this name in the agent's state folder.
const SOCKET: &str = "hook.sock";
const MAX_PROCESSES: usize = 1024;
const POLL: Duration = Duration::from_millis(10);

type Links = Arc<Mutex<Vec<Arc<Link>>>>;

pub struct HookTracer {
    links: Result<Links, Unavailable>,
    state_dir: String,
}

impl HookTracer {
    /// The caller must be the only agent that uses `state_dir`.
    pub fn listen(state_dir: &Path) -> Self {
        let links = bind(state_dir).and_then(|listener| {
            let links = Links::default();
            let accepted = links.clone();
            thread::Builder::new().name("hook".into()).spawn(move || accept(&listener, &accepted))?;
            Ok(links)
        });
        let failed =
            |error| Unavailable::Failed(format!("{} cannot be listened on: {error}", state_dir.join(SOCKET).display()));
        Self { links: links.map_err(failed), state_dir: state_dir.display().to_string() }
    }

    fn attached(&self) -> Vec<Arc<Link>> {
        self.links
            .as_ref()
            .map(|links| lock(links).iter().filter(|link| link.is_attached()).cloned().collect())
            .unwrap_or_default()
    }
}

fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(state_dir.join(SOCKET));
    // A socket's path may have only 107 bytes, and the folder's descriptor gives it a short one.
    UnixListener::bind(state_dir.join(SOCKET)).or_else(|_| {
        let folder = File::open(state_dir)?;
        UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
    })
}

fn accept(listener: &UnixListener, links: &Links) {
    for stream in listener.incoming() {
        let Ok(stream) = stream else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let mut links = lock(links);
        links.retain(|link| !link.is_closed());
        if links.len() < MAX_PROCESSES {
            links.extend(
                Link::serve(stream).inspect_err(|error| tracing::warn!("a training process cannot attach: {error}")),
            );
        }
    }
}

impl Tracer for HookTracer {
    fn name(&self) -> &'static str {
        "hook"
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.links.as_ref().map(drop).map_err(Clone::clone)
    }

    fn workers(&self) -> Vec<AttachedWorker> {
        self.attached().iter().map(|link| link.describe()).collect()
    }

    fn take_beats(&self) -> Vec<WorkerBeat> {
        self.attached().iter().filter_map(|link| link.take_beat()).collect()
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        self.check()?;
        if capture.plan.host_level == 0 {
            return Err(Unavailable::Disabled("the session's host_tracer_level is 0".into()));
        }
        if !capture.await_start() {
            return Ok(Report::default());
        }
        let (mut joined, mut names, mut armed) = (Vec::<Arc<Link>>::new(), BTreeSet::new(), false);
        let mut pause = Duration::from_millis(1);
        loop {
            for link in self.attached() {
                let worker = link.describe();
                let in_job = capture
                    .plan
                    .job
                    .as_ref()
                    .is_none_or(|job| worker.identity.is_some_and(|identity| identity.job == *job));
                if in_job && !joined.iter().any(|known| Arc::ptr_eq(known, &link)) {
                    let numbered = (2..).map(|copy| format!("{}#{copy}", worker.name));
                    let name =
                        [worker.name.clone()].into_iter().chain(numbered).find(|name| names.insert(name.clone()));
                    link.start(capture, name.unwrap_or_default());
                    joined.push(link);
                }
            }
            if !armed && joined.iter().all(|link| link.is_armed()) {
                capture.outlet.armed(self.name());
                (armed, pause) = (true, POLL);
            }
            let mut stepping = joined.iter().filter(|link| !link.describe().only_serves).peekable();
            let ends_by_steps = capture.plan.steps.is_some() || capture.plan.start_step.is_some();
            if ends_by_steps && stepping.peek().is_some() && stepping.all(|link| link.is_done()) {
                capture.end();
            }
            if capture.sleep(pause) {
                break;
            }
        }
        joined.iter().for_each(|link| link.stop(capture));
        while !joined.iter().all(|link| link.is_done()) && !capture.linger(POLL) {}
        let idle_reason = if joined.is_empty() {
            format!(
                "No training process is attached. Start the job with `fleetprof run`, or call fleetprof.attach() in it, with FLEETPROF_STATE_DIR={}.",
                self.state_dir
            )
        } else {
            "A training process is attached, but no step ran during the session. Capture for longer, or with --steps."
                .into()
        };
        joined.iter().for_each(|link| link.leave(capture));
        Ok(Report { idle_reason: Some(idle_reason) })
    }
}
