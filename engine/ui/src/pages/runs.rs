//! The list of runs, local and submitted.

use super::{
    layout::{Page, Refresh},
    parts::{Paging, date, empty, prose, reasons, select, state_pill},
};
use crate::{
    call::{Answer, Call},
    query::{Query, segment},
    refusal::Refusal,
    submitted,
};
use benchloom_api::{RunRecord, RunState};
use benchloom_app::{RunFacts, RunRow, is_search};
use benchloom_cluster::submission::Submission;
use benchloom_history::Outcome;
use benchloom_report::{
    outcome_tone,
    parts::{Tone, pill},
};
use benchloom_results::text::duration;
use jiff::Timestamp;
use maud::{Markup, html};
use std::{cmp::Ordering, sync::Arc};

const PAGE_SIZE: usize = 50;
const THIS_HOST: &str = "this host";
const VERDICTS: [&str; 11] = [
    "Running",
    "Passed",
    "Succeeded",
    "Answered",
    "Partial",
    "Inconclusive",
    "Gate failed",
    "Failed",
    "Cancelled",
    "Interrupted",
    "Damaged",
];
/// The columns that sort and filter by their text.
const COLUMNS: [(&str, &str); 6] = [
    ("run", "Run"),
    ("verdict", "Verdict"),
    ("pipeline", "Pipeline"),
    ("version", "Version"),
    ("cluster", "Cluster"),
    ("owner", "Owner"),
];

enum Row {
    Local(Arc<RunRow>),
    /// Its state is unknown until its cluster answers.
    Submitted {
        id: String,
        at: Timestamp,
        state: Option<RunState>,
        of: Arc<Submission>,
    },
}

/// A run's verdict once it has ended, and until then its state.
pub(super) fn verdict(run: &RunRecord, facts: &RunFacts) -> (String, Markup) {
    match (run.state, facts.outcome) {
        (RunState::Running, _) => ("Running".into(), state_pill(run.state)),
        (RunState::Interrupted, _) => ("Interrupted".into(), state_pill(run.state)),
        (_, Outcome::Running) => (run.state.to_string(), state_pill(run.state)),
        (_, Outcome::Passed) if is_search(run) => ("Answered".into(), pill(Tone::Good, "Answered")),
        (_, outcome) => (outcome.to_string(), pill(outcome_tone(outcome), outcome.to_string())),
    }
}

impl Row {
    fn id(&self) -> &str {
        match self {
            Self::Local(row) => &row.id,
            Self::Submitted { id, .. } => id,
        }
    }

    fn header(&self) -> Option<&RunRecord> {
        match self {
            Self::Local(row) => row.header.as_ref().ok(),
            Self::Submitted { .. } => None,
        }
    }

    fn facts(&self) -> Option<&RunFacts> {
        match self {
            Self::Local(row) => row.facts().ok(),
            Self::Submitted { .. } => None,
        }
    }

    fn started_at(&self) -> Option<Timestamp> {
        match self {
            Self::Local(_) => self.header().map(|run| run.info.started_at),
            Self::Submitted { at, .. } => Some(*at),
        }
    }

    fn seconds(&self) -> Option<f64> {
        let run = self.header()?;
        let end = if run.state == RunState::Running { Timestamp::now() } else { run.ended_at? };
        Some(end.duration_since(run.info.started_at).as_secs_f64())
    }

    fn verdict(&self) -> (String, Markup) {
        match (self, self.header().zip(self.facts())) {
            (_, Some((run, facts))) => verdict(run, facts),
            (Self::Local(_), None) => ("Damaged".into(), pill(Tone::Bad, "Damaged")),
            (Self::Submitted { state: Some(state), .. }, _) => {
                (state.to_string(), state_pill(*state))
            }
            (Self::Submitted { .. }, _) => ("Unknown".into(), pill(Tone::Neutral, "Unknown")),
        }
    }

