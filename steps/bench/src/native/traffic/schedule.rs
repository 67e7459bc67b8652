//! Which conversation of a lane sends next, and when. It reads no clock of its own.

use super::{Random, Session, arrivals::Arrivals, source::Source};
use crate::{
    native::job::{LaneJob, Portion, Shard},
    workload::Shape,
};
use benchloom_wire::{Micros, micros};
use std::{collections::BTreeMap, io};

/// The streams of a closed loop open at least this far apart, which one thread can keep to.
const STAGGER: Micros = 100;

/// A conversation whose next request should be sent.
pub(crate) struct Due {
    pub(crate) session: Box<Session>,
    pub(crate) at: Micros,
    /// How long it has waited for room under the cap.
    pub(crate) queued: Micros,
    /// It fell due after the window, and only keeps up the load for those that did not.
    pub(crate) is_filler: bool,
}

pub(crate) struct Schedule<'a> {
    job: &'a LaneJob,
    shard: Portion,
    source: Source<'a>,
    arrivals: Option<Arrivals>,
    arrivals_drawn: u64,
    /// By time, then by order of entry. None is a stream that is free for a new conversation.
    waiting: BTreeMap<(Micros, u64), Option<Box<Session>>>,
    entries: u64,
    requests_left: u64,
    cap: u64,
    room_since: Micros,
    in_flight: u64,
    /// The end of the window.
    pub(crate) end: Micros,
    /// Requests go on falling due after `end`.
    pub(crate) keeps_load: bool,
    /// A count at a constant rate lasts until the next would be due, or the rate would read higher than it was.
    pub(crate) lasts_until: Micros,
    /// How many conversations were started, counting those of other shards between them.
    pub(crate) conversations: u64,
    data_ran_out: bool,
    /// Fell due and never found room.
    pub(crate) held_back: u64,
    /// Were planned, but an earlier turn or the whole point failed.
    pub(crate) abandoned: u64,
}

impl<'a> Schedule<'a> {
    /// `most_connections` is the cap, unless the workload has a lower one.
    pub(crate) fn new(job: &'a LaneJob, shard: Shard, most_connections: u64) -> io::Result<Self> {
        let LaneJob { workload, level, .. } = job;
        let ramp_up = workload.ramp_up.unwrap_or_default().0;
        let streams = job.streams();
        let stated_cap = workload.max_in_flight.map(u64::from).filter(|_| streams.is_none());
        let shard = shard.among(streams.or(stated_cap).unwrap_or(u64::MAX));
        let mut schedule = Self {
            job,
            shard,
            source: Source::open(job, shard)?,
            arrivals: Arrivals::new(*level, ramp_up, Random::new(&[job.seed])),
            arrivals_drawn: 0,
            waiting: BTreeMap::new(),
            entries: 0,
            requests_left: shard.share(level.requests.unwrap_or(u64::MAX)),
            cap: stated_cap.map_or(most_connections, |cap| shard.share(cap).min(most_connections)),
            room_since: 0,
            in_flight: 0,
            end: level.duration.map_or(Micros::MAX, micros),
            keeps_load: false,
            lasts_until: 0,
            conversations: 0,
            data_ran_out: false,
            held_back: 0,
            abandoned: 0,
        };
        match streams {
            Some(streams) => {
                let gap = (micros(ramp_up) / streams).max(STAGGER);
                for stream in (0..streams).filter(|stream| shard.owns(*stream)) {
                    schedule.enter(stream * gap, None);
                }
            }
            None if schedule.requests_left > 0 => schedule.enter_arrival(0)?,
            None => {}
        }
        Ok(schedule)
    }

    /// How many connections to open before the clock starts. No more than will be busy, since an idle
    /// one holds a worker of some servers.
    pub(crate) fn connections(&self) -> u64 {
        let wanted = match self.job.level.shape {
            Shape::Concurrency(_) => self.waiting.len() as u64,
            Shape::Trace(_) => 1,
            Shape::Ramp { from, .. } => {
                self.shard.share((from / 20.0) as u64).clamp(1, self.cap.max(1))
            }
            paced => self.shard.share((paced.value() / 20.0) as u64).clamp(1, self.cap.max(1)),
        };
        wanted.min(self.requests_left)
    }

    fn first_at(&self) -> Option<Micros> {
        let first = self.waiting.first_key_value().map(|((at, _), _)| *at);
        first.filter(|at| (*at < self.end || self.keeps_load) && self.requests_left > 0)
    }

    fn has_more_in_window(&self) -> bool {
        self.first_at().is_some_and(|at| at < self.end)
    }

    /// When the next request can go, as things stand.
    pub(crate) fn next_at(&self) -> Option<Micros> {
        self.first_at().filter(|_| self.in_flight < self.cap)
    }

    /// Whether the request count or the data ended the sending, and not the duration.
    pub(crate) fn is_spent(&self) -> bool {
        self.requests_left == 0 || self.ran_out_of_data()
    }

    pub(crate) fn ran_out_of_data(&self) -> bool {
        self.requests_left > 0 && self.data_ran_out && self.waiting.is_empty()
    }

