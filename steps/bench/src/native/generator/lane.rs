//! The way of a lane's requests: from its schedule through its hooks to the pool, and back to its ledger.

use super::{
    Shared,
    checks::Checks,
    hooks::{Heard, Hooks},
    ledger::Ledger,
    route::{Routes, redirect_of},
    row::{Row, recorded},
};
use crate::{
    native::{
        job::{Job, LaneJob, LaneMeasured, RECORDING_FILE, REQUESTS_FILE, SAMPLES_FILE, Secrets},
        traffic::{Composer, Due, Request, Salt, Schedule, Session, text_of},
    },
    workload::{Api, Grader, HookEvent},
};
use benchloom_api::{Object, OrFail, StepError};
use benchloom_results::FailureCause;
use benchloom_wire::{Exchange, Keep, Micros, Pool, Reply, micros, seconds};
use indexmap::IndexMap;
use mio::Waker;
use serde_json::{Value, json};
use std::sync::Arc;
use url::Url;

/// After this many, replies are read before more is sent.
const SENDS_PER_PASS: usize = 32;
const MAX_ERROR_BYTES: usize = 300;
const SIMULATED_HEADER: &str = "x-benchloom-simulated";
const READING: &str = "cannot read the prepared data";

/// What is known of a request before it is sent.
pub(super) struct Facts {
    pub(super) index: u64,
    pub(super) turn: u32,
    pub(super) line: Option<u64>,
    pub(super) due_at: Micros,
    /// The parts of its wait that were for room, and for the generator.
    pub(super) queued: Micros,
    pub(super) lag: Micros,
    pub(super) output_tokens: Option<u32>,
    pub(super) cached_tokens: Option<u64>,
    pub(super) question: Option<String>,
    pub(super) reference: Option<String>,
    /// A later turn has the conversation's reference.
    pub(super) leads_up: bool,
}

pub(super) struct Ticket {
    pub(super) lane: usize,
    pub(super) facts: Facts,
    session: Box<Session>,
    /// Keeps up the load after the window, and is not measured.
    is_filler: bool,
    /// The request without its body, which is the end of the bytes that were sent.
    pub(super) head: Request,
    pub(super) body_bytes: usize,
    pub(super) redirected_to: Option<Box<Url>>,
}

pub(super) struct Finished {
    pub(super) facts: Facts,
    pub(super) reply: Reply,
    pub(super) status: u16,
    pub(super) sent_at: Micros,
    pub(super) ended_at: Micros,
    pub(super) received_bytes: u64,
    pub(super) cut_off: bool,
    pub(super) values: IndexMap<String, Value>,
}

/// What waits for the hooks.
enum Hooked {
    Request(Box<Ticket>),
    Response(Box<Finished>),
}

pub(super) struct Lane<'a> {
    number: usize,
    pub(super) job: &'a LaneJob,
    routes: Routes<'a>,
    pub(super) schedule: Schedule<'a>,
    composer: Composer<'a>,
    checks: Checks<'a>,
    keep: Keep,
    hooks: Hooks<'a, Hooked>,
    pub(super) ledger: Ledger<'a>,
    /// What still runs at this time is cut off. Without it, each request has a bound of its own.
    pub(super) cut_off_at: Option<Micros>,
    /// Requests of the window that are on their way.
    pub(super) awaited: u64,
    has_answered: bool,
}

impl<'a> Lane<'a> {
    pub(super) fn new(
        whole: &'a Job,
        number: usize,
        most_connections: u64,
        secrets: &Secrets,
        waker: &Arc<Waker>,
    ) -> Result<Self, StepError> {
        let job = &whole.lanes[number];
        let schedule = Schedule::new(job, whole.shard, most_connections).or_fail(READING)?;
        let checks = Checks::new(&job.workload)?;
        let greeting =
            object(json!({ "event": "start", "load": job.level.shape.load(), "lane": job.name }));
        Ok(Self {
            number,
            job,
            routes: Routes::new(job, secrets)?,
            cut_off_at: end_of_grace(job, schedule.end),
            awaited: 0,
            schedule,
            composer: Composer::new(job, secrets),
            keep: checks.keep(),
            checks,
            hooks: Hooks::start(&job.workload.hooks, &whole.hook_dir, greeting, secrets, waker)?,
            ledger: Ledger::new(job),
            has_answered: false,
        })
    }

