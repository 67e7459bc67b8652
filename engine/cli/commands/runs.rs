//! `engine runs`.

use crate::{
    failure::{Exit, Outcome},
    remote::RemoteArgs,
    session::Session,
    terminal::{columns, paint, say},
};
use benchloom_api::RunRecord;
use benchloom_app::{RunVerdict, listing_json};
use benchloom_results::text::duration;
use jiff::tz::TimeZone;

/// List the project's runs, oldest first
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    if args.remote.is_set() {
        return args.remote.list(session).await;
    }
    let submitted = session.workspace.submissions().len();
    if submitted > 0 {
        say(format_args!("`engine runs --remote` lists what was submitted ({submitted})."));
    }
    let listed = session.workspace.runs().list();
    let runs: Vec<_> = listed.into_iter().filter_map(|run| run.map_err(say).ok()).collect();
    if session.json {
        session.print_json(&Vec::from_iter(
            runs.iter().map(|run| listing_json(run, RunVerdict::read(run))),
        ))?;
    } else if runs.is_empty() && submitted == 0 {
        say(
            "There are no runs yet in this folder. Try `engine run quickstart`, or name a project with `-C DIR`.",
        );
    } else {
        session.print(columns(
            ["RUN", "STATE", "VERDICT", "STARTED", "TIME", "PIPELINE"],
            runs.iter().map(row),
        ))?;
    }
    Ok(Exit::Success)
}

fn row(run: &RunRecord) -> [String; 6] {
    let info = &run.info;
    let started = info
        .started_at
        .to_zoned_datetime(TimeZone::system())
        .strftime("%Y-%m-%d %H:%M")
        .to_string();
    let time = run.ended_at.map(|end| duration(end.duration_since(info.started_at).as_secs_f64()));
    let marks = [
        info.rehearsal.then(|| "(rehearsal)".into()),
        info.schedule.as_ref().map(|name| format!("(schedule {name})")),
        info.study.as_ref().map(|_| "(study)".into()),
    ];
    let words: Vec<_> = [info.pipeline.clone()]
        .into_iter()
        .chain(info.presets.clone())
        .chain(marks.into_iter().flatten())
        .collect();
    [
        info.id.clone(),
        paint(run.state).to_string(),
        RunVerdict::read(run).map(|verdict| verdict.to_string()).unwrap_or_default(),
        started,
        time.unwrap_or_default(),
        words.join(" "),
    ]
}
