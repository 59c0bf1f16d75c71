//! The per-host daemon: it runs tracers on the aggregator's command, spools their records, and streams them.

mod dial;
mod outlet;
mod sessions;
mod settings;
mod spool;
mod state_dir;
mod uplink;

use std::{path::PathBuf, sync::Arc};

pub use dial::{Bearer, Connection, Dialer, endpoint};
use fleetprof_collector::tracers::{FolderTracer, GpuTracer, HookTracer, HostTracer, ServiceTracer, Tracer};
use sessions::Sessions;
pub use settings::Settings;
use spool::Spool;
use state_dir::StateDir;
pub use state_dir::host_of;
use uplink::Uplink;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("{0}")]
    Settings(String),
    #[error("cannot use the state folder {}: {cause}. Choose another with --state-dir", path.display())]
    StateDir { path: PathBuf, cause: std::io::Error },
}

pub struct Agent {
    uplink: Uplink,
}

impl Agent {
    /// Claims the state folder and starts listening for training processes.
    pub fn new(settings: Settings) -> Result<Self, AgentError> {
        let (host, dialer) = settings.validate().map_err(AgentError::Settings)?;
        let dial = settings.dial_allow.as_ref().map(|list| list.parse()).transpose().map_err(AgentError::Settings)?;
        let state = StateDir::claim(settings.state_dir.as_deref(), settings.host_name.as_deref())?;
        state.name_host(&host);
        let spool = Spool::open(state.path.join("spool"), settings.spool_mb.saturating_mul(1 << 20))
            .map_err(|cause| AgentError::StateDir { path: state.path.clone(), cause })?;
        let tracers: Vec<Arc<dyn Tracer>> = vec![
            Arc::new(HookTracer::listen(&state.path)),
            Arc::new(FolderTracer::new(settings.watch, state.path.join("watched.json"))),
            Arc::new(ServiceTracer(settings.profiler_service)),
            Arc::new(HostTracer),
            Arc::new(GpuTracer::load()),
        ];
        let (spool, agent_id) = (Arc::new(spool), state.agent_id.clone());
        tracing::info!("host {host}, state folder {}", state.path.display());
        Ok(Self {
            uplink: Uplink {
                dialer,
                host,
                agent_id,
                sessions: Sessions::new(tracers, spool.clone(), state, dial),
                spool,
            },
        })
    }

    /// Where training processes find it.
    pub fn state_dir(&self) -> &std::path::Path {
        self.uplink.sessions.state_dir()
    }

    /// Never returns: it dials the aggregator again whenever the connection ends.
    pub async fn run(self) {
        self.uplink.run().await
    }

    /// Runs until `shutdown`, then ends its part in the open session and hands over what it can.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) {
        let departure = self.uplink.sessions.departure();
        tokio::select! {
            () = self.run() => {}
            () = async { shutdown.await; departure.await } => {}
        }
    }
}
