//! A certificate authority whose key is derived from the token.
//!
//! Everyone who holds the token derives the same authority. The server signs a certificate with it, and clients trust it
//! alone, so TLS needs no file to be made, handed out or kept over a restart.

use fleetprof_files::{Credentials, CredentialsError, TextSource};
use p256::pkcs8::EncodePrivateKey;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use ring::hkdf;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

/// The name that clients expect, whatever they dial. The authority signs for no other server, so any name would do.
const SERVER_NAME: &str = "fleetprof";
/// Anyone who can connect gets the certificate, and can test guesses of the token against it at leisure.
const LEAST_TOKEN_LENGTH: usize = 32;
/// It must not change, because other programs keep the certificate that `fleetprof authority` printed.
const SALT: &[u8] = b"fleetprof token authority 1";

#[derive(Debug, thiserror::Error)]
pub enum TokenAuthorityError {
    #[error(transparent)]
    BadToken(#[from] CredentialsError),
    #[error("tls_from_token needs a token. Set FLEETPROF_TOKEN or --token-file")]
    NoToken,
    #[error(
        "tls_from_token needs a random token of at least {LEAST_TOKEN_LENGTH} characters, and this one has {0}. \
         Make one with `openssl rand -hex 32`"
    )]
    ShortToken(usize),
    #[error("this token gives no key for TLS. Make another with `openssl rand -hex 32`")]
    NoKey,
    #[error("cannot make a certificate from the token: {0}")]
    Certificate(#[from] rcgen::Error),
}

pub struct TokenAuthority(CertifiedIssuer<'static, KeyPair>);

pub(super) struct ServerIdentity {
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
}

/// The curve is P-256 because browsers know no certificate that is signed with Ed25519. One token in four billion gives
/// a number that is no key on it.
fn derive_key(token: &str) -> Option<KeyPair> {
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, SALT).extract(token.as_bytes());
    let mut scalar = [0; 32];
    secret.expand(&[], hkdf::HKDF_SHA256).ok()?.fill(&mut scalar).ok()?;
    let key = p256::SecretKey::from_slice(&scalar).ok()?.to_pkcs8_der().ok()?;
    KeyPair::try_from(key.as_bytes()).ok()
}

impl TokenAuthority {
    pub fn new(credentials: &Credentials) -> Result<Self, TokenAuthorityError> {
        let token = credentials.token()?.ok_or(TokenAuthorityError::NoToken)?;
        if token.len() < LEAST_TOKEN_LENGTH {
            return Err(TokenAuthorityError::ShortToken(token.len()));
        }
        let key = derive_key(&token).ok_or(TokenAuthorityError::NoKey)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "fleetprof token authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self(CertifiedIssuer::self_signed(params, key)?))
    }

    /// The authority's certificate, which is no secret.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Has agents and commands dial with TLS, and trust only this authority.
    pub fn trust(&self, credentials: &mut Credentials) {
        credentials.tls_ca = Some(TextSource::Made(self.pem()));
        credentials.tls_server_name = Some(SERVER_NAME.into());
    }

    /// A new key with its certificate. The further names are for curl and other programs that check the name they dial.
    pub(super) fn issue(&self) -> Result<ServerIdentity, TokenAuthorityError> {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let names = [SERVER_NAME, "localhost", "127.0.0.1", "::1", &machine];
        let is_usable = |name: &&str| tokio_rustls::rustls::pki_types::ServerName::try_from(*name).is_ok();
        let mut params =
            CertificateParams::new(names.into_iter().filter(is_usable).map(String::from).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?;
        Ok(ServerIdentity {
            chain: vec![certificate.into()],
            key: PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        })
    }
}
