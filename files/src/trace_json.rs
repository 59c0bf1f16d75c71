//! Telling a Chrome trace, as Kineto writes it, from any other JSON. Nothing is parsed, since the trace may be damaged.

use std::io::{self, Read};

use memchr::memmem;

const EVENTS_KEY: &str = r#""traceEvents""#;
/// Nearly every trace has one of these near its start. `ph` is an event's own, for a trace that is a bare list.
const EARLY_KEYS: [&str; 5] =
    [EVENTS_KEY, r#""deviceProperties""#, r#""distributedInfo""#, r#""baseTimeNanoseconds""#, r#""ph""#];
/// No single JSON value holds this. It marks a log, which may be long and still growing, and so is not read to its end.
const NEXT_JSON_LINE: &[u8] = b"}\n{";
const CHUNK_BYTES: u64 = 256 << 10;
/// Each chunk is searched with this much of the one before, for a key that lies across the two.
const OVERLAP_BYTES: usize = 1 << 10;

fn has_key(text: &[u8], quoted_key: &str) -> bool {
    memmem::find_iter(text, quoted_key).any(|at| text[at + quoted_key.len()..].trim_ascii_start().starts_with(b":"))
}

/// Whether the first bytes of a text are enough to show that it is a trace.
pub(crate) fn starts_as_trace(head: &[u8]) -> bool {
    matches!(head.trim_ascii_start(), [b'{' | b'[', ..]) && EARLY_KEYS.iter().any(|key| has_key(head, key))
}

pub(crate) fn starts_as_object(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"{")
}

/// Reads as far as the key of the events. A job can put any amount of its own metadata before that.
pub(crate) fn has_events(mut text: impl Read) -> io::Result<bool> {
    let mut window = Vec::new();
    loop {
        window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
        let read = text.by_ref().take(CHUNK_BYTES).read_to_end(&mut window);
        if has_key(&window, EVENTS_KEY) {
            return Ok(true);
        }
        if read? == 0 || memmem::find(&window, NEXT_JSON_LINE).is_some() {
            return Ok(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_wherever_a_chunk_ends() {
        for before_the_end in 0..40 {
            let metadata = "x".repeat(CHUNK_BYTES as usize - before_the_end);
            let text = format!(r#"{{"a": "{metadata}", "traceEvents" : []}}"#);
            assert!(has_events(text.as_bytes()).unwrap(), "{before_the_end}");
        }
    }

    #[test]
    fn a_log_of_json_lines_is_not_read_to_its_end() {
        let endless = b"{\"loss\": 1}\n{\"loss\": ".chain(io::repeat(b'1'));
        assert!(!has_events(endless).unwrap());
    }

    #[test]
    fn the_word_in_a_value_is_no_key() {
        for text in [r#"{"keys": ["traceEvents"]}"#, r#"{"example": "{\"traceEvents\": []}"}"#] {
            assert!(!starts_as_trace(text.as_bytes()) && !has_events(text.as_bytes()).unwrap(), "{text}");
        }
    }
}
