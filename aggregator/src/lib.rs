//! Runs sessions over a fleet of agents, merges what they send, and serves the results.

mod access;
mod auto_capture;
mod clock;
mod error;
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
mod totals;
mod watch;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use access::Access;
pub use access::{TokenAuthority, TokenAuthorityError};
pub use error::AggregatorError;
use fleet::Fleet;
use fleetprof_files::BadSettings;
pub use http::{Ui, report_page};
use limits::Limits;
use port::Port;
use repository::Repository;
pub use repository::{BadBucket, RepositoryError, bucket_url, download};
use session::Registry;
pub use session::{DEFAULT_DURATION_MS, Refusal, check_jobs};
use settings::Addresses;
pub use settings::{ProfileSize, Settings};
use totals::Totals;
use watch::{SavedWatch, Watch, Webhook};

/// What the services share.
struct Shared {
    limits: Limits,
    fleet: Fleet,
    sessions: Registry,
    watch: Watch,
    totals: Totals,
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
    saved_watch: SavedWatch,
    webhook: Option<Webhook>,
}

/// What follows from sound settings.
struct Checked {
    addresses: Addresses,
    access: Access,
    limits: Limits,
    repository: repository::Unopened,
    webhook: Option<Webhook>,
}

impl Checked {
    /// Finds every fault before any port or folder is touched.
    fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let mut faults = BadSettings::default();
        let addresses = faults.note(settings.addresses());
        let access = faults.note(Access::new(settings));
        let limits = faults.note(Limits::new(settings, addresses.as_ref().is_none_or(Addresses::are_exposed)));
        let repository = faults.note(repository::Unopened::new(settings));
        let webhook = faults.note(settings.alert_webhook.as_deref().map(Webhook::new).transpose());
        match (addresses, access, limits, repository, webhook) {
            (Some(addresses), Some(access), Some(limits), Some(repository), Some(webhook)) => {
                Ok(Self { addresses, access, limits, repository, webhook })
            }
            _ => Err(faults),
        }
    }
}

impl Aggregator {
    pub async fn bind(settings: Settings) -> Result<Self, AggregatorError> {
        let Checked { addresses, access, limits, repository, webhook } = Checked::new(&settings)?;
        let grpc = Port::bind(addresses.grpc, "--listen").await?;
        let http = Port::bind(addresses.http, "--http").await?;
        let stock = match addresses.stock {
            Some(address) => Some(StockPort {
                port: Port::bind(address, "--stock-listen").await?,
                access: access.for_stock_port(address, &settings),
            }),
            None => None,
        };
        let shared = Shared {
            limits,
            fleet: Fleet::default(),
            sessions: Registry::default(),
            watch: Watch::new(Duration::from_secs(settings.hang_after_s.get().into())),
            continuous: Default::default(),
            totals: Totals::default(),
            repository: repository.open(&settings).await?,
            profile_pb_bytes: settings.profile_size.bytes(),
        };
        let auto_capture_interval = Duration::from_secs(settings.auto_capture_interval_s.into());
        Ok(Self {
            grpc_address: grpc.address,
            http_address: http.address,
            stock_address: stock.as_ref().map(|stock| stock.port.address),
            grpc,
            http,
            stock,
            access,
            saved_watch: SavedWatch::open(shared.repository.root(), &shared.watch),
            webhook,
            shared: Arc::new(shared),
            auto_capture_interval: settings.auto_capture.then_some(auto_capture_interval),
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
        let pages = http::of_aggregator(&self.shared, self.grpc_address);
        let grpc = self.grpc.serve_grpc(routes.clone(), &self.access);
        let http = http::serve(pages, self.http, &self.access);
        let stock = async {
            match self.stock {
                Some(stock) => stock.port.serve_grpc(access::only_for_stock_clients(routes), &stock.access).await,
                None => std::future::pending().await,
            }
        };
        let watch = &self.shared.watch;
        let (_, changes) = watch.follow();
        let webhook = async {
            match &self.webhook {
                Some(webhook) => webhook.post_all(changes, &self.shared.totals.undelivered_alerts).await,
                None => std::future::pending().await,
            }
        };
        let stop = async {
            tokio::select! {
                () = self.saved_watch.keep_saving(watch) => {}
                () = webhook => {}
                () = shutdown => {}
                () = repository::upkeep(self.shared.clone()) => {}
                () = auto_capture::review_jobs(self.shared.clone(), self.auto_capture_interval) => {}
            }
            self.saved_watch.save(watch).await;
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
