//! The per-host daemon: it runs tracers on the aggregator's command, spools their records, and streams them.

mod dial;
mod ledger;
mod outlet;
mod running;
mod sessions;
mod settings;
mod spool;
mod stand_in;
mod state_dir;
mod uplink;

use std::{path::PathBuf, sync::Arc};

pub use dial::{Bearer, Connection, DialError, Dialer, Unreachable, endpoint};
use fleetprof_collector::tracers::{FolderTracer, GpuTracer, HookTracer, HostTracer, ServiceTracer, Tracer};
use fleetprof_files::BadSettings;
use futures::FutureExt;
use ledger::Ledger;
use sessions::{Departure, Sessions};
use settings::Checked;
pub use settings::Settings;
use spool::Spool;
pub use stand_in::StandIn;
use state_dir::Claim;
pub use state_dir::{ConnectionState, Standing, StateDir};
use uplink::{NameClash, Uplink};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Settings(#[from] BadSettings),
    #[error("cannot use the state folder {}: {cause}. Choose another with --state-dir or FLEETPROF_STATE_DIR", path.display())]
    StateDir { path: PathBuf, cause: std::io::Error },
}

pub struct Agent {
    uplink: Uplink,
}

impl Agent {
    /// Claims the state folder and starts listening for training processes.
    pub fn new(settings: Settings) -> Result<Self, AgentError> {
        settings.validate()?;
        let folder = StateDir::create(&settings)?;
        let claim = folder.claim_as_daemon().map_err(|cause| folder.unusable(cause))?;
        Self::start(settings, claim, NameClash::Wait)
    }

    fn start(settings: Settings, claim: Claim, name_clash: NameClash) -> Result<Self, AgentError> {
        let Checked { host, dialer, dial } = settings.validate()?;
        let folder = &claim.folder;
        let standing = Standing { host, aggregator: dialer.address().into(), connection: ConnectionState::Dialling };
        folder.publish(&standing).map_err(|cause| folder.unusable(cause))?;
        let spool = Spool::open(folder.path.join(state_dir::SPOOL), settings.spool_mb.saturating_mul(1 << 20));
        let spool = Arc::new(spool.map_err(|cause| folder.unusable(cause))?);
        let tracers: Vec<Arc<dyn Tracer>> = vec![
            Arc::new(HookTracer::listen(&folder.path)),
            Arc::new(FolderTracer::new(settings.watch, folder.path.join(state_dir::WATCHED))),
            Arc::new(ServiceTracer(settings.profiler_service)),
            Arc::new(HostTracer),
            Arc::new(GpuTracer::load()),
        ];
        let ledger = Ledger::open(folder.path.join(state_dir::LEDGER));
        let sessions = Arc::new(Sessions::new(tracers, spool.clone(), ledger, dial));
        tracing::info!("host {}, state folder {}", standing.host, folder.path.display());
        Ok(Self { uplink: Uplink { dialer, standing, name_clash, claim, sessions, spool } })
    }

    /// Never returns: it dials the aggregator again whenever the connection ends.
    pub async fn run(self) {
        self.uplink.run().await
    }

    /// Runs until `shutdown`, then ends its part in the open sessions and hands over what it can.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) {
        self.run_until_departure(shutdown.map(|()| Departure::Shutdown)).await;
    }

    async fn run_until_departure(self, departure: impl Future<Output = Departure>) -> Departure {
        let sessions = self.uplink.sessions.clone();
        let depart = async {
            let departure = departure.await;
            sessions.depart(departure).await;
            departure
        };
        tokio::select! {
            () = self.run() => unreachable!("the uplink never gives up"),
            departure = depart => departure,
        }
    }
}