    /// Whether every request of the window has been sent or given up, and the window has passed.
    pub(crate) fn is_over(&self, now: Micros) -> bool {
        let has_run_dry = self.is_spent() && now >= self.lasts_until;
        !self.has_more_in_window() && (has_run_dry || now >= self.end)
    }

    pub(crate) fn take_due(&mut self, now: Micros) -> io::Result<Option<Due>> {
        if now >= self.end && self.in_flight >= self.cap {
            self.hold_back()?;
        }
        while self.next_at().is_some_and(|at| at <= now) {
            let Some((at, session)) = self.pop()? else { continue };
            let is_filler = at >= self.end;
            if !is_filler {
                self.conversations = self.conversations.max(session.index + 1);
            }
            self.in_flight += 1;
            let queued = self.room_since.saturating_sub(at);
            return Ok(Some(Due { session, at, queued, is_filler }));
        }
        Ok(None)
    }

    /// Gives up on the arrivals of the window that have not found room.
    fn hold_back(&mut self) -> io::Result<()> {
        let requests_left = self.requests_left;
        while self.job.streams().is_none() && self.has_more_in_window() {
            self.held_back += u64::from(self.pop()?.is_some());
        }
        self.requests_left = requests_left;
        Ok(())
    }

    /// Ends the window, and sends nothing more of it.
    pub(crate) fn stop(&mut self, now: Micros) -> io::Result<()> {
        let was_counted = self.end == Micros::MAX && self.job.level.requests.is_some();
        self.end = self.end.min(now);
        self.hold_back()?;
        if was_counted {
            self.abandoned += self.requests_left.saturating_sub(self.held_back);
        }
        if self.has_more_in_window() {
            // What is left are streams that the end has overtaken.
            self.waiting.clear();
            self.enter(self.end, None);
        }
        Ok(())
    }

    /// A request has ended. Its conversation goes on only if it `succeeded`.
    pub(crate) fn release(&mut self, mut session: Box<Session>, succeeded: bool, at: Micros) {
        if self.in_flight >= self.cap {
            self.room_since = at;
        }
        self.in_flight -= 1;
        // Under a count of requests, other conversations make up for the turns that a failure drops.
        if !succeeded && at < self.end && self.job.level.requests.is_none() {
            self.abandoned += session.conversation.turns.len() as u64;
        }
        let next_turn = session.conversation.turns.front().filter(|_| succeeded);
        let own_pause = next_turn.and_then(|turn| turn.pause_us);
        match (next_turn.map(|turn| turn.after_us), self.job.level.shape) {
            (Some(after), Shape::Trace(speed)) => {
                let rested = at + (own_pause.unwrap_or(0) as f64 / speed) as Micros;
                self.enter(
                    rested.max(session.began.saturating_add((after as f64 / speed) as Micros)),
                    Some(session),
                );
            }
            (Some(_), _) => {
                let pause =
                    self.job.workload.think_time.map(|pause| pause.draw(&mut session.random));
                self.enter(at + own_pause.or(pause.map(micros)).unwrap_or(0), Some(session));
            }
            (None, Shape::Concurrency(_)) => self.enter(at, None),
            (None, _) => {}
        }
    }

    /// The first entry. There is none for a free stream once the data has run out.
    fn pop(&mut self) -> io::Result<Option<(Micros, Box<Session>)>> {
        let Some(((at, _), entry)) = self.waiting.pop_first() else { return Ok(None) };
        let mut session = match entry {
            Some(session) => session,
            None => match self.next_session(at)? {
                Some(session) => session,
                None => return Ok(None),
            },
        };
        self.requests_left -= 1;
        if session.turn == 0 {
            session.began = at;
            if self.job.streams().is_none() && self.requests_left > 0 {
                self.enter_arrival(at)?;
            } else if let (Shape::Constant(_), Some(arrivals)) =
                (self.job.level.shape, &mut self.arrivals)
            {
                self.lasts_until = arrivals.next();
            }
        }
        Ok(Some((at, session)))
    }

    fn next_session(&mut self, at: Micros) -> io::Result<Option<Box<Session>>> {
        let session = self.source.next()?;
        self.data_ran_out |= session.is_none() && at < self.end;
        Ok(session.map(Box::new))
    }

    fn enter_arrival(&mut self, after: Micros) -> io::Result<()> {
        let Some(session) = self.next_session(after)? else { return Ok(()) };
        let mut at = (session.conversation.at_us as f64 / self.job.level.shape.value()) as Micros;
        if let Some(arrivals) = &mut self.arrivals {
            // Every shard draws all the times, and keeps those of its own conversations.
            while self.arrivals_drawn <= session.index {
                at = arrivals.next();
                self.arrivals_drawn += 1;
            }
        }
        self.enter(at, Some(session));
        Ok(())
    }

    fn enter(&mut self, at: Micros, session: Option<Box<Session>>) {
        self.entries += 1;
        self.waiting.insert((at, self.entries), session);
    }
}

#[cfg(test)]
mod tests;
