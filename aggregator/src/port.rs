//! A bound address, and the serving of gRPC or HTTP on it, with TLS or without.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use futures::StreamExt;
use tokio::net::TcpListener;
use tonic::{service::Routes, transport::Server};

use crate::{
    access::{Access, Peer},
    error::AggregatorError,
};

/// A connection whose peer has vanished is closed after a ping that goes unanswered for this long.
const PING_PERIOD: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// What each agent may send ahead while its stream is not read.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;

pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    listener: TcpListener,
}

impl Port {
    /// `flag` is the one that sets the address.
    pub(crate) async fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, AggregatorError> {
        let bound = TcpListener::bind(address)
            .await
            .and_then(|listener| Ok(Self { address: listener.local_addr()?, listener }));
        bound.map_err(|cause| AggregatorError::Listen { address, flag, cause })
    }

    pub(crate) async fn serve_grpc(self, routes: Routes, access: &Access) -> Result<(), AggregatorError> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_PERIOD))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .add_routes(access.guard(routes));
        let connections = access.accept(self.listener, "h2").connections;
        let served = server.serve_with_incoming(connections.map(Ok::<_, Infallible>)).await;
        served.map_err(|error| AggregatorError::Serve(error.into()))
    }

    pub(crate) async fn serve_http(self, router: axum::Router, access: &Access) -> Result<(), AggregatorError> {
        let service = router.into_make_service_with_connect_info::<Peer>();
        let served = axum::serve(access.accept(self.listener, "http/1.1"), service).await;
        served.map_err(|error| AggregatorError::Serve(error.into()))
    }
}
