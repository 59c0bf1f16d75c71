//! The connection to an aggregator.

use std::{error::Error, time::Duration};

use anyhow::anyhow;
use fleetprof_agent::{Connection, Dialer};
use fleetprof_common::{Credentials, phrase::root_cause};
use fleetprof_proto::{
    tensorflow::{RemoteProfilerSessionManagerOptions, profile_analysis_client::ProfileAnalysisClient},
    v1::{SessionState, StatusRequest, sessions_client::SessionsClient},
};
use tonic::{Code, Status};

use crate::{args::Remote, output::UsageError, settings::Settings};

/// Something that accepts connections and then says nothing must not hang a command.
const FIRST_ANSWER: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    pub(crate) address: String,
    channel: Connection,
}

impl Client {
    pub(crate) async fn from_args(remote: &Remote, settings: &Settings) -> anyhow::Result<Self> {
        let address = remote.aggregator.as_ref().or(settings.agent.aggregator.as_ref());
        Self::connect(
            address.ok_or_else(|| UsageError("no aggregator is set: pass --aggregator HOST:PORT".into()))?,
            &settings.agent.credentials,
        )
        .await
    }

    pub(crate) async fn connect(address: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let unreachable = |cause: String| {
            anyhow!(
                "cannot reach an aggregator at {address}: {cause}. Check that `fleetprof aggregator` runs there, that this is its grpc address, and the TLS settings if it has any"
            )
        };
        let channel = Dialer::new(address, credentials).map_err(UsageError)?.connect().await.map_err(unreachable)?;
        let client = Self { address: address.into(), channel };
        match tokio::time::timeout(FIRST_ANSWER, client.sessions().get_status(StatusRequest {})).await {
            Ok(Ok(_)) => Ok(client),
            Ok(Err(status)) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                Err(anyhow!("the aggregator at {address} refuses: {}", status.message()))
            }
            Ok(Err(status)) if credentials.tls_ca.is_some() => Err(unreachable(root_cause(&status))),
            Ok(Err(_)) => Err(unreachable("what answers there is no aggregator".into())),
            Err(_) => Err(unreachable(format!("no answer in {} s", FIRST_ANSWER.as_secs()))),
        }
    }

    /// For agents in this process.
    pub(crate) async fn wait_for_agents(&self, count: usize) -> anyhow::Result<()> {
        let all_connected = async {
            while self.sessions().get_status(StatusRequest {}).await?.into_inner().agents.len() < count {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        tokio::time::timeout(2 * FIRST_ANSWER, all_connected)
            .await
            .map_err(|_| anyhow!("the agents did not connect over loopback"))?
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
