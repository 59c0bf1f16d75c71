//! The lists of regular expressions in tfprof's options.

use regex::{RegexBuilder, RegexSet};

use super::error::{MAX_PATTERN_BYTES, OptionError};

/// Regular expressions, of which one must match a whole string.
#[derive(Debug, Clone, Default)]
pub(crate) enum Patterns {
    /// The empty list, which matches nothing.
    #[default]
    Empty,
    /// Just `.*`, which tfprof takes to match anything, a newline too.
    All,
    Set(RegexSet),
}

impl Patterns {
    /// `option` is only for the errors to name.
    pub(super) fn parse(option: &str, list: &str) -> Result<Self, OptionError> {
        if list.len() > MAX_PATTERN_BYTES {
            return Err(OptionError::PatternsTooLong { option: option.into() });
        }
        let patterns = split_list(list);
        match patterns[..] {
            [] => return Ok(Self::Empty),
            [".*"] => return Ok(Self::All),
            _ => {}
        }
        let refuse = |pattern: &str, error: regex::Error| {
            // The lines before the last draw the pattern with a mark under the fault.
            let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into();
            OptionError::BadPattern { option: option.into(), pattern: pattern.into(), cause }
        };
        // Each is parsed alone first, since `)(` would pass once it is wrapped in a group. A size limit of 0 skips
        // compiling it, so that the set's one limit covers the whole list.
        for pattern in &patterns {
            if let Err(error @ regex::Error::Syntax(_)) = RegexBuilder::new(pattern).size_limit(0).build() {
                return Err(refuse(pattern, error));
            }
        }
        let anchored = patterns.iter().map(|pattern| format!("^(?:{pattern})$"));
        RegexSet::new(anchored).map(Self::Set).map_err(|error| refuse(list, error))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    pub(crate) fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        match self {
            Self::Empty => false,
            Self::All => true,
            Self::Set(set) => set.is_match(text),
        }
    }
}

/// Splits at commas, except those that are escaped or inside `{2,3}` or `[a,b]`.
fn split_list(list: &str) -> Vec<&str> {
    let mut awaited_bracket = None;
    let mut is_escaped = false;
    let separates = move |character: char| {
        if std::mem::take(&mut is_escaped) {
            return false;
        }
        match (awaited_bracket, character) {
            (_, '\\') => is_escaped = true,
            (None, '{') => awaited_bracket = Some('}'),
            (None, '[') => awaited_bracket = Some(']'),
            (None, ',') => return true,
            (Some(bracket), _) if bracket == character => awaited_bracket = None,
            _ => {}
        }
        false
    };
    list.split(separates).filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_strings_and_keep_their_own_commas() {
        let patterns = Patterns::parse("x", r"a{1,2},[b,]c|d,e\,f").unwrap();
        assert_eq!(
            ["aa", "aaa", ",c", "d", "dd", "e,f"].map(|text| patterns.matches(text)),
            [true, false, true, true, false, true]
        );
        assert!(matches!(Patterns::parse("x", ")("), Err(OptionError::BadPattern { .. })));
    }
}
