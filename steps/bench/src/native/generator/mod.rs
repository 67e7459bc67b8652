//! The generator process: one thread that sends and times one shard of one point.

mod checks;
mod hooks;
mod lane;
mod ledger;
mod route;
mod row;
mod scribe;

pub(super) use checks::{Checks, compile, first_capture};
pub(super) use row::{Outcome, Row};

use super::job::{JOB_FILE, Job, Measured, REPORT_FILE, Report, Secrets};
use benchloom_api::{OrFail, Redactor, StepError, read_json, write_json};
use benchloom_wire::{Clock, Micros, Pool, seconds};
use jiff::{SignedDuration, Timestamp};
use lane::{Lane, Ticket};
use nix::{
    sys::{
        resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit},
        time::TimeValLike,
    },
    unistd::{Pid, getppid},
};
use scribe::Scribe;
use std::{path::Path, sync::Arc, time::Duration};

/// How often timeouts are looked for and rows are written.
const TICK: Micros = 100_000;
/// A pass of the loop that ends this much later than planned has stood still.
const PAUSE: Micros = 250_000;
/// Linux has about 28,000 local ports for one destination.
const MAX_CONNECTIONS: u64 = 25_000;
const SPARE_FILES: u64 = 64;
/// Connections open this long before a common start. Much earlier, and a server would close them.
const CONNECT_AHEAD: SignedDuration = SignedDuration::from_secs(2);

/// What all lanes use.
struct Shared {
    pool: Pool<Ticket>,
    clock: Clock,
    scribe: Scribe,
    redactor: Redactor,
}

/// Runs the job in the working directory, and leaves its report there.
pub fn generate() -> Result<(), StepError> {
    let job: Job = read_json(Path::new(JOB_FILE)).or_fail("cannot read the generator's job")?;
    let secrets = Secrets::from_env(&job.lanes);
    let report = run(&job, &secrets).unwrap_or_else(|error| Report::Failed {
        message: secrets.redactor.redact(&error.message).into(),
        hint: error.hint,
    });
    write_json(Path::new(REPORT_FILE), &report).or_fail("cannot write the generator's report")
}

fn run(job: &Job, secrets: &Secrets) -> Result<Report, StepError> {
    let parent = getppid();
    let version = env!("CARGO_PKG_VERSION");
    if job.version != version {
        let message =
            format!("the engine is version {}, but its generator is {version}", job.version);
        return Err(StepError::new(message).hint("set site.image to the engine's own version"));
    }
    let (mut pool, waker) = Pool::new().or_fail("cannot watch connections")?;
    let waker = Arc::new(waker);
    let most_connections = raise_connection_limit();
    let each = (most_connections / job.lanes.len() as u64).max(1);
    let lane = |number: usize| {
        let most = if job.lanes[number].streams().is_some() { u64::MAX } else { each };
        Lane::new(job, number, most, secrets, &waker)
    };
    let mut lanes: Vec<_> = (0..job.lanes.len()).map(lane).collect::<Result<_, _>>()?;
    let wanted: u64 = lanes.iter().map(|lane| lane.schedule.connections()).sum();
    if wanted > most_connections {
        let message = format!(
            "the load needs {wanted} connections, and one generator can open {most_connections}"
        );
        return Err(StepError::new(message)
            .hint("raise `ulimit -Hn`, or share the load with `workload.shards`"));
    }

    let idled = job.start_at.map_or(Duration::ZERO, |start| sleep_until(start - CONNECT_AHEAD));
    for lane in &mut lanes {
        lane.connect(&mut pool)?;
    }
    let ready_at = Timestamp::now() - idled;
    let clock = match job.start_at {
        Some(start) if sleep_until(start).is_zero() => return Ok(Report::Late { ready_at }),
        Some(start) => Clock::started_since(start),
        None => Clock::start(),
    };
    let started_at = job.start_at.unwrap_or(clock.started_at());
    let cpu_before = cpu_seconds();
    let mut shared =
        Shared { pool, clock, scribe: Scribe::start(), redactor: secrets.redactor.clone() };
    let driven = drive(&mut lanes, &mut shared, parent);
    let cpu_share = (cpu_seconds() - cpu_before) / seconds(shared.clock.now().max(1));
    let reads = std::mem::take(&mut shared.pool.stats);
    drop(shared.pool);
    shared.scribe.finish().or_fail("cannot write the requests' records")?;
    let paused = driven?;
    let lanes = lanes.into_iter().map(Lane::close).collect();
    Ok(Report::Measured(Measured { started_at, lanes, reads, paused, cpu_share }))
}

