//! One training process's part in one session: its messages, turned into records.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use fleetprof_common::{Sink, caveat::HookCaveat};
use fleetprof_proto::v1::StepNumber;

use super::{
    hello::Hello,
    protocol::{Event, TracedStep},
};
use crate::{
    kineto,
    recorder::Recorder,
    tensorflow::Reader,
    timeline::{Spares, StepHints, Trace},
    tracers::{Capture, HAND_OVER_LIMIT},
    xspace,
};

/// How far the process has got. It can be read while the [`Part`] is busy with a trace.
#[derive(Default)]
pub(super) struct Progress {
    armed: AtomicBool,
    hand_over_began: OnceLock<Instant>,
    over: AtomicBool,
}

impl Progress {
    pub(super) fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) || self.is_over()
    }

    pub(super) fn has_begun_hand_over(&self) -> bool {
        self.hand_over_began.get().is_some()
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.hand_over_began.get().is_some_and(|began| began.elapsed() < HAND_OVER_LIMIT)
    }

    /// Nothing more will come, whether or not all has.
    pub(super) fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }
}

pub(super) struct Part {
    pub(super) capture: Capture,
    pub(super) worker: String,
    pub(super) progress: Arc<Progress>,
    reader: Reader,
}

impl Part {
    pub(super) fn begin(capture: &Capture, worker: String, hello: &Hello) -> Self {
        capture.outlet.worker_joined(&worker);
        let mut part = Self { capture: capture.clone(), worker, progress: Arc::default(), reader: Reader::default() };
        part.identify(hello);
        let recorder = &mut part.reader.recorder;
        for option in options_for_services_only(capture) {
            recorder.caveat(HookCaveat::OptionNeedsService { option: option.into() });
        }
        if capture.predecessor.unfinished.contains(&part.worker) {
            recorder.caveat(HookCaveat::AgentReplaced);
        }
        part.flush();
        part
    }

    pub(super) fn identify(&mut self, hello: &Hello) {
        self.reader.recorder.identify(hello.identity());
        for device in hello.devices() {
            self.reader.recorder.device(device);
        }
    }

    pub(super) fn take(&mut self, event: Event, payload: &[u8]) {
        let Self { capture, worker, reader, progress } = self;
        let sink = &mut |record| capture.outlet.send(worker, record);
        let read = match event {
            Event::Graph => reader.add_graph(payload, sink),
            Event::OpLog => reader.add_op_log(payload, sink),
            Event::Run { step, from_job } => reader
                .add_run(payload, Some(StepNumber { number: step, from_job }), &format!("Step {step}"), sink)
                .map(drop),
            Event::Kineto { steps } => {
                let stream = fleetprof_files::compression::decompressed(payload).unwrap_or(Box::new(payload));
                let trace =
                    kineto::read(stream, payload.len() as u64, &Spares::default(), "The trace", &mut reader.recorder);
                return send_trace(trace, &steps, capture, &mut reader.recorder, sink);
            }
            Event::Xspace { steps } => {
                let trace = xspace::read(payload, "The trace", &mut reader.recorder);
                send_trace(trace, &steps, capture, &mut reader.recorder, sink);
                return reader.recorder.add_xspace(payload, sink);
            }
            Event::Armed => return progress.armed.store(true, Relaxed),
            Event::HandingOver => {
                progress.hand_over_began.get_or_init(Instant::now);
                return;
            }
            Event::Loss(note) => return reader.recorder.lose(note, 0),
            Event::Caveat(note) => return reader.recorder.caveat(note),
            Event::Hello(_) | Event::Beat | Event::Done | Event::Unknown => return,
        };
        if let Err(error) = read {
            reader.recorder.lose(HookCaveat::UnreadableMessage { worker: worker.clone(), error: error.to_string() }, 0);
        }
    }

    pub(super) fn finish(mut self) {
        self.flush();
        self.capture.outlet.worker_finished(&self.worker);
        self.progress.over.store(true, Relaxed);
    }

    /// Ends a part that the process has not finished.
    pub(super) fn give_up(mut self, loss: HookCaveat) {
        self.reader.recorder.lose(loss, 0);
        self.finish();
    }

    fn flush(&mut self) {
        self.reader.recorder.flush(&mut |record| self.capture.outlet.send(&self.worker, record));
    }
}

fn send_trace(trace: Trace, steps: &[TracedStep], capture: &Capture, recorder: &mut Recorder, sink: Sink) {
    let markers = steps.iter().map(|step| step.marker).collect();
    trace.send(&StepHints { markers, most: capture.plan.steps }, recorder, sink);
    for TracedStep { marker, usage } in steps {
        recorder.add_usage(StepNumber { number: marker.number, from_job: marker.from_job }, *usage);
    }
}

fn options_for_services_only(capture: &Capture) -> impl Iterator<Item = &str> {
    let options = &capture.options;
    let foreign_keys = options.advanced_configuration.keys().filter(|key| !key.starts_with("fleetprof."));
    let filters = options.trace_options.is_some_and(|it| !matches!(it.host_traceme_filter_mask, 0 | u64::MAX));
    foreign_keys.map(String::as_str).chain(filters.then_some("trace_options"))
}
