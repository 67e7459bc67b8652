//! One run or study: how it stands, what it measured, and what can be done with it.

use super::{
    jobs,
    layout::{Page, Refresh},
    parts::{Action, command_line, date, empty, prose, reasons, run_link, state_pill},
    runs, submitted_run,
};
use crate::{
    call::{Answer, Call},
    clusters,
    launch::form,
    query::Query,
    refusal::Refusal,
    run_view::{Place, RunView},
};
use axum::{
    http::header,
    response::{IntoResponse, Redirect},
};
use benchloom_api::{Role, RunRecord, RunState, StepState};
use benchloom_app::{Ending, TrialRecord, is_search};
use benchloom_core::{FrozenProject, Request};
use benchloom_history::{Cell, GateOutcome, Summary, shell_word, study::StudyPath};
use benchloom_report::{Report, ReportFormat};
use benchloom_results::text::{count, duration, number};
use indexmap::IndexMap;
use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use std::{path::Path, sync::Arc};

/// The tabs of a run's page, by the ends of their paths.
const TABS: [(&str, &str); 3] = [("", "Overview"), ("/results", "Results"), ("/logs", "Logs")];

pub(super) fn overview(call: &Call) -> Answer {
    let dir = match Place::of(call, &call.name)? {
        Place::Here(dir) => dir,
        Place::Submitted(submission) => return submitted_run::overview(call, *submission),
    };
    let view = match call.app.views.read(&dir) {
        Ok(view) => view,
        Err(refusal) => return damaged(call, &dir, &refusal),
    };
    let parts = view.report.embedded();
    let has_ended = !view.is_running();
    let is_study = view.run().info.study.is_some();
    let body = html! {
        div data-region="answer" {
            @if is_study { (study(&view)) }
            @else if has_ended && !view.summary().cells.is_empty() { (linked_to_results(call, parts.verdict())) }
            @else if let Some(error) = &view.run().error { div.problem.bad { p { (prose(error)) } } }
            (jobs::progress(&view))
        }
        div data-region="gates" { @if !is_search(view.run()) { (section("gates", "Gates", parts.gates())) } }
        div data-region="failures" { (section("failures", "Failures", parts.failures())) }
        div data-region="trials" { (section("trials", "The trials as runs", trials(call, &view.status.trials))) }
        (jobs::section(call, &view, true)?)
        (started_as(view.run()))
    };
    frame(call, &view, "", body).refreshed(on_events(call, &view)).show(call)
}

pub(super) fn on_events(call: &Call, view: &RunView) -> Refresh {
    match view.is_running() {
        true => Refresh::OnEvents(call.link(format_args!("api/v1/runs/{}/events", call.name))),
        false => Refresh::Never,
    }
}

pub(super) fn section(id: &str, heading: &str, body: Markup) -> Markup {
    html! { @if !body.0.is_empty() { section id=(id) { h2 { (heading) } (body) } } }
}

/// The verdict links to sections of the report that only the tab of results has.
fn linked_to_results(call: &Call, verdict: Markup) -> Markup {
    let results = call.link(format_args!("runs/{}/results", call.name));
    let mut text = verdict.into_string();
    for section in ["slo", "flags"] {
        text =
            text.replace(&format!("href=\"#{section}\""), &format!("href=\"{results}#{section}\""));
    }
    PreEscaped(text)
}

/// A bisection's or a tuning's path and its answer so far, or a confirmation's verdict.
fn study(view: &RunView) -> Markup {
    match StudyPath::read(&view.run().info.dir) {
        Ok(Some(path)) => benchloom_report::study::html(&path),
        Ok(None) if view.is_running() => html! {
            div.card { p { b { (count(view.status.trials.len(), "trial")) " so far." } " It is not decided yet." } }
        },
        Ok(None) => html! { div.card { p { b { (view.facts.headline) } } } },
        Err(error) => reasons(&error.into()),
    }
}

fn damaged(call: &Call, dir: &Path, refusal: &Refusal) -> Answer {
    let body = html! {
        h1 { "Run " span.id { (call.name) } }
        p { "Its folder cannot be read." }
        (reasons(refusal))
        @if RunRecord::read_header(dir).is_ok() {
            p { "A resume writes the list of steps afresh from the run's journal." }
            (Action::new(call, "Resume", "POST", &format!("runs/{}/resume", call.name)))
        }
    };
    Page::new("runs", &call.name, body).show(call)
}

fn local_view(call: &Call) -> Result<Arc<RunView>, Refusal> {
    call.app.views.read(&call.run_dir(&call.name)?)
}

