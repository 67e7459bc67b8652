//! `engine cron`.

use crate::{
    failure::{Exit, Failure, Outcome},
    launch::{conclude, finish},
    scheduled_runs::{ScheduledRuns, firing},
    session::Session,
    signals::listen_for_signals,
    terminal::{columns, say},
};
use benchloom_api::{RunState, StepError};
use benchloom_core::{Problems, Runs, Schedule, Scheduler, new_run_id, suggest};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use std::time::Duration;

const TICK: Duration = Duration::from_secs(1);
const NO_SCHEDULE: &str =
    "The project has no schedule; add `schedule` to a pipeline, or `__schedule` to a campaign.";
const LISTED_BY_DEFAULT: u16 = 10;

/// Run the project's schedules, or list their next firings
#[derive(clap::Args)]
pub(crate) struct Args {
    /// List the next N firings, and run nothing
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10")]
    next: Option<u16>,
    /// List the firings after this time; without an offset it is in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Timestamp>,
    /// Fire this schedule now, and wait for its run
    #[arg(long, value_name = "NAME", conflicts_with_all = ["next", "from"])]
    once: Option<String>,
    /// Name the run of --once
    #[arg(long, value_name = "ID", requires = "once", value_parser = super::run::parse_id)]
    id: Option<String>,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    if let Some(name) = &args.once {
        return fire_once(name, args.id, session).await;
    }
    if args.next.is_none() && args.from.is_none() {
        return serve(session).await;
    }
    let (schedules, problems) = session.workspace.project()?.schedules();
    problems.or(())?;
    if schedules.is_empty() {
        say(NO_SCHEDULE);
    }
    let firings = next_firings(
        &schedules,
        args.from.unwrap_or_else(Timestamp::now),
        args.next.unwrap_or(LISTED_BY_DEFAULT).into(),
    );
    if session.json {
        session.print_json(
            &firings
                .iter()
                .map(|(at, schedule)| json!({ "name": schedule.name, "at": at }))
                .collect::<Vec<_>>(),
        )?;
    } else if !firings.is_empty() {
        let local = |at: &Timestamp, schedule: &Schedule| {
            at.to_zoned_datetime(schedule.timezone.clone())
                .strftime("%a %Y-%m-%d %H:%M %Z")
                .to_string()
        };
        let rows = firings
            .iter()
            .map(|(at, schedule)| [at.to_string(), local(at, schedule), schedule.name.clone()]);
        session.print(columns(["AT", "LOCAL TIME", "SCHEDULE"], rows))?;
    }
    Ok(Exit::Success)
}

fn next_firings(
    schedules: &[Schedule],
    after: Timestamp,
    count: usize,
) -> Vec<(Timestamp, &Schedule)> {
    let each = schedules.iter().flat_map(|schedule| {
        std::iter::successors(schedule.next_after(after), |firing| schedule.next_after(*firing))
            .take(count)
            .map(move |at| (at, schedule))
    });
    let mut firings: Vec<_> = each.collect();
    firings.sort_by_key(|(at, _)| *at);
    firings.truncate(count);
    firings
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(in_utc).ok_or("write a time such as 2026-03-08T00:00:00Z, or a date")
}

/// Does all that a firing does, and leaves the times of the others as they are.
async fn fire_once(name: &str, id: Option<String>, session: &Session) -> Outcome {
    let project = session.workspace.project()?;
    let (schedules, problems) = project.schedules();
    let Some(schedule) = schedules.iter().find(|schedule| schedule.name == name) else {
        problems.or(())?;
        let hint = suggest(name, schedules.iter().map(|schedule| &schedule.name));
        let hint = hint.unwrap_or_else(|| "`engine cron --next` lists them".into());
        return Err(Failure::bad_input(
            StepError::new(format!("there is no schedule `{name}`")).hint(hint),
        ));
    };
    let mut runs = ScheduledRuns::new(session)?;
    runs.alerts.remember(&project, std::slice::from_ref(schedule))?;
    let id = id.unwrap_or_else(|| new_run_id(Timestamp::now()));
    let run = match session.workspace.create_run(firing(schedule, &id)) {
        Ok(opened) => finish(opened).await,
        Err(error) => Err(error.into()),
    };
    runs.wind_up(schedule, &id, run.as_ref().map_or(RunState::Failed, |run| run.state));
    while runs.is_sending() {
        tokio::time::sleep(TICK / 10).await;
    }
    conclude(&run?, session)
}

