//! The aggregator's settings. Each field is a flag, a `FLEETPROF_*` variable and a TOML key.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use fleetprof_collector::DialSetting;
use fleetprof_files::{BadSettings, Credentials, declared_defaults};
use fleetprof_store::DEFAULT_PROFILE_PB_BYTES;
use serde::{Deserialize, Serialize};

const MB: u64 = 1 << 20;

/// config/fleetprof.toml explains each.
#[derive(Debug, Clone, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The gRPC address; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: String,
    /// The HTTP address [default: the port after the gRPC one]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// Where sessions are stored: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR", default_value = "fleetprof-sessions")]
    pub repository_root: PathBuf,
    /// With a bucket, holds journals, sessions that await upload, and the cache
    #[arg(long, value_name = "DIR", default_value = "fleetprof-work")]
    pub work_dir: PathBuf,
    /// The most that copies of the bucket's sessions take there
    #[arg(long, value_name = "MB", default_value = "10240")]
    pub cache_mb: u64,
    /// Where no AWS_* variable gives credentials, ask this machine's metadata service
    #[arg(long)]
    pub s3_instance_credentials: bool,
    /// Remove sessions that were stored longer ago than this [default: never]
    #[arg(long, value_name = "DAYS")]
    pub retention_days: Option<f64>,
    /// Remove the oldest sessions while all together are larger than this [default: never]
    #[arg(long, value_name = "GB")]
    pub retention_gb: Option<f64>,
    /// Allow addresses other than loopback with no token
    #[arg(long)]
    pub insecure: bool,
    /// A further address, with no token or TLS, on which TensorFlow's and JAX's own clients may capture
    #[arg(long, value_name = "ADDR")]
    pub stock_listen: Option<String>,
    /// Raise an alert when a job has begun no step for this long, and for five of its usual steps
    #[arg(long, value_name = "SECONDS", default_value = "8")]
    pub hang_after_s: NonZeroU32,
    /// Capture and diagnose a job when its step time rises or a worker is slow
    #[arg(long)]
    pub auto_capture: bool,
    /// The least time between two such captures of one job
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    pub auto_capture_interval_s: u32,
    /// Post each alert to this URL as it is raised, changes or clears. FLEETPROF_ALERT_WEBHOOK keeps it out of `ps`
    #[arg(long, value_name = "URL")]
    pub alert_webhook: Option<String>,
    /// Refuse agents past this many
    #[arg(long, value_name = "N", default_value = "16384")]
    pub max_hosts: NonZeroUsize,
    /// Refuse a host's workers past this many
    #[arg(long, value_name = "N", default_value = "2048")]
    pub max_workers_per_host: NonZeroUsize,
    /// Refuse captures while this many are open
    #[arg(long, value_name = "N", default_value = "256")]
    pub max_open_sessions: NonZeroUsize,
    /// The only hosts, IPs and ranges whose profiler servers it dials [default: loopback, or any if it listens only there]
    #[arg(long, value_name = "A,B")]
    pub dial_allow: Option<DialSetting>,
    #[command(flatten)]
    #[serde(rename = "max_profile_mb")]
    pub profile_size: ProfileSize,
    #[arg(skip)]
    #[serde(skip)]
    pub credentials: Credentials,
}

/// The one setting whose flag `merge` takes too.
#[derive(Debug, Clone, Copy, clap::Args, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProfileSize {
    /// Past this size, profile.pb holds fewer steps than the folder's tables
    #[arg(long, value_name = "MB", default_value_t = DEFAULT_PROFILE_PB_BYTES / MB)]
    max_profile_mb: u64,
}

impl ProfileSize {
    pub fn bytes(self) -> u64 {
        self.max_profile_mb.saturating_mul(MB)
    }
}

/// Where an aggregator listens.
pub(crate) struct Addresses {
    pub(crate) grpc: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) stock: Option<SocketAddr>,
}

impl Addresses {
    /// Whether another machine can reach any of them.
    pub(crate) fn are_exposed(&self) -> bool {
        [self.grpc, self.http].iter().chain(&self.stock).any(|address| !address.ip().is_loopback())
    }
}

#[derive(Debug, thiserror::Error)]
enum BadAddress {
    #[error("{setting} is '{text}', which is not an address. Write it as HOST:PORT, such as 127.0.0.1:7420")]
    Malformed { setting: &'static str, text: String },
    #[error(
        "{setting} is {text}, where anyone who can reach this machine could start sessions and read profiles. \
         Listen on loopback, set a token with --token-file, or pass --insecure on a network that you trust"
    )]
    Unguarded { setting: &'static str, text: String },
}

fn resolve(setting: &'static str, text: &str) -> Result<SocketAddr, BadAddress> {
    let first = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    first.ok_or_else(|| BadAddress::Malformed { setting, text: text.into() })
}

/// Port 0 asks for any free port, and so does the port after it.
fn next_port(address: SocketAddr) -> SocketAddr {
    let port = if address.port() == 0 { 0 } else { address.port().wrapping_add(1) };
    SocketAddr::new(address.ip(), port)
}

impl Default for Settings {
    fn default() -> Self {
        declared_defaults()
    }
}

impl Settings {
    pub(crate) fn cache_bytes(&self) -> u64 {
        self.cache_mb.saturating_mul(MB)
    }

    /// An address to listen on, which may be beyond loopback only if strangers are kept out or the user accepts them.
    pub(crate) fn address(&self, setting: &'static str, text: &str) -> Result<SocketAddr, BadSettings> {
        let address = resolve(setting, text).map_err(BadSettings::of)?;
        let Credentials { token, token_file, tls_client_ca, .. } = &self.credentials;
        let is_guarded = token.is_some() || token_file.is_some() || tls_client_ca.is_some();
        if address.ip().is_loopback() || is_guarded || self.insecure {
            return Ok(address);
        }
        Err(BadSettings::of(BadAddress::Unguarded { setting, text: text.into() }))
    }

    pub(crate) fn addresses(&self) -> Result<Addresses, BadSettings> {
        let mut faults = BadSettings::default();
        let grpc = faults.note(self.address("listen", &self.listen));
        let http = match &self.http {
            Some(text) => faults.note(self.address("http", text)),
            None => grpc.map(next_port),
        };
        // Whoever sets stock_listen opens that port on purpose, so it needs no guard.
        let stock = self.stock_listen.as_ref().and_then(|text| faults.note(resolve("stock_listen", text)));
        faults.or_value(grpc.zip(http).map(|(grpc, http)| Addresses { grpc, http, stock }))
    }
}
