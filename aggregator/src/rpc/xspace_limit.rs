//! Cuts an XSpace to a stock client's `max_events`. It is copied field by field, so fields that we do not know stay.

use fleetprof_proto::wire::{Value, fields, put_bytes, put_nested, put_varint};

const SPACE_PLANES: u32 = 1;
const SPACE_WARNINGS: u32 = 3;
const PLANE_LINES: u32 = 3;
const LINE_EVENTS: u32 = 4;

pub(super) struct Shortened {
    space: Vec<u8>,
    pub(super) events_cut: u64,
}

impl Shortened {
    /// The encoded XSpace, with a warning for its viewer to show.
    pub(super) fn with_warning(mut self, warning: &str) -> Vec<u8> {
        put_bytes(&mut self.space, SPACE_WARNINGS, warning.as_bytes());
        self.space
    }
}

/// Keeps the first events. None if it has no more than those.
pub(super) fn shorten(space: &[u8], most_events: u64) -> Option<Shortened> {
    let mut counter = EventCounter { most: most_events, seen: 0 };
    let mut shortened = Vec::new();
    counter.copy(space, &[SPACE_PLANES, PLANE_LINES, LINE_EVENTS], &mut shortened);
    (counter.seen > most_events).then(|| Shortened { space: shortened, events_cut: counter.seen - most_events })
}

struct EventCounter {
    most: u64,
    seen: u64,
}

impl EventCounter {
    /// `path` has the numbers of the fields that lead from `message` to its events.
    fn copy(&mut self, message: &[u8], path: &[u32], out: &mut Vec<u8>) {
        for (number, value) in fields(message).flatten() {
            match (value, path) {
                (Value::Bytes(event), &[events]) if number == events => {
                    self.seen += 1;
                    if self.seen <= self.most {
                        put_bytes(out, number, event);
                    }
                }
                (Value::Bytes(inner), [next, rest @ ..]) if number == *next => {
                    put_nested(out, number, |out| self.copy(inner, rest, out));
                }
                (Value::Bytes(bytes), _) => put_bytes(out, number, bytes),
                (Value::Varint(value), _) => {
                    // Not `put_int`, which leaves out a 0.
                    put_varint(out, u64::from(number) << 3);
                    put_varint(out, value);
                }
                // A space, a plane and a line have no field of a fixed width.
                _ => {}
            }
        }
    }
}
