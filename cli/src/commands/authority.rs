//! `authority`: the certificate that lets curl or Prometheus trust a server whose TLS comes from the token.

use fleetprof_aggregator::TokenAuthority;
use fleetprof_files::BadSettings;

use crate::{
    output::{self, Outcome},
    settings::Settings,
};

pub(crate) fn run(settings: &Settings) -> anyhow::Result<Outcome> {
    let authority = TokenAuthority::new(&settings.agent.credentials).map_err(BadSettings::of)?;
    output::print(authority.pem()).map(|()| Outcome::Whole)
}
