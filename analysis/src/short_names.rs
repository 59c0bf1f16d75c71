//! A kernel's name can fill a screen. Text shows its function, and what tells it from the others beside it.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_vocabulary::kernel_names::KernelName;

/// The longest that a function's or op's name is shown, and the longest that a word after it is.
const STEM_BYTES: usize = 60;
const WORD_BYTES: usize = 40;
/// Names that this many words do not tell apart are numbered.
const MOST_WORDS: usize = 4;

struct Name<'a> {
    whole: &'a str,
    stem: String,
    shown: Vec<&'a str>,
    /// All that the stem leaves out, in order.
    words: Vec<&'a str>,
}

/// For one name in a sentence.
pub(crate) fn of(name: &str) -> String {
    Name::new(name).text()
}

/// For names that are shown together, in their order. Different names get different texts.
pub(crate) fn of_all<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let given: Vec<&str> = names.into_iter().collect();
    let distinct: BTreeSet<&str> = given.iter().copied().collect();
    let mut names: Vec<Name> = distinct.into_iter().map(Name::new).collect();
    for _ in 0..MOST_WORDS {
        for alike in by_text(&mut names).values_mut() {
            add_a_word(alike);
        }
    }
    let groups = by_text(&mut names);
    let mut texts = BTreeMap::new();
    for (text, alike) in &groups {
        let mut numbered = (1..).map(|number| format!("{text} #{number}")).filter(|it| !groups.contains_key(it));
        for name in alike {
            let own = if alike.len() > 1 { numbered.next() } else { None };
            texts.insert(name.whole, own.unwrap_or_else(|| text.clone()));
        }
    }
    given.iter().map(|name| texts[name].clone()).collect()
}

/// As [`of_all`], for a page. That has room to show a name whole unless it is long.
pub(crate) fn of_long<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let names: Vec<&str> = names.into_iter().collect();
    let is_long = |name: &str| name.len() > STEM_BYTES;
    let mut shortened = of_all(names.iter().copied().filter(|name| is_long(name))).into_iter();
    names.iter().map(|&name| is_long(name).then(|| shortened.next()).flatten().unwrap_or_else(|| name.into())).collect()
}

fn by_text<'n, 'a>(names: &'n mut [Name<'a>]) -> BTreeMap<String, Vec<&'n mut Name<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        groups.entry(name.text()).or_default().push(name);
    }
    groups
}

/// Shows each name's word at the first place where they differ. A type says more than a tile's size, so numbers come
/// last.
fn add_a_word(alike: &mut [&mut Name]) {
    if alike.len() < 2 {
        return;
    }
    for with_numbers in [false, true] {
        let is_wanted = |word: &&str| with_numbers || !word.starts_with(|c: char| c.is_ascii_digit());
        let lists: Vec<Vec<&str>> =
            alike.iter().map(|name| name.words.iter().copied().filter(is_wanted).collect()).collect();
        let differs = |&place: &usize| lists.iter().any(|list| list.get(place) != lists[0].get(place));
        if let Some(place) = (0..=lists[0].len()).find(differs) {
            for (name, list) in alike.iter_mut().zip(&lists) {
                name.shown.extend(list.get(place));
            }
            return;
        }
    }
}

fn is_between_words(c: char) -> bool {
    !c.is_alphanumeric()
}

/// The text within `bytes`, cut between words where it can be, and what was cut off.
fn cut(text: &str, bytes: usize) -> (String, &str) {
    if text.len() <= bytes {
        return (text.into(), "");
    }
    let head = &text[..text.floor_char_boundary(bytes - "...".len())];
    let end = head.rfind(is_between_words).filter(|&end| end > bytes / 2).unwrap_or(head.len());
    (format!("{}...", &text[..end]), &text[end..])
}

impl<'a> Name<'a> {
    fn new(whole: &'a str) -> Self {
        let kernel = KernelName::parse(whole).unwrap_or(KernelName { function: whole, words: Vec::new() });
        let (stem, rest) = cut(kernel.function, STEM_BYTES);
        let subject = kernel.subject();
        let cut_off = rest.split(is_between_words).chain(cut(subject.unwrap_or_default(), WORD_BYTES).1.split('_'));
        let words = cut_off.filter(|word| !word.is_empty()).chain(kernel.words).collect();
        Self { whole, stem, shown: subject.into_iter().collect(), words }
    }

    fn text(&self) -> String {
        let words: Vec<String> = self.shown.iter().map(|word| cut(word, WORD_BYTES).0).collect();
        if words.is_empty() { self.stem.clone() } else { format!("{}<{}>", self.stem, words.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_keeps_only_what_tells_it_from_the_others() {
        let names = [
            "void lib::norm<4, lib::Half>(lib::Half const*)",
            "void lib::norm<2, float>(float const*)",
            "void lib::norm<8, float>(float const*)",
            "void lib::(anonymous namespace)::softmax<float, 8>(float*)",
            "aten::mm",
            "aten::mm",
        ];
        assert_eq!(
            of_all(names),
            ["norm<Half>", "norm<float, 2>", "norm<float, 8>", "softmax", "aten::mm", "aten::mm"]
        );
        assert_eq!(of(names[0]), "norm");
    }

    #[test]
    fn long_plain_names_show_where_they_differ() {
        let names = ["on", "off"].map(|split| format!("{}split_{split}_kernel", "gemm_tile_".repeat(8)));
        let stem = "gemm_tile_".repeat(5) + "gemm...";
        assert_eq!(of_all(names.iter().map(String::as_str)), [format!("{stem}<on>"), format!("{stem}<off>")]);
    }

    proptest! {
        #[test]
        fn different_names_never_share_a_text(
            names in prop::collection::btree_set("(void |_ZN?)?(f|é|1|::|<|>|\\(|\\)|\\*| #1){0,6}", 0..24)
        ) {
            let texts: BTreeSet<String> = of_all(names.iter().map(String::as_str)).into_iter().collect();
            prop_assert_eq!(texts.len(), names.len());
        }
    }
}
