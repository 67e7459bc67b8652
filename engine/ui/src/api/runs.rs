//! Planning, starting, following and stopping runs.

use crate::{
    call::{Answer, Call, reply},
    commands::Command,
    launch::Launch,
    refusal::Refusal,
    run_view::{Moment, Place},
    submitted,
};
use axum::{
    http::StatusCode,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use benchloom_api::{RunRecord, RunState, StepRecord};
use benchloom_app::{LiveSubmission, LogPage, LogQuery, RunStatus, Stamp};
use benchloom_core::Activity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{convert::Infallible, time::Duration};

const LOG_LINES: usize = 500;
const LONGEST_SEARCH_BYTES: usize = 200;
const EVENT_INTERVAL: Duration = Duration::from_secs(1);
/// After this, the answer says that the run is still running, and the command goes on.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Serialize, JsonSchema)]
pub(super) struct Started {
    pub(super) id: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Standing {
    id: String,
    /// `running`, `succeeded`, `failed`, `cancelled` or `interrupted`.
    #[schemars(with = "String")]
    state: RunState,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancel {
    /// Skip grace periods.
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Log {
    lines: Vec<String>,
    /// The size of the whole log.
    bytes: u64,
    /// The `before` that gives the lines above these.
    earlier: Option<u64>,
}

pub(super) fn project(call: &Call) -> Answer {
    let project = call.app.workspace.project()?;
    let (pipelines, campaigns) = (project.pipelines(), project.campaigns());
    reply(json!({ "pipelines": pipelines, "campaigns": campaigns, "presets": project.presets() }))
}

pub(super) fn plan(call: &Call) -> Answer {
    let launch: Launch = call.json()?;
    let mut document = json!(launch.plan(call, &call.app.workspace.project()?)?);
    document["command"] = launch.command().line().into();
    reply(document)
}

pub(super) fn start(call: &Call) -> Answer {
    reply(Started { id: call.json::<Launch>()?.start(call)? })
}

pub(super) fn list(call: &Call) -> Answer {
    let rows = call.app.runs.rows();
    reply(Vec::from_iter(rows.iter().rev().filter_map(|row| row.to_json())))
}

pub(super) fn submitted(call: &Call) -> Answer {
    let mut listed = Vec::new();
    for submission in call.app.workspace.submissions() {
        let runs = call.wait(call.app.submitted.ask(&submission));
        listed.push(json!({
            "name": submission.name,
            "pipeline": submission.pipeline,
            "owner": submission.owner,
            "cluster": submitted::cluster_name(&submission),
            "schedule": submission.schedule,
            "runs": runs.as_ref().ok(),
            "errors": runs.err().map(|refusal| refusal.errors),
        }));
    }
    reply(listed)
}

pub(super) fn status(call: &Call) -> Answer {
    let id = &call.name;
    let submission = match Place::of(call, id)? {
        Place::Here(dir) => return reply(RunStatus::read(&dir)?.to_json()),
        Place::Submitted(submission) => *submission,
    };
    let state = submitted::state(call, &submission, id)?;
    let status = call
        .wait(async { Ok(LiveSubmission::open(submission).await?.ask(&["status", id]).await?) });
    reply(status.ok().flatten().unwrap_or_else(|| json!({ "id": id, "state": state })))
}

pub(super) fn events(call: &Call) -> Answer {
    let dir = call.run_dir(&call.name)?;
    let place = call.app.streams.clone().try_acquire_owned();
    let place =
        place.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many open streams"))?;
    // The stream owns its place among the open ones, and gives it up when it is dropped.
    let start = (dir, place, None::<(Moment, Stamp)>);
    let changes = futures::stream::unfold(start, async |(dir, place, last)| {
        loop {
            match last {
                Some((moment, _)) if !moment.is_driven => return None,
                Some(_) => tokio::time::sleep(EVENT_INTERVAL).await,
                None => {}
            }
            let now = (Moment::of(&dir), Stamp::of(&dir.join(Activity::FILE)));
            if Some(now) != last {
                let state = RunRecord::read_header(&dir).ok().map(|run| run.state);
                let event = Event::default().data(json!({ "state": state }).to_string());
                return Some((Ok::<_, Infallible>(event), (dir, place, Some(now))));
            }
        }
    });
    // Without the header, nginx would hold the events back.
    let stream = Sse::new(changes).keep_alive(KeepAlive::new().interval(EVENT_INTERVAL * 5));
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}

pub(crate) fn log_query(call: &Call) -> Result<LogQuery, Refusal> {
    let search = call.query.get("search").map(str::to_owned);
    if search.as_ref().is_some_and(|text| text.len() > LONGEST_SEARCH_BYTES) {
        let message = format!("a search has at most {LONGEST_SEARCH_BYTES} bytes");
        return Err(Refusal::bad_request(message).field("search"));
    }
    Ok(LogQuery { before: call.query.number("before")?, search, lines: LOG_LINES })
}

/// Masked, and without what would steer a terminal.
pub(crate) fn read_log(
    call: &Call,
    run: &RunRecord,
    step: &StepRecord,
    query: &LogQuery,
) -> Result<LogPage, Refusal> {
    let mut page = LogPage::read(run, step, query)?;
    for line in &mut page.lines {
        line.text = console::strip_ansi_codes(&line.text).trim_end().replace('\r', "\n");
        call.app.masker.mask_text(&mut line.text);
    }
    Ok(page)
}

pub(super) fn log(call: &Call) -> Answer {
    let view = call.app.views.read(&call.run_dir(&call.name)?)?;
    let id = call.query.get("step").unwrap_or_default();
    let step = view.run().steps.iter().find(|step| step.id == id);
    let step = step.ok_or_else(|| Refusal::not_found(format!("the run has no step `{id}`")))?;
    let LogPage { lines, bytes, earlier } = read_log(call, view.run(), step, &log_query(call)?)?;
    reply(Log { lines: lines.into_iter().map(|line| line.text).collect(), bytes, earlier })
}

fn standing(call: &Call, place: &Place) -> Answer {
    let state = match place {
        Place::Here(dir) => RunRecord::read_header(dir)?.state,
        Place::Submitted(submission) => submitted::state(call, submission, &call.name)?,
    };
    reply(Standing { id: call.name.clone(), state })
}

/// A fetched run is still its cluster's to cancel and resume, as it is for the commands.
fn home(call: &Call) -> Result<Place, Refusal> {
    match submitted::owner_of(&call.app, &call.name) {
        Some(submission) => Ok(Place::Submitted(Box::new(submission))),
        None => call.run_dir(&call.name).map(Place::Here),
    }
}

pub(super) fn cancel(call: &Call) -> Answer {
    let place = home(call)?;
    let mut command = Command::new("cancel", &[&call.name]);
    command.flags.extend(call.json::<Cancel>()?.force.then(|| "--force".into()));
    command.run(call, PATIENCE, || false)?;
    standing(call, &place)
}

pub(super) fn resume(call: &Call) -> Answer {
    let place = home(call)?;
    let goes_on = || match &place {
        Place::Here(dir) => {
            RunRecord::read_header(dir).is_ok_and(|run| run.state == RunState::Running)
        }
        Place::Submitted(_) => false,
    };
    if goes_on() {
        return Err(Refusal::conflict(format!("the run {} is still running", call.name)));
    }
    Command::new("resume", &[&call.name]).run(call, PATIENCE, goes_on)?;
    standing(call, &place)
}

pub(super) fn fetch(call: &Call) -> Answer {
    if let Place::Here(_) = home(call)? {
        return Err(Refusal::conflict(format!("the run {} was not submitted", call.name)));
    }
    Command::new("fetch", &[&call.name]).finish(call)?;
    reply(Started { id: call.name.clone() })
}
