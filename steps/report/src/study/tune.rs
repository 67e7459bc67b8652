//! A tuning: its trials, the front of throughput against speed for a user, and the keys that mattered.

use super::{Rows, heading, scatter};
use crate::{
    chart::{Axis, Chart, Line, Mark, ScaleKind, Threshold},
    parts::Tone,
    table::{Column, Table},
    text::{MISSING, number, optional, quantity},
};
use benchloom_history::study::{PathPoint, PathTrial, TrialOutcome, Tuned, spell};
use benchloom_results::{Latency, Metric, Statistic};
use indexmap::IndexSet;
use maud::{Markup, html};

pub(super) fn remarks(tuned: &Tuned) -> Vec<String> {
    let mut remarks = Vec::new();
    if !tuned.requirements.is_empty() {
        remarks.push(format!("Required: {}", tuned.requirements.join(", ")));
    }
    if !tuned.effects.is_empty() {
        let effects =
            tuned.effects.iter().map(|it| format!("{} by {:.0}%", it.key, it.objective_percent));
        remarks.push(format!(
            "What moves {}, by the search's estimate: {}",
            tuned.metric.title(),
            Vec::from_iter(effects).join(", ")
        ));
    }
    remarks
}

fn is_best(tuned: &Tuned, trial: &PathTrial) -> bool {
    tuned.best.as_ref().is_some_and(|best| best.settings == trial.settings)
}

fn name(trial: &PathTrial) -> String {
    let settings = trial.settings.iter().map(|(key, value)| format!("{key}={}", spell(value)));
    let settings = Vec::from_iter(settings).join(" ");
    format!(
        "Trial {}, {}",
        trial.number,
        if settings.is_empty() { "the starting settings" } else { &settings }
    )
}

pub(super) fn rows(tuned: &Tuned, trials: &[PathTrial]) -> Rows {
    let keys: IndexSet<_> = trials.iter().flat_map(|trial| trial.settings.keys()).collect();
    // Their common beginning only takes room.
    let short =
        |key: &&String| key.trim_start_matches("serve.").trim_start_matches("args.").to_owned();
    let mut titles: Vec<_> =
        ["Trial".to_owned()].into_iter().chain(keys.iter().map(short)).collect();
    titles.extend([heading(&tuned.metric), "Outcome".into(), "Note".into()]);
    let mut rows =
        Rows { titles, numeric: 1..keys.len() + 2, fields: Vec::new(), tones: Vec::new() };
    for trial in trials {
        let (tone, outcome) = match trial.outcome {
            TrialOutcome::Unfinished => (Tone::Neutral, "unfinished"),
            TrialOutcome::Failed => (Tone::Bad, "failed"),
            TrialOutcome::Missed => (Tone::Warning, "missed"),
            TrialOutcome::Measured if is_best(tuned, trial) => (Tone::Good, "best"),
            TrialOutcome::Measured => (Tone::Neutral, "met"),
        };
        let start = trial.settings.is_empty().then(|| "the starting settings".to_owned());
        let note = start.into_iter().chain(trial.load.clone()).chain(trial.cause.clone());
        let mut fields = vec![trial.number.to_string()];
        fields
            .extend(keys.iter().map(|key| trial.settings.get(*key).map_or(MISSING.into(), spell)));
        fields.extend([optional(trial.value), outcome.into(), Vec::from_iter(note).join("; ")]);
        rows.fields.push(fields);
        rows.tones.push(tone);
    }
    rows
}

pub(super) fn charts(tuned: &Tuned, trials: &[PathTrial]) -> Markup {
    let effects = effects(tuned);
    html! {
        div.charts { (progress(tuned, trials)) (front(tuned, trials)) }
        @if !effects.is_empty() {
            p { b { "Which settings mattered" } }
            p.lead { "How far each key's values move a figure while the other keys stay, by the model of all trials." }
            (effects)
        }
        @if !trials.is_empty() { p { b { "Trials" } } }
    }
}

