//! The flags for tokens and TLS, which every command takes.

use std::path::PathBuf;

use clap::Args;
use fleetprof_common::Credentials;

#[derive(Args)]
pub(crate) struct AccessArgs {
    /// A file that holds the token, in place of FLEETPROF_TOKEN
    #[arg(long, global = true, value_name = "FILE", help_heading = "Access")]
    token_file: Option<PathBuf>,
    /// Serve and dial with TLS, by a certificate that is made from the token
    #[arg(long, global = true, help_heading = "Access")]
    tls_from_token: bool,
    /// Dial with TLS, and trust this authority
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access")]
    tls_ca: Option<PathBuf>,
    /// The name in the aggregator's certificate, if it is not the one dialled
    #[arg(long, global = true, value_name = "NAME", help_heading = "Access", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// This process's certificate chain. A server that has one speaks only TLS
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    tls_key: Option<PathBuf>,
    /// As a server, demand client certificates from this authority
    #[arg(long, global = true, value_name = "PEM", help_heading = "Access", hide_short_help = true)]
    tls_client_ca: Option<PathBuf>,
}

impl AccessArgs {
    pub(crate) fn over(self, given: Credentials) -> Credentials {
        Credentials {
            token: given.token,
            token_file: self.token_file.or(given.token_file),
            tls_from_token: self.tls_from_token || given.tls_from_token,
            tls_ca: self.tls_ca.map(Into::into).or(given.tls_ca),
            tls_server_name: self.tls_server_name.or(given.tls_server_name),
            tls_cert: self.tls_cert.or(given.tls_cert),
            tls_key: self.tls_key.or(given.tls_key),
            tls_client_ca: self.tls_client_ca.or(given.tls_client_ca),
        }
    }
}
