//! One attached training process.

use std::{
    io::{self, BufReader},
    os::unix::net::UnixStream,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use fleetprof_common::{device, lock};
use fleetprof_proto::v1::{AttachedWorker, StepNumber, WorkerBeat, WorkerIdentity};

use super::{
    beats::Beats,
    protocol::{self, Event, FromHook, Hello, ToHook},
};
use crate::{kineto, tensorflow::Reader, timeline::StepHints, tracers::Capture, xspace};

pub(super) struct Link {
    stream: UnixStream,
    hello: Mutex<Option<Hello>>,
    tracing: Mutex<Option<Tracing>>,
    beats: Mutex<Beats>,
    armed: AtomicBool,
    done: AtomicBool,
    closed: AtomicBool,
}

/// The process's part in one session.
struct Tracing {
    capture: Capture,
    worker: String,
    reader: Reader,
}

impl Tracing {
    fn flush(&mut self) {
        self.reader.recorder.flush(&mut |record| self.capture.outlet.send(&self.worker, record));
    }
}

impl Link {
    pub(super) fn serve(stream: UnixStream) -> io::Result<Arc<Self>> {
        // A frozen process must not hold up the others' commands.
        stream.set_write_timeout(Some(Duration::from_millis(20)))?;
        let [armed, done, closed] = [false; 3].map(AtomicBool::new);
        let (hello, tracing, beats) = Default::default();
        let link = Arc::new(Self { stream, hello, tracing, beats, armed, done, closed });
        let served = link.clone();
        thread::Builder::new().name("hook link".into()).spawn(move || served.read_until_closed())?;
        Ok(link)
    }

    fn read_until_closed(&self) {
        let (mut stream, mut payload) = (BufReader::new(&self.stream), Vec::new());
        let error = loop {
            match protocol::read(&mut stream, &mut payload) {
                Ok(FromHook { event: Event::Beat, .. }) => lock(&self.beats).add(&payload),
                Ok(message) => {
                    lock(&self.beats).set_deaf(true);
                    self.take(message, &payload);
                    lock(&self.beats).set_deaf(false);
                }
                Err(error) => break error,
            }
        };
        let gone = matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        let what = if gone { "ended in mid-session".into() } else { format!("was cut off ({error})") };
        self.give_up(None, &what);
        self.closed.store(true, Relaxed);
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    fn take(&self, FromHook { session, event }: FromHook, payload: &[u8]) {
        if let Event::Hello(hello) = &event {
            *lock(&self.hello) = Some(hello.clone());
        }
        let mut guard = lock(&self.tracing);
        let Some(tracing) = guard.as_mut().filter(|tracing| session.is_empty() || tracing.capture.token == session)
        else {
            return;
        };
        let Tracing { capture, worker, reader } = tracing;
        let sink = &mut |record| capture.outlet.send(worker, record);
        let read = match event {
            Event::Graph => reader.add_graph(payload, sink),
            Event::OpLog => reader.add_op_log(payload, sink),
            Event::Run { step, from_job } => reader
                .add_run(payload, Some(StepNumber { number: step, from_job }), &format!("Step {step}"), sink)
                .map(drop),
            Event::Kineto { steps } => {
                let stream = fleetprof_common::limits::decompressed(payload).unwrap_or(Box::new(payload));
                let trace = kineto::read(stream, payload.len() as u64, "The trace", &mut reader.recorder);
                trace.send(&StepHints { markers: steps, most: capture.plan.steps }, &mut reader.recorder, sink);
                return;
            }
            Event::Xspace { steps } => {
                let trace = xspace::read(payload, "The trace", &mut reader.recorder);
                trace.send(&StepHints { markers: steps, most: capture.plan.steps }, &mut reader.recorder, sink);
                return reader.recorder.add_xspace(payload, sink);
            }
            Event::Hello(_) => return reader.recorder.identify(self.describe().identity.unwrap_or_default()),
            Event::Armed => return self.armed.store(true, Relaxed),
            Event::Loss { text } => return reader.recorder.lose(text, 0),
            Event::Caveat { text } => return reader.recorder.caveat(text),
            Event::Beat | Event::Unknown => return,
            Event::Done => {
                tracing.flush();
                *guard = None;
                return self.done.store(true, Relaxed);
            }
        };
        if let Err(error) = read {
            reader.recorder.lose(format!("Worker {worker} sent a message that cannot be read: {error}."), 0);
        }
    }

    /// Ends the process's part in a session that it has not finished, and says why.
    fn give_up(&self, token: Option<&str>, what: &str) {
        if let Some(mut tracing) =
            lock(&self.tracing).take_if(|tracing| token.is_none_or(|token| tracing.capture.token == token))
        {
            tracing
                .reader
                .recorder
                .lose(format!("Worker {} {what}, so its last steps are missing.", tracing.worker), 0);
            tracing.flush();
        }
    }

    fn command(&self, command: &ToHook) {
        if protocol::write(&mut &self.stream, command).is_err() {
            let _ = self.stream.shutdown(std::net::Shutdown::Both);
        }
    }

    pub(super) fn start(&self, capture: &Capture, worker: String) {
        let plan = &capture.plan;
        [&self.armed, &self.done].into_iter().for_each(|flag| flag.store(false, Relaxed));
        let mut tracing = lock(&self.tracing);
        let duration_ms = plan.start_step.and(plan.duration).map(|duration| duration.as_millis() as u64);
        self.command(&ToHook::Start {
            session: &capture.token,
            steps: plan.steps,
            start_step: plan.start_step,
            duration_ms,
            host_tracer_level: plan.host_level,
            device_tracer_level: plan.device_level,
            python_tracer_level: plan.python_level,
            include_dataset_ops: !plan.without_dataset_ops,
            enable_hlo_proto: !plan.without_hlo,
        });
        let tracing = tracing.insert(Tracing { capture: capture.clone(), worker, reader: Reader::default() });
        tracing.reader.recorder.identify(self.describe().identity.unwrap_or_default());
        let options = &capture.options;
        let theirs =
            options.advanced_configuration.keys().filter(|key| !key.starts_with("fleetprof.")).map(String::as_str);
        for option in theirs.chain(
            options
                .trace_options
                .filter(|it| !matches!(it.host_traceme_filter_mask, 0 | u64::MAX))
                .map(|_| "trace_options"),
        ) {
            tracing.reader.recorder.caveat(format!("The hook cannot honour {option}. Only a profiler service can."));
        }
        tracing.flush();
    }

    pub(super) fn stop(&self, capture: &Capture) {
        if !self.is_done() {
            self.command(&ToHook::Stop { session: &capture.token });
        }
    }

    pub(super) fn leave(&self, capture: &Capture) {
        self.give_up(Some(&capture.token), "did not answer the request to stop");
    }

    pub(super) fn describe(&self) -> AttachedWorker {
        let hello = lock(&self.hello).clone().unwrap_or_default();
        let name = hello.name();
        let Hello { rank, world_size, job, task, cluster, .. } = hello;
        AttachedWorker {
            name,
            only_serves: device::only_serves(&task),
            identity: Some(WorkerIdentity { rank, world_size, job, task, cluster, ..Default::default() }),
        }
    }

    pub(super) fn take_beat(&self) -> Option<WorkerBeat> {
        let (pid, name, rank, job) = lock(&self.hello)
            .as_ref()
            .map(|hello| (hello.pid, hello.name(), hello.rank_in_job(), hello.job.clone()))?;
        Some(WorkerBeat { name, rank, job, ..lock(&self.beats).take(pid)? })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn is_attached(&self) -> bool {
        !self.is_closed() && lock(&self.hello).is_some()
    }

    pub(super) fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) || self.is_closed()
    }

    pub(super) fn is_done(&self) -> bool {
        self.done.load(Relaxed) || self.is_closed()
    }
}
