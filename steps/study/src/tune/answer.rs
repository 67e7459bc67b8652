//! Puts a tuning's result into values, words and a preset.

use super::{
    Input,
    scores::Scored,
    winner::{Winner, score},
};
use crate::course::{Course, Ended, Findings, distortions, path_trial};
use benchloom_history::{
    GateOutcome,
    study::{Answer, BestSettings, KeyEffect, PathPoint, PathTrial, TrialOutcome, Tuned},
};
use benchloom_results::text::{change, count, quantity};
use benchloom_search::tune::{Effect, Purpose, Setting, Trial, Tuning};
use indexmap::IndexMap;
use serde_json::{Value, json};
use std::sync::Arc;

/// What the trials that have ended show.
pub(super) struct Assessment {
    /// One for each of them.
    pub(super) scored: Vec<Scored>,
    pub(super) tuning: Arc<Tuning>,
    pub(super) effects: Vec<Effect>,
}

impl Assessment {
    pub(super) fn findings(
        &self,
        input: &Input,
        course: &Course,
        mut notes: Vec<String>,
    ) -> Findings {
        let start_value = score(input, &self.starts()).map(|(value, _)| value);
        let winner = self.winner(input);
        let best = winner.as_ref().map(|winner| best_settings(input, winner, start_value));
        let is_over = course.running().len() == 0 && course.outage().is_none();
        if let Some(winner) = winner.as_ref().filter(|_| is_over) {
            notes.extend(self.doubts(input, course, winner));
        }
        let headline = match winner.as_ref().zip(best.as_ref()) {
            Some((winner, best)) => self.praise(input, winner, best, is_over),
            None if !is_over => "No setting has met the requirements yet.".into(),
            None if self.scored.is_empty() => {
                match course.likely_trials_left() > 0 && !notes.is_empty() {
                    true => "No setting could be tried.".into(),
                    false => format!("No setting could be tried within {}.", course.spent_budget()),
                }
            }
            None => self.lament(input),
        };
        Findings {
            outcome: GateOutcome::of(best.is_none() && !self.scored.is_empty(), best.is_none()),
            headline,
            notes,
            path: self.path(input, course),
            answer: Answer::Tune(Tuned {
                metric: input.objective.metric().clone(),
                maximize: input.objective.is_maximized(),
                requirements: input.requirements.iter().map(ToString::to_string).collect(),
                best,
                start_value,
                effects: self.key_effects(input),
            }),
        }
    }

    fn praise(&self, input: &Input, winner: &Winner, best: &BestSettings, is_over: bool) -> String {
        let metric = input.objective.metric();
        let so_far = if is_over { "" } else { " so far" };
        let figure =
            format!("{} {} at {}", metric.title(), quantity(best.value, metric.unit()), best.load);
        if winner.setting.is_empty() {
            return format!("Nothing{so_far} beats the starting settings: {figure}.");
        }
        let against = match (best.change_percent, self.starts().first()) {
            _ if winner.is_start => "; these are the starting settings".into(),
            (Some(percent), _) => {
                let is_noise = percent.abs() < self.noise_percent(input);
                let doubt = if is_noise { ", which is within the noise" } else { "" };
                format!(", {} against the starting settings{doubt}", change(Some(percent)))
            }
            (None, Some(start)) if start.points.is_empty() => {
                "; the starting settings failed".into()
            }
            (None, Some(start)) if start.best().is_none() => {
                "; the starting settings missed the requirements".into()
            }
            _ => String::new(),
        };
        let settings = input.describe(Purpose::Search, &winner.setting).0;
        format!("The best{so_far} is {settings}: {figure}{against}.")
    }

    fn lament(&self, input: &Input) -> String {
        let readings = self
            .scored
            .iter()
            .flat_map(|it| it.trial.readings.iter().zip(&it.points).map(move |at| (it, at)));
        let closest = readings.min_by(|one, other| one.1.0.excess().total_cmp(&other.1.0.excess()));
        let nothing =
            format!("Nothing met the requirements in {}", count(self.scored.len(), "trial"));
        let Some((scored, (_, point))) = closest else {
            return format!("{nothing}: no load could be scored.");
        };
        let label = match &scored.trial.setting {
            Some(setting) => input.describe(Purpose::Search, setting).0,
            None => super::START_LABEL.into(),
        };
        match point.meets_requirements {
            true => {
                format!("{nothing}: {label} met them once, and not when it was measured again.")
            }
            false => format!("{nothing}. The closest was {label}: {}.", misses(input, point)),
        }
    }

    fn doubts(&self, input: &Input, course: &Course, winner: &Winner) -> Vec<String> {
        let mut notes = Vec::new();
        let trials = self.trials_of(&winner.setting);
        let own = || {
            let all = course.ended.iter().zip(&self.scored);
            all.filter(|(_, scored)| trials.iter().any(|own| std::ptr::eq(*own, *scored)))
        };
        if winner.repeats == 0 {
            notes.push(format!(
                "The best was not measured again within {}, so its value may be a lucky one",
                course.spent_budget()
            ));
        }
        let missed = own().filter(|(_, scored)| scored.best().is_none()).count();
        if missed > 0 {
            notes.push(format!(
                "The best failed or missed the requirements in {missed} of its {} trials",
                own().count()
            ));
        }
        notes.extend(
            distortions(own().map(|(ended, _)| ended))
                .map(|flags| format!("Measurements of the best are flagged {flags}")),
        );
        notes.extend(self.passed_over(input, winner));
        notes
    }

