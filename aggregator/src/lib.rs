//! Runs sessions over a fleet of agents, merges what they send, and serves the results.

mod clock;
mod fleet;
mod http;
mod journal;
pub mod merge;
mod repository;
mod rpc;
mod session;
mod settings;
mod watch;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use fleet::Fleet;
pub use http::Ui;
use repository::Repository;
use session::Registry;
pub use session::{DEFAULT_DURATION_MS, default_max_duration_ms};
pub use settings::Settings;
use tokio::net::TcpListener;
use tonic::transport::{Server, server::TcpIncoming};
use watch::Watch;

#[derive(Debug, thiserror::Error)]
pub enum AggregatorError {
    #[error("{0}")]
    Settings(String),
    #[error("cannot listen on {address}: {cause}. Choose another address with {flag}; port 0 picks a free one")]
    Listen { address: SocketAddr, flag: &'static str, cause: std::io::Error },
    #[error(transparent)]
    Repository(#[from] fleetprof_common::Error),
    #[error("the server stopped: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
}

/// What the services share.
struct Shared {
    fleet: Fleet,
    sessions: Registry,
    watch: Watch,
    totals: http::metrics::Totals,
    repository: Repository,
    profile_pb_bytes: u64,
    continuous: tokio::sync::Mutex<Option<rpc::Continuous>>,
}

pub struct Aggregator {
    pub grpc_address: SocketAddr,
    pub http_address: SocketAddr,
    grpc: TcpListener,
    http: TcpListener,
    shared: Arc<Shared>,
    auto_capture_interval: Option<Duration>,
}

async fn listen(address: SocketAddr, flag: &'static str) -> Result<(SocketAddr, TcpListener), AggregatorError> {
    let listener = TcpListener::bind(address).await;
    listener.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|cause| AggregatorError::Listen {
        address,
        flag,
        cause,
    })
}

impl Aggregator {
    pub async fn bind(settings: Settings) -> Result<Self, AggregatorError> {
        let (grpc_address, http_address) = settings.validate().map_err(AggregatorError::Settings)?;
        let (grpc_address, grpc) = listen(grpc_address, "--listen").await?;
        let (http_address, http) = listen(http_address, "--http").await?;
        let shared = Shared {
            fleet: Fleet::default(),
            sessions: Registry::default(),
            watch: Watch::new(Duration::from_secs(settings.hang_after_s.get().into())),
            continuous: Default::default(),
            totals: Default::default(),
            repository: Repository::open(&settings.repository_root)?,
            profile_pb_bytes: settings.max_profile_mb.saturating_mul(1 << 20),
        };
        let auto_capture_interval =
            settings.auto_capture.then(|| Duration::from_secs(settings.auto_capture_interval_s.into()));
        Ok(Self { grpc_address, http_address, grpc, http, shared: Arc::new(shared), auto_capture_interval })
    }

    /// Serves until `shutdown`, then stops the open sessions and stores what they hold.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), AggregatorError> {
        let grpc = Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(10)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)))
            .add_routes(rpc::routes(&self.shared).map_err(|error| AggregatorError::Serve(error.into()))?)
            .serve_with_incoming(TcpIncoming::from(self.grpc).with_nodelay(Some(true)));
        let http = axum::serve(self.http, http::of_aggregator(&self.shared, self.grpc_address, self.http_address));
        let stop = async {
            tokio::select! {
                () = shutdown => {}
                () = watch::patrol(self.shared.clone(), self.auto_capture_interval) => {}
            }
            self.shared.sessions.stop_all().await;
        };
        tokio::select! {
            result = grpc => result.map_err(|error| AggregatorError::Serve(error.into())),
            result = http => result.map_err(|error| AggregatorError::Serve(error.into())),
            () = stop => Ok(()),
        }
    }
}
