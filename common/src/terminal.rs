//! Text that is safe to show. Names come from traces and peers, and must not drive or deceive a terminal.

use std::{borrow::Cow, fmt::Write};

/// Control characters move the cursor or begin escape sequences. The others reorder the text around them, or end a line.
fn is_unsafe(character: char) -> bool {
    let is_bidirectional =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || is_bidirectional || matches!(character, '\u{2028}' | '\u{2029}')
}

fn escape_where(text: &str, applies: impl Fn(char) -> bool, escape: impl Fn(&mut String, char)) -> Cow<'_, str> {
    if !text.contains(&applies) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if applies(character) { escape(&mut escaped, character) } else { escaped.push(character) }
    }
    escaped.into()
}

/// For a name, or a line that holds names. A line break is escaped too, so that a name cannot forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape_where(text, is_unsafe, |escaped, character| escaped.extend(character.escape_default()))
}

/// For a whole answer, in text or JSON, whose own line breaks and tabs stay. The escapes are JSON's, and JSON has such
/// characters only inside strings, so a JSON answer keeps its value.
pub fn printable_document(text: &str) -> Cow<'_, str> {
    let applies = |character| is_unsafe(character) && !matches!(character, '\n' | '\t');
    escape_where(text, applies, |escaped, character| _ = write!(escaped, "\\u{:04x}", u32::from(character)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_unsafe_characters_are_escaped() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}שלום"), "é\\u{1b}[2J\\n\\u{9b}\\u{202e}שלום");
        assert_eq!(printable_document("a\tb\r\u{2066}\n"), "a\tb\\u000d\\u2066\n");
    }

    proptest! {
        #[test]
        fn json_keeps_its_value(name in "[\\x00-\\xa0\\u{2000}-\\u{2070}\\\\\"]{0,20}") {
            let json = serde_json::to_string(&name).unwrap();
            let shown = printable_document(&json);
            prop_assert!(!shown.contains(is_unsafe));
            prop_assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), name);
        }
    }
}
