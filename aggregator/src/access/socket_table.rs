//! Which Unix user is at the other end of a loopback connection, by the kernel's tables of TCP sockets.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

use tokio::sync::{mpsc, oneshot};

/// The kernel hands out a table a page at a time, and can skip a row when another is removed between two pages.
const READINGS: usize = 3;
/// Reading a table takes milliseconds however few rows are wanted, so all who wait share one reading.
const LOOKUPS_AT_ONCE: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UserId(pub(super) u32);

/// The two ends of a connection that this process has accepted.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub(super) client: SocketAddr,
    pub(super) server: SocketAddr,
}

#[derive(Clone, Copy)]
enum Table {
    V4,
    V6,
}

impl Table {
    fn path(self) -> &'static str {
        match self {
            Self::V4 => "/proc/net/tcp",
            Self::V6 => "/proc/net/tcp6",
        }
    }

    /// An address as this table spells it, if it can hold it. An IPv6 socket may dial an IPv4 server, which then sees a
    /// plain IPv4 client, while the client's row is in the IPv6 table under mapped addresses.
    fn spell(self, address: SocketAddr) -> Option<String> {
        let octets = match (self, address.ip().to_canonical()) {
            (Self::V4, IpAddr::V4(ip)) => ip.octets().to_vec(),
            (Self::V4, IpAddr::V6(_)) => return None,
            (Self::V6, IpAddr::V4(ip)) => ip.to_ipv6_mapped().octets().to_vec(),
            (Self::V6, IpAddr::V6(ip)) => ip.octets().to_vec(),
        };
        let words = octets.as_chunks::<4>().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
        Some(format!("{}:{:04X}", words.collect::<String>(), address.port()))
    }

    /// How the row of the client's socket begins, after its number.
    fn key(self, ends: Ends) -> Option<String> {
        Some(format!("{} {}", self.spell(ends.client)?, self.spell(ends.server)?))
    }

    /// Fills in the users that are still unknown and that this table has.
    fn search(self, connections: &[Ends], users: &mut [Option<UserId>]) -> io::Result<()> {
        let unknown = (0..connections.len()).filter(|&index| users[index].is_none());
        let mut wanted: HashMap<String, usize> =
            unknown.filter_map(|index| Some((self.key(connections[index])?, index))).collect();
        let Some(key_length) = wanted.keys().next().map(String::len) else { return Ok(()) };
        for row in BufReader::new(File::open(self.path())?).lines() {
            let row = row?;
            let Some((_number, fields)) = row.split_once(": ") else { continue };
            let Some((key, rest)) = fields.split_at_checked(key_length) else { continue };
            if let Some(index) = wanted.remove(key) {
                users[index] = owner(rest);
            }
            if wanted.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

/// `rest` is a row after its addresses. A socket that its process has closed stays in the table for a while, with no
/// inode and with user 0. It belongs to nobody, and least of all to root.
fn owner(rest: &str) -> Option<UserId> {
    let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
    let [_state, _queues, _timer, _retransmits, user, _timeout, inode, ..] = fields[..] else { return None };
    if inode == "0" {
        return None;
    }
    user.parse().ok().map(UserId)
}

/// Blocks. A client's user stays unknown if its table cannot be read, as on a machine without IPv6.
fn users_of(connections: &[Ends]) -> Vec<Option<UserId>> {
    let mut users = vec![None; connections.len()];
    for _ in 0..READINGS {
        for table in [Table::V4, Table::V6] {
            let _ = table.search(connections, &mut users);
        }
    }
    users
}

struct Lookup {
    ends: Ends,
    answer: oneshot::Sender<Option<UserId>>,
}

/// A handle on the task that reads the tables, which ends with the last handle.
#[derive(Clone)]
pub(super) struct SocketTable(mpsc::Sender<Lookup>);

impl SocketTable {
    pub(super) fn start() -> Self {
        let (sender, mut queue) = mpsc::channel::<Lookup>(LOOKUPS_AT_ONCE);
        tokio::spawn(async move {
            let mut lookups = Vec::new();
            while queue.recv_many(&mut lookups, LOOKUPS_AT_ONCE).await > 0 {
                let connections: Vec<Ends> = lookups.iter().map(|lookup| lookup.ends).collect();
                let users = tokio::task::spawn_blocking(move || users_of(&connections)).await.unwrap_or_default();
                for (lookup, user) in lookups.drain(..).zip(users) {
                    let _ = lookup.answer.send(user);
                }
            }
        });
        Self(sender)
    }

    pub(super) async fn user_of(&self, ends: Ends) -> Option<UserId> {
        let (answer, answered) = oneshot::channel();
        self.0.send(Lookup { ends, answer }).await.ok()?;
        answered.await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_is_its_users_and_a_closed_one_is_nobodys() {
        let own = UserId(rustix::process::geteuid().as_raw());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let open = TcpStream::connect(server).unwrap();
        let closed = TcpStream::connect(server).unwrap();
        let connections = [&open, &closed].map(|client| Ends { client: client.local_addr().unwrap(), server });
        assert_eq!(users_of(&connections), [Some(own), Some(own)]);
        drop(closed);
        assert_eq!(users_of(&connections), [Some(own), None]);
    }
}