    /// Only `verdict`, `version` and `cluster` need a run's steps to be read.
    fn text(&self, column: &str) -> String {
        let info = self.header().map(|run| &run.info);
        let text = match (column, self) {
            ("run", _) => Some(self.id().to_owned()),
            ("verdict", _) => Some(self.verdict().0),
            ("pipeline", Self::Local(_)) => {
                info.map(|it| [std::slice::from_ref(&it.pipeline), &it.presets].concat().join(" "))
            }
            ("owner", Self::Local(_)) => info.and_then(|it| it.started_by.as_ref()?.user.clone()),
            ("schedule", Self::Local(_)) => info.and_then(|it| it.schedule.clone()),
            ("version", Self::Local(_)) => self.facts().map(|it| it.versions.join(", ")),
            ("cluster", Self::Local(_)) => self.facts().map(|it| match it.clusters.as_slice() {
                [] => THIS_HOST.to_owned(),
                clusters => clusters.join(", "),
            }),
            ("pipeline", Self::Submitted { of, .. }) => Some(of.pipeline.clone()),
            ("owner", Self::Submitted { of, .. }) => of.owner.clone(),
            ("schedule", Self::Submitted { of, .. }) => {
                of.schedule.as_ref().map(|_| of.name.clone())
            }
            ("cluster", Self::Submitted { of, .. }) => Some(submitted::cluster_name(of)),
            ("version", Self::Submitted { of, .. }) => of
                .args
                .iter()
                .find_map(|it| it.strip_prefix("--set=mlflow.version="))
                .map(str::to_owned),
            _ => None,
        };
        text.unwrap_or_default()
    }

    fn passes(&self, query: &Query) -> bool {
        let has = |column: &str, part: &str| {
            self.text(column).to_lowercase().contains(&part.to_lowercase())
        };
        let is_found = |word: &str| ["run", "pipeline", "schedule"].iter().any(|it| has(it, word));
        query.get("search").unwrap_or_default().split_whitespace().all(is_found)
            && query.get("schedule").is_none_or(|name| self.text("schedule") == name)
            && ["owner", "cluster", "version"]
                .iter()
                .all(|it| query.get(it).is_none_or(|part| has(it, part)))
            && query
                .get("verdict")
                .is_none_or(|word| self.text("verdict").eq_ignore_ascii_case(word))
    }
}

/// The latest first, and why any cluster could not be asked.
fn all_rows(call: &Call) -> (Vec<Row>, Vec<Refusal>) {
    let mut rows: Vec<_> = call.app.runs.rows().into_iter().map(Row::Local).collect();
    let mut unreachable: Vec<Refusal> = Vec::new();
    for (submission, runs) in submitted::all(&call.app) {
        let of = Arc::new(submission);
        let mut found = Vec::new();
        for run in runs.iter().flatten().flatten() {
            let at = run.started_at.parse().unwrap_or(of.submitted_at);
            found.push((run.id.clone(), at, Some(run.state)));
        }
        if found.is_empty() && of.schedule.is_none() {
            let state = matches!(runs, Some(Ok(_))).then_some(RunState::Cancelled);
            found.push((of.name.clone(), of.submitted_at, state));
        }
        for (id, at, state) in found {
            // A fetched copy tells more, unless the run has gone on since.
            if state == Some(RunState::Running) || call.run_dir(&id).is_err() {
                rows.retain(|row| row.id() != id);
                rows.push(Row::Submitted { id, at, state, of: of.clone() });
            }
        }
        let is_new = |new: &Refusal| {
            unreachable.iter().all(|it| it.errors[0].message != new.errors[0].message)
        };
        let refusal = runs.and_then(Result::err).filter(is_new);
        unreachable.extend(refusal);
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.started_at().unwrap_or(Timestamp::MAX)));
    (rows, unreachable)
}

fn sort(rows: &mut [Row], query: &Query) {
    match query.get("sort") {
        None | Some("started") => rows.reverse(),
        Some("time") => {
            rows.sort_by(|a, b| a.seconds().partial_cmp(&b.seconds()).unwrap_or(Ordering::Equal))
        }
        Some(column) => rows.sort_by_cached_key(|row| row.text(column).to_lowercase()),
    }
    if query.get("order") != Some("up") {
        rows.reverse();
    }
}

