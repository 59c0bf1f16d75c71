//! Who may use the servers: the token, and TLS with client certificates.

mod tls;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::{self, Next},
    response::Response,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetprof_common::Credentials;
use subtle::ConstantTimeEq;
pub(crate) use tls::Tls;
use tonic::{Status, service::Routes};

#[derive(Clone, Default)]
pub(crate) struct Access {
    token: Option<Arc<str>>,
    pub(crate) tls: Option<Tls>,
}

impl Access {
    pub(crate) fn new(credentials: &Credentials) -> Result<Self, String> {
        match (credentials.token(), Tls::new(credentials)) {
            (Ok(token), Ok(tls)) => Ok(Self { token: token.map(Into::into), tls }),
            (token, tls) => Err([token.err(), tls.err()].into_iter().flatten().collect::<Vec<_>>().join("\n")),
        }
    }

    /// A browser sends the token as the password of basic authentication, with any user name.
    pub(crate) fn refusal(&self, headers: &HeaderMap) -> Option<&'static str> {
        let expected = self.token.as_ref()?.as_bytes();
        let Some((scheme, given)) = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '))
        else {
            return Some(
                "this server needs a token. Set FLEETPROF_TOKEN or --token-file, or in a browser give it as the password",
            );
        };
        let given = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => given.trim().into(),
            "basic" => (STANDARD.decode(given.trim()).ok())
                .and_then(|pair| Some(pair[pair.iter().position(|&byte| byte == b':')? + 1..].to_vec()))
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        (!bool::from(given.ct_eq(expected)))
            .then_some("the token is wrong. Use the one that the server was started with")
    }

    /// Only the health service is open, for load balancers and probes.
    pub(crate) fn guard(&self, routes: Routes) -> Routes {
        let check = async |State(access): State<Self>, request: Request, next: Next| -> Response {
            match access
                .refusal(request.headers())
                .filter(|_| !request.uri().path().starts_with("/grpc.health.v1.Health/"))
            {
                Some(reason) => Status::unauthenticated(reason).into_http(),
                None => next.run(request).await,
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
