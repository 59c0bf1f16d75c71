//! Accepted connections, each past its TLS handshake and with its Unix user where the server asks for those.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::serve::{IncomingStream, Listener};
use futures::{StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
};

use super::{
    Access,
    socket_table::{Ends, SocketTable, UserId},
    tls::Tls,
};

/// A peer that stalls its handshake holds one of these places for this long.
const HANDSHAKES: usize = 2048;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// What each request is told about its connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    /// None unless the server goes by Unix users and the kernel named this one.
    pub(super) user: Option<UserId>,
}

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub(crate) struct Connection {
    stream: Pin<Box<dyn Stream>>,
    peer: Peer,
}

async fn user_of(stream: &TcpStream, table: &SocketTable) -> Option<UserId> {
    let ends = Ends { client: stream.peer_addr().ok()?, server: stream.local_addr().ok()? };
    let user = table.user_of(ends).await?;
    // Had the client reset the connection meanwhile, the row might be that of the next user of its port.
    stream.peer_addr().is_ok().then_some(user)
}

impl Connection {
    async fn open(stream: TcpStream, tls: Option<Tls>, table: Option<SocketTable>) -> io::Result<Self> {
        let _ = stream.set_nodelay(true);
        let user = match table {
            Some(table) => user_of(&stream, &table).await,
            None => None,
        };
        let stream: Pin<Box<dyn Stream>> = match tls {
            Some(tls) if tls.applies_to(&stream).await? => Box::pin(tls.handshake(stream).await?),
            _ => Box::pin(stream),
        };
        Ok(Self { stream, peer: Peer { user } })
    }
}

pub(crate) struct Incoming {
    pub(crate) connections: BoxStream<'static, Connection>,
}

impl Access {
    /// `protocol` is the one that TLS offers by ALPN.
    pub(crate) fn accept(&self, listener: TcpListener, protocol: &str) -> Incoming {
        let tls = self.tls.as_ref().map(|tls| tls.offering(protocol));
        let table = self.own_user.is_some().then(SocketTable::start);
        // axum's accept waits out errors such as a full table of open files.
        let accepted = futures::stream::unfold(listener, async |mut listener| {
            Some((Listener::accept(&mut listener).await, listener))
        });
        let opening = accepted.map(move |(stream, _)| {
            let connection = Connection::open(stream, tls.clone(), table.clone());
            async move { tokio::time::timeout(HANDSHAKE_TIME, connection).await.ok()?.ok() }
        });
        Incoming { connections: opening.buffer_unordered(HANDSHAKES).filter_map(std::future::ready).boxed() }
    }
}

impl Listener for Incoming {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        match self.connections.next().await {
            Some(connection) => (connection, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl axum::extract::connect_info::Connected<IncomingStream<'_, Incoming>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Incoming>) -> Self {
        stream.io().peer
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = axum::extract::ConnectInfo<Peer>;

    fn connect_info(&self) -> Self::ConnectInfo {
        axum::extract::ConnectInfo(self.peer)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
