//! PyTorch's traces: Kineto's Chrome JSON, old and new, read as a stream.

mod events;
mod flops;
mod header;
mod json;

use std::io::{self, Read};

use events::Events;
use fleetprof_common::{Sink, limits::Expansion, phrase};
use json::{Cursor, Limit, MAX_DEPTH, Stop};

use crate::{
    recorder::{Recorder, long_name},
    timeline::{StepHints, Timeline},
};

const CHUNK_BYTES: usize = 1 << 20;
/// One event, or one value outside the events.
const MAX_VALUE_BYTES: usize = 64 << 20;
const LEAST_EVENT_BYTES: u64 = 100;
/// What follows a bad event is read again, so bad events that each run far ahead would take quadratic time.
const MAX_REREAD_BYTES: u64 = 256 << 20;
const SHOWN_OFFSETS: usize = 3;

impl Limit {
    /// The rest of a sentence on the trace.
    fn fault(self) -> String {
        let what = match self {
            Self::Name => return long_name(),
            Self::Depth => format!("nests values deeper than the limit of {MAX_DEPTH}"),
            Self::Size => format!("has an event or a value longer than the limit of {} MiB", MAX_VALUE_BYTES >> 20),
            Self::Rereading => {
                format!("has bad events that overlap by more than the limit of {} MiB", MAX_REREAD_BYTES >> 20)
            }
        };
        what + ". Copy or export it again"
    }
}

/// The events that were left out.
#[derive(Default)]
struct Bad {
    count: u64,
    offsets: Vec<u64>,
    /// The first that any of them was past.
    limit: Option<Limit>,
}

impl Bad {
    #[cold]
    fn add(&mut self, offset: u64) {
        self.count += 1;
        self.offsets.extend((self.offsets.len() < SHOWN_OFFSETS).then_some(offset));
    }

    fn report(&self, source: &str, recorder: &mut Recorder) {
        if self.count > 0 {
            let (count, offsets) = (phrase::count(self.count, "event"), phrase::list(&self.offsets, SHOWN_OFFSETS));
            let more = self.count - self.offsets.len() as u64;
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            let limit = self.limit.map_or(String::new(), |limit| format!(" It {}.", limit.fault()));
            let sentence = format!(
                "{source}: left out {count} with bad JSON or an impossible time, at byte {offsets}{more}.{limit}"
            );
            recorder.lose(sentence, self.count);
        }
    }
}

/// A trace that has been read but not yet sent.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) host: Option<String>,
    pub(crate) rank: Option<i64>,
    pub(crate) world_size: Option<i64>,
    pub(crate) timeline: Timeline,
}

impl Trace {
    pub(crate) fn send(self, hints: &StepHints, recorder: &mut Recorder, sink: Sink) -> usize {
        self.timeline.finish(hints, recorder, sink)
    }
}

/// The part of the stream that is in memory.
struct Window<R> {
    source: R,
    bytes: Vec<u8>,
    at: usize,
    /// The stream offset of `bytes[0]`.
    offset: u64,
    error: Option<io::Error>,
    /// The stream offset that the last failed parse got to.
    reached: u64,
}

impl<R: Read> Window<R> {
    /// Runs `parse` at the current place, with more of the stream until it is enough. Only success moves on.
    #[inline(always)]
    fn parse<T>(&mut self, mut parse: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            let mut cursor = Cursor { bytes: &self.bytes, at: self.at };
            let (parsed, end) = (parse(&mut cursor), cursor.at);
            match parsed {
                Err(Stop::Incomplete) if self.bytes.len() - self.at > MAX_VALUE_BYTES => {
                    self.reached = self.offset + self.bytes.len() as u64;
                    return Err(Stop::Past(Limit::Size));
                }
                Err(Stop::Incomplete) if self.refill() => {}
                Err(stop) => {
                    let end = if stop == Stop::Incomplete { self.bytes.len() } else { end };
                    self.reached = self.offset + end as u64;
                    return Err(stop);
                }
                Ok(value) => {
                    self.at = end;
                    return Ok(value);
                }
            }
        }
    }

    fn refill(&mut self) -> bool {
        self.offset += self.bytes.drain(..std::mem::take(&mut self.at)).len() as u64;
        let held = self.bytes.len();
        if self.error.is_none() {
            let wanted = held.min(MAX_VALUE_BYTES - held).max(CHUNK_BYTES);
            self.error = (&mut self.source).take(wanted as u64).read_to_end(&mut self.bytes).err();
        }
        self.bytes.len() > held
    }

    fn position(&self) -> u64 {
        self.offset + self.at as u64
    }

    /// After a bad event, moves to what follows the next `},{"` or `}]`. False if there is none.
    fn resume(&mut self) -> bool {
        let boundary = |cursor: &mut Cursor| {
            cursor.expect(b'}')?;
            let after = cursor.at;
            let next: &[u8] = if cursor.peek()? == b']' { b"]" } else { b",{\"" };
            next.iter().try_for_each(|&byte| cursor.expect(byte)).map(|()| cursor.at = after)
        };
        loop {
            match self.parse(boundary) {
                Ok(()) => return true,
                Err(Stop::Incomplete) => return false,
                Err(_) => {
                    let rest = &self.bytes[self.at + 1..];
                    self.at += 1 + memchr::memchr(b'}', rest).unwrap_or(rest.len());
                }
            }
        }
    }
}