    /// Opens the connections that the first requests need.
    pub(super) fn connect(&mut self, pool: &mut Pool<Ticket>) -> Result<(), StepError> {
        let base = self.routes.base.clone();
        let endpoint = self.routes.server(&base, pool)?.endpoint;
        let connected = pool.connect(endpoint, self.schedule.connections() as usize);
        connected.or_fail(format_args!("cannot connect to {base}")).map_err(|error| {
            let hint = match error.message.to_lowercase() {
                said if said.contains("certificaterequired") => "show one with `tls.cert_file`",
                said if said.contains("certificate") => "trust its authority with `tls.ca_file`",
                _ => "check the address, and that the server is up",
            };
            error.hint(hint)
        })
    }

    /// Drops the samples from before the point.
    pub(super) fn begin(&mut self) -> Result<(), StepError> {
        while self.hooks.next()?.is_some() {}
        Ok(())
    }

    pub(super) fn is_over(&self, now: Micros) -> bool {
        self.awaited == 0 && self.schedule.is_over(now) && !self.hooks.is_busy()
    }

    pub(super) fn is_sending(&self, now: Micros) -> bool {
        now < self.schedule.end && !self.schedule.is_spent()
    }

    /// Ends the window early, since its figures are certain enough. Its requests still finish.
    pub(super) fn settle(&mut self, now: Micros) {
        self.ledger.measured.settled = Some(true);
        self.ledger.measured.timeline.close(now);
        self.schedule.end = now;
        self.cut_off_at = end_of_grace(self.job, now);
    }

    /// Sends nothing more, and cuts off what is running.
    pub(super) fn stop(&mut self, now: Micros) -> Result<(), StepError> {
        self.cut_off_at = Some(self.cut_off_at.unwrap_or(now).min(now));
        self.schedule.stop(now).or_fail(READING)
    }

    pub(super) fn is_past_grace(&self, now: Micros) -> bool {
        self.cut_off_at.is_some_and(|at| now >= at)
    }

    pub(super) fn gives_up_on(&self, exchange: &Exchange<Ticket>, now: Micros) -> bool {
        if exchange.ticket.is_filler {
            return !self.schedule.keeps_load;
        }
        match self.cut_off_at {
            Some(at) => now >= at,
            None => !self.is_sending(now) && self.ledger.has_hung(exchange, now),
        }
    }

    pub(super) fn send_due(&mut self, shared: &mut Shared) -> Result<(), StepError> {
        for _ in 0..SENDS_PER_PASS {
            let now = shared.clock.now();
            let Some(Due { mut session, at, queued, is_filler }) =
                self.schedule.take_due(now).or_fail(READING)?
            else {
                break;
            };
            let turn = session.turn;
            let composed =
                self.composer.compose(&mut session).ok_or_else(|| StepError::new(READING))?;
            let is_last = session.conversation.turns.is_empty();
            let is_judged =
                self.job.workload.grade.as_ref().is_some_and(|grade| grade.by == Grader::Judge);
            let facts = Facts {
                index: session.index,
                turn,
                line: session.conversation.line,
                due_at: at,
                queued,
                lag: now.saturating_sub(at + queued),
                output_tokens: composed.output_tokens,
                cached_tokens: composed.cached_tokens,
                question: is_judged.then(|| session.question()).flatten(),
                reference: session.conversation.reference.take_if(|_| is_last),
                leads_up: session.conversation.reference.is_some(),
            };
            if !is_filler {
                self.awaited += 1;
                self.ledger.measured.sent_unsalted |= composed.salt == Some(Salt::None);
                self.ledger.measured.sent_salt_words |= composed.salt == Some(Salt::Words);
                if self.job.workload.record {
                    let row = recorded(&composed.request, at, &shared.redactor);
                    shared.scribe.write(RECORDING_FILE, &row);
                }
            }
            let ticket = Ticket {
                lane: self.number,
                facts,
                session,
                is_filler,
                head: composed.request,
                body_bytes: 0,
                redirected_to: None,
            };
            if self.hooks.takes(HookEvent::Request) {
                let mut message = object(json!(ticket.head));
                message.extend(object(json!({ "index": ticket.facts.index, "turn": turn })));
                self.hooks.submit(HookEvent::Request, message, Hooked::Request(Box::new(ticket)));
            } else {
                self.send(ticket, shared);
            }
        }
        Ok(())
    }

