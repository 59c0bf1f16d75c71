//! Settings from defaults, a TOML file and `FLEETPROF_*`. Each command lays its flags over them.

use std::{num::NonZeroU16, path::Path};

use config::{Config, Environment, File, FileFormat, Source};
use fleetprof_aggregator::TokenAuthority;
use fleetprof_common::{Credentials, Error, content, phrase::printable};

use crate::{args::AccessArgs, output::UsageError};

/// What a file may hold. Variables are not checked against it, as the Python package has some of its own.
const KEYS: &[&str] = &[
    "aggregator",
    "host_name",
    "state_dir",
    "watch",
    "profiler_service",
    "spool_mb",
    "listen",
    "http",
    "repository_root",
    "work_dir",
    "cache_mb",
    "s3_instance_credentials",
    "retention_days",
    "retention_gb",
    "insecure",
    "stock_listen",
    "token",
    "token_file",
    "tls_from_token",
    "tls_ca",
    "tls_server_name",
    "tls_cert",
    "tls_key",
    "tls_client_ca",
    "umask",
    "max_profile_mb",
    "max_hosts",
    "max_workers_per_host",
    "max_open_sessions",
    "dial_allow",
    "hang_after_s",
    "auto_capture",
    "auto_capture_interval_s",
    "threads",
];

pub(crate) struct Settings {
    pub(crate) agent: fleetprof_agent::Settings,
    pub(crate) aggregator: fleetprof_aggregator::Settings,
    pub(crate) threads: Option<NonZeroU16>,
    pub(crate) umask: u32,
}

#[derive(serde::Deserialize)]
struct General {
    threads: Option<NonZeroU16>,
    umask: Option<String>,
}

impl Settings {
    pub(crate) fn load(file: Option<&Path>, access: AccessArgs) -> Result<Self, UsageError> {
        let mut builder = Config::builder();
        if let Some(path) = file {
            let bytes = std::fs::read(path)
                .map_err(|error| UsageError(printable(&Error::reading(path)(error).to_string()).into()))?;
            let name = printable(&path.to_string_lossy()).into_owned();
            let source = File::from_str(&String::from_utf8_lossy(&content::as_utf8(&bytes)), FileFormat::Toml);
            let keys = source
                .collect()
                .map_err(|error| UsageError(format!("{name} is not valid TOML: {}", error.to_string().trim())))?;
            let mut unknown: Vec<&str> = keys.keys().map(String::as_str).filter(|key| !KEYS.contains(key)).collect();
            unknown.sort_unstable();
            if !unknown.is_empty() {
                return Err(UsageError(format!(
                    "{name} has unknown settings: {}. Use any of {}",
                    printable(&unknown.join(", ")),
                    KEYS.join(", ")
                )));
            }
            builder = builder.add_source(source);
        }
        let fault = |error: config::ConfigError| {
            format!("bad setting: {error}. Check the settings file and the FLEETPROF_* variables")
        };
        let services = std::env::var("FLEETPROF_PROFILER_SERVICE").ok().filter(|list| !list.is_empty());
        let services = services.map(|list| list.split(',').map(String::from).collect::<Vec<_>>());
        let builder =
            builder.set_override_option("profiler_service", services).map_err(|error| UsageError(fault(error)))?;
        let config = builder
            .add_source(Environment::with_prefix("FLEETPROF").ignore_empty(true))
            .build()
            .map_err(|error| UsageError(fault(error)))?;
        let mut credentials =
            access.over(config.clone().try_deserialize::<Credentials>().map_err(|error| UsageError(fault(error)))?);
        if credentials.tls_from_token && credentials.tls_ca.is_none() {
            TokenAuthority::new(&credentials).map_err(|error| UsageError(error.to_string()))?.trust(&mut credentials);
        }
        match (config.clone().try_deserialize(), config.clone().try_deserialize(), config.try_deserialize()) {
            (Ok(agent), Ok(aggregator), Ok(General { threads, umask })) => {
                let umask = umask.as_deref().unwrap_or("077");
                let umask = (u32::from_str_radix(umask, 8).ok().filter(|mask| *mask <= 0o077)).ok_or_else(|| {
                    UsageError(format!("umask is '{umask}'. Give it in octal, from \"000\" to \"077\""))
                })?;
                let agent = fleetprof_agent::Settings { credentials: credentials.clone(), ..agent };
                Ok(Self {
                    agent,
                    aggregator: fleetprof_aggregator::Settings { credentials, ..aggregator },
                    threads,
                    umask,
                })
            }
            (agent, aggregator, general) => {
                let faults = [agent.err(), aggregator.err(), general.err()].into_iter().flatten().map(fault);
                Err(UsageError(faults.collect::<Vec<_>>().join("\n")))
            }
        }
    }
}
