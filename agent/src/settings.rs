use std::path::PathBuf;

use fleetprof_common::{Credentials, names};
use serde::Deserialize;

use crate::Dialer;

/// config/fleetprof.toml explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub aggregator: Option<String>,
    pub host_name: Option<String>,
    pub state_dir: Option<PathBuf>,
    pub watch: Option<PathBuf>,
    pub profiler_service: Vec<String>,
    pub spool_mb: u64,
    pub dial_allow: Option<fleetprof_collector::DialSetting>,
    #[serde(skip)]
    pub credentials: Credentials,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            aggregator: None,
            host_name: None,
            state_dir: None,
            watch: None,
            profiler_service: Vec::new(),
            spool_mb: 1024,
            dial_allow: None,
            credentials: Credentials::default(),
        }
    }
}

impl Settings {
    /// The name under which it asks to join the fleet.
    pub fn host(&self) -> String {
        // In a container, the machine's own name is the pod's.
        let variable = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let from_launcher = || ["SLURMD_NODENAME", "NODE_NAME"].iter().find_map(variable);
        let machine = || rustix::system::uname().nodename().to_string_lossy().into();
        self.host_name.clone().or_else(from_launcher).unwrap_or_else(machine)
    }

    /// The host's name and the aggregator's address, or every fault.
    pub(crate) fn validate(&self) -> Result<(String, Dialer), String> {
        let host = self.host();
        let dialer = self
            .aggregator
            .as_deref()
            .ok_or("no aggregator is set: pass --aggregator HOST:PORT".into())
            .and_then(|address| Dialer::new(address, &self.credentials));
        let faults = [
            dialer.as_ref().err().cloned(),
            names::check("host name", &host).err(),
            self.profiler_service
                .iter()
                .find(|address| names::host_and_port(address).is_none())
                .map(|address| format!("the profiler service '{address}' is not HOST:PORT")),
            (self.spool_mb == 0).then(|| "spool_mb is 0: the spool needs at least 1 MB".into()),
            self.watch
                .as_ref()
                .filter(|path| path.is_file())
                .map(|path| format!("{} is a file: --watch takes a folder", path.display())),
        ];
        match (faults.into_iter().flatten().collect::<Vec<_>>(), dialer) {
            (faults, Ok(dialer)) if faults.is_empty() => Ok((host, dialer)),
            (faults, _) => Err(faults.join("\n")),
        }
    }
}
