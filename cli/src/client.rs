//! The connection to an aggregator.

use std::{error::Error, fmt::Display, time::Duration};

use anyhow::anyhow;
use fleetprof_agent::{Connection, Dialer};
use fleetprof_common::phrase::{self, root_cause};
use fleetprof_files::{BadSettings, Credentials};
use fleetprof_proto::{
    tensorflow::{RemoteProfilerSessionManagerOptions, profile_analysis_client::ProfileAnalysisClient},
    v1::{self, SessionState, StatusRequest, sessions_client::SessionsClient},
};
use tonic::{Code, Status};

use crate::{args::Remote, output::UsageError, settings::Settings};

/// Something that accepts connections and then says nothing must not hang a command.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// How long agents in this process may take to connect, and how often that is checked.
const OWN_AGENTS_CONNECT: Duration = Duration::from_secs(20);
const OWN_AGENTS_POLL_PERIOD: Duration = Duration::from_millis(10);

pub(crate) struct Client {
    pub(crate) address: String,
    channel: Connection,
}

fn unreachable(address: &str, cause: impl Display) -> anyhow::Error {
    anyhow!(
        "cannot reach an aggregator at {address}: {cause}. Check that `fleetprof aggregator` runs there, that this is \
         its grpc address, and the TLS settings if it has any"
    )
}

impl Client {
    pub(crate) async fn from_args(remote: &Remote, settings: &Settings) -> anyhow::Result<Self> {
        let address = remote.aggregator.as_ref().or(settings.agent.aggregator.as_ref());
        let address = address.ok_or_else(|| UsageError("no aggregator is set: pass --aggregator HOST:PORT".into()))?;
        Self::connect(address, &settings.agent.credentials).await
    }

    /// Makes one call, so that a wrong address or token shows here and not in the middle of a command.
    pub(crate) async fn connect(address: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let dialer = Dialer::new(address, credentials).map_err(BadSettings::of)?;
        let channel = dialer.connect().await.map_err(|error| unreachable(address, error))?;
        let client = Self { address: address.into(), channel };
        match tokio::time::timeout(FIRST_ANSWER, client.sessions().get_status(StatusRequest {})).await {
            Ok(Ok(_)) => Ok(client),
            Ok(Err(status)) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                Err(anyhow!("the aggregator at {address} refuses: {}", status.message()))
            }
            Ok(Err(status)) if credentials.tls_ca.is_some() => Err(unreachable(address, root_cause(&status))),
            Ok(Err(_)) => Err(unreachable(address, "what answers there is no aggregator")),
            Err(_) => {
                Err(unreachable(address, format!("no answer in {}", phrase::time(FIRST_ANSWER.as_nanos() as f64))))
            }
        }
    }

    pub(crate) async fn status(&self) -> anyhow::Result<v1::Status> {
        Ok(self.sessions().get_status(StatusRequest {}).await.map_err(|status| self.explain(status))?.into_inner())
    }

    /// For agents in this process.
    pub(crate) async fn wait_for_agents(&self, count: usize) -> anyhow::Result<()> {
        let all_connected = async {
            while self.status().await?.agents.len() < count {
                tokio::time::sleep(OWN_AGENTS_POLL_PERIOD).await;
            }
            Ok(())
        };
        let in_time = tokio::time::timeout(OWN_AGENTS_CONNECT, all_connected).await;
        in_time.map_err(|_| anyhow!("the agents did not connect over loopback"))?
    }

    pub(crate) async fn start_session(
        &self,
        options: RemoteProfilerSessionManagerOptions,
    ) -> anyhow::Result<SessionState> {
        Ok(self.sessions().start_session(options).await.map_err(|status| self.explain(status))?.into_inner())
    }

    pub(crate) fn sessions(&self) -> SessionsClient<Connection> {
        SessionsClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn analysis(&self) -> ProfileAnalysisClient<Connection> {
        ProfileAnalysisClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn explain(&self, status: Status) -> anyhow::Error {
        match status.code() {
            _ if status.source().is_some() => {
                anyhow!(
                    "lost the connection to the aggregator at {}: {}. Check that it still runs",
                    self.address,
                    root_cause(&status)
                )
            }
            Code::InvalidArgument => UsageError(status.message().into()).into(),
            _ => anyhow!("{}", status.message()),
        }
    }
}