    /// The search weighs a figure by its chance of meeting the requirements again, so the best trial need not win.
    fn passed_over(&self, input: &Input, winner: &Winner) -> Option<String> {
        let sign = if input.objective.is_maximized() { 1.0 } else { -1.0 };
        let others = self.scored.iter().filter_map(|scored| {
            let setting = scored.trial.setting.as_ref().filter(|it| **it != winner.setting)?;
            let value = scored.best()?.figures[input.objective.metric()];
            Some((setting, sign * 100.0 * (value - winner.value) / winner.value.abs()))
        });
        let (setting, lead_percent) = others.max_by(|one, other| one.1.total_cmp(&other.1))?;
        (lead_percent > self.noise_percent(input)).then(|| {
            let label = input.describe(Purpose::Search, setting).0;
            format!("{label} did {lead_percent:.0}% better in a trial, but may not do so again within the requirements")
        })
    }

    fn key_effects(&self, input: &Input) -> Vec<KeyEffect> {
        let percent = |logarithm: &f64| 100.0 * logarithm.exp_m1();
        let effect = |(knob, effect): (&super::Knob, &Effect)| KeyEffect {
            key: knob.key.clone(),
            objective_percent: percent(&effect.objective),
            requirement_percents: effect.excesses.iter().map(percent).collect(),
        };
        let mut effects: Vec<_> = input.knobs.iter().zip(&self.effects).map(effect).collect();
        let noise = self.noise_percent(input);
        effects.retain(|it| {
            it.objective_percent > noise || it.requirement_percents.iter().any(|it| *it > noise)
        });
        effects.sort_by(|one, other| other.objective_percent.total_cmp(&one.objective_percent));
        effects
    }

    fn path(&self, input: &Input, course: &Course) -> Vec<PathTrial> {
        let begun = |trial| {
            let Trial { purpose, setting, .. } = input.recognise(trial);
            let setting = setting.filter(|_| purpose != Purpose::Start).unwrap_or_default();
            path_trial(trial, settings(input, &setting))
        };
        let unfinished = course.unfinished();
        let mut path: Vec<_> = unfinished.iter().map(begun).collect();
        for (ended, scored) in course.ended.iter().zip(&self.scored) {
            let (outcome, cause) = outcome(input, ended, scored);
            path.push(PathTrial {
                outcome,
                cause,
                value: scored.best().map(|point| point.figures[input.objective.metric()]),
                load: scored.best().map(|point| point.load.clone()),
                points: scored.points.clone(),
                ..begun(&ended.trial)
            });
        }
        path
    }
}

fn outcome(input: &Input, ended: &Ended, scored: &Scored) -> (TrialOutcome, Option<String>) {
    let readings = scored.trial.readings.iter().zip(&scored.points);
    match readings.min_by(|one, other| one.0.excess().total_cmp(&other.0.excess())) {
        Some((_, point)) if point.meets_requirements => (TrialOutcome::Measured, ended.cause()),
        Some((_, point)) => (TrialOutcome::Missed, Some(misses(input, point))),
        None => {
            let flags = distortions([ended].into_iter()).map(|it| format!("it is flagged {it}"));
            let cause = ended.cause().or(flags).unwrap_or_else(|| "no load could be scored".into());
            (TrialOutcome::Failed, Some(cause))
        }
    }
}

fn misses(input: &Input, point: &PathPoint) -> String {
    let missed = input.requirements.iter().filter(|it| it.excess(point.figures[&it.metric]) > 0.0);
    let missed = missed.map(|it| {
        format!("{} where {it} is required", quantity(point.figures[&it.metric], it.metric.unit()))
    });
    format!("{}, at {}", Vec::from_iter(missed).join(" and "), point.load)
}

fn best_settings(input: &Input, winner: &Winner, start_value: Option<f64>) -> BestSettings {
    let start_value = start_value.filter(|start| *start != 0.0 && !winner.is_start);
    BestSettings {
        settings: settings(input, &winner.setting),
        value: winner.value,
        load: winner.load.clone(),
        repeats: winner.repeats,
        change_percent: start_value.map(|start| 100.0 * (winner.value - start) / start.abs()),
    }
}

fn settings(input: &Input, setting: &Setting) -> IndexMap<String, Value> {
    input
        .knobs
        .iter()
        .zip(setting)
        .map(|(knob, level)| (knob.key.clone(), knob.values[*level].value.clone()))
        .collect()
}

pub(super) fn preset(input: &Input, winner: &Setting, study: &str) -> String {
    let mut lines = vec![format!("__description: The best settings of the study {study}.")];
    let mut presets = Vec::new();
    for (knob, level) in input.knobs.iter().zip(winner) {
        let text = &knob.values[*level].text;
        let is_plain = knob.key.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        match text.strip_prefix('@') {
            Some(preset) => presets.push(preset),
            None if is_plain => lines.push(format!("{}: {text}", knob.key)),
            None => lines.push(format!("{}: {text}", json!(knob.key))),
        }
    }
    if !presets.is_empty() {
        lines.insert(1, format!("extends: {}", json!(presets)));
    }
    lines.join("\n") + "\n"
}
