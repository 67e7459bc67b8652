//! A run in words: its steps, its failures and its results.

use super::{columns, paint};
use crate::session::Session;
use benchloom_api::{Context, Role, RunRecord, RunState, StepRecord, StepState};
use benchloom_history::{Summary, study::BestSettings};
use benchloom_report::terminal::wrap;
use benchloom_results::text::duration;
use indexmap::{IndexMap, IndexSet};
use std::path::Path;

/// Further distinct failures are left to `engine status`.
const MOST_FAILURES: usize = 10;
/// The table of results has every gate's.
const MOST_VERDICTS: usize = 3;
const MOST_LINKS: usize = 5;

pub(super) fn seconds_taken(step: &StepRecord) -> Option<f64> {
    Some(step.ended_at?.duration_since(step.started_at?).as_secs_f64())
}

/// Such as `12 succeeded, 1 failed`.
fn step_counts(run: &RunRecord) -> String {
    use StepState::{Blocked, Cancelled, Failed, Held, Pending, Running, Skipped, Succeeded};
    let steps = run.steps.iter().filter(|step| !step.is_switched_off());
    let counts = [Succeeded, Failed, Blocked, Cancelled, Skipped, Running, Held, Pending]
        .map(|state| (steps.clone().filter(|step| step.state == state).count(), state));
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, state)| match (run.state, state) {
            (RunState::Interrupted, Running | Held) => format!("{count} {state} at the time"),
            _ => format!("{count} {state}"),
        })
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn steps_table(run: &RunRecord) -> String {
    let row = |step: &StepRecord| {
        let is_going = run.state == RunState::Running
            && matches!(step.state, StepState::Running | StepState::Held);
        let so_far = step
            .started_at
            .filter(|_| is_going)
            .map(|start| jiff::Timestamp::now().duration_since(start).as_secs_f64());
        let cause = step.error.as_deref().and_then(|error| error.lines().next()).map(str::to_owned);
        let note = cause.or_else(|| Some(format!("reused from {}", step.reused_from.as_ref()?)));
        let time = seconds_taken(step).or(so_far).map(duration).unwrap_or_default();
        [
            step.id.clone(),
            paint(step.state).to_string(),
            step.attempts.to_string(),
            time,
            note.unwrap_or_default(),
        ]
    };
    let (off, on): (Vec<_>, Vec<_>) = run.steps.iter().partition(|step| step.is_switched_off());
    let table = columns(["STEP", "STATE", "ATTEMPTS", "TIME", ""], on.into_iter().map(row));
    let off = Vec::from_iter(IndexSet::<&str>::from_iter(off.iter().map(|step| &*step.step)));
    if off.is_empty() { table } else { format!("{table}\nSwitched off: {}", off.join(", ")) }
}

/// Failures, the table of results, where to look next, and last the verdict.
pub(crate) fn closing_words(run: &RunRecord, session: &Session) -> String {
    let summary = Summary::of_run(run.clone());
    let has_results =
        summary.cells.iter().any(|cell| cell.result.is_some() || cell.status.cause().is_some());
    let mut parts = failures(run, session);
    if let Some(path) = summary.study_path() {
        parts.push(benchloom_report::study::text(&path));
    } else if has_results || !summary.verdict.gates.is_empty() {
        parts.push(benchloom_report::summary_table(&summary).trim_end().to_owned());
    }
    parts.push(whereabouts(run, session).join("\n"));
    match summary.study_path() {
        Some(path) => parts.push(wrap("", &path.headline).join("\n")),
        None if run.state != RunState::Running => parts.push(verdict(&summary).join("\n")),
        None => {}
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// Each distinct failure once. A gate's is a verdict, which is told apart.
fn failures(run: &RunRecord, session: &Session) -> Vec<String> {
    let mut alike = IndexMap::<_, Vec<&StepRecord>>::new();
    for step in run.steps.iter().filter(|step| step.state == StepState::Failed && !step.gate) {
        alike.entry((&step.step, &step.error)).or_default().push(step);
    }
    let mut texts = Vec::new();
    for steps in alike.values().take(MOST_FAILURES) {
        let first = steps[0];
        let others =
            if steps.len() > 1 { format!(" and {} more", steps.len() - 1) } else { String::new() };
        let optional = if first.optional { " (optional)" } else { "" };
        let mut lines = vec![format!("{}{others} {}{optional}:", first.id, paint(first.state))];
        lines.extend(first.error.iter().flat_map(|error| error.lines()).map(str::to_owned));
        lines.extend(first.hint.iter().map(|hint| format!("hint: {hint}")));
        let log = run.info.dir.join(&first.dir).join(Context::LOG_FILE);
        lines.extend(log.exists().then(|| format!("log: {}", near(&log, session))));
        texts.push(lines.join("\n  "));
    }
    if alike.len() > MOST_FAILURES {
        texts.push("`engine status` shows the other failures.".into());
    }
    texts
}

fn whereabouts(run: &RunRecord, session: &Session) -> Vec<String> {
    let id = &run.info.id;
    let kind = if run.info.study.is_some() { "Study" } else { "Run" };
    let seconds = run.ended_at.map(|end| end.duration_since(run.info.started_at).as_secs_f64());
    let took = seconds.map(|seconds| format!(" after {}", duration(seconds))).unwrap_or_default();
    let cause = run.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
    let mut lines =
        vec![format!("{kind} {id} {}{took}{cause}: {}", paint(run.state), step_counts(run))];
    for step in run
        .steps
        .iter()
        .filter(|step| step.role == Role::Report && step.state == StepState::Succeeded)
    {
        if let Some(path) = step.outputs.get("path").and_then(|path| path.as_str()) {
            lines.push(format!("Report: {}", near(Path::new(path), session)));
        }
    }
    let publishers = run.steps.iter().filter(|step| step.role == Role::Publisher);
    let links: IndexSet<_> = publishers.filter_map(|it| it.outputs.get("url")?.as_str()).collect();
    lines.extend(links.iter().take(MOST_LINKS).map(|link| format!("Published: {link}")));
    let preset = run.info.dir.join(BestSettings::PRESET_FILE);
    if run.info.study.is_some() && preset.exists() {
        lines.push(format!("Preset: {}", near(&preset, session)));
    }
    lines.push(format!("Folder: {}", near(&run.info.dir, session)));
    let has_failure = run.steps.iter().any(|step| step.state == StepState::Failed && !step.gate);
    let is_unfinished = run.state != RunState::Succeeded && run.gate_failure().is_none();
    if run.state != RunState::Running && run.info.parent.is_none() && (has_failure || is_unfinished)
    {
        lines.push(match run.info.study {
            Some(_) => format!("Go on with `engine resume {id}`."),
            None => format!(
                "Go on with `engine resume {id}`, or after editing files with `--reuse {id}`."
            ),
        });
    }
    lines
}

/// What the gates found, the worst last. A run without a gate has no verdict to give.
fn verdict(summary: &Summary) -> Vec<String> {
    let mut reports: Vec<_> = summary.verdict.gates.iter().map(|gate| &gate.report).collect();
    reports.sort_by_key(|report| report.outcome);
    let headlines: IndexSet<_> = reports.iter().map(|report| &report.headline).collect();
    let shown = headlines.iter().skip(headlines.len().saturating_sub(MOST_VERDICTS));
    shown.map(|headline| format!("Verdict: {headline}")).collect()
}

fn near(path: &Path, session: &Session) -> String {
    path.strip_prefix(&session.workspace.project_dir).unwrap_or(path).display().to_string()
}
