//! The rule for a server with no token: it lets in its own Unix user, and root.

use std::fs;

use super::{
    refusal::{Refusal, Stranger},
    socket_table::UserId,
};

const ROOT: UserId = UserId(0);

#[derive(Clone)]
pub(super) struct OwnUser {
    own: UserId,
    /// Inside a user namespace, every user from outside it shows as this one, which therefore proves nothing.
    unmapped: Option<UserId>,
    /// What a refused user is told to do.
    fix: &'static str,
}

fn unmapped_user() -> Option<UserId> {
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    let maps_every_user = map.split_ascii_whitespace().eq(["0", "0", "4294967295"]);
    if maps_every_user {
        return None;
    }
    fs::read_to_string("/proc/sys/kernel/overflowuid").ok()?.trim().parse().ok().map(UserId)
}

impl OwnUser {
    pub(super) fn new(fix: &'static str) -> Self {
        Self { own: UserId(rustix::process::geteuid().as_raw()), unmapped: unmapped_user(), fix }
    }

    pub(super) fn check(&self, peer: Option<UserId>) -> Result<(), Refusal> {
        let stranger = match peer.filter(|user| Some(*user) != self.unmapped) {
            Some(user) if user == self.own || user == ROOT => return Ok(()),
            Some(UserId(uid)) => Stranger::User { uid },
            None => Stranger::Unknown,
        };
        Err(Refusal::OtherUser { own: self.own.0, stranger, fix: self.fix })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lets_in(own: u32, unmapped: Option<u32>, peer: Option<u32>) -> bool {
        OwnUser { own: UserId(own), unmapped: unmapped.map(UserId), fix: "" }.check(peer.map(UserId)).is_ok()
    }

    #[test]
    fn only_the_own_user_and_root_are_let_in() {
        let peers = [Some(1000), Some(0), Some(1001), None];
        assert_eq!(peers.map(|peer| lets_in(1000, None, peer)), [true, true, false, false]);
        assert!(lets_in(65534, None, Some(65534)));
        assert!(!lets_in(65534, Some(65534), Some(65534)));
    }
}
