//! The events of Chrome's trace format that tfprof uses. Times are microseconds.

use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "ph")]
pub(super) enum Event<'a> {
    #[serde(rename = "M")]
    Metadata { name: &'a str, pid: usize, args: Args<'a> },
    #[serde(rename = "X")]
    Slice { cat: &'a str, name: &'a str, pid: usize, tid: usize, ts: i64, dur: i64, args: Args<'a> },
    #[serde(rename = "s")]
    FlowStart(FlowPoint<'a>),
    #[serde(rename = "t")]
    FlowStep(FlowPoint<'a>),
    #[serde(rename = "C")]
    Counter {
        cat: &'a str,
        name: &'a str,
        pid: usize,
        tid: usize,
        ts: i64,
        args: serde_json::Map<String, serde_json::Value>,
    },
}

#[derive(Serialize)]
pub(super) struct Args<'a> {
    pub(super) name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) op: Option<&'a str>,
}

/// One end of an arrow.
#[derive(Clone, Copy, Serialize)]
pub(super) struct FlowPoint<'a> {
    pub(super) cat: &'a str,
    pub(super) name: &'a str,
    pub(super) id: usize,
    pub(super) pid: usize,
    pub(super) tid: usize,
    pub(super) ts: i64,
}

#[derive(Default)]
pub(super) struct Trace {
    json: Vec<u8>,
    processes: usize,
    flows: usize,
}

const OPENING: &[u8] = br#"{"traceEvents":["#;

impl Trace {
    pub(super) fn add(&mut self, event: Event) {
        self.json.extend(if self.json.is_empty() { OPENING } else { b",\n" });
        serde_json::to_writer(&mut self.json, &event).expect("numbers and strings can be written to memory");
    }

    /// Returns its pid. They rise from 0.
    pub(super) fn add_process(&mut self, name: &str) -> usize {
        let pid = self.processes;
        self.processes += 1;
        self.add(Event::Metadata { name: "process_name", pid, args: Args { name, op: None } });
        pid
    }

    pub(super) fn process_count(&self) -> usize {
        self.processes
    }

    pub(super) fn new_flow_id(&mut self) -> usize {
        self.flows += 1;
        self.flows
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        if self.json.is_empty() {
            self.json.extend(OPENING);
        }
        self.json.extend(b"]}\n");
        self.json
    }
}
