//! Names that come from peers and end up in paths.

const MAX_BYTES: usize = 200;

/// `what` is the kind of name, such as "session id".
#[derive(Debug, thiserror::Error)]
pub enum BadName {
    #[error("the {what} '{shown}' is not allowed: it must have 1 to {MAX_BYTES} bytes")]
    Length { what: &'static str, shown: String },
    #[error(
        "the {what} '{shown}' is not allowed: it must not start with a dot, nor hold a slash or a control character"
    )]
    Characters { what: &'static str, shown: String },
}

/// Accepts a session id or an agent's host name only if it is a plain name of one folder.
pub fn check(what: &'static str, name: &str) -> Result<(), BadName> {
    let shown = || name.escape_debug().take(MAX_BYTES).collect();
    if name.is_empty() || name.len() > MAX_BYTES {
        Err(BadName::Length { what, shown: shown() })
    } else if name.starts_with('.') || name.contains(['/', '\\']) || name.contains(char::is_control) {
        Err(BadName::Characters { what, shown: shown() })
    } else {
        Ok(())
    }
}

/// Splits `host:port`. An IPv6 host loses its brackets.
pub fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host =
        host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).or((!host.contains(':')).then_some(host))?;
    (!host.is_empty() && !host.contains(['/', ' '])).then_some((host, port.parse().ok()?))
}

/// Whether two names are one host's: equal but for case, or one is the other with a domain added.
pub fn same_host(a: &str, b: &str) -> bool {
    let extends =
        |long: &str, short: &str| long.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short));
    a.eq_ignore_ascii_case(b) || extends(a, b) || extends(b, a)
}

/// Whether the name that a user gave picks that job. A Slurm allocation's id picks its jobs, which are named `ID/NAME`.
pub fn picks_job(given: &str, job: &str) -> bool {
    let is_allocation = given.bytes().all(|byte| byte.is_ascii_digit());
    given == job || (is_allocation && job.split_once('/').is_some_and(|(allocation, _)| allocation == given))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_pass() {
        assert!(check("id", "run 7 (é)").is_ok());
        for name in ["", "..", "../x", "/etc", "a/b", "a\nb", &"x".repeat(201)] {
            assert!(check("id", name).is_err(), "{name}");
        }
    }

    #[test]
    fn an_allocation_picks_its_own_jobs() {
        let jobs = ["77", "77/node1:29500", "777/node1:29500", "7"];
        assert_eq!(jobs.map(|job| picks_job("77", job)), [true, true, false, false]);
        assert!(!picks_job("team", "team/run"));
    }

    #[test]
    fn addresses_split() {
        assert_eq!(host_and_port("[::1]:80"), Some(("::1", 80)));
        assert_eq!(["a", "a:", ":1", "a:b", "a:70000", "::1"].map(host_and_port), [None; 6]);
        assert!(same_host("Node-1.example.org", "node-1") && !same_host("a.x.org", "a.y.org"));
    }
}
