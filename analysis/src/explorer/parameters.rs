//! A request's parameters.

use std::str::FromStr;

use fleetprof_store::Filter;

use crate::error::UsageFault;

pub(super) struct Parameters<'a>(pub(super) &'a [(String, String)]);

fn parse<T: FromStr>(key: &'static str, text: &str) -> Result<T, UsageFault> {
    text.parse().map_err(|_| UsageFault::BadValue { option: key, expected: "a whole number", value: text.into() })
}

impl<'a> Parameters<'a> {
    pub(super) fn filter(&self) -> Filter {
        let hosts = self.0.iter().filter(|(key, _)| key == "host").map(|(_, host)| host.clone());
        Filter { hosts: hosts.collect(), ..Filter::default() }
    }

    pub(super) fn text(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn number<T: FromStr>(&self, key: &'static str) -> Result<Option<T>, UsageFault> {
        self.text(key).map(|text| parse(key, text)).transpose()
    }

    /// A list with commas.
    pub(super) fn numbers<T: FromStr>(&self, key: &'static str) -> Result<Option<Vec<T>>, UsageFault> {
        let list = |text: &str| text.split(',').filter(|item| !item.is_empty()).map(|item| parse(key, item)).collect();
        self.text(key).map(list).transpose()
    }

    /// Each choice has its name. The first is the default.
    pub(super) fn choice<T: Copy>(&self, key: &'static str, choices: &[(&'static str, T)]) -> Result<T, UsageFault> {
        let text = self.text(key).unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(name, _)| *name == text).map(|&(_, choice)| choice);
        chosen.ok_or_else(|| UsageFault::BadChoice {
            option: key,
            choices: choices.iter().map(|&(name, _)| name).collect(),
            value: text.into(),
        })
    }
}
