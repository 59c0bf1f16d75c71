//! With no token, a server's own user gets in over every kind of loopback address, however many connections there are.
//! To be another user takes root, so `frameworks/test_other_users.py` tests who is kept out.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::{Cluster, http::get, run};

/// Few enough for the usual limit of 1,024 open files, beside the other tests.
const CONNECTIONS: usize = 300;

#[test]
fn the_owner_gets_in_from_an_ipv4_and_an_ipv6_socket() {
    let cluster = Cluster::start();
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
        let at = |address: &str| address.replace("127.0.0.1", host);
        run(&["status", "--aggregator", &at(&cluster.address)]).exits(0);
        assert_eq!(get(&at(&cluster.http), "/api/sessions").status, 200, "{host}");
    }
}

#[test]
fn connections_that_come_at_once_all_get_in() {
    let cluster = Cluster::start();
    let connect = |_| {
        let mut stream = TcpStream::connect(&cluster.http).unwrap();
        stream.write_all(b"GET /api/info HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        stream
    };
    let streams: Vec<TcpStream> = (0..CONNECTIONS).map(connect).collect();
    for mut stream in streams {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }
}
