//! Settings from their defaults, a TOML file, `FLEETPROF_*` variables and flags, each over the one before.
//!
//! A setting is declared once, as a field of [`General`], of [`Credentials`], or of the agent's or the aggregator's
//! `Settings`. Nothing here lists their names.

mod flags;

use std::{
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use config::{Config, ConfigError, Environment, File, FileFormat, Map, Source, Value};
pub(crate) use flags::Flags;
use fleetprof_aggregator::TokenAuthority;
use fleetprof_analysis::DevicePeaks;
use fleetprof_common::phrase::printable;
use fleetprof_files::{BadSettings, Credentials, list_or_commas, read_text};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::privacy::Umask;

/// The settings of every command.
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct General {
    /// Threads for merging and queries [default: one for each core]
    #[arg(long, global = true, value_name = "N", display_order = 901)]
    pub(crate) threads: Option<NonZeroU16>,
    #[arg(skip)]
    pub(crate) umask: Umask,
    /// Peak teraflops a second for MFU, each as MODEL=N or MODEL:TYPE=N
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',', display_order = 902)]
    #[serde(deserialize_with = "list_or_commas")]
    device_peaks: Vec<String>,
}

/// The flags that every command takes.
#[derive(clap::Args)]
pub(crate) struct GlobalFlags {
    /// A TOML file of settings. FLEETPROF_* variables override it, and flags override those
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    config: Option<PathBuf>,
    #[command(flatten)]
    general: Flags<General>,
    #[command(flatten)]
    credentials: Flags<Credentials>,
}

/// The `agent` and `aggregator` commands lay their own flags over these.
pub(crate) struct Settings {
    pub(crate) general: General,
    pub(crate) device_peaks: DevicePeaks,
    pub(crate) agent: fleetprof_agent::Settings,
    pub(crate) aggregator: fleetprof_aggregator::Settings,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{}", printable(&.0.to_string()))]
    Unreadable(fleetprof_files::Error),
    #[error("{} is not valid TOML: {}", printable(&path.to_string_lossy()), cause.to_string().trim())]
    NotToml { path: PathBuf, cause: Box<ConfigError> },
    #[error(
        "{} has unknown settings: {}. Use any of {}",
        printable(&path.to_string_lossy()), printable(&unknown.join(", ")), known.join(", ")
    )]
    UnknownKeys { path: PathBuf, unknown: Vec<String>, known: Vec<String> },
    #[error("bad setting: {}. Check the settings file and the FLEETPROF_* variables", printable(&.0.to_string()))]
    BadValue(Box<ConfigError>),
}

fn bad_value(error: ConfigError) -> Fault {
    Fault::BadValue(error.into())
}

/// Every setting's key, with its default.
fn declared() -> serde_json::Map<String, serde_json::Value> {
    let structs = [
        serde_json::json!(General::default()),
        serde_json::json!(Credentials::default()),
        serde_json::json!(fleetprof_agent::Settings::default()),
        serde_json::json!(fleetprof_aggregator::Settings::default()),
    ];
    structs.iter().filter_map(serde_json::Value::as_object).flat_map(Clone::clone).collect()
}

/// Only a file is checked for unknown keys. The Python package has variables of its own.
fn read_file(path: &Path, faults: &mut BadSettings) -> Result<impl Source + Send + Sync + use<>, Fault> {
    let source = File::from_str(&read_text(path).map_err(Fault::Unreadable)?, FileFormat::Toml);
    let values = source.collect().map_err(|cause| Fault::NotToml { path: path.into(), cause: cause.into() })?;
    let known: Vec<String> = declared().keys().cloned().collect();
    let mut unknown: Vec<String> = values.into_keys().filter(|key| !known.contains(key)).collect();
    unknown.sort_unstable();
    if !unknown.is_empty() {
        faults.add(Fault::UnknownKeys { path: path.into(), unknown, known });
    }
    Ok(source)
}

/// The variables' values over the file's.
fn read_sources(file: Option<&Path>, faults: &mut BadSettings) -> Result<Map<String, Value>, Fault> {
    let mut builder = Config::builder();
    if let Some(path) = file {
        builder = builder.add_source(read_file(path, faults)?);
    }
    let variables = Environment::with_prefix("FLEETPROF").ignore_empty(true);
    builder.add_source(variables).build().and_then(|config| config.collect()).map_err(bad_value)
}

/// Reads `T` from `values`. Serde stops at the first bad value, so each is then tried alone to find them all. The bad
/// ones are removed, so that a key that two structs share is reported once.
fn take<T: DeserializeOwned + Default>(values: &mut Map<String, Value>, faults: &mut BadSettings) -> T {
    let read = |values: Map<String, Value>| Value::from(values).try_deserialize::<T>();
    if let Ok(settings) = read(values.clone()) {
        return settings;
    }
    let mut keys: Vec<String> = values.keys().cloned().collect();
    keys.sort_unstable();
    for key in keys {
        let alone = Map::from([(key.clone(), values[&key].clone())]);
        if faults.note(read(alone).map_err(bad_value)).is_none() {
            values.remove(&key);
        }
    }
    faults.note(read(values.clone()).map_err(bad_value)).unwrap_or_default()
}

impl Settings {
    pub(crate) fn load(flags: &GlobalFlags) -> Result<Self, BadSettings> {
        let mut faults = BadSettings::default();
        let mut values = read_sources(flags.config.as_deref(), &mut faults).map_err(BadSettings::of)?;
        let general: General = flags.general.over(take(&mut values, &mut faults)).map_err(BadSettings::of)?;
        let mut credentials = flags.credentials.over(take(&mut values, &mut faults)).map_err(BadSettings::of)?;
        let mut agent: fleetprof_agent::Settings = take(&mut values, &mut faults);
        let mut aggregator: fleetprof_aggregator::Settings = take(&mut values, &mut faults);
        if credentials.tls_from_token
            && credentials.tls_ca.is_none()
            && let Some(authority) = faults.note(TokenAuthority::new(&credentials))
        {
            authority.trust(&mut credentials);
        }
        agent.credentials = credentials.clone();
        aggregator.credentials = credentials;
        let device_peaks = faults.note(general.device_peaks.join(",").parse());
        faults.or_value(device_peaks.map(|device_peaks| Self { general, device_peaks, agent, aggregator }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_file_has_every_setting_and_shows_its_default() {
        let sample = include_str!("../../../config/fleetprof.toml");
        let commented_out = sample.lines().filter_map(|line| line.strip_prefix('#'));
        let assignments: Vec<&str> = commented_out.filter(|line| !line.starts_with(' ')).collect();
        let source = File::from_str(&assignments.join("\n"), FileFormat::Toml);
        let mut shown = source.collect().unwrap();

        for (key, default) in declared() {
            let value = shown.remove(&key).unwrap_or_else(|| panic!("config/fleetprof.toml lacks {key}"));
            let has_default = !default.is_null() && default != serde_json::json!([]);
            if has_default {
                assert_eq!(value.try_deserialize::<serde_json::Value>().unwrap(), default, "{key}");
            }
        }
        assert!(shown.is_empty(), "config/fleetprof.toml has keys that are no settings: {:?}", shown.keys());
    }
}
