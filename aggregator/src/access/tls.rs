//! TLS for both servers.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use fleetprof_common::Credentials;
use futures::{StreamExt, stream::BoxStream};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
    server::TlsStream,
};

/// A peer that stalls its handshake holds one of these places for this long.
const HANDSHAKES: usize = 2048;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Tls(ServerConfig);

fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("{} cannot be used for TLS: {cause}. Give a PEM file", path.display())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(&Credentials::read(path)?).collect::<Result<Vec<_>, _>>();
    Some(all.map_err(|error| unusable(path, error))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(path, "it has no certificate"))
}

impl Tls {
    pub(super) fn new(credentials: &Credentials) -> Result<Option<Self>, String> {
        let Some((cert, key)) = credentials.identity()? else {
            return credentials
                .tls_client_ca
                .as_ref()
                .map_or(Ok(None), |_| Err("tls_client_ca needs tls_cert and tls_key".into()));
        };
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds without cmake")]
        let provider = Arc::new(ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let verifier = match &credentials.tls_client_ca {
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                    .build()
                    .map_err(|error| unusable(path, error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let secret = PrivateKeyDer::from_pem_slice(&Credentials::read(key)?).map_err(|error| unusable(key, error))?;
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        let config = builder.with_single_cert(certificates(cert)?, secret);
        config
            .map(|it| Some(Self(it)))
            .map_err(|error| format!("{} and {} do not go together: {error}", cert.display(), key.display()))
    }

    /// The connections whose handshake succeeds. `protocol` is the one that ALPN offers.
    pub(crate) fn accept(&self, listener: TcpListener, protocol: &str) -> Accepted {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![protocol.into()];
        let (acceptor, address) = (TlsAcceptor::from(Arc::new(config)), listener.local_addr().ok());
        // axum's accept waits out errors such as a full table of open files.
        let plain =
            futures::stream::unfold(listener, async |mut it| Some((axum::serve::Listener::accept(&mut it).await, it)));
        let handshakes = plain.map(move |(stream, peer): (TcpStream, SocketAddr)| {
            let _ = stream.set_nodelay(true);
            let handshake = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(stream));
            async move { Some((handshake.await.ok()?.ok()?, peer)) }
        });
        Accepted { streams: handshakes.buffer_unordered(HANDSHAKES).filter_map(std::future::ready).boxed(), address }
    }
}

pub(crate) struct Accepted {
    pub(crate) streams: BoxStream<'static, (TlsStream<TcpStream>, SocketAddr)>,
    address: Option<SocketAddr>,
}

impl axum::serve::Listener for Accepted {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        match self.streams.next().await {
            Some(accepted) => accepted,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.address.ok_or(io::ErrorKind::AddrNotAvailable.into())
    }
}