    /// The ticket's `head` still has its body.
    fn send(&self, mut ticket: Ticket, shared: &mut Shared) {
        let now = shared.clock.now();
        let (endpoint, request) = self.routes.encode(&ticket.head);
        ticket.body_bytes = std::mem::take(&mut ticket.head.body).len();
        let reply = self.empty_reply(&ticket);
        let deadline = now.saturating_add(micros(self.job.workload.request_timeout()));
        let exchange =
            Exchange { endpoint, deadline, ..Exchange::new(ticket, request, reply, now) };
        shared.pool.send(exchange, &shared.clock);
    }

    fn empty_reply(&self, ticket: &Ticket) -> Reply {
        let text = self.keep.text || !ticket.session.conversation.turns.is_empty();
        Reply::new(self.job.workload.api, Keep { text, ..self.keep })
    }

    pub(super) fn receive(&mut self, mut exchange: Exchange<Ticket>, shared: &mut Shared) {
        // For plain HTTP, a redirect is an answer.
        let is_followed = self.job.workload.api != Api::Http && !exchange.cut_off;
        let Some(location) = redirect_of(&exchange.framing).filter(|_| is_followed) else {
            return self.finish(exchange, None, shared);
        };
        let Exchange { ticket, request, redirects, .. } = &mut exchange;
        match self.routes.follow(&location, *redirects, ticket, request, &mut shared.pool) {
            Ok((endpoint, request)) => {
                let Exchange { ticket, deadline, sent_at, redirects, .. } = exchange;
                let reply = self.empty_reply(&ticket);
                let next = Exchange::new(ticket, request, reply, sent_at);
                let next = Exchange { endpoint, deadline, redirects: redirects + 1, ..next };
                shared.pool.send(next, &shared.clock);
            }
            Err(error) => self.finish(exchange, Some(error.message), shared),
        }
    }

    /// `dead_end` says why its redirect was not followed.
    fn finish(
        &mut self,
        exchange: Exchange<Ticket>,
        dead_end: Option<String>,
        shared: &mut Shared,
    ) {
        let Exchange {
            ticket, framing, mut reply, sent_at, ended_at, received_bytes, cut_off, ..
        } = exchange;
        let Ticket { facts, mut session, is_filler, .. } = ticket;
        if framing.status > 0 && !self.has_answered {
            self.has_answered = true;
            self.ledger.measured.simulated = framing.header(SIMULATED_HEADER).is_some();
        }
        let values =
            if cut_off { IndexMap::new() } else { self.checks.apply(&framing, &mut reply) };
        if let Some(why) = dead_end {
            reply.error = None;
            reply.fail_as(FailureCause::Status, &format!("HTTP {}: {why}", framing.status));
        }
        let succeeded = !cut_off && reply.error.is_none();
        if succeeded {
            session.hear(&reply, &values);
        }
        self.schedule.release(session, succeeded, ended_at);
        if is_filler {
            return;
        }
        self.awaited -= 1;
        let ended_at = reply.done_at.unwrap_or(ended_at);
        let finished = Finished {
            facts,
            reply,
            status: framing.status,
            sent_at,
            ended_at,
            received_bytes,
            cut_off,
            values,
        };
        if !cut_off && self.hooks.takes(HookEvent::Response) {
            let mut message = object(json!(Row::of(&finished, self.job, true, &shared.redactor)));
            message.insert("headers".into(), json!(framing.headers()));
            self.hooks.submit(HookEvent::Response, message, Hooked::Response(Box::new(finished)));
        } else {
            self.count(finished, shared);
        }
    }

