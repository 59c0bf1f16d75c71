//! The lists of regular expressions in tfprof's options.

use regex::{RegexBuilder, RegexSet};

/// As much as Linux allows in one argument.
const MAX_LIST_BYTES: usize = 128 << 10;

/// Regular expressions, of which one must match a whole string.
#[derive(Debug, Clone, Default)]
pub(super) struct Patterns {
    set: Option<RegexSet>,
    /// It is just `.*`, which tfprof takes to match anything, a newline too.
    pub(super) is_all: bool,
}

impl Patterns {
    pub(super) fn parse(option: &str, list: &str) -> Result<Self, String> {
        if list.len() > MAX_LIST_BYTES {
            return Err(format!(
                "{option} is longer than the limit of {} KiB. Use fewer or wider patterns",
                MAX_LIST_BYTES >> 10
            ));
        }
        let patterns = split_list(list);
        let fault = |pattern: &str, error: regex::Error| {
            let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_string();
            format!(
                "{option}: '{pattern}' is not a regular expression ({cause}). Escape special characters with \\; commas separate patterns"
            )
        };
        if patterns.is_empty() || patterns == [".*"] {
            return Ok(Self { set: None, is_all: !patterns.is_empty() });
        }
        // Checked alone first: wrapped in a group, ")(" would pass. Only the set is compiled, so one size limit covers all.
        for pattern in &patterns {
            if let Err(error @ regex::Error::Syntax(_)) = RegexBuilder::new(pattern).size_limit(0).build() {
                return Err(fault(pattern, error));
            }
        }
        let set = RegexSet::new(patterns.iter().map(|pattern| format!("^(?:{pattern})$")))
            .map_err(|error| fault(list, error))?;
        Ok(Self { set: Some(set), is_all: false })
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_all && self.set.is_none()
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.is_all || self.set.as_ref().is_some_and(|set| set.is_match(text))
    }
}

/// Splits at commas, except those that are escaped or inside `{2,3}` or `[a,b]`.
fn split_list(list: &str) -> Vec<&str> {
    let (mut closer, mut escaped) = (None, false);
    let separates = move |c: char| {
        match (std::mem::take(&mut escaped), closer, c) {
            (true, ..) => {}
            (_, _, '\\') => escaped = true,
            (_, None, '{') => closer = Some('}'),
            (_, None, '[') => closer = Some(']'),
            (_, None, ',') => return true,
            _ => closer = closer.filter(|&closer| closer != c),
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
        assert!(Patterns::parse("x", ")(").is_err());
    }
}
