//! All connections of a point, served by one thread.

use super::{
    Clock, Endpoint, Exchange, Micros, ReadStats,
    connection::{Connection, Destination, Next},
    socket::{Inbox, Socket},
};
use benchloom_results::FailureCause;
use mio::{Events, Poll, Token, Waker};
use slab::Slab;
use std::{
    io::{self, ErrorKind},
    time::{Duration, Instant},
};

/// Few enough that a request that falls due waits under a millisecond.
const EVENTS_PER_PASS: usize = 128;
/// With this many streams, a short sleep gathers their chunks and saves a wake-up for each. The
/// kernel's stamps keep their times.
const CROWD: usize = 64;
const SHORTEST_NAP: Micros = 250;
const LONGEST_NAP: Micros = 1_000;
/// More at once would overflow a server's queue of connections to accept.
const CONNECTS_AT_ONCE: usize = 100;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A kept connection that closes this soon after a send, unanswered, was closing anyway.
const CLOSE_RACE: Micros = 1_000_000;
/// A response may stay open after its complete reply for a hundredth of the reply's time, within
/// these bounds. Its stream is idle meanwhile, but closing it costs a new connection.
const SHORTEST_LINGER: Micros = 1_000;
const LONGEST_LINGER: Micros = 50_000;
/// How long a stream that has given its finish reason may take to give its counts.
const LAST_EVENT_TIMEOUT: Micros = 2_000_000;
const WAKER: Token = Token(usize::MAX);

/// An endpoint, with the connections to each of its addresses.
struct Server {
    endpoint: Endpoint,
    addresses: Vec<AddressUse>,
    last_chosen: usize,
}

#[derive(Clone, Default)]
struct AddressUse {
    /// The last used is on top.
    idle: Vec<usize>,
    in_flight: u64,
}

impl Server {
    /// The address with the fewest requests in flight. Equal ones take turns.
    fn choose_address(&mut self) -> usize {
        let count = self.addresses.len();
        let in_turn = (1..=count).map(|offset| (self.last_chosen + offset) % count);
        self.last_chosen =
            in_turn.min_by_key(|address| self.addresses[*address].in_flight).unwrap_or(0);
        self.last_chosen
    }
}

pub struct Pool<T> {
    poll: Poll,
    events: Option<Events>,
    servers: Vec<Server>,
    connections: Slab<Connection<T>>,
    /// The connections whose reply is complete and whose response is not.
    lingering: Vec<usize>,
    inbox: Inbox,
    last_events: usize,
    nap: Micros,
    /// Exchanges that are over, for the caller to take.
    pub ended: Vec<Exchange<T>>,
    pub stats: ReadStats,
}

