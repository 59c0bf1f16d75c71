//! Training processes that have loaded the Python package, over a Unix socket.

mod beat;
mod connection;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod heartbeats;
mod hello;
mod note;
mod part;
mod participants;
mod protocol;

use std::{
    fs::{self, File},
    io,
    net::Shutdown,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use connection::Connection;
use fleetprof_common::{caveat::HookCaveat, lock};
use fleetprof_proto::v1::{Activity, AttachedWorker, WorkerBeat};
use participants::Participants;

use super::{Capture, Report, Tracer, Unavailable};

const MAX_PROCESSES: usize = 1024;
const POLL: Duration = Duration::from_millis(10);

/// Arming is polled more often, since a session's start waits for it.
const ARMING_POLL: Duration = Duration::from_millis(1);

/// The socket, and the processes that have connected to it.
struct Listener {
    socket: UnixListener,
    connections: Mutex<Vec<Arc<Connection>>>,
    closed: AtomicBool,
}

pub struct HookTracer {
    listener: Result<Arc<Listener>, Unavailable>,
    state_dir: String,
}

impl HookTracer {
    /// The Python package looks for this name in the agent's state folder.
    pub const SOCKET: &str = "hook.sock";

    /// The caller must be the only agent that uses `state_dir`.
    pub fn listen(state_dir: &Path) -> Self {
        let listener = bind(state_dir).and_then(|socket| {
            let listener = Arc::new(Listener { socket, connections: Mutex::default(), closed: AtomicBool::new(false) });
            let accepting = listener.clone();
            thread::Builder::new().name("hook".into()).spawn(move || accepting.accept())?;
            Ok(listener)
        });
        let failed = |error| {
            Unavailable::Failed(format!(
                "{} cannot be listened on: {error}",
                state_dir.join(HookTracer::SOCKET).display()
            ))
        };
        Self { listener: listener.map_err(failed), state_dir: state_dir.display().to_string() }
    }

    fn attached(&self) -> Vec<Arc<Connection>> {
        let Ok(listener) = &self.listener else { return Vec::new() };
        lock(&listener.connections).iter().filter(|connection| connection.is_attached()).cloned().collect()
    }

    fn idle_reason(&self, capture: &Capture, participants: &Participants) -> HookCaveat {
        if participants.ever_had_any() {
            return HookCaveat::NoStepRan;
        }
        HookCaveat::NoProcessAttached { job: capture.plan.job.clone(), state_dir: self.state_dir.clone() }
    }
}

fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(state_dir.join(HookTracer::SOCKET));
    // A socket's path may have only 107 bytes, and the folder's descriptor gives it a short one.
    UnixListener::bind(state_dir.join(HookTracer::SOCKET)).or_else(|_| {
        let folder = File::open(state_dir)?;
        UnixListener::bind(format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), HookTracer::SOCKET))
    })
}

impl Listener {
    fn accept(&self) {
        for stream in self.socket.incoming() {
            let mut connections = lock(&self.connections);
            if self.closed.load(Relaxed) {
                return;
            }
            connections.retain(|connection| !connection.is_closed());
            match stream {
                Ok(stream) if connections.len() < MAX_PROCESSES => match Connection::serve(stream) {
                    Ok(connection) => connections.push(connection),
                    Err(error) => tracing::warn!("a training process cannot attach: {error}"),
                },
                Ok(_) => {}
                Err(_) => {
                    drop(connections);
                    thread::sleep(POLL);
                }
            }
        }
    }

    fn close(&self) {
        self.closed.store(true, Relaxed);
        // This refuses further connections, and wakes the thread that waits for one.
        if let Ok(socket) = self.socket.try_clone() {
            let _ = UnixStream::from(OwnedFd::from(socket)).shutdown(Shutdown::Both);
        }
        let connections = lock(&self.connections).clone();
        connections.iter().for_each(|connection| connection.pass_on());
        while !connections.iter().all(|connection| connection.is_closed()) {
            thread::sleep(POLL);
        }
    }
}

impl Tracer for HookTracer {
    fn name(&self) -> &'static str {
        "hook"
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.listener.as_ref().map(drop).map_err(Clone::clone)
    }

    fn awaits_live_worker(&self, session: &str) -> bool {
        self.attached().iter().any(|connection| connection.is_alive_in(session))
    }

    fn close(&self) {
        if let Ok(listener) = &self.listener {
            listener.close();
        }
    }

    fn workers(&self) -> Vec<AttachedWorker> {
        self.attached().iter().map(|connection| connection.describe()).collect()
    }

    fn take_beats(&self) -> Vec<WorkerBeat> {
        let Ok(listener) = &self.listener else { return Vec::new() };
        let connections = lock(&listener.connections).clone();
        // A process that has attached again must not be reported as gone, so its old connection comes first.
        let beating = connections.iter().filter(|connection| connection.is_attached() || connection.has_last_steps());
        beating.filter_map(|connection| connection.take_beat()).collect()
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        self.check()?;
        if capture.plan.host_level == 0 {
            return Err(Unavailable::Disabled("the session's host_tracer_level is 0".into()));
        }
        if !capture.await_start() {
            return Ok(Report::default());
        }
        let mut participants = Participants::new(capture);
        let mut armed = false;
        loop {
            let connections = self.attached();
            participants.readmit(&connections);
            participants.admit(&connections);
            capture.activities.set(self.name(), participants.activity());
            if !armed && participants.are_armed() {
                capture.outlet.armed(self.name());
                armed = true;
            }
            if capture.plan.counts_steps() && participants.have_their_steps() {
                capture.end();
            }
            if capture.sleep(if armed { POLL } else { ARMING_POLL }) {
                break;
            }
        }
        loop {
            participants.readmit(&self.attached());
            participants.stop();
            capture.activities.set(self.name(), participants.activity());
            if participants.are_over() || capture.linger(POLL) {
                break;
            }
        }
        capture.activities.set(self.name(), Activity::Waiting);
        let idle_reasons = vec![self.idle_reason(capture, &participants).into()];
        Ok(Report { idle_reasons, losses: participants.leave() })
    }
}