pub(super) fn page(call: &Call) -> Answer {
    let query = &call.query;
    let filter = |name: &str, label: &str| {
        html! { input type="search" name=(name) value=[query.get(name)] placeholder=(label) aria-label=(label); }
    };
    let verdicts = [("", "Any verdict")].into_iter().chain(VERDICTS.map(|word| (word, word)));
    let body = html! {
        header.title { h1 { "Runs" } a.button.primary href=(call.link("launch")) { "Launch" } }
        form.filters data-preview action=(call.link("runs")) {
            (filter("search", "Run, pipeline or preset"))
            (select("verdict", "Verdict", query.get("verdict"), verdicts))
            (filter("version", "Version")) (filter("cluster", "Cluster")) (filter("owner", "Owner"))
            @for kept in ["sort", "order", "schedule"] {
                @if let Some(value) = query.get(kept) { input type="hidden" name=(kept) value=(value); }
            }
            button.unscripted.button { "Filter" }
        }
        (table(call, query)?)
    };
    Page::new("runs", "Runs", body).refreshed(Refresh::EverySeconds(5)).show(call)
}

/// The runs that the query asks for.
pub(super) fn table(call: &Call, query: &Query) -> Result<Markup, Refusal> {
    let (mut rows, unreachable) = all_rows(call);
    let has_any = !rows.is_empty();
    rows.retain(|row| row.passes(query));
    sort(&mut rows, query);
    let paging = Paging::new(query, PAGE_SIZE, rows.len())?;
    let sorted = query.get("sort").unwrap_or("started");
    let is_up = query.get("order") == Some("up");
    let heading = |column: &str, title: &str| {
        let order = if column == sorted && is_up { "down" } else { "up" };
        let link = query.without("page").with("sort", column).with("order", order);
        let direction =
            (column == sorted).then_some(if is_up { "ascending" } else { "descending" });
        html! { th class=[(column != "verdict").then_some(column)] aria-sort=[direction] { a href=(link.to_string()) { (title) } } }
    };
    Ok(html! {
        div data-region="runs" {
            @for refusal in &unreachable { (reasons(refusal)) }
            @if !has_any && query.get("schedule").is_none() {
                (empty("No runs yet", html! {
                    a href={ (call.link("launch")) "?pipeline=quickstart" } { "Launch the quickstart" }
                    ". It needs no GPU, and takes a few seconds."
                }))
            } @else if rows.is_empty() {
                (empty("No such run", html! { "None matches. " a href=(call.link("runs")) { "Show all runs" } "." }))
            } @else {
                form action=(call.link("compare")) data-pair {
                    div.sheet { table.runs {
                        thead { tr {
                            th { span.unseen { "Compare" } }
                            @for (column, title) in COLUMNS { (heading(column, title)) }
                            (heading("started", "Started (UTC)")) (heading("time", "Time"))
                        } }
                        tbody { @for row in &rows[paging.range()] { (line(call, row)) } }
                    } }
                    div.below { button.button { "Compare the two ticked runs" } (paging) }
                }
            }
        }
    })
}

fn line(call: &Call, row: &Row) -> Markup {
    let id = row.id();
    let info = row.header().map(|run| &run.info);
    let is_comparable = row.facts().is_some() && info.is_some_and(|it| it.study.is_none());
    let note = match row {
        Row::Local(local) => match local.facts() {
            Ok(facts) => html! { (facts.headline) },
            Err(error) => prose(&error.message),
        },
        Row::Submitted { state: Some(RunState::Running), .. } => html! { "In the cluster" },
        Row::Submitted { .. } => html! { "In the cluster, not fetched" },
    };
    let marks = [
        info.and_then(|it| it.study.clone()),
        Some(row.text("schedule")).filter(|it| !it.is_empty()).map(|it| format!("schedule {it}")),
        match info.is_some_and(|it| it.rehearsal) {
            true => Some("rehearsal".into()),
            false => row.facts().filter(|it| it.is_simulated).map(|_| "simulated".into()),
        },
    ];
    html! {
        tr {
            td.pick {
                @if is_comparable {
                    input type="checkbox" id={ "pick-" (id) } name="pick" value=(id) aria-label={ "Compare " (id) };
                }
            }
            th.run { a.id href=(call.link(format_args!("runs/{}", segment(id)))) { (id) } small { (note) } }
            td { (row.verdict().1) }
            td.pipeline { (row.text("pipeline")) @for mark in marks.iter().flatten() { " " span.mark { (mark) } } }
            @for column in ["version", "cluster", "owner"] { td class=(column) { (row.text(column)) } }
            td.started { @if let Some(at) = row.started_at() { (date(at)) } }
            td.time { (row.seconds().map(duration).unwrap_or_default()) }
        }
    }
}
