//! Where a run came from.

use crate::rows::text_of;
use benchloom_api::RunInfo;
use benchloom_history::{GateReport, Summary, shell_word};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

/// A run that measures more versions than this is about all of them.
const MOST_VERSIONS: usize = 3;

/// Who or what started a run, and how. What is unknown is left out.
pub fn provenance(run: &RunInfo) -> IndexMap<String, String> {
    let mut found = IndexMap::new();
    found.insert("pipeline".to_owned(), run.pipeline.clone());
    if !run.presets.is_empty() {
        found.insert("presets".to_owned(), run.presets.join(" "));
    }
    if let Some(schedule) = &run.schedule {
        found.insert("schedule".to_owned(), schedule.clone());
    }
    let Some(started_by) = &run.started_by else { return found };
    let command: Vec<_> = started_by.command.iter().map(|word| shell_word(word)).collect();
    let known = [
        ("command", Some(command.join(" ")).filter(|line| !line.is_empty())),
        ("commit", started_by.commit.clone()),
        ("uncommitted_changes", started_by.uncommitted_changes.then(|| "true".to_owned())),
        ("started_by", Some(text_of(&serde_json::json!(started_by.via)))),
        ("user", started_by.user.clone()),
        ("host", started_by.host.clone()),
    ];
    for (name, value) in known {
        if let Some(value) = value {
            found.insert(name.to_owned(), value);
        }
    }
    found
}

fn date(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// The name and date of what a gate compared with.
pub(crate) fn baseline(report: &GateReport) -> Option<String> {
    let baseline = report.baseline.as_ref()?;
    Some(format!("{}, measured on {}", baseline.name, date(baseline.measured_at?)))
}

/// What tells a run from another at a glance: its name, date and software.
pub(crate) fn facts(summary: &Summary) -> Vec<String> {
    let mut facts = Vec::new();
    let points = summary.cells.iter().flat_map(|cell| cell.points());
    let started_at = match &summary.run {
        Some(run) => {
            facts.push(format!("Run {}", summary.name));
            Some(run.info.started_at)
        }
        None => {
            facts.push(summary.name.clone());
            points.map(|point| point.started_at).min()
        }
    };
    facts.extend(started_at.map(date));
    let mut versions = IndexSet::new();
    for cell in &summary.cells {
        if let Some(version) = cell.label("engine_version") {
            versions.insert(format!("{} {version}", cell.label("engine").unwrap_or("version")));
        }
    }
    if versions.len() <= MOST_VERSIONS {
        facts.extend(versions);
    }
    if let Some(run) = &summary.run {
        if !run.info.presets.is_empty() {
            facts.push(run.info.presets.join(" "));
        }
        let commit = run.info.started_by.as_ref().and_then(|by| by.commit.as_deref());
        facts.extend(commit.map(|commit| format!("commit {commit:.10}")));
        facts.extend(run.info.schedule.as_ref().map(|schedule| format!("schedule {schedule}")));
    }
    facts
}
