//! Runs sessions over a fleet of agents, merges what they send, and serves the results.

mod access;
mod clock;
mod fleet;
mod http;
mod journal;
mod limits;
pub mod merge;
mod port;
mod repository;
mod rpc;
mod session;
mod settings;
mod watch;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use access::Access;
pub use access::{TokenAuthority, TokenAuthorityError};
use fleet::Fleet;
pub use http::Ui;
use port::Port;
use repository::Repository;
pub use repository::{bucket_url, download};
pub use session::DEFAULT_DURATION_MS;
use session::Registry;
pub use settings::Settings;

use watch::Watch;

#[derive(Debug, thiserror::Error)]
pub enum AggregatorError {
    #[error("{0}")]
    Settings(String),
    #[error("cannot listen on {address}: {cause}. Choose another address with {flag}; port 0 picks a free one")]
    Listen { address: SocketAddr, flag: &'static str, cause: std::io::Error },
    #[error(transparent)]
    Repository(#[from] fleetprof_common::Error),
    #[error("{0}")]
    Bucket(String),
    #[error("the server stopped: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
}

/// What the services share.
struct Shared {
    limits: limits::Limits,
    fleet: Fleet,
    sessions: Registry,
    watch: Watch,
    totals: http::metrics::Totals,
    repository: Repository,
    profile_pb_bytes: u64,
    continuous: tokio::sync::Mutex<Option<rpc::Continuous>>,
}

struct StockPort {
    port: Port,
    access: Access,
}

pub struct Aggregator {
    pub grpc_address: SocketAddr,
    pub http_address: SocketAddr,
    /// Where clients that send no token are let in.
    pub stock_address: Option<SocketAddr>,
    grpc: Port,
    http: Port,
    stock: Option<StockPort>,
    access: Access,
    shared: Arc<Shared>,
    auto_capture_interval: Option<Duration>,
}

impl Aggregator {
    pub async fn bind(settings: Settings) -> Result<Self, AggregatorError> {
        let (grpc_address, http_address) = settings.validate().map_err(AggregatorError::Settings)?;
        let access = Access::new(&settings).map_err(AggregatorError::Settings)?;
        let (grpc, http) = (Port::bind(grpc_address, "--listen").await?, Port::bind(http_address, "--http").await?);
        let stock = match settings.stock_listen.as_ref().map(|text| settings.address("stock_listen", text)) {
            Some(address) => Some(Port::bind(address.map_err(AggregatorError::Settings)?, "--stock-listen").await?),
            None => None,
        };
        let (grpc_address, http_address, stock_address) =
            (grpc.address, http.address, stock.as_ref().map(|it| it.address));
        let is_exposed = [grpc_address, http_address].iter().chain(&stock_address).any(|it| !it.ip().is_loopback());
        let shared = Shared {
            limits: limits::Limits::new(&settings, is_exposed).map_err(AggregatorError::Settings)?,
            fleet: Fleet::default(),
            sessions: Registry::default(),
            watch: Watch::new(Duration::from_secs(settings.hang_after_s.get().into())),
            continuous: Default::default(),
            totals: Default::default(),
            repository: Repository::open(&settings).await?,
            profile_pb_bytes: settings.max_profile_mb.saturating_mul(1 << 20),
        };
        let auto_capture_interval =
            settings.auto_capture.then(|| Duration::from_secs(settings.auto_capture_interval_s.into()));
        Ok(Self {
            grpc_address,
            http_address,
            stock_address,
            grpc,
            http,
            stock: stock.map(|port| StockPort { access: access.for_stock_port(port.address, &settings), port }),
            access,
            shared: Arc::new(shared),
            auto_capture_interval,
        })
    }

    /// Takes up the sessions that an earlier aggregator left in the repository. Call it before [`Self::serve`].
    pub async fn recover(&self) {
        let shared = self.shared.clone();
        let _ = tokio::task::spawn_blocking(move || session::recover(&shared)).await;
    }

    /// Serves until `shutdown`, then stops the open sessions and stores what they hold.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), AggregatorError> {
        let routes = rpc::routes(&self.shared).map_err(|error| AggregatorError::Serve(error.into()))?;
        let (access, pages) = (&self.access, http::of_aggregator(&self.shared, self.grpc_address));
        let grpc = self.grpc.serve_grpc(routes.clone(), access);
        let http = http::serve(pages, self.http, access);
        let stock = async {
            match self.stock {
                Some(stock) => stock.port.serve_grpc(access::only_for_stock_clients(routes), &stock.access).await,
                None => std::future::pending().await,
            }
        };
        let stop = async {
            tokio::select! {
                () = shutdown => {}
                () = repository::upkeep(self.shared.clone()) => {}
                () = watch::patrol(self.shared.clone(), self.auto_capture_interval) => {}
            }
            self.shared.sessions.stop_all().await;
            repository::upload_the_rest(&self.shared).await;
        };
        tokio::select! {
            result = grpc => result,
            result = http => result,
            result = stock => result,
            () = stop => Ok(()),
        }
    }
}