/// Runs the point, and gives for how long this process stood still in it.
fn drive(lanes: &mut [Lane], shared: &mut Shared, parent: Pid) -> Result<Micros, StepError> {
    for lane in lanes.iter_mut() {
        lane.begin()?;
    }
    let mut next_tick = TICK;
    let mut paused = 0;
    let mut planned_at = 0;
    loop {
        keep_load(lanes, shared.clock.now());
        for lane in lanes.iter_mut() {
            lane.hear_hooks(shared)?;
            lane.send_due(shared)?;
        }
        let now = shared.clock.now();
        if now > planned_at + PAUSE {
            paused += now - planned_at;
        }
        if lanes.iter().all(|lane| lane.is_over(now)) {
            return Ok(paused);
        }
        let soonest = |lane: &Lane| {
            let bounds = [lane.schedule.end].into_iter().chain(lane.cut_off_at);
            bounds.filter(|at| *at > now).chain(lane.schedule.next_at()).min()
        };
        let until = lanes.iter().filter_map(soonest).fold(next_tick, Micros::min);
        planned_at = if shared.pool.ended.is_empty() { until.max(now) } else { now };
        shared.pool.wait(planned_at, &shared.clock).or_fail("cannot watch connections")?;
        receive(lanes, shared);

        let now = shared.clock.now();
        let is_failing = lanes.iter().any(|lane| lane.ledger.measured.stopped.is_some());
        let must_cut = |lane: &Lane| (is_failing || lane.is_past_grace(now)) && !lane.is_over(now);
        if now >= next_tick || lanes.iter().any(must_cut) {
            if getppid() != parent {
                return Err(StepError::new("the engine has gone"));
            }
            for lane in lanes.iter_mut().filter(|lane| must_cut(lane)) {
                lane.stop(now)?;
            }
            settle_if_certain(lanes, shared, now);
            shared.pool.expire(now, |it| lanes[it.ticket.lane].gives_up_on(it, now));
            receive(lanes, shared);
            shared.clock.follow_wall_clock();
            shared.scribe.flush();
            next_tick = now + TICK;
        }
    }
}

/// The last requests of a window must meet the same load as the others. So each lane that was still
/// running when a window ended goes on until they have finished.
fn keep_load(lanes: &mut [Lane], now: Micros) {
    let waiting = lanes.iter().filter(|lane| lane.awaited > 0 && !lane.is_past_grace(now));
    let earliest_end = waiting.map(|lane| lane.schedule.end).min();
    for lane in lanes {
        lane.schedule.keeps_load = earliest_end.is_some_and(|end| end <= lane.schedule.end);
    }
}

fn receive(lanes: &mut [Lane], shared: &mut Shared) {
    for exchange in std::mem::take(&mut shared.pool.ended) {
        lanes[exchange.ticket.lane].receive(exchange, shared);
    }
}

/// Lanes load one server together, so none stops until all that still send have settled.
fn settle_if_certain(lanes: &mut [Lane], shared: &Shared, now: Micros) {
    let mut is_due = false;
    for lane in lanes.iter_mut().filter(|lane| lane.is_sending(now)) {
        is_due |= lane.ledger.is_due_a_look(now);
    }
    let has_settled = |(number, lane): (usize, &Lane)| {
        let unfinished = shared.pool.in_flight().filter(|it| it.ticket.lane == number);
        !lane.is_sending(now) || lane.ledger.has_settled(now, unfinished)
    };
    if is_due && lanes.iter().enumerate().all(has_settled) {
        for lane in lanes.iter_mut().filter(|lane| lane.is_sending(now)) {
            lane.settle(now);
        }
    }
}

/// Gives how long that was, which is zero for a time that has passed.
fn sleep_until(time: Timestamp) -> Duration {
    let left = time.duration_since(Timestamp::now()).try_into().unwrap_or_default();
    std::thread::sleep(left);
    left
}

/// Gives how many connections this process may then hold.
fn raise_connection_limit() -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let wanted = hard.min(MAX_CONNECTIONS + SPARE_FILES);
    let files =
        if setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok() { wanted } else { soft };
    files.saturating_sub(SPARE_FILES)
}

fn cpu_seconds() -> f64 {
    let used =
        getrusage(UsageWho::RUSAGE_SELF).map(|usage| usage.user_time() + usage.system_time());
    used.map_or(0.0, |time| time.num_microseconds() as f64 / 1e6)
}