/// What cannot be read becomes a loss in `recorder`, under the name `source`. `size` is a guess at the stream's length.
pub(crate) fn read(stream: impl Read, size: u64, source: &str, recorder: &mut Recorder) -> Trace {
    let mut window = Window { source: stream, bytes: Vec::new(), at: 0, offset: 0, error: None, reached: 0 };
    let (mut trace, mut events, mut bad, mut base_ns) = (Trace::default(), Events::default(), Bad::default(), 0);
    let mut reread = 0;
    trace.timeline.reserve((size / LEAST_EVENT_BYTES) as usize);
    let mut read_events = |window: &mut Window<_>, timeline: &mut Timeline| {
        window.parse(|cursor| cursor.expect(b'['))?;
        loop {
            let next = window.parse(|cursor| cursor.peek())?;
            if next == b']' || next == b',' {
                window.at += 1;
                if next == b']' {
                    return Ok(());
                }
            } else {
                let at = window.position();
                match window.parse(|cursor| events.read(cursor, timeline, recorder)) {
                    Ok(true) => {}
                    Ok(false) => bad.add(at),
                    Err(stop) => {
                        let (reached, limit) =
                            (window.reached, if let Stop::Past(limit) = stop { Some(limit) } else { None });
                        if !window.resume() {
                            return Err(limit.map_or(Stop::Incomplete, Stop::Past));
                        }
                        bad.add(at);
                        bad.limit = bad.limit.or(limit);
                        reread += reached.saturating_sub(window.position());
                        if reread > MAX_REREAD_BYTES {
                            return Err(Stop::Past(Limit::Rereading));
                        }
                    }
                }
            }
        }
    };
    let mut read_all = || {
        if window.parse(|cursor| cursor.peek())? == b'[' {
            return read_events(&mut window, &mut trace.timeline);
        }
        window.parse(|cursor| cursor.expect(b'{'))?;
        loop {
            match window.parse(|cursor| cursor.peek())? {
                b'}' => return Ok(()),
                b',' => window.at += 1,
                _ => match &window
                    .parse(|cursor| cursor.string().and_then(|key| cursor.expect(b':').map(|()| key.to_vec())))?[..]
                {
                    b"traceEvents" => read_events(&mut window, &mut trace.timeline)?,
                    key => {
                        let is_string = window.parse(|cursor| cursor.peek())? == b'"';
                        let value = window.parse(|cursor| cursor.value().map(<[u8]>::to_vec))?;
                        match key {
                            b"baseTimeNanoseconds" => base_ns = header::whole_number(&value).unwrap_or(0),
                            b"host_name" => trace.host = header::host_name(&value).filter(|_| is_string),
                            b"distributedInfo" => header::read_distributed_info(&value, &mut trace),
                            _ => {}
                        }
                    }
                },
            }
        }
    };
    if let Err(stop) = read_all() {
        let at = window.position();
        let damaged = |cause: &str| {
            format!("{source} {cause} at byte {at}, and only the events before that are here. Copy or export it again.")
        };
        let refused = |fault: String| format!("{source} {fault}. Only the events before byte {at} are here.");
        let sentence = match (&window.error, stop) {
            (Some(error), _) if Expansion::caused(error) => refused(error.to_string()),
            (Some(error), _) => damaged(&format!("cannot be read ({error})")),
            (None, Stop::Incomplete) => damaged("is cut short"),
            (None, Stop::Invalid) => damaged("is not JSON"),
            (None, Stop::Past(limit)) => refused(limit.fault()),
        };
        recorder.lose(sentence, 0);
    }
    bad.report(source, recorder);
    events.add_caveats(recorder);
    trace.timeline.shift(base_ns, recorder);
    trace
}
