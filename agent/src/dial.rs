//! How agents and commands reach the aggregator.

use std::time::Duration;

use fleetprof_common::{names, phrase::root_cause};
use fleetprof_files::{Credentials, CredentialsError};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

/// Why the settings give no way to dial an aggregator.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("'{address}' is not an aggregator's address. Write it as HOST:PORT, such as 127.0.0.1:7420")]
    BadAddress { address: String },
    #[error("{address} needs --tls-ca, the certificate of the authority that signed the aggregator's")]
    NoAuthority { address: String },
    #[error("cannot set up TLS: {}. Check tls_ca, tls_cert and tls_key", root_cause(.0))]
    Tls(tonic::transport::Error),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
}

/// It is shown as its innermost cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", root_cause(.0))]
pub struct Unreachable(tonic::transport::Error);

/// A channel whose every call carries the token.
pub type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.clone());
        }
        Ok(request)
    }
}

/// How to dial the aggregator at `HOST:PORT`, without TLS.
pub fn endpoint(address: &str) -> Result<Endpoint, DialError> {
    with_scheme("http", address)
}

fn with_scheme(scheme: &str, address: &str) -> Result<Endpoint, DialError> {
    let bare =
        address.trim().trim_start_matches("grpc://").trim_start_matches(&format!("{scheme}://")).trim_end_matches('/');
    let endpoint = names::host_and_port(bare).and_then(|_| Endpoint::from_shared(format!("{scheme}://{bare}")).ok());
    let endpoint = endpoint.ok_or_else(|| DialError::BadAddress { address: address.into() })?;
    Ok(endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(Duration::from_secs(10))
        .keep_alive_timeout(Duration::from_secs(20))
        .keep_alive_while_idle(true))
}

#[derive(Clone)]
pub struct Dialer {
    endpoint: Endpoint,
    bearer: Bearer,
}

impl Dialer {
    /// With `tls_ca` it speaks only TLS, and trusts only that authority.
    pub fn new(address: &str, credentials: &Credentials) -> Result<Self, DialError> {
        let token = credentials.token()?.and_then(|token| AsciiMetadataValue::try_from(format!("Bearer {token}")).ok());
        let Some(authority) = &credentials.tls_ca else {
            if address.trim().starts_with("https://") {
                return Err(DialError::NoAuthority { address: address.into() });
            }
            return Ok(Self { endpoint: endpoint(address)?, bearer: Bearer(token) });
        };
        let trusted = Certificate::from_pem(Credentials::read(authority)?);
        let mut tls = ClientTlsConfig::new().ca_certificate(trusted).timeout(Duration::from_secs(10));
        if let Some((cert, key)) = credentials.identity()? {
            tls = tls.identity(Identity::from_pem(Credentials::read(cert)?, Credentials::read(key)?));
        }
        if let Some(name) = &credentials.tls_server_name {
            tls = tls.domain_name(name);
        }
        let endpoint = with_scheme("https", address)?.tls_config(tls).map_err(DialError::Tls)?;
        Ok(Self { endpoint, bearer: Bearer(token) })
    }

    pub(crate) fn address(&self) -> &str {
        self.endpoint.uri().authority().map_or("", |authority| authority.as_str())
    }

    pub async fn connect(&self) -> Result<Connection, Unreachable> {
        let channel = self.endpoint.connect().await.map_err(Unreachable)?;
        Ok(InterceptedService::new(channel, self.bearer.clone()))
    }
}
