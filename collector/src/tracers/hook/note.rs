//! A loss or a caveat as a training process sends it. The other end is python/fleetprof/_agent/notes.py.

use fleetprof_common::{Caveat, caveat::HookCaveat, phrase::printable};
use serde::Deserialize;
use serde_json::Value;

/// An error's text is the job's own, and may be of any length.
const MAX_TEXT_CHARS: usize = 500;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// A [`HookCaveat`], unless the package is of a release with other kinds.
    value: Value,
    /// What to show in that case.
    text: String,
}

impl From<Note> for Caveat {
    fn from(mut note: Note) -> Self {
        clip_strings(&mut note.value);
        clip(&mut note.text);
        match HookCaveat::deserialize(note.value) {
            Ok(caveat) => caveat.into(),
            Err(_) => Self::Quoted(printable(&note.text).into_owned()),
        }
    }
}

fn clip_strings(value: &mut Value) {
    match value {
        Value::String(text) => clip(text),
        Value::Object(fields) => fields.values_mut().for_each(clip_strings),
        _ => {}
    }
}

fn clip(text: &mut String) {
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT_CHARS) {
        text.truncate(end);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(note: Value) -> Caveat {
        Note::deserialize(note).unwrap().into()
    }

    #[test]
    fn a_known_kind_is_typed_and_its_text_is_bounded() {
        assert_eq!(read(json!({"value": "profiler_busy"})), HookCaveat::ProfilerBusy.into());
        let long = read(json!({"value": {"trace_not_sent": {"error": "é".repeat(9000)}}}));
        assert_eq!(long, HookCaveat::TraceNotSent { error: "é".repeat(MAX_TEXT_CHARS) }.into());
    }

    #[test]
    fn an_unknown_kind_or_shape_keeps_its_text() {
        for value in [json!({"rained": {"mm": 3}}), json!({"step_cut_short": {"step": "seven"}}), json!(null)] {
            assert_eq!(read(json!({"value": value, "text": "It\nrained."})), Caveat::Quoted("It\\nrained.".into()));
        }
    }
}
