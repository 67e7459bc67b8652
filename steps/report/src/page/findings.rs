//! What failed and why, and what makes a number doubtful.

use super::{Tag, TaggedCell, TaggedRun};
use crate::{
    parts::{Tone, definitions, folded, pill, prose},
    requests,
    table::{Column, Table},
    text::count,
    unsuccessful,
};
use benchloom_api::{Context, RunRecord, StepRecord};
use benchloom_history::{Cause, Cell, Failure, Status, settings, shell_word};
use benchloom_results::Flag;
use indexmap::IndexMap;
use maud::{Markup, html};
use std::collections::HashMap;

/// A longer list of places is folded away.
const LISTED_PLACES: usize = 4;
/// The cells of one failure mostly share their parameters.
const CELLS_WITH_PARAMETERS: usize = 10;

/// Whether no pattern under `failures` explained it.
pub(super) fn is_unknown(cause: &Cause) -> bool {
    matches!(cause.code.as_str(), "UNK" | "UNKNOWN")
}

pub(super) fn failures(runs: &[TaggedRun]) -> Markup {
    let mut cards = Vec::new();
    for run in runs.iter().rev() {
        let record = run.summary.run.as_ref();
        let steps = record.iter().flat_map(|record| &record.steps);
        let steps: HashMap<&str, &StepRecord> =
            steps.map(|step| (step.id.as_str(), step)).collect();
        for failure in run.summary.failures() {
            let step = failure.cause.step.as_deref().and_then(|id| steps.get(id).copied());
            cards.push(card(&run.tag, &failure, record.zip(step)));
        }
    }
    html! { @for card in &cards { (card) } }
}

fn card(tag: &Tag, failure: &Failure, source: Option<(&RunRecord, &StepRecord)>) -> Markup {
    let cause = &failure.cause;
    let is_partial =
        failure.cells.first().is_some_and(|cell| matches!(cell.status, Status::Partial(_)));
    let tone = if failure.is_optional || is_partial { Tone::Warning } else { Tone::Bad };
    // With no known cause, the step's whole error is the best clue. It ends with the end of its log.
    let has_known_cause = !failure.cells.is_empty() && !is_unknown(cause);
    let whole_error = source.and_then(|(_, step)| step.error.as_ref()).filter(|_| !has_known_cause);
    let lost = unsuccessful(failure.cells.iter().map(|cell| cell.requests()).sum());
    let parameters = html! {
        @for cell in failure.cells.iter().take(CELLS_WITH_PARAMETERS) {
            (folded(format!("Parameters of {}", cell.title()), parameters(cell)))
        }
    };
    html! {
        div.card.failure {
            h3 { (tag) (pill(tone, &failure.status)) " " (failure.subjects().join(", ")) }
            pre { (console::strip_ansi_codes(whole_error.unwrap_or(&cause.line))) }
            @if let Some(lost) = lost { p { b { "Requests: " } (lost) "." } }
            @if let Some(hint) = &cause.hint { p { b { "Hint: " } (prose(hint)) } }
            @if is_unknown(cause) {
                p.soft {
                    (failure.status) " means that "
                    @if is_partial { "only a part" } @else { "nothing" }
                    " was measured, and that no pattern under " code { "failures" } " matches the cause."
                }
            }
            @if let Some((run, step)) = source {
                p.soft {
                    "The log is " code { (step.dir.join(Context::LOG_FILE).display().to_string()) }
                    " in the run's folder. To read it: "
                    code { "engine logs " (run.info.id) " --step " (shell_word(&step.id)) }
                }
            }
            @if failure.cells.len() > 1 { (folded("Parameters", parameters)) } @else { (parameters) }
        }
    }
}

/// A cell that never ran has no labels, so these come from its config.
fn parameters(cell: &Cell) -> Markup {
    let mut found = settings("", &cell.matrix.clone().into());
    for key in ["model", "serve", "workload"] {
        found.extend(settings(key, &cell.config[key]));
    }
    // An engine's description is the same wherever it is used.
    found.retain(|key, _| key == "serve.engine.name" || !key.starts_with("serve.engine."));
    definitions(&found)
}

#[derive(Default)]
struct Flagged {
    points: usize,
    cells: Vec<String>,
}

pub(super) fn flags(runs: &[TaggedRun], cells: &[TaggedCell]) -> Markup {
    let mut flags: IndexMap<&Flag, Flagged> = IndexMap::new();
    let mut notes: IndexMap<String, Vec<String>> = IndexMap::new();
    for tagged in cells {
        let points = tagged.cell.points();
        let mut loads: IndexMap<&Flag, Vec<String>> = IndexMap::new();
        for point in points {
            for flag in &point.flags {
                loads.entry(flag).or_default().push(point.name());
            }
        }
        for (flag, loads) in loads {
            let flagged = flags.entry(flag).or_default();
            flagged.points += loads.len();
            if loads.len() < points.len() {
                flagged.cells.push(format!("{} ({})", tagged.name(), loads.join(", ")));
            } else {
                flagged.cells.push(tagged.name());
            }
        }
        for reason in requests::reasons(points) {
            notes.entry(reason).or_default().push(tagged.name());
        }
        for note in tagged.cell.result.iter().flat_map(|result| &result.notes) {
            notes.entry(note.clone()).or_default().push(tagged.name());
        }
    }
    for run in runs {
        for warning in &run.summary.warnings {
            notes.entry(warning.clone()).or_default().push(run.tag.before(&run.summary.name));
        }
    }

    let columns = vec![Column::label("Flag"), Column::prose("Meaning"), Column::prose("Where")];
    let mut table = Table::new("notes", columns);
    for (flag, flagged) in flags {
        let tone = if flag.is_distorting() { Tone::Warning } else { Tone::Neutral };
        let summary =
            format!("{} in {}", count(flagged.points, "point"), count(flagged.cells.len(), "cell"));
        let meaning = html! { (flag.meaning().unwrap_or_default()) };
        table.push(vec![pill(tone, flag.to_string()), meaning, places(&summary, &flagged.cells)]);
    }
    for (note, cells) in notes {
        let summary = count(cells.len(), "cell");
        table.push(vec![
            html! { span.soft { "Note" } },
            html! { (note) },
            places(&summary, &cells),
        ]);
    }
    html! { (table) }
}

fn places(summary: &str, places: &[String]) -> Markup {
    let list = html! { span.soft { (places.join(", ")) } };
    if places.len() > LISTED_PLACES { folded(summary, list) } else { list }
}
