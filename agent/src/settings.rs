use std::path::PathBuf;

use fleetprof_common::names;
use serde::Deserialize;
use tonic::transport::Endpoint;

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
        }
    }
}

impl Settings {
    /// The host's name and the aggregator's address, or every fault.
    pub(crate) fn validate(&self) -> Result<(String, Endpoint), String> {
        let host =
            self.host_name.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
        let endpoint = self
            .aggregator
            .as_deref()
            .ok_or("no aggregator is set: pass --aggregator HOST:PORT".into())
            .and_then(crate::endpoint);
        let faults = [
            endpoint.as_ref().err().cloned(),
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
        match (faults.into_iter().flatten().collect::<Vec<_>>(), endpoint) {
            (faults, Ok(endpoint)) if faults.is_empty() => Ok((host, endpoint)),
            (faults, _) => Err(faults.join("\n")),
        }
    }
}
