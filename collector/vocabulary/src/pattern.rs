//! Patterns of names, in which `*` stands for any text.

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    // Every name of a trace meets whole tables of patterns, and its first byte rules out most of them.
    if !pattern.starts_with('*') && pattern.as_bytes().first() != name.as_bytes().first() {
        return false;
    }
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(inside) = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail)) else { return false };
    // `contains` is several times as fast as a search for the place.
    let mut parts = middle.split('*');
    parts.clone().all(|part| inside.contains(part))
        && parts.try_fold(inside, |unread, part| Some(unread.split_once(part)?.1)).is_some()
}

pub(crate) fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// The value of the first row whose pattern matches.
pub(crate) fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(pattern, _)| matches(pattern, name)).map(|&(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_covers_the_whole_name() {
        for (pattern, name) in [("a", "a"), ("a*", "a"), ("*b", "ab"), ("*b*", "abc"), ("a*c*e", "abcde"), ("*", "")] {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a", "ab"), ("a*", "ba"), ("a*a", "a"), ("*c*b*", "abc"), ("*b", "bc")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