pub(super) fn results(call: &Call) -> Answer {
    let view = local_view(call)?;
    let file = |name: &str| call.link(format_args!("runs/{}/{name}", call.name));
    let body = html! {
        div data-region="results" {
            @if view.run().info.study.is_some() { (study(&view)) }
            @else if view.summary().cells.iter().all(|cell| cell.points().is_empty()) {
                (empty("Nothing is measured", html! { "The charts come with the first point that finishes." }))
            } @else {
                (view.report.embedded().whole())
            }
        }
        p.actions {
            a.button href=(file("report.html")) { "Download the report" }
            a.button href=(file("results.csv")) { "Download as CSV" }
        }
    };
    frame(call, &view, "/results", body).refreshed(on_events(call, &view)).show(call)
}

fn download(call: &Call, format: ReportFormat, kind: &'static str) -> Answer {
    let mut report = Report::new(vec![local_view(call)?.summary().clone()]);
    if format == ReportFormat::Html {
        report.add_trends(&call.app.workspace.history());
    }
    let name = format!("attachment; filename=\"{}-{}\"", call.name, format.file_name());
    let headers = [(header::CONTENT_TYPE, kind.to_owned()), (header::CONTENT_DISPOSITION, name)];
    Ok((headers, report.render(format)).into_response())
}

pub(super) fn report_file(call: &Call) -> Answer {
    download(call, ReportFormat::Html, "text/html; charset=utf-8")
}

pub(super) fn csv_file(call: &Call) -> Answer {
    download(call, ReportFormat::Csv, "text/csv; charset=utf-8")
}

/// The title, the facts, the actions and the tabs, above `body`.
pub(super) fn frame(call: &Call, view: &RunView, tab: &str, body: Markup) -> Page {
    let (run, id) = (view.run(), &call.name);
    let (word, verdict) = runs::verdict(run, &view.facts);
    let body = html! {
        div data-region="head" {
            header.title {
                div {
                    h1 { (run.info.pipeline) " " (verdict) }
                    p.facts { span.id { (id) } @for fact in facts(call, view) { " · " (fact) } }
                }
                div.actions { (actions(call, view)) }
            }
        }
        (tabs(call, tab, &TABS))
        (body)
    };
    Page::new("runs", format!("{word}: {} {id}", run.info.pipeline), body)
}

pub(super) fn tabs(call: &Call, current: &str, tabs: &[(&str, &str)]) -> Markup {
    html! {
        div.pages {
            @for (path, name) in tabs {
                a href=(call.link(format_args!("runs/{}{path}", call.name)))
                    aria-current=[(*path == current).then_some("page")] { (name) }
            }
        }
    }
}

fn facts(call: &Call, view: &RunView) -> Vec<Markup> {
    let run = view.run();
    let info = &run.info;
    let end = if view.is_running() { Some(Timestamp::now()) } else { run.ended_at };
    let mut facts = vec![html! { (date(info.started_at)) " UTC" }];
    let mut texts =
        Vec::from_iter(end.map(|end| duration(end.duration_since(info.started_at).as_secs_f64())));
    texts.extend(info.started_by.as_ref().and_then(|by| Some(format!("by {}", by.user.as_ref()?))));
    texts.extend(view.facts.clusters.iter().map(|cluster| format!("on {cluster}")));
    texts.extend(view.facts.versions.iter().take(3).map(|version| format!("version {version}")));
    texts.extend(info.rehearsal.then(|| "rehearsal".into()));
    facts.extend(texts.iter().map(|text| html! { (text) }));
    if let Some(name) = &info.schedule {
        let address = call.link(format_args!("schedules/{}", crate::query::segment(name)));
        facts.push(html! { "schedule " a href=(address) { (name) } });
    }
    facts.extend(
        info.parent.as_ref().map(|parent| html! { "a trial of " (run_link(call, parent)) }),
    );
    for (name, address) in published(run) {
        facts.push(html! { a href=(address) rel="noreferrer" { (name) } });
    }
    facts
}

/// The pages that its publishers have made, by the step's key. Several steps may give the same.
fn published(run: &RunRecord) -> Vec<(&str, &str)> {
    let mut pages = IndexMap::new();
    for step in run.steps.iter().filter(|step| step.role == Role::Publisher) {
        let address = step.outputs.get("url").and_then(|url| url.as_str());
        let is_web = |url: &&str| url.starts_with("https://") || url.starts_with("http://");
        if let Some(address) = address.filter(is_web) {
            let name = if step.uses == "publish.mlflow" { "MLflow" } else { &step.step };
            pages.entry(address).or_insert(name);
        }
    }
    pages.into_iter().map(|(address, name)| (name, address)).take(3).collect()
}

