//! The addresses that a peer may have us dial.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use fleetprof_common::names;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;

/// The `dial_allow` setting: a list in a file, and one string with commas in a variable.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a list of strings")]
pub enum DialSetting {
    List(Vec<String>),
    Joined(String),
}

#[derive(Debug, thiserror::Error)]
#[error("dial_allow holds '{entry}'. Give host names, IP addresses or ranges such as 10.0.0.0/8, with no port")]
pub struct BadDialEntry {
    entry: String,
}

/// The default allows every address.
#[derive(Debug, Clone, Default)]
pub struct DialList(Option<Allowed>);

#[derive(Debug, Clone, Default)]
struct Allowed {
    networks: Vec<IpNet>,
    /// Each stands for the addresses that it has at the time of a call.
    hosts: Vec<String>,
}

impl From<String> for DialSetting {
    fn from(joined: String) -> Self {
        Self::Joined(joined)
    }
}

impl DialSetting {
    pub fn parse(&self) -> Result<DialList, BadDialEntry> {
        let joined = match self {
            Self::List(entries) => entries.join(","),
            Self::Joined(entries) => entries.clone(),
        };
        let mut allowed = Allowed::default();
        for entry in joined.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let is_name = entry.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
                && entry.contains(|it: char| it.is_ascii_alphabetic());
            match entry.parse().ok().or_else(|| entry.parse::<IpAddr>().ok().map(|ip| ip.to_canonical().into())) {
                Some(network) => allowed.networks.push(network),
                None if is_name => allowed.hosts.push(entry.into()),
                None => return Err(BadDialEntry { entry: entry.into() }),
            }
        }
        Ok(DialList(Some(allowed)))
    }
}

impl DialList {
    pub fn loopback() -> Self {
        let networks = ["127.0.0.0/8", "::1/128"].into_iter().flat_map(str::parse).collect();
        Self(Some(Allowed { networks, hosts: Vec::new() }))
    }

    /// The allowed ones among the addresses of `HOST:PORT`. Dial these and not the name, which may resolve anew.
    pub(crate) async fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        let (host, port) = names::host_and_port(address).ok_or_else(|| io::Error::other("it is not HOST:PORT"))?;
        let mut found: Vec<_> = lookup_host((host, port)).await?.collect();
        let Some(Allowed { networks, hosts }) = &self.0 else { return Ok(found) };
        let in_networks = |ip: IpAddr| networks.iter().any(|network| network.contains(&ip.to_canonical()));
        if hosts.iter().any(|name| name.eq_ignore_ascii_case(host)) || found.iter().all(|it| in_networks(it.ip())) {
            return Ok(found);
        }
        let named = futures::future::join_all(hosts.iter().map(|name| lookup_host((name.as_str(), port)))).await;
        let named: Vec<IpAddr> = named.into_iter().flatten().flatten().map(|it| it.ip().to_canonical()).collect();
        found.retain(|it| in_networks(it.ip()) || named.contains(&it.ip().to_canonical()));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn names_addresses_and_ranges_allow_only_what_they_hold() {
        for (list, address, is_allowed) in [
            ("127.0.0.2", "127.0.0.2:1", true),
            ("127.0.0.2", "127.0.0.3:1", false),
            ("127.0.0.2", "[::ffff:127.0.0.3]:1", false),
            ("127.0.0.2", "localhost:1", false),
            ("127.0.0.0/31, 127.0.1.0/24", "127.0.1.9:1", true),
            ("127.0.0.0/31", "localhost:1", true),
            ("localhost", "127.0.0.1:1", true),
            ("localhost", "127.0.0.3:1", false),
            ("", "127.0.0.1:1", false),
        ] {
            let found = DialSetting::Joined(list.into()).parse().unwrap().resolve(address).await.unwrap();
            assert_eq!(!found.is_empty(), is_allowed, "{address} in '{list}'");
        }
        for list in ["127.0.0.0/33", "localhost:80", "127.0.0", "*"] {
            assert!(DialSetting::Joined(list.into()).parse().is_err(), "{list}");
        }
    }
}
