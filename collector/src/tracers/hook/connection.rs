//! One attached training process.

use std::{
    io::{self, BufReader, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use fleetprof_common::{caveat::HookCaveat, lock};
use fleetprof_proto::v1::{AttachedWorker, WorkerBeat};
use fleetprof_vocabulary::placement;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::{
    heartbeats::Heartbeats,
    hello::{Hello, PastCapture},
    part::{Part, Progress},
    protocol::{self, Event, FromHook, ToHook},
};
use crate::tracers::Capture;

/// A frozen process must not hold up the others' commands.
const WRITE_TIMEOUT: Duration = Duration::from_millis(20);

pub(super) struct Connection {
    stream: UnixStream,
    /// As this agent sees it. The one in its hello is that of its own container.
    pid: Option<u32>,
    hello: Mutex<Option<Arc<Hello>>>,
    /// A process has one profiler, so it is in one session at a time. The lock is held while a trace is read.
    part: Mutex<Option<Part>>,
    /// The session of `part`, for those who must not wait for that lock.
    session: Mutex<Option<String>>,
    heartbeats: Mutex<Heartbeats>,
    /// The agent closed the connection, and leaves the process's part to the next agent.
    passed_on: AtomicBool,
    closed: AtomicBool,
}

impl Connection {
    pub(super) fn serve(stream: UnixStream) -> io::Result<Arc<Self>> {
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        // The kernel gives 0 for a process outside our PID namespace.
        let pid = getsockopt(&stream, PeerCredentials).ok().and_then(|peer| u32::try_from(peer.pid()).ok());
        let connection = Arc::new(Self {
            pid: pid.filter(|&pid| pid != 0),
            stream,
            hello: Mutex::default(),
            part: Mutex::default(),
            session: Mutex::default(),
            heartbeats: Mutex::default(),
            passed_on: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let served = connection.clone();
        thread::Builder::new().name("hook connection".into()).spawn(move || served.read_until_closed())?;
        Ok(connection)
    }

    fn read_until_closed(&self) {
        let mut stream = BufReader::new(&self.stream);
        let mut payload = Vec::new();
        let error = loop {
            match protocol::read(&mut stream, &mut payload) {
                Ok(FromHook { event: Event::Beat, .. }) => lock(&self.heartbeats).add(&payload),
                Ok(message) => {
                    lock(&self.heartbeats).set_busy(true);
                    self.take(message, &payload);
                    lock(&self.heartbeats).set_busy(false);
                }
                Err(error) => break error,
            }
        };
        let mut part = lock(&self.part);
        if let Some(part) = part.take().filter(|_| !self.passed_on.load(Relaxed)) {
            let worker = part.worker.clone();
            part.give_up(match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => HookCaveat::WorkerEnded { worker },
                _ => HookCaveat::WorkerCutOff { worker, error: error.to_string() },
            });
        }
        self.closed.store(true, Relaxed);
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    fn take(&self, FromHook { session, event }: FromHook, payload: &[u8]) {
        let mut part = lock(&self.part);
        let is_its_session = |part: &Part| part.capture.token == session;
        match event {
            Event::Hello(hello) => {
                if let Some(part) = part.as_mut() {
                    part.identify(&hello);
                }
                *lock(&self.hello) = Some(hello.into());
            }
            Event::Done => {
                if let Some(part) = part.take_if(|part| is_its_session(part)) {
                    *lock(&self.session) = None;
                    part.finish();
                }
                // A process that exits does not wait for this, and the connection must stay open for its last frames.
                let _ = protocol::write(&mut &self.stream, &ToHook::Received { session: &session });
            }
            event => {
                if let Some(part) = part.as_mut().filter(|part| is_its_session(part)) {
                    part.take(event, payload);
                }
            }
        }
    }

    fn command(&self, command: &ToHook) {
        if protocol::write(&mut &self.stream, command).is_err() {
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }

    /// None if the process has gone, or is still in another session.
    pub(super) fn start(&self, capture: &Capture, worker: &str) -> Option<Arc<Progress>> {
        if lock(&self.session).is_some() {
            return None;
        }
        let mut part = lock(&self.part);
        if part.is_some() || self.is_closed() {
            return None;
        }
        *lock(&self.session) = Some(capture.token.clone());
        let plan = &capture.plan;
        self.command(&ToHook::Start {
            session: &capture.token,
            worker,
            steps: plan.steps,
            start_step: plan.start_step,
            duration_ms: plan.start_step.and(plan.duration).map(|duration| duration.as_millis() as u64),
            host_tracer_level: plan.host_level,
            device_tracer_level: plan.device_level,
            python_tracer_level: plan.python_level,
            include_dataset_ops: !plan.without_dataset_ops,
            enable_hlo_proto: !plan.without_hlo,
        });
        let part = part.insert(Part::begin(capture, worker.into(), &self.hello()));
        Some(part.progress.clone())
    }

    pub(super) fn stop(&self, capture: &Capture) {
        self.command(&ToHook::Stop { session: &capture.token });
    }

    /// Ends the process's part in the session, if it has not done so itself.
    pub(super) fn leave(&self, capture: &Capture) {
        if let Some(part) = lock(&self.part).take_if(|part| part.capture.token == capture.token) {
            *lock(&self.session) = None;
            let worker = part.worker.clone();
            if part.progress.has_begun_hand_over() {
                part.give_up(HookCaveat::WorkerStillSending { worker });
            } else {
                part.give_up(HookCaveat::WorkerDidNotStop { worker });
            }
        }
    }

    /// The frames that have arrived are still read.
    pub(super) fn pass_on(&self) {
        self.passed_on.store(self.is_alive(), Relaxed);
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// An empty write fails once the process has exited, even while its last frames wait to be read.
    fn is_alive(&self) -> bool {
        (&self.stream).write(&[]).is_ok()
    }

    pub(super) fn is_alive_in(&self, session: &str) -> bool {
        lock(&self.session).as_deref() == Some(session) && self.is_alive()
    }

    pub(super) fn hello(&self) -> Arc<Hello> {
        lock(&self.hello).clone().unwrap_or_default()
    }

    pub(super) fn only_serves(&self) -> bool {
        placement::only_serves(&self.hello().task)
    }

    pub(super) fn describe(&self) -> AttachedWorker {
        let hello = self.hello();
        AttachedWorker { name: hello.name(), only_serves: self.only_serves(), identity: Some(hello.identity()) }
    }

    /// Its part in that session under an earlier agent.
    pub(super) fn past_capture(&self, session: &str) -> Option<PastCapture> {
        lock(&self.hello).as_ref()?.capture.clone().filter(|capture| capture.session == session)
    }

    pub(super) fn expects_step(&self, start_step: Option<i64>, waited: Duration) -> bool {
        lock(&self.heartbeats).expects_step(start_step, waited)
    }

    pub(super) fn take_beat(&self) -> Option<WorkerBeat> {
        let hello = lock(&self.hello).clone()?;
        let beat = lock(&self.heartbeats).take(self.pid)?;
        let ended = beat.ended || self.is_closed();
        Some(WorkerBeat { name: hello.name(), rank: hello.rank_in_job(), job: hello.job.clone(), ended, ..beat })
    }

    /// Whether it has gone, and left steps that no heartbeat has passed on.
    pub(super) fn has_last_steps(&self) -> bool {
        self.is_closed() && !self.passed_on.load(Relaxed) && lock(&self.heartbeats).has_steps()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn is_attached(&self) -> bool {
        !self.is_closed() && lock(&self.hello).is_some()
    }
}
