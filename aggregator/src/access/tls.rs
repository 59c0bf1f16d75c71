//! TLS for both servers.

use std::{io, path::Path, sync::Arc};

use fleetprof_common::Credentials;
use tokio::net::TcpStream;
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

use super::token_authority::{ServerIdentity, TokenAuthority};

/// The first byte of a TLS handshake. No HTTP request begins with it.
const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Clone)]
pub(super) struct Tls {
    config: Arc<ServerConfig>,
    /// No browser trusts a certificate that is made from the token. It can do without one through a tunnel or a forwarded
    /// port, which arrive over loopback, where nobody can listen in.
    is_optional_on_loopback: bool,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("{} cannot be used for TLS: {cause}. Give a PEM file", path.display())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(&Credentials::read(path)?).collect::<Result<Vec<_>, _>>();
    Some(all.map_err(|error| unusable(path, error))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(path, "it has no certificate"))
}

/// The certificate that the settings name, else one that is made from the token if they ask for that.
fn identity(credentials: &Credentials) -> Result<Option<ServerIdentity>, String> {
    if let Some((cert, key)) = credentials.identity()? {
        let secret = PrivateKeyDer::from_pem_slice(&Credentials::read(key)?).map_err(|error| unusable(key, error))?;
        return Ok(Some(ServerIdentity { chain: certificates(cert)?, key: secret }));
    }
    if credentials.tls_client_ca.is_some() {
        return Err("tls_client_ca needs tls_cert and tls_key".into());
    }
    let made = credentials.tls_from_token.then(|| TokenAuthority::new(credentials)?.issue());
    made.transpose().map_err(|error| error.to_string())
}

impl Tls {
    pub(super) fn new(credentials: &Credentials) -> Result<Option<Self>, String> {
        let Some(identity) = identity(credentials)? else { return Ok(None) };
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
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        let files = credentials.identity()?;
        let config = builder.with_single_cert(identity.chain, identity.key).map_err(|error| match files {
            Some((cert, key)) => format!("{} and {} do not go together: {error}", cert.display(), key.display()),
            None => format!("cannot set up TLS from the token: {error}"),
        })?;
        Ok(Some(Self { config: Arc::new(config), is_optional_on_loopback: files.is_none() }))
    }

    /// The same, for a port that offers `protocol` by ALPN.
    pub(super) fn offering(&self, protocol: &str) -> Self {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![protocol.into()];
        Self { config: Arc::new(config), ..*self }
    }

    /// Whether this connection is to speak TLS.
    pub(super) async fn applies_to(&self, stream: &TcpStream) -> io::Result<bool> {
        if !self.is_optional_on_loopback || !stream.peer_addr()?.ip().to_canonical().is_loopback() {
            return Ok(true);
        }
        let mut first = [0];
        stream.peek(&mut first).await?;
        Ok(first == [HANDSHAKE_RECORD])
    }

    pub(super) async fn handshake(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        TlsAcceptor::from(self.config.clone()).accept(stream).await
    }
}