impl<T> Pool<T> {
    /// The waker interrupts [`Self::wait`].
    pub fn new() -> io::Result<(Self, Waker)> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        let pool = Self {
            poll,
            events: None,
            servers: Vec::new(),
            connections: Slab::new(),
            lingering: Vec::new(),
            inbox: Inbox::default(),
            last_events: 0,
            nap: SHORTEST_NAP,
            ended: Vec::new(),
            stats: ReadStats::default(),
        };
        Ok((pool, waker))
    }

    /// Gives the number by which exchanges name it.
    pub fn add_endpoint(&mut self, endpoint: Endpoint) -> usize {
        let addresses = vec![AddressUse::default(); endpoint.addresses.len()];
        self.servers.push(Server { endpoint, addresses, last_chosen: 0 });
        self.servers.len() - 1
    }

    /// Opens connections and finishes their handshakes, so that no request waits for one.
    pub fn connect(&mut self, endpoint: usize, count: usize) -> io::Result<()> {
        let addresses = self.servers[endpoint].addresses.len();
        let mut unopened = (0..count.next_multiple_of(addresses)).peekable();
        let mut opening = Vec::new();
        let mut events = Events::with_capacity(EVENTS_PER_PASS);
        let clock = Clock::start();
        let mut progressed = Instant::now();
        while unopened.peek().is_some() || !opening.is_empty() {
            for number in unopened.by_ref().take(CONNECTS_AT_ONCE - opening.len()) {
                opening.push(self.open(Destination { endpoint, address: number % addresses })?);
            }
            let left = CONNECT_TIMEOUT.checked_sub(progressed.elapsed());
            self.poll_into(&mut events, left.ok_or(ErrorKind::TimedOut)?)?;
            for event in events.iter().filter(|event| event.token() != WAKER) {
                let key = event.token().0;
                let served = self.serve(key, event.is_read_closed(), &clock);
                let position = opening.iter().position(|opened| *opened == key);
                match (served, position) {
                    (Err(error), Some(_)) => return Err(error),
                    (Err(_), None) => _ = self.close(key),
                    (Ok(()), Some(position)) if self.connections[key].socket.is_ready() => {
                        opening.swap_remove(position);
                        self.make_idle(key);
                        progressed = Instant::now();
                    }
                    (Ok(()), _) => {}
                }
            }
        }
        Ok(())
    }

    pub fn send(&mut self, exchange: Exchange<T>, clock: &Clock) {
        let endpoint = exchange.endpoint;
        let destination =
            Destination { endpoint, address: self.servers[endpoint].choose_address() };
        let key = match self.address(destination).idle.pop() {
            Some(key) => Ok(key),
            None => self.open(destination),
        };
        self.send_on(key, exchange, clock);
    }

    fn send_on(&mut self, key: io::Result<usize>, mut exchange: Exchange<T>, clock: &Clock) {
        let key = match key {
            Ok(key) => key,
            Err(error) => {
                exchange
                    .reply
                    .fail_as(FailureCause::Connection, &format!("cannot connect: {error}"));
                return self.ended.push(exchange);
            }
        };
        self.address(self.connections[key].destination).in_flight += 1;
        let connection = &mut self.connections[key];
        connection.exchange = Some(exchange);
        connection.written = 0;
        if let Err(error) = connection.write(clock) {
            self.lose(key, &error, clock);
        }
    }

    /// Serves connections once, and waits for them until the time `until` at most.
    pub fn wait(&mut self, until: Micros, clock: &Clock) -> io::Result<()> {
        let lingering =
            self.lingering.iter().filter_map(|key| self.connections[*key].lingers_until);
        let left = lingering.fold(until, Micros::min).saturating_sub(clock.now());
        let is_crowded = self.last_events > 0
            && self.connections.len() >= CROWD
            && self.stats.unstamped_reads <= self.stats.chunks / 100;
        // Polling counts whole milliseconds, so the last one is slept.
        let naps = self.last_events < EVENTS_PER_PASS && (left < 1000 || is_crowded);
        if naps && left > 0 {
            std::thread::sleep(Duration::from_micros(left.min(self.nap)));
        }
        let timeout = Duration::from_millis(if naps { 0 } else { left / 1000 });
        let mut events =
            self.events.take().unwrap_or_else(|| Events::with_capacity(EVENTS_PER_PASS));
        self.poll_into(&mut events, timeout)?;
        self.last_events = 0;
        for event in events.iter().filter(|event| event.token() != WAKER) {
            self.last_events += 1;
            if let Err(error) = self.serve(event.token().0, event.is_read_closed(), clock) {
                self.lose(event.token().0, &error, clock);
            }
        }
        self.events = Some(events);
        self.close_lingering(clock.now());
        Ok(())
    }

    /// Ends what has run past its deadline, and cuts off what `is_given_up` names.
    pub fn expire(&mut self, now: Micros, is_given_up: impl Fn(&Exchange<T>) -> bool) {
        let is_due = |exchange: &Exchange<T>| {
            let has_gone_quiet = exchange.reply.finish_reason.is_some()
                && now > exchange.ended_at + LAST_EVENT_TIMEOUT;
            has_gone_quiet || now >= exchange.deadline || is_given_up(exchange)
        };
        let due: Vec<_> = (self.connections.iter())
            .filter(|(_, connection)| connection.exchange.as_ref().is_some_and(is_due))
            .map(|(key, _)| key)
            .collect();
        for key in due {
            self.abandon(key, now);
        }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Exchange<T>> {
        self.connections.iter().filter_map(|(_, connection)| connection.exchange.as_ref())
    }

    fn close_lingering(&mut self, now: Micros) {
        let is_due = |connection: &Connection<T>| connection.lingers_until <= Some(now);
        while let Some(&key) = self.lingering.iter().find(|key| is_due(&self.connections[**key])) {
            self.abandon(key, now);
        }
    }

    /// Hangs up on a response that has not ended.
    fn abandon(&mut self, key: usize, now: Micros) {
        let Some(mut exchange) = self.close(key) else { return };
        let reply = &mut exchange.reply;
        if reply.done_at.is_some() || reply.finish_reason.is_some() {
            reply.end(exchange.ended_at);
            reply.done_at.get_or_insert(exchange.ended_at);
        } else if now >= exchange.deadline {
            reply.time_out();
        } else {
            exchange.cut_off = true;
        }
        exchange.ended_at = now;
        self.ended.push(exchange);
    }

    fn poll_into(&mut self, events: &mut Events, timeout: Duration) -> io::Result<()> {
        match self.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }

    fn address(&mut self, destination: Destination) -> &mut AddressUse {
        &mut self.servers[destination.endpoint].addresses[destination.address]
    }

    fn open(&mut self, destination: Destination) -> io::Result<usize> {
        let endpoint = &self.servers[destination.endpoint].endpoint;
        let token = Token(self.connections.vacant_key());
        let socket = Socket::open(endpoint, destination.address, self.poll.registry(), token)?;
        Ok(self.connections.insert(Connection {
            socket,
            destination,
            exchange: None,
            written: 0,
            was_idle: false,
            lingers_until: None,
        }))
    }

    fn take_exchange(&mut self, key: usize) -> Option<Exchange<T>> {
        let connection = &mut self.connections[key];
        let exchange = connection.exchange.take()?;
        let destination = connection.destination;
        if connection.lingers_until.take().is_some() {
            self.lingering.retain(|lingering| *lingering != key);
        }
        self.address(destination).in_flight -= 1;
        Some(exchange)
    }

    fn make_idle(&mut self, key: usize) {
        self.connections[key].was_idle = true;
        self.address(self.connections[key].destination).idle.push(key);
    }

    fn close(&mut self, key: usize) -> Option<Exchange<T>> {
        let exchange = self.take_exchange(key);
        let connection = self.connections.remove(key);
        if exchange.is_none() {
            self.address(connection.destination).idle.retain(|idle| *idle != key);
        }
        exchange
    }

    /// After an error the connection is still in the pool, and of no more use.
    fn serve(&mut self, key: usize, is_closing: bool, clock: &Clock) -> io::Result<()> {
        let Some(connection) = self.connections.get_mut(key) else { return Ok(()) };
        let exchange =
            match connection.serve(is_closing, &mut self.inbox, &mut self.stats, clock)? {
                Next::Continue => {
                    if let Some(Exchange { reply, sent_at, ended_at, .. }) = &connection.exchange
                        && reply.is_complete()
                        && connection.lingers_until.is_none()
                    {
                        let linger =
                            ((ended_at - sent_at) / 100).clamp(SHORTEST_LINGER, LONGEST_LINGER);
                        connection.lingers_until = Some(clock.now() + linger);
                        self.lingering.push(key);
                    }
                    return Ok(());
                }
                Next::Reuse => {
                    let exchange = self.take_exchange(key);
                    self.make_idle(key);
                    exchange
                }
                Next::Close => self.close(key),
            };
        if let Some(exchange) = exchange {
            self.nap = nap_for(&exchange);
            self.ended.push(exchange);
        }
        Ok(())
    }

    fn lose(&mut self, key: usize, error: &io::Error, clock: &Clock) {
        let Connection { was_idle, destination, ref socket, .. } = self.connections[key];
        let was_ready = socket.is_ready();
        let Some(mut exchange) = self.close(key) else { return };
        let now = clock.now();
        if was_idle && exchange.received_bytes == 0 && now - exchange.sent_at < CLOSE_RACE {
            self.stats.resent += 1;
            let key = self.open(destination);
            return self.send_on(key, exchange, clock);
        }
        if let Some(done_at) = exchange.reply.done_at {
            exchange.reply.end(done_at);
        } else {
            let why = match error.kind() {
                _ if !was_ready => format!("cannot connect: {error}"),
                ErrorKind::UnexpectedEof => "the reply was cut short by a closed connection".into(),
                _ => format!("the connection failed: {error}"),
            };
            exchange.reply.fail_as(FailureCause::Connection, &why);
        }
        exchange.ended_at = now;
        self.ended.push(exchange);
    }
}

/// A sleep that is too short to merge the chunks of replies like this one, or to delay their successors
/// by more than a thousandth.
fn nap_for<T>(exchange: &Exchange<T>) -> Micros {
    let Exchange { reply, sent_at, ended_at, .. } = exchange;
    let streaming = ended_at - reply.first_token_at.unwrap_or(*sent_at);
    (streaming / (10 * reply.chunks()).max(1000)).clamp(SHORTEST_NAP, LONGEST_NAP)
}

#[cfg(test)]
mod tests;
