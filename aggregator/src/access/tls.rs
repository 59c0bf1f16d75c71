//! TLS for both servers.

use std::{
    error::Error,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use fleetprof_files::{Credentials, CredentialsError};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, RootCertStore, ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    },
    server::TlsStream,
};

use super::token_authority::{ServerIdentity, TokenAuthority, TokenAuthorityError};

/// The first byte of a TLS handshake. No HTTP request begins with it.
const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Clone)]
pub(super) struct Tls {
    config: Arc<ServerConfig>,
    /// No browser trusts a certificate that is made from the token. It can do without one through a tunnel or a forwarded
    /// port, which arrive over loopback, where nobody can listen in.
    is_optional_on_loopback: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TlsError {
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error(transparent)]
    Token(#[from] TokenAuthorityError),
    #[error("{} cannot be used for TLS: {cause}. Give a PEM file", path.display())]
    Unusable { path: PathBuf, cause: Box<dyn Error + Send + Sync> },
    #[error("{} cannot be used for TLS: it has no certificate. Give a PEM file", .0.display())]
    NoCertificate(PathBuf),
    #[error("tls_client_ca needs tls_cert and tls_key")]
    ClientAuthorityAlone,
    #[error("{} and {} do not go together: {cause}", cert.display(), key.display())]
    Mismatch { cert: PathBuf, key: PathBuf, cause: rustls::Error },
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
}

fn unusable(path: &Path, cause: impl Error + Send + Sync + 'static) -> TlsError {
    TlsError::Unusable { path: path.into(), cause: cause.into() }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let pem = Credentials::read(path)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let all = all.map_err(|error| unusable(path, error))?;
    if all.is_empty() { Err(TlsError::NoCertificate(path.into())) } else { Ok(all) }
}

/// The certificate that the settings name, else one that is made from the token if they ask for that.
fn identity(credentials: &Credentials) -> Result<Option<ServerIdentity>, TlsError> {
    if let Some((cert, key)) = credentials.identity()? {
        let pem = Credentials::read(key)?;
        let secret = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|error| unusable(key, error))?;
        return Ok(Some(ServerIdentity { chain: certificates(cert)?, key: secret }));
    }
    if credentials.tls_client_ca.is_some() {
        return Err(TlsError::ClientAuthorityAlone);
    }
    if !credentials.tls_from_token {
        return Ok(None);
    }
    Ok(Some(TokenAuthority::new(credentials)?.issue()?))
}

/// With an authority, it demands a client certificate that the authority has signed.
fn client_verifier(
    authority: Option<&Path>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let Some(path) = authority else { return Ok(WebPkiClientVerifier::no_client_auth()) };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().map_err(|error| unusable(path, error))
}

impl Tls {
    /// None if the settings ask for no TLS.
    pub(super) fn new(credentials: &Credentials) -> Result<Option<Self>, TlsError> {
        let Some(identity) = identity(credentials)? else { return Ok(None) };
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds without cmake")]
        let provider = Arc::new(ring::default_provider());
        let verifier = client_verifier(credentials.tls_client_ca.as_deref(), provider.clone())?;
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(identity.chain, identity.key);
        let files = credentials.identity()?;
        let config = config.map_err(|cause| match files {
            Some((cert, key)) => TlsError::Mismatch { cert: cert.into(), key: key.into(), cause },
            None => TlsError::Setup(cause),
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