fn actions(call: &Call, view: &RunView) -> Markup {
    let (run, summary) = (view.run(), view.summary());
    let path = |action: &str| format!("runs/{}/{action}", call.name);
    let post = |label, action| Action::new(call, label, "POST", &path(action));
    let is_plain_run = run.info.parent.is_none() && run.info.study.is_none();
    let is_measured = is_plain_run
        && !view.is_running()
        && !run.info.rehearsal
        && summary.cells.iter().any(Cell::is_finished);
    let has_failed_step = run.steps.iter().any(|it| it.state == StepState::Failed && !it.gate);
    let is_unfinished =
        matches!(Ending::of(run), Ending::Failed | Ending::Cancelled) || has_failed_step;
    html! {
        @if run.info.parent.is_none() {
            @if view.is_running() {
                (post("Cancel", "cancel").question("Stop this run? What it has measured stays, and it can be resumed."))
            } @else if is_unfinished {
                (post("Resume", "resume").primary())
            }
            @if run.state == RunState::Interrupted { (post("Release what it holds", "cancel")) }
        }
        @if is_measured {
            @if is_in_question(summary) { (confirm(call, &call.name, own_baseline(call, summary))) }
            a.button href={ (call.link("compare")) (Query::of("base", own_baseline(call, summary).unwrap_or("")).with("new", &call.name)) } { "Compare" }
            (accept(call, &call.name))
        }
        @if is_plain_run {
            a.button href=(call.link(path("again"))) { "Run again with changes" }
        }
    }
}

/// What its own gate compared with, if a request may name that.
fn own_baseline<'a>(call: &Call, summary: &'a Summary) -> Option<&'a str> {
    let name = summary.cells.first()?.config["regression"]["baseline"].as_str()?;
    (name == "history" || call.run_dir(name).is_ok()).then_some(name)
}

fn is_in_question(summary: &Summary) -> bool {
    let mut reports = summary.verdict.gates.iter().map(|gate| &gate.report);
    reports.any(|report| report.comparison.is_some() && report.outcome != GateOutcome::Passed)
}

pub(super) fn confirm(call: &Call, id: &str, base: Option<&str>) -> Markup {
    let action = Action::new(call, "Confirm", "POST", &format!("runs/{id}/confirm"))
        .body(serde_json::json!({ "base": base }))
        .question("Measure both sides again, on fresh deployments, until it is decided?");
    html! { (action.opens_run()) }
}

pub(super) fn accept(call: &Call, id: &str) -> Markup {
    let action = Action::new(call, "Accept as baseline", "POST", &format!("runs/{id}/accept"));
    let action = action.question("Compare all later runs with this one, whatever its gate said?");
    html! { (action.done("Its measurements are now the baseline of their cells.")) }
}

/// Leads to the launch page, filled in as the run was started.
pub(super) fn again(call: &Call) -> Answer {
    let info = RunRecord::read_header(&call.run_dir(&call.name)?)?.info;
    let request = match FrozenProject::read(&info.dir)? {
        Some(frozen) => frozen.request,
        None => Request { pipeline: info.pipeline, presets: info.presets, ..Request::default() },
    };
    let clusters = clusters::presets(&call.app.workspace.project()?);
    let query = form::of_request(&request, &Vec::from_iter(clusters.into_iter().map(|it| it.name)));
    Ok(Redirect::to(&call.link(format_args!("launch{query}"))).into_response())
}

fn trials(call: &Call, trials: &[TrialRecord]) -> Markup {
    html! {
        @if !trials.is_empty() {
            p.lead { (count(trials.len(), "trial")) ", each on a fresh deployment." }
            div.sheet { table.trials {
                thead { tr { th { "Trial" } th { "State" } th { "Measures" } th { "Job" } th.number { "GPU-hours" } } }
                tbody {
                    @for trial in trials {
                        tr {
                            th { (run_link(call, &trial.run.info.id)) }
                            td { (state_pill(trial.run.state)) }
                            td.wrap { (trial.label) }
                            td.wrap { (trial.job.as_deref().unwrap_or_default()) }
                            td.number { (number(trial.gpu_hours())) }
                        }
                    }
                }
            } }
        }
    }
}

fn started_as(run: &RunRecord) -> Markup {
    let words = run.info.started_by.iter().flat_map(|by| by.command.iter().skip(1));
    let words = Vec::from_iter(words.map(|word| shell_word(word)));
    html! {
        @if !words.is_empty() {
            (section("command", "How it was started", command_line(&format!("engine {}", words.join(" ")))))
        }
    }
}
