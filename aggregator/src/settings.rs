use std::{
    net::{SocketAddr, ToSocketAddrs},
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use fleetprof_common::{Credentials, store::DEFAULT_PROFILE_PB_BYTES};
use serde::Deserialize;

/// config/fleetprof.toml explains each.
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub listen: String,
    /// None takes the port after `listen`'s.
    pub http: Option<String>,
    pub repository_root: PathBuf,
    pub work_dir: PathBuf,
    pub cache_mb: u64,
    pub s3_instance_credentials: bool,
    pub retention_days: Option<f64>,
    pub retention_gb: Option<f64>,
    pub insecure: bool,
    pub stock_listen: Option<String>,
    #[serde(skip)]
    pub credentials: Credentials,
    pub max_profile_mb: u64,
    pub max_hosts: NonZeroUsize,
    pub max_workers_per_host: NonZeroUsize,
    pub max_open_sessions: NonZeroUsize,
    pub dial_allow: Option<fleetprof_collector::DialSetting>,
    pub hang_after_s: NonZeroU32,
    pub auto_capture: bool,
    pub auto_capture_interval_s: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7420".into(),
            http: None,
            repository_root: "fleetprof-sessions".into(),
            work_dir: "fleetprof-work".into(),
            cache_mb: 10240,
            s3_instance_credentials: false,
            retention_days: None,
            retention_gb: None,
            insecure: false,
            stock_listen: None,
            credentials: Credentials::default(),
            max_profile_mb: DEFAULT_PROFILE_PB_BYTES >> 20,
            max_hosts: const { NonZeroUsize::new(16384).unwrap() },
            max_workers_per_host: const { NonZeroUsize::new(2048).unwrap() },
            max_open_sessions: const { NonZeroUsize::new(256).unwrap() },
            dial_allow: None,
            hang_after_s: const { NonZeroU32::new(8).unwrap() },
            auto_capture: false,
            auto_capture_interval_s: 600,
        }
    }
}

impl Settings {
    /// An address to listen on, from the setting `name`.
    pub(crate) fn address(&self, name: &str, text: &str) -> Result<SocketAddr, String> {
        let Credentials { token, token_file, tls_client_ca, .. } = &self.credentials;
        // Whoever sets stock_listen opens that port on purpose.
        let may_be_open = self.insecure
            || name == "stock_listen"
            || token.is_some()
            || token_file.is_some()
            || tls_client_ca.is_some();
        match text.to_socket_addrs().ok().and_then(|mut all| all.next()) {
            None => Err(format!(
                "{name} is '{text}', which is not an address. Write it as HOST:PORT, such as 127.0.0.1:7420"
            )),
            Some(address) if !address.ip().is_loopback() && !may_be_open => Err(format!(
                "{name} is {text}, where anyone who can reach this machine could start sessions and read profiles. \
                 Listen on loopback, set a token with --token-file, or pass --insecure on a network that you trust"
            )),
            Some(address) => Ok(address),
        }
    }

    /// The gRPC and HTTP addresses, or every fault.
    pub(crate) fn validate(&self) -> Result<(SocketAddr, SocketAddr), String> {
        let grpc = self.address("listen", &self.listen);
        let beside = |grpc: &SocketAddr| {
            SocketAddr::new(grpc.ip(), if grpc.port() == 0 { 0 } else { grpc.port().wrapping_add(1) })
        };
        let http = self
            .http
            .as_ref()
            .map(|http| self.address("http", http))
            .or_else(|| grpc.as_ref().ok().map(beside).map(Ok));
        match (grpc, http) {
            (Ok(grpc), Some(Ok(http))) => Ok((grpc, http)),
            (grpc, http) => {
                Err([grpc.err(), http.and_then(Result::err)].into_iter().flatten().collect::<Vec<_>>().join("\n"))
            }
        }
    }
}
