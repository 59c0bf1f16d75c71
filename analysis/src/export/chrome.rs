//! A timeline as Chrome's trace JSON.

use std::io::{self, Write};

use fleetprof_common::{Caveat, CommonTime, StringId, caveat};
use fleetprof_store::Selection;
use serde::Serialize;

use super::{
    process::{Process, category},
    timeline::TimelineWriter,
};
use crate::tracks::{Slice, Track};

const SECOND_NS: i64 = 1_000_000_000;
/// How long before the earliest step the file's clock starts, which leaves room for spans outside the steps.
const MARGIN_SECONDS: i64 = 60;

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Event<'a> {
    #[serde(rename = "M")]
    Metadata {
        name: &'static str,
        pid: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        tid: Option<u32>,
        args: Name<'a>,
    },
    #[serde(rename = "X")]
    Complete { name: &'a str, cat: &'static str, pid: u32, tid: u32, ts: f64, dur: f64, args: Details<'a> },
    #[serde(rename = "s")]
    ArrowStart(ArrowEnd),
    #[serde(rename = "f")]
    ArrowFinish(ArrowEnd),
}

#[derive(Serialize)]
struct Name<'a> {
    name: &'a str,
}

#[derive(Serialize)]
struct Details<'a> {
    step: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shapes: Option<&'a str>,
}

#[derive(Serialize)]
struct ArrowEnd {
    name: &'static str,
    cat: &'static str,
    id: u64,
    pid: u32,
    tid: u32,
    ts: f64,
    /// `e` binds it to the slice that encloses it, and not to the next one.
    bp: &'static str,
}

pub(super) struct ChromeWriter<W> {
    out: W,
    /// Times count from here, since a float holds nanoseconds only for times near 0.
    origin: CommonTime,
    has_events: bool,
}

fn micros(ns: i64) -> f64 {
    ns as f64 / 1000.0
}

impl<W: Write> ChromeWriter<W> {
    pub(super) fn start(mut out: W, selection: &Selection) -> io::Result<Self> {
        let steps = selection.workers.iter().flat_map(|&worker| &selection.profile.workers[worker].steps);
        let earliest = steps.map(|step| step.start).filter(|start| start.is_known()).min().unwrap_or_default();
        let origin_ns = (earliest.unix_ns() / SECOND_NS - MARGIN_SECONDS).max(0) * SECOND_NS;
        // `merge` knows our own timelines by these keys in this order, and skips them.
        write!(out, r#"{{"displayTimeUnit":"ns","baseTimeNanoseconds":{origin_ns},"traceEvents":["#)?;
        Ok(Self { out, origin: CommonTime::from_unix_ns(origin_ns), has_events: false })
    }

    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.out.write_all(if self.has_events { b",\n" } else { b"\n" })?;
        self.has_events = true;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    fn write_slice(&mut self, process: &Process, track: &Track, tid: u32, slice: &Slice) -> io::Result<()> {
        let pid = process.pid;
        let ts = micros(slice.start - self.origin);
        let args = Details {
            step: slice.step.step().map(|step| process.worker.steps[step].number),
            shapes: (slice.shapes != StringId::EMPTY).then(|| process.worker.string(slice.shapes)),
        };
        let dur = micros(slice.end - slice.start);
        self.write(&Event::Complete {
            name: process.name_of(slice),
            cat: category(slice.kind),
            pid,
            tid,
            ts,
            dur,
            args,
        })?;
        let Some(id) = process.arrow_at(track, slice) else { return Ok(()) };
        let end = ArrowEnd { name: "launch", cat: "launch", id, pid, tid, ts, bp: "e" };
        self.write(&if track.is_stream { Event::ArrowFinish(end) } else { Event::ArrowStart(end) })
    }
}

impl<W: Write> TimelineWriter for ChromeWriter<W> {
    fn add(&mut self, process: &Process) -> io::Result<()> {
        let pid = process.pid;
        self.write(&Event::Metadata { name: "process_name", pid, tid: None, args: Name { name: &process.name } })?;
        for (track, tid) in process.tracks.iter().zip(1..) {
            self.write(&Event::Metadata {
                name: "thread_name",
                pid,
                tid: Some(tid),
                args: Name { name: &track.name },
            })?;
            track.slices.iter().try_for_each(|slice| self.write_slice(process, track, tid, slice))?;
        }
        Ok(())
    }

    fn finish(mut self, caveats: &[Caveat]) -> io::Result<()> {
        writeln!(self.out, "],\n\"caveats\":{}}}", serde_json::to_string(&caveat::sentences(caveats))?)?;
        self.out.flush()
    }
}
