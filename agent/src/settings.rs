//! The agent's settings. Each field is a flag, a `FLEETPROF_*` variable and a TOML key.

use std::path::PathBuf;

use fleetprof_collector::{DialList, DialSetting};
use fleetprof_common::names;
use fleetprof_files::{BadSettings, Credentials, declared_defaults, list_or_commas};
use serde::{Deserialize, Serialize};

use crate::dial::Dialer;

/// In a container the machine's own name is the pod's, so the launcher's name for the node comes first.
const NODE_NAME_VARIABLES: [&str; 2] = ["SLURMD_NODENAME", "NODE_NAME"];

/// config/fleetprof.toml explains each.
#[derive(Debug, Clone, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The aggregator's gRPC address, as HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub aggregator: Option<String>,
    /// This host's name in profiles [default: the machine's name]
    #[arg(long, value_name = "NAME")]
    pub host_name: Option<String>,
    /// Holds the spool and the socket that training processes attach to [default: under /tmp/fleetprof-UID]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// In each session, send the trace files in this folder that no session has had yet
    #[arg(long, value_name = "DIR")]
    pub watch: Option<PathBuf>,
    /// Trace the TensorFlow or JAX profiler server at this HOST:PORT (repeatable)
    #[arg(long, value_name = "ADDR")]
    #[serde(deserialize_with = "list_or_commas")]
    pub profiler_service: Vec<String>,
    /// The most that may wait on disk for the aggregator
    #[arg(long, value_name = "MB", default_value = "1024")]
    pub spool_mb: u64,
    /// Dial the ports that a session names only if this list holds localhost [default: loopback]
    #[arg(long, value_name = "A,B")]
    pub dial_allow: Option<DialSetting>,
    #[arg(skip)]
    #[serde(skip)]
    pub credentials: Credentials,
}

/// What follows from sound settings.
pub(crate) struct Checked {
    pub(crate) host: String,
    pub(crate) dialer: Dialer,
    pub(crate) dial: Option<DialList>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("no aggregator is set: pass --aggregator HOST:PORT")]
    NoAggregator,
    #[error("the profiler service '{0}' is not HOST:PORT")]
    BadProfilerService(String),
    #[error("spool_mb is 0: the spool needs at least 1 MB")]
    NoSpool,
    #[error("{} is a file: --watch takes a folder", .0.display())]
    WatchesFile(PathBuf),
}

impl Default for Settings {
    fn default() -> Self {
        declared_defaults()
    }
}

impl Settings {
    /// The name under which it asks to join the fleet.
    pub fn host(&self) -> String {
        let variable = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let from_launcher = || NODE_NAME_VARIABLES.iter().find_map(variable);
        let machine = || rustix::system::uname().nodename().to_string_lossy().into();
        self.host_name.clone().or_else(from_launcher).unwrap_or_else(machine)
    }

    pub(crate) fn validate(&self) -> Result<Checked, BadSettings> {
        let mut faults = BadSettings::default();
        let address = faults.note(self.aggregator.as_ref().ok_or(Fault::NoAggregator));
        let dialer = address.and_then(|address| faults.note(Dialer::new(address, &self.credentials)));
        let host = self.host();
        faults.note(names::check("host name", &host));
        let dial = self.dial_allow.as_ref().and_then(|list| faults.note(list.parse()));
        for address in self.profiler_service.iter().filter(|address| names::host_and_port(address).is_none()) {
            faults.add(Fault::BadProfilerService(address.clone()));
        }
        if self.spool_mb == 0 {
            faults.add(Fault::NoSpool);
        }
        if let Some(file) = self.watch.as_ref().filter(|path| path.is_file()) {
            faults.add(Fault::WatchesFile(file.clone()));
        }
        Ok(Checked { host, dialer: faults.or_value(dialer)?, dial })
    }
}
