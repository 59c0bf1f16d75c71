//! A request's parameters.

use std::str::FromStr;

use crate::{QueryError, selection::Filter};

pub(super) struct Parameters<'a>(pub(super) &'a [(String, String)]);

impl<'a> Parameters<'a> {
    pub(super) fn filter(&self) -> Filter {
        let hosts = self.0.iter().filter(|(key, _)| key == "host").map(|(_, host)| host.clone());
        Filter { hosts: hosts.collect(), ..Filter::default() }
    }

    pub(super) fn text(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn parse<T: FromStr>(key: &str, text: &str) -> Result<T, QueryError> {
        text.parse().map_err(|_| QueryError::Usage(format!("{key} takes a whole number, not '{text}'")))
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, QueryError> {
        self.text(key).map(|text| Self::parse(key, text)).transpose()
    }

    /// A list with commas.
    pub(super) fn numbers(&self, key: &str) -> Result<Option<Vec<usize>>, QueryError> {
        let list = |text: &str| text.split(',').filter(|it| !it.is_empty()).map(|it| Self::parse(key, it)).collect();
        self.text(key).map(list).transpose()
    }

    /// The first choice is the default.
    pub(super) fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, QueryError> {
        let text = self.text(key).unwrap_or(choices[0]);
        let found = choices.iter().copied().find(|choice| *choice == text);
        found.ok_or_else(|| QueryError::Usage(format!("{key} takes one of {}, not '{text}'", choices.join(", "))))
    }
}
