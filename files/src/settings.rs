//! What the settings of every program share.
//!
//! A setting is declared once, as a field of a struct that derives `clap::Args` and serde's traits. The field's name is
//! its TOML key and, in capitals after `FLEETPROF_`, its variable. Its attributes give the flag, help and default.

use std::{error::Error, fmt};

use serde::{Deserialize, Deserializer};

type Fault = Box<dyn Error + Send + Sync>;

/// The settings as they are when no flag is given. Use it for `Default`, so that each default is written only once.
pub fn declared_defaults<T: clap::Args>() -> T {
    let no_flags = T::augment_args(clap::Command::new("defaults")).try_get_matches_from(["defaults"]);
    no_flags.and_then(|matches| T::from_arg_matches(&matches)).expect("every setting is optional or has a default")
}

/// A TOML file has lists. A variable has only text, in which commas separate the items.
pub fn list_or_commas<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of strings")]
    enum Written {
        List(Vec<String>),
        Joined(String),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::List(items) => items,
        Written::Joined(text) => text.split(',').map(String::from).collect(),
    })
}

/// Every fault of some settings, so that the user can fix them all in one go. It prints them one to a line.
#[derive(Debug, Default, thiserror::Error)]
pub struct BadSettings(Vec<Fault>);

impl BadSettings {
    pub fn of(fault: impl Into<Fault>) -> Self {
        Self(vec![fault.into()])
    }

    pub fn add(&mut self, fault: impl Into<Fault>) {
        self.0.push(fault.into());
    }

    /// The value, or None after adding the fault.
    pub fn note<T>(&mut self, checked: Result<T, impl Into<Fault>>) -> Option<T> {
        checked.map_err(|fault| self.add(fault)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `value` if there is no fault. It may be None only if [`Self::note`] has added one.
    pub fn or_value<T>(self, value: Option<T>) -> Result<T, Self> {
        value.filter(|_| self.is_empty()).ok_or(self)
    }
}

impl fmt::Display for BadSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Fault::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