fn effects(tuned: &Tuned) -> Table {
    let mut columns = vec![Column::label("Key"), Column::number(tuned.metric.title(), "%")];
    columns.extend(tuned.requirements.iter().map(|requirement| Column::number(requirement, "%")));
    let mut table = Table::new("effects", columns);
    for effect in &tuned.effects {
        let percents = [&effect.objective_percent].into_iter().chain(&effect.requirement_percents);
        let percents = percents.map(|percent| html! { (format!("{percent:.0}")) });
        table.push([html! { (effect.key) }].into_iter().chain(percents).collect());
    }
    table
}

/// The marks of the other trials, of the starting settings and of the best, each kind in its own style.
fn by_kind(
    tuned: &Tuned,
    trials: &[PathTrial],
    marks: impl Fn(&PathTrial) -> Vec<Mark>,
) -> Vec<Line> {
    let kind = |trial: &PathTrial| match trial.settings.is_empty() {
        true => 1,
        false => 2 * usize::from(is_best(tuned, trial)),
    };
    let of_kind = |(style, name)| {
        scatter(name, style, trials.iter().filter(|it| kind(it) == style).flat_map(&marks))
    };
    ["Trials", "Starting settings", "Best"].into_iter().enumerate().flat_map(of_kind).collect()
}

fn progress(tuned: &Tuned, trials: &[PathTrial]) -> Chart {
    let unit = tuned.metric.unit();
    let mark = |trial: &PathTrial| {
        let mark = |y| Mark {
            x: trial.number as f64,
            y,
            tip: format!("{}: {}", name(trial), quantity(y, unit)),
            is_hollow: false,
        };
        Vec::from_iter(trial.value.map(mark))
    };
    let mut y = Axis::new(unit, ScaleKind::Range);
    y.thresholds.extend(tuned.start_value.map(|value| Threshold { value, label: "start".into() }));
    let title = format!("{}, within the requirements", tuned.metric.title());
    let chart =
        Chart::new(title, Axis::new("Trial", ScaleKind::Count), y, by_kind(tuned, trials, mark));
    Chart { is_wide: true, has_legend: true, ..chart }
}

/// Tokens a second for one user, and for one GPU.
fn speeds(point: &PathPoint) -> Option<(f64, f64)> {
    let tpot_ms = point
        .figures
        .get(&Metric::Latency(Latency::Tpot, Statistic::Mean))
        .filter(|ms| **ms > 0.0)?;
    Some((
        1000.0 / tpot_ms,
        *point.figures.get(&Metric::Other("output_tokens_per_s_per_gpu".into()))?,
    ))
}

fn front(tuned: &Tuned, trials: &[PathTrial]) -> Chart {
    let marks = |trial: &PathTrial| {
        let mark = |point: &PathPoint| {
            let (x, y) = speeds(point)?;
            let tip = format!(
                "{}, {}: {} per GPU, {} per user",
                name(trial),
                point.load,
                number(y),
                number(x)
            );
            Some(Mark { x, y, tip, is_hollow: !point.meets_requirements })
        };
        trial.points.iter().filter_map(mark).collect()
    };
    let mut fastest_first: Vec<_> =
        trials.iter().flat_map(|trial| &trial.points).filter_map(speeds).collect();
    fastest_first.sort_by(|one, other| other.0.total_cmp(&one.0).then(other.1.total_cmp(&one.1)));
    let mut front: Vec<(f64, f64)> = Vec::new();
    for point in fastest_first {
        if front.last().is_none_or(|last| point.1 > last.1) {
            front.push(point);
        }
    }
    front.reverse();
    let chart = Chart::new(
        "The front; a hollow mark misses a requirement".into(),
        Axis::new("tok/s per user", ScaleKind::Amount),
        Axis::new("tok/s per GPU", ScaleKind::Amount),
        by_kind(tuned, trials, marks),
    );
    Chart { front, is_wide: true, has_legend: true, ..chart }
}