async fn serve(session: &Session) -> Outcome {
    let workspace = &session.workspace;
    let mut scheduler = Scheduler::open(&workspace.project_dir, &workspace.state_dir)
        .map_err(Failure::bad_input)?;
    let stop = listen_for_signals()?;
    let mut runs = ScheduledRuns::new(session)?;
    let mut files =
        ScheduleFiles { schedules: scheduler.remembered(), digest: None, errors: String::new() };
    // With nothing to go on from, an error is better put right before the scheduler starts.
    if files.schedules.is_empty() {
        workspace.project()?.schedules().1.or(())?;
    }
    files.reload(session, &mut runs);
    if files.schedules.is_empty() {
        say(format_args!("{NO_SCHEDULE} Waiting for one; Ctrl-C stops this."));
    }
    announce(&files.schedules, &[], &mut runs);
    while !stop.requested.is_cancelled() {
        scheduler.tick(Timestamp::now(), &files.schedules, &mut runs)?;
        stop.requested.run_until_cancelled(tokio::time::sleep(TICK)).await;
        runs.is_sending();
        // Reading a few small files each second also works where file events do not.
        let before = files.schedules.clone();
        files.reload(session, &mut runs);
        announce(&files.schedules, &before, &mut runs);
    }
    let mut going = scheduler.suspend(&mut runs)?;
    for id in &going {
        say(format_args!("Stopping run {id}; the next `engine cron` resumes it."));
    }
    while !going.is_empty() || (runs.is_sending() && !stop.forced.is_cancelled()) {
        for id in &going {
            runs.stop(id, stop.forced.is_cancelled());
        }
        tokio::time::sleep(TICK / 10).await;
        going.retain(|id| runs.state(id) == Some(RunState::Running));
    }
    Ok(Exit::Success)
}

/// The schedules that the project's files give. One that cannot be read stays as it was.
struct ScheduleFiles {
    schedules: Vec<Schedule>,
    /// Of the project that they were last read from without an error.
    digest: Option<u64>,
    /// What was last reported.
    errors: String,
}

impl ScheduleFiles {
    fn reload(&mut self, session: &Session, runs: &mut ScheduledRuns) {
        // A deployment is replacing it.
        if !session.workspace.project_dir.is_dir() {
            return;
        }
        let project = match session.workspace.project() {
            Ok(project) if self.digest == Some(project.digest()) => return,
            Ok(project) => project,
            Err(problems) => {
                self.digest = None;
                return self.report(problems);
            }
        };
        let (mut fresh, problems) = project.schedules();
        self.digest = problems.is_empty().then(|| project.digest());
        if problems.is_empty() || problems.to_string() != self.errors {
            runs.alerts.remember(&project, &fresh).unwrap_or_else(say);
        }
        if !problems.is_empty() {
            self.schedules.retain(|old| !fresh.iter().any(|new| new.name == old.name));
            fresh.append(&mut self.schedules);
        }
        self.schedules = fresh;
        self.report(problems);
    }

    fn report(&mut self, problems: Problems) {
        let errors = problems.to_string();
        if errors != self.errors && !problems.is_empty() {
            Failure::from(problems).report(false);
            say("Until that is put right, the schedules stay as they were.");
        }
        self.errors = errors;
    }
}

fn announce(schedules: &[Schedule], before: &[Schedule], runs: &mut ScheduledRuns) {
    for new in schedules {
        if !before.iter().any(|old| old.name == new.name && old.fires_as(new)) {
            let news = match new.next_after(Timestamp::now()) {
                Some(at) => format!("scheduled for `{}`, next at {at}", new.cron),
                None => "paused".to_owned(),
            };
            runs.say(&new.name, &news);
        }
    }
    for old in before.iter().filter(|old| !schedules.iter().any(|new| new.name == old.name)) {
        runs.say(&old.name, "no longer scheduled");
    }
}
