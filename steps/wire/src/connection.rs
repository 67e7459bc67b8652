//! One connection, and the request that it carries.

use super::{
    Clock, Framing, Micros, Reply, millis,
    socket::{Inbox, Socket},
};
use crate::Samples;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind};

/// Chunks that lay unread together for this long may have come at different times.
const BLUR: Micros = 2_000;

/// One request and what has come of it.
pub struct Exchange<T> {
    pub ticket: T,
    /// The pool's number for its server.
    pub endpoint: usize,
    pub request: Vec<u8>,
    pub framing: Framing,
    pub reply: Reply,
    /// When it has failed by taking too long.
    pub deadline: Micros,
    /// Just before its first byte was written. Until then, when it was handed over.
    pub sent_at: Micros,
    /// How many redirects led here. Its time still runs from the first send.
    pub redirects: u8,
    /// When its last bytes came, or it ended without any.
    pub ended_at: Micros,
    pub received_bytes: u64,
    /// The generator gave up waiting for it.
    pub cut_off: bool,
}

/// How promptly replies were read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadStats {
    /// From the kernel's stamp to the read.
    pub read_lag: Samples,
    pub chunks: u64,
    /// Were read late and together with the next, whose time they got.
    pub blurred_chunks: u64,
    pub unstamped_reads: u64,
    /// Were sent again, since the server had closed a kept connection.
    pub resent: u64,
}

/// What becomes of a connection after it was served.
pub(super) enum Next {
    Continue,
    /// Its exchange is over, and it can carry another.
    Reuse,
    /// Its exchange is over, and so is it.
    Close,
}

/// Where a connection leads: a server of the pool, and one of that server's addresses.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub(super) endpoint: usize,
    pub(super) address: usize,
}

pub(super) struct Connection<T> {
    pub(super) socket: Socket,
    pub(super) destination: Destination,
    pub(super) exchange: Option<Exchange<T>>,
    pub(super) written: usize,
    /// It has lain idle, so the server may have given it up.
    pub(super) was_idle: bool,
    /// Its reply is complete, and the response has until then to end.
    pub(super) lingers_until: Option<Micros>,
}

impl<T> Connection<T> {
    /// Reads and writes what is ready. After an error the connection is of no more use.
    pub(super) fn serve(
        &mut self,
        is_closing: bool,
        inbox: &mut Inbox,
        stats: &mut ReadStats,
        clock: &Clock,
    ) -> io::Result<Next> {
        if !self.socket.establish()? {
            return Ok(Next::Continue);
        }
        let is_open = self.read(is_closing, inbox, stats, clock)?;
        if let Some(Exchange { framing, reply, request, ended_at, .. }) = &mut self.exchange {
            if framing.is_done() || (!is_open && framing.ends_at_close()) {
                reply.end(*ended_at);
                let is_reusable = is_open && framing.keeps_alive && self.written == request.len();
                return Ok(if is_reusable { Next::Reuse } else { Next::Close });
            }
            if reply.error.is_some() {
                return Ok(Next::Close);
            }
        }
        if !is_open {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.write(clock)?;
        Ok(Next::Continue)
    }

    pub(super) fn write(&mut self, clock: &Clock) -> io::Result<()> {
        match &mut self.exchange {
            Some(exchange) if self.written < exchange.request.len() && self.socket.is_ready() => {
                if self.written == 0 {
                    exchange.ended_at = clock.now();
                    if exchange.redirects == 0 {
                        exchange.sent_at = exchange.ended_at;
                    }
                }
                self.written += self.socket.send(&exchange.request[self.written..])?;
                Ok(())
            }
            _ => self.socket.flush().map(drop),
        }
    }

    /// Takes what has arrived, and says whether the connection is still open.
    fn read(
        &mut self,
        is_closing: bool,
        inbox: &mut Inbox,
        stats: &mut ReadStats,
        clock: &Clock,
    ) -> io::Result<bool> {
        while let Some(received) = self.socket.receive(inbox)? {
            match &mut self.exchange {
                _ if received.bytes.is_empty() => {}
                Some(exchange) if self.written > 0 => {
                    exchange.take(received.bytes, received.stamp_unix_us, stats, clock);
                    // A server that sends faster than this reads would otherwise never let go.
                    if exchange.ended_at >= exchange.deadline && received.more {
                        exchange.reply.time_out();
                    }
                    if exchange.reply.error.is_some() || exchange.framing.is_done() {
                        return Ok(!is_closing && !received.closed && !received.more);
                    }
                }
                _ => return Err(io::Error::other("the server spoke before it was asked")),
            }
            if received.closed {
                return Ok(false);
            }
            // A short read has emptied the socket, and a further call would only say so.
            if !received.more && !is_closing {
                break;
            }
        }
        Ok(true)
    }
}

impl<T> Exchange<T> {
    /// A request that is handed over at `now`.
    pub fn new(ticket: T, request: Vec<u8>, reply: Reply, now: Micros) -> Self {
        Self {
            ticket,
            endpoint: 0,
            framing: Framing::new(request.starts_with(b"HEAD ")),
            request,
            reply,
            deadline: Micros::MAX,
            sent_at: now,
            redirects: 0,
            ended_at: now,
            received_bytes: 0,
            cut_off: false,
        }
    }

    fn take(
        &mut self,
        mut bytes: &[u8],
        stamp_unix_us: Option<i64>,
        stats: &mut ReadStats,
        clock: &Clock,
    ) {
        let now = clock.now();
        let chunks_before = self.reply.chunks();
        self.ended_at = clock.arrival(stamp_unix_us, self.ended_at, now);
        self.received_bytes += bytes.len() as u64;
        loop {
            match self.framing.next_piece(&mut bytes) {
                Ok(Some(piece)) => self.reply.feed(piece, self.framing.status, self.ended_at),
                Ok(None) => break,
                Err(why) => break self.reply.fail(&why),
            }
        }
        let lag = now - self.ended_at;
        let chunks = self.reply.chunks() - chunks_before;
        stats.read_lag.add(millis(lag));
        stats.chunks += chunks;
        stats.unstamped_reads += u64::from(stamp_unix_us.is_none());
        if lag > BLUR {
            stats.blurred_chunks += chunks.saturating_sub(1);
        }
    }
}

impl ReadStats {
    pub fn merge(&mut self, other: &Self) {
        self.read_lag.merge(&other.read_lag);
        self.chunks += other.chunks;
        self.blurred_chunks += other.blurred_chunks;
        self.unstamped_reads += other.unstamped_reads;
        self.resent += other.resent;
    }
}
