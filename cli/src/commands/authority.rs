//! `authority`: the certificate that lets curl or Prometheus trust a server whose TLS comes from the token.

use fleetprof_aggregator::TokenAuthority;

use crate::{
    output::{self, Outcome, UsageError},
    settings::Settings,
};

pub(crate) fn run(settings: &Settings) -> anyhow::Result<Outcome> {
    let authority = TokenAuthority::new(&settings.agent.credentials).map_err(|error| UsageError(error.to_string()))?;
    output::print(authority.pem()).map(|()| Outcome::Whole)
}
