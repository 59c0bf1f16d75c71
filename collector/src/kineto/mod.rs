//! PyTorch's traces: Kineto's Chrome JSON, old and new, read as a stream.

mod calls;
mod classes;
mod events;
mod groups;
mod header;
mod json;
mod lanes;
mod modules;
mod raw;
mod tensors;
#[cfg(test)]
mod tests;
mod window;

use std::io::Read;

use events::Events;
use fleetprof_common::caveat::{TraceCaveat, TraceLimit};
use header::Header;
use json::Stop;
use window::Window;

use crate::{
    recorder::Recorder,
    timeline::{Spares, Timeline, Trace},
};

const LEAST_EVENT_BYTES: u64 = 100;
/// What follows a bad event is read again, so bad events that each run far ahead would take quadratic time.
const MAX_REREAD_BYTES: u64 = 256 << 20;
const SHOWN_OFFSETS: usize = 3;

/// What cannot be read becomes a loss in `recorder`, under the name `source`. `size` is a guess at the stream's length.
pub(crate) fn read(stream: impl Read, size: u64, spares: &Spares, source: &str, recorder: &mut Recorder) -> Trace {
    let mut reader = Reader {
        window: Window::new(stream),
        header: Header::default(),
        events: Events::default(),
        timeline: Timeline::with_room((size / LEAST_EVENT_BYTES) as usize, spares),
        bad: BadEvents::default(),
        recorder,
    };
    let outcome = reader.read_document();
    let Reader { window, header, events, mut timeline, bad, .. } = reader;

    if let Err(stop) = outcome {
        let cause = window.damage(stop);
        recorder.lose(TraceCaveat::StoppedEarly { source: source.into(), offset: window.position(), cause }, 0);
    }
    if bad.count > 0 {
        let BadEvents { count, offsets, limit, .. } = bad;
        recorder.lose(TraceCaveat::BadEvents { source: source.into(), events: count, offsets, limit }, count);
    }
    let process_id = events.finish(&mut timeline, recorder);
    header.describe_devices(&mut timeline);
    groups::add_configured(&header, &mut timeline);
    let Header { host, rank, world_size, base_ns, .. } = header;
    let mut trace = Trace { host, rank, world_size, process_id, framework: "pytorch".into(), timeline };
    trace.set_base(base_ns, recorder);
    trace
}

struct Reader<'a, R> {
    window: Window<R>,
    header: Header,
    events: Events,
    timeline: Timeline,
    bad: BadEvents,
    recorder: &'a mut Recorder,
}

/// The events that were left out.
#[derive(Default)]
struct BadEvents {
    count: u64,
    offsets: Vec<u64>,
    /// The first that any of them was past.
    limit: Option<TraceLimit>,
    reread_bytes: u64,
}

impl BadEvents {
    #[cold]
    fn add(&mut self, offset: u64) {
        self.count += 1;
        if self.offsets.len() < SHOWN_OFFSETS {
            self.offsets.push(offset);
        }
    }
}

impl<R: Read> Reader<'_, R> {
    /// A trace is a list of events, or an object that has one among any other values.
    fn read_document(&mut self) -> Result<(), Stop> {
        if self.window.peek()? == b'[' {
            return self.read_events();
        }
        self.window.parse(|cursor| cursor.expect(b'{'))?;
        loop {
            match self.window.peek()? {
                b'}' => return Ok(()),
                b',' => self.window.skip_byte(),
                _ => self.read_field()?,
            }
        }
    }

    fn read_field(&mut self) -> Result<(), Stop> {
        let key = self.window.parse(|cursor| {
            let key = cursor.string()?.to_vec();
            cursor.expect(b':')?;
            Ok(key)
        })?;
        if key == b"traceEvents" {
            return self.read_events();
        }
        let is_string = self.window.peek()? == b'"';
        self.window.parse(|cursor| cursor.value().map(|value| self.header.set(&key, value, is_string)))
    }

    fn read_events(&mut self) -> Result<(), Stop> {
        self.window.parse(|cursor| cursor.expect(b'['))?;
        loop {
            match self.window.peek()? {
                b']' => {
                    self.window.skip_byte();
                    return Ok(());
                }
                b',' => self.window.skip_byte(),
                _ => {
                    let offset = self.window.position();
                    match self.window.parse(|cursor| self.events.read(cursor, &mut self.timeline, self.recorder)) {
                        Ok(true) => {}
                        Ok(false) => self.bad.add(offset),
                        Err(stop) => self.skip_bad_event(offset, stop)?,
                    }
                }
            }
        }
    }

    #[cold]
    fn skip_bad_event(&mut self, offset: u64, stop: Stop) -> Result<(), Stop> {
        let reached = self.window.reached;
        let limit = if let Stop::Past(limit) = stop { Some(limit) } else { None };
        if !self.window.resume() {
            return Err(limit.map_or(Stop::Incomplete, Stop::Past));
        }
        self.bad.add(offset);
        self.bad.limit = self.bad.limit.or(limit);
        self.bad.reread_bytes += reached.saturating_sub(self.window.position());
        if self.bad.reread_bytes > MAX_REREAD_BYTES {
            return Err(Stop::Past(TraceLimit::Overlap { mebibytes: (MAX_REREAD_BYTES >> 20) as u32 }));
        }
        Ok(())
    }
}
