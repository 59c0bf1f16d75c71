//! Who may use the servers: their own Unix user, holders of the token, or holders of a client certificate.

mod connection;
mod own_user;
mod refusal;
mod socket_table;
mod tls;
mod token;
mod token_authority;

use std::net::SocketAddr;

use axum::{
    extract::{ConnectInfo, Request, State},
    middleware::{self, Next},
    response::Response,
};
pub(crate) use connection::Peer;
use fleetprof_files::BadSettings;
use own_user::OwnUser;
pub(crate) use refusal::Refusal;
use tls::Tls;
use token::Token;
pub use token_authority::{TokenAuthority, TokenAuthorityError};
use tonic::{Status, service::Routes};

use crate::settings::Settings;

/// The rules of one port. A request must meet either of `token` and `own_user`, unless the port has neither.
#[derive(Clone)]
pub(crate) struct Access {
    token: Option<Token>,
    own_user: Option<OwnUser>,
    tls: Option<Tls>,
}

impl Access {
    /// A token or a client certificate is asked of the server's own user and of root too. Proxies and port forwarders
    /// often run as those, and would otherwise let in everyone who reaches them.
    pub(crate) fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let credentials = &settings.credentials;
        let mut faults = BadSettings::default();
        let token = faults.note(credentials.token()).flatten().map(|token| Token(token.into()));
        let tls = faults.note(Tls::new(credentials)).flatten();
        let goes_by_user = token.is_none() && credentials.tls_client_ca.is_none() && !settings.insecure;
        let fix = "Start a server of your own, or have its owner start it with --token-file and give you the token";
        faults.or_value(Some(Self { token, own_user: goes_by_user.then(|| OwnUser::new(fix)), tls }))
    }

    /// For the port of clients that know neither tokens nor TLS. Beyond loopback, nothing can tell who they are.
    pub(crate) fn for_stock_port(&self, address: SocketAddr, settings: &Settings) -> Self {
        if !address.ip().is_loopback() || settings.insecure {
            return Self { token: None, own_user: None, tls: None };
        }
        let fix = "Use `fleetprof capture` with the token, or have its owner open this port to all with --insecure";
        Self { token: self.token.clone(), own_user: Some(OwnUser::new(fix)), tls: None }
    }

    pub(crate) fn check(&self, request: &Request) -> Result<(), Refusal> {
        let by_token = self.token.as_ref().map(|token| token.check(request.headers()));
        let user = request.extensions().get::<ConnectInfo<Peer>>().and_then(|peer| peer.user);
        match (by_token, &self.own_user) {
            (Some(Ok(())), _) | (None, None) => Ok(()),
            (_, Some(own_user)) => own_user.check(user),
            (Some(refused), None) => refused,
        }
    }

    /// Only the health service is open, for load balancers and probes.
    pub(crate) fn guard(&self, routes: Routes) -> Routes {
        let check = async |State(access): State<Self>, request: Request, next: Next| -> Response {
            if request.uri().path().starts_with("/grpc.health.v1.Health/") {
                return next.run(request).await;
            }
            match access.check(&request) {
                Ok(()) => next.run(request).await,
                Err(refusal @ Refusal::OtherUser { .. }) => Status::permission_denied(refusal.to_string()).into_http(),
                Err(refusal) => Status::unauthenticated(refusal.to_string()).into_http(),
            }
        };
        routes.into_axum_router().layer(middleware::from_fn_with_state(self.clone(), check)).into()
    }
}

/// For the port of clients that can send no token: they may trace, and not read what others stored.
pub(crate) fn only_for_stock_clients(routes: Routes) -> Routes {
    let check = async |request: Request, next: Next| -> Response {
        let path = request.uri().path();
        if path.starts_with("/tensorflow.ProfilerService/") || path == "/tensorflow.ProfileAnalysis/NewSession" {
            return next.run(request).await;
        }
        Status::permission_denied(
            "this port is only for TensorFlow's and JAX's own clients. Use the aggregator's grpc address",
        )
        .into_http()
    };
    routes.into_axum_router().layer(middleware::from_fn(check)).into()
}

/// Call it before making an HTTPS client.
pub(crate) fn choose_tls_provider() {
    // It fails only where a provider is installed already.
    #[allow(deprecated, reason = "the other provider, aws-lc, would be a second TLS stack beside tonic's")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
