//! Non-blocking TCP and TLS connections whose reads carry the kernel's time of arrival.

use super::{Endpoint, Framing};
use mio::{Interest, Registry, Token, net::TcpStream};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use rustls::ClientConnection;
use std::{
    io::{self, ErrorKind, IoSliceMut, Read, Write},
    os::fd::AsRawFd,
    sync::Arc,
};

const READ_BYTES: usize = 64 << 10;
const MAX_PROXY_ANSWER_BYTES: usize = 64 << 10;

/// The buffers that all connections read into, one after another.
pub(crate) struct Inbox {
    wire: Vec<u8>,
    decrypted: Vec<u8>,
    control: Vec<u8>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { wire: vec![0; READ_BYTES], decrypted: Vec::new(), control: vec![0; 64] }
    }
}

/// One read.
pub(crate) struct Received<'a> {
    pub(crate) bytes: &'a [u8],
    /// When the kernel got the last of them.
    pub(crate) stamp_unix_us: Option<i64>,
    /// The buffer was full, so more may be waiting.
    pub(crate) more: bool,
    pub(crate) closed: bool,
}

enum State {
    Connecting {
        tunnel_request: Option<Arc<str>>,
    },
    /// The proxy has been asked for a tunnel.
    Tunnelling {
        answer: Vec<u8>,
    },
    Open,
}

pub(crate) struct Socket {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    state: State,
}

impl Socket {
    /// Begins to connect to the endpoint's address with this index.
    pub(crate) fn open(
        endpoint: &Endpoint,
        address: usize,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let mut stream = TcpStream::connect(endpoint.addresses[address])?;
        stream.set_nodelay(true)?;
        // Some sandboxed kernels have no stamps; reads are then timed when they return.
        let _ = setsockopt(&stream, sockopt::ReceiveTimestamp, &true);
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let start = |(config, name)| ClientConnection::new(config, name).map(Box::new);
        let tls = endpoint.tls.clone().map(start).transpose().map_err(io::Error::other)?;
        let state = State::Connecting { tunnel_request: endpoint.tunnel_request.clone() };
        Ok(Self { stream, tls, state })
    }

    /// Goes on connecting, and says whether bytes now reach the server. Call it at each event.
    pub(crate) fn establish(&mut self) -> io::Result<bool> {
        loop {
            self.state = match &mut self.state {
                State::Open => return Ok(true),
                State::Connecting { tunnel_request } => {
                    if let Some(error) = self.stream.take_error()? {
                        return Err(error);
                    }
                    match tunnel_request {
                        _ if self.stream.peer_addr().is_err() => return Ok(false),
                        Some(request) => {
                            self.stream.write_all(request.as_bytes())?;
                            State::Tunnelling { answer: Vec::new() }
                        }
                        None => State::Open,
                    }
                }
                State::Tunnelling { answer } => {
                    if !is_tunnel_granted(&mut self.stream, answer)? {
                        return Ok(false);
                    }
                    State::Open
                }
            };
        }
    }

    /// Whether a request could leave at once.
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, State::Open)
            && self.tls.as_ref().is_none_or(|tls| !tls.is_handshaking())
    }

    /// Sends what fits, and says how much that was.
    pub(crate) fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        while self.flush()? && sent < bytes.len() {
            let written = match &mut self.tls {
                Some(tls) => tls.writer().write(&bytes[sent..]),
                None => self.stream.write(&bytes[sent..]),
            };
            match unless_blocked(written)? {
                Some(count) if count > 0 => sent += count,
                _ => break,
            }
        }
        Ok(sent)
    }

    /// Sends what TLS has queued, and says whether that was all.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        let (Some(tls), State::Open) = (&mut self.tls, &self.state) else { return Ok(true) };
        while tls.wants_write() {
            if unless_blocked(tls.write_tls(&mut self.stream))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn receive<'a>(&mut self, inbox: &'a mut Inbox) -> io::Result<Option<Received<'a>>> {
        let Inbox { wire, decrypted, control } = inbox;
        let mut buffers = [IoSliceMut::new(wire)];
        let read =
            recvmsg::<()>(self.stream.as_raw_fd(), &mut buffers, Some(control), MsgFlags::empty());
        let Some(message) = unless_blocked(read.map_err(io::Error::from))? else { return Ok(None) };
        let stamp_unix_us =
            message.cmsgs().into_iter().flatten().find_map(|control| match control {
                ControlMessageOwned::ScmTimestamp(at) => {
                    Some(nix::sys::time::TimeValLike::num_microseconds(&at))
                }
                _ => None,
            });
        let count = message.bytes;
        let mut closed = count == 0;
        let mut bytes = &wire[..count];
        if let Some(tls) = &mut self.tls {
            decrypted.clear();
            while !bytes.is_empty() && !closed {
                tls.read_tls(&mut bytes)?;
                closed = tls.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
                unless_blocked(tls.reader().read_to_end(decrypted))?;
            }
            bytes = decrypted;
        }
        Ok(Some(Received { bytes, stamp_unix_us, more: count == READ_BYTES, closed }))
    }
}

/// Reads more of the proxy's answer. Nothing follows it, since in TLS the client speaks first.
fn is_tunnel_granted(stream: &mut TcpStream, answer: &mut Vec<u8>) -> io::Result<bool> {
    let room = MAX_PROXY_ANSWER_BYTES.saturating_sub(answer.len());
    let has_ended = unless_blocked(stream.take(room as u64).read_to_end(answer))?.is_some();
    let mut framing = Framing::new(true);
    framing.next_piece(&mut answer.as_slice()).map_err(io::Error::other)?;
    match framing.status {
        0 if has_ended => Err(io::Error::other("the proxy did not open a tunnel")),
        0 => Ok(false),
        200..300 => Ok(true),
        status => Err(io::Error::other(format!("the proxy refused a tunnel with HTTP {status}"))),
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
