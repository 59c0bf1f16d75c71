//! PyTorch's traces: Kineto's Chrome JSON, old and new, read as a stream.

mod events;
mod flops;
mod json;

use std::io::{self, Read};

use events::Events;
use fleetprof_common::{Sink, phrase};
use json::{Cursor, Stop};

use crate::{
    recorder::Recorder,
    timeline::{StepHints, Timeline},
};

const CHUNK_BYTES: usize = 1 << 20;
/// One event, or one value outside the events.
const MAX_VALUE_BYTES: usize = 64 << 20;
const LEAST_EVENT_BYTES: u64 = 100;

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
}

impl<R: Read> Window<R> {
    /// Runs `parse` at the current place, with more of the stream until it is enough. Only success moves on.
    #[inline(always)]
    fn parse<T>(&mut self, mut parse: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            let mut cursor = Cursor { bytes: &self.bytes, at: self.at };
            let (parsed, end) = (parse(&mut cursor), cursor.at);
            match parsed {
                Err(Stop::Incomplete) if self.bytes.len() - self.at > MAX_VALUE_BYTES => return Err(Stop::Invalid),
                Err(Stop::Incomplete) if self.refill() => {}
                Err(stop) => return Err(stop),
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
            self.error = (&mut self.source).take(CHUNK_BYTES.max(held) as u64).read_to_end(&mut self.bytes).err();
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
                Err(Stop::Invalid) => self.at += 1,
                Err(Stop::Incomplete) => return false,
            }
        }
    }
}

/// What cannot be read becomes a loss in `recorder`, under the name `source`. `size` is a guess at the stream's length.
pub(crate) fn read(stream: impl Read, size: u64, source: &str, recorder: &mut Recorder) -> Trace {
    let mut window = Window { source: stream, bytes: Vec::new(), at: 0, offset: 0, error: None };
    let (mut trace, mut events, mut bad, mut base_ns) = (Trace::default(), Events::default(), Vec::new(), 0);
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
                    Ok(false) => bad.push(at),
                    Err(_) if window.resume() => bad.push(at),
                    Err(_) => return Err(Stop::Incomplete),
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
                    key => match (key, window.parse(|cursor| cursor.value().map(<[u8]>::to_vec))?) {
                        (b"baseTimeNanoseconds", value) => base_ns = json::integer(&value).unwrap_or(0),
                        (b"host_name", value) => {
                            trace.host = Some(json::unescape(&value).into()).filter(|_| !value.is_empty())
                        }
                        (b"distributedInfo", value) => {
                            let info: serde_json::Value = serde_json::from_slice(&value).unwrap_or_default();
                            (trace.rank, trace.world_size) = (info["rank"].as_i64(), info["world_size"].as_i64());
                        }
                        _ => {}
                    },
                },
            }
        }
    };
    if let Err(stop) = read_all() {
        let cause = match (&window.error, stop) {
            (Some(error), _) => format!("cannot be read ({error})"),
            (None, Stop::Incomplete) => "is cut short".into(),
            (None, Stop::Invalid) => "is not JSON".into(),
        };
        recorder.lose(
            format!(
                "{source} {cause} at byte {}, and only the events before that are here. Copy or export it again.",
                window.position()
            ),
            0,
        );
    }
    if !bad.is_empty() {
        let (count, offsets) = (phrase::count(bad.len(), "event"), phrase::list(&bad, 3));
        recorder.lose(
            format!("{source}: left out {count} with bad JSON or an impossible time, at byte {offsets}."),
            bad.len() as u64,
        );
    }
    events.add_caveats(recorder);
    trace.timeline.shift(base_ns, recorder);
    trace
}