    pub(super) fn hear_hooks(&mut self, shared: &mut Shared) -> Result<(), StepError> {
        while let Some(heard) = self.hooks.next()? {
            match heard {
                Heard::Answer(message, Hooked::Request(ticket)) => {
                    self.send(Ticket { head: rewritten(message)?, ..*ticket }, shared);
                }
                Heard::Answer(mut message, Hooked::Response(mut finished)) => {
                    if let Some(error) = message.get("error").filter(|error| !error.is_null()) {
                        finished.reply.fail(&text_of(error));
                    }
                    finished
                        .values
                        .extend(message.remove("values").map(object).unwrap_or_default());
                    self.count(*finished, shared);
                }
                Heard::Sample(values) => {
                    let now = shared.clock.now();
                    for (name, value) in &values {
                        if let Some(value) = value.as_f64() {
                            self.ledger.sample(name, value, now);
                        }
                    }
                    let mut row =
                        json!({ "lane": self.job.name, "at_s": seconds(now), "values": values });
                    shared.redactor.redact_value(&mut row);
                    shared.scribe.write(SAMPLES_FILE, &row);
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, mut finished: Finished, shared: &mut Shared) {
        if let Some(error) = finished.reply.error.as_mut().map(|failure| &mut failure.message) {
            // Masked first, since a cut could leave a part of a secret.
            *error = shared.redactor.redact(error).into_owned();
            error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
        }
        let workload = &self.job.workload;
        let with_text = workload.record || workload.grade.is_some();
        shared
            .scribe
            .write(REQUESTS_FILE, &Row::of(&finished, self.job, with_text, &shared.redactor));
        self.ledger.count(&finished);
    }

    pub(super) fn close(self) -> LaneMeasured {
        let Self { schedule, ledger, job, routes, .. } = self;
        let end = if schedule.is_spent() {
            ledger.last_ended_at.max(schedule.lasts_until).min(schedule.end)
        } else {
            schedule.end
        };
        let has_bound = job.level.duration.is_some() || job.level.requests.is_some();
        let data_ran_out = has_bound && schedule.ran_out_of_data();
        LaneMeasured {
            held_back: schedule.held_back,
            abandoned: schedule.abandoned,
            notes: routes.notes.into_iter().collect(),
            conversations: schedule.conversations,
            data_ran_out,
            ..ledger.close(end)
        }
    }
}

fn end_of_grace(job: &LaneJob, end: Micros) -> Option<Micros> {
    job.workload.grace.map(|grace| end.saturating_add(micros(grace.0)))
}

/// The request in a hook's answer. Its body may have become JSON.
fn rewritten(mut message: Object) -> Result<Request, StepError> {
    let what = "a hook's answer is not a request";
    let body = message.get("body").map(text_of).unwrap_or_default();
    message.insert("body".into(), body.into());
    let mut request: Request =
        serde_path_to_error::deserialize(Value::Object(message)).or_fail(what)?;
    request.headers =
        request.headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    let unfit =
        request.headers.keys().chain([&request.method]).find(|name| !Request::is_name(name));
    match unfit {
        Some(name) => {
            Err(StepError::new(format!("{what}: `{name}` cannot be a method or a header's name")))
        }
        None => Ok(request),
    }
}

fn object(value: Value) -> Object {
    match value {
        Value::Object(fields) => fields,
        _ => Object::new(),
    }
}
