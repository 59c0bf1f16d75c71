//! The least of an HTTP client, which sends exactly the headers that it is given.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::Value;

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Reply {
    #[track_caller]
    pub(crate) fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

/// `line` is a method and a path.
pub(crate) fn request(address: &str, line: &str, headers: &[&str], body: &str) -> Reply {
    let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then(|| format!("Host: {address}"));
    let headers: String =
        host.iter().map(|host| &**host).chain(headers.iter().copied()).map(|it| format!("{it}\r\n")).collect();
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    let request =
        format!("{line} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
}

pub(crate) fn get(address: &str, path: &str) -> Reply {
    request(address, &format!("GET {path}"), &[], "")
}

pub(crate) fn post(address: &str, path: &str, body: &str) -> Reply {
    request(address, &format!("POST {path}"), &["Content-Type: application/json"], body)
}
