//! What the trials say about any setting: its objective, and its chance of meeting the requirements.

use super::{
    Reading, Trial,
    process::{Belief, Process},
    space::{Knob, Setting},
};
use nalgebra::DMatrix;

pub(super) struct Model {
    objective: Process,
    /// One for each requirement.
    excesses: Vec<Process>,
}

/// Of one setting at one load.
#[derive(Clone, Copy)]
pub(super) struct Forecast {
    pub(super) objective: Belief,
    pub(super) chance_met: f64,
}

/// How much one knob matters: how far a logarithm ranges over its values, other knobs being equal.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub objective: f64,
    /// One for each requirement.
    pub excesses: Vec<f64>,
}

impl Forecast {
    /// The logarithm of the expected objective, where a missed requirement makes it worthless.
    pub(super) fn worth(&self) -> f64 {
        self.objective.mean + self.chance_met.max(1e-300).ln()
    }
}

impl Model {
    /// None until a setting of the space has been measured.
    pub(super) fn fit(knobs: &[Knob], trials: &[Trial]) -> Option<Self> {
        let measured = trials.iter().filter(|trial| !trial.readings.is_empty());
        let (settings, readings): (Vec<Setting>, Vec<&[Reading]>) =
            measured.filter_map(|it| Some((it.setting.clone()?, &it.readings[..]))).unzip();
        let first = *readings.first()?;
        let has_same_loads = |other: &&[Reading]| {
            other.iter().map(|it| &it.load).eq(first.iter().map(|it| &it.load))
        };
        // The best load jumps from one setting to the next, while each load by itself changes smoothly.
        let rows: Vec<Vec<Reading>> = match readings.iter().all(has_same_loads) {
            true => readings.iter().map(|readings| readings.to_vec()).collect(),
            false => {
                readings.iter().map(|readings| Vec::from_iter(as_one_load(readings))).collect()
            }
        };
        let process = |figure: &dyn Fn(&Reading) -> f64| {
            let observed =
                DMatrix::from_fn(rows.len(), rows[0].len(), |row, load| figure(&rows[row][load]));
            Process::fit(knobs, &settings, &observed)
        };
        let excesses = (0..first[0].excesses.len()).map(|at| process(&|it| it.excesses[at]));
        Some(Self {
            objective: process(&|it| it.objective)?,
            excesses: excesses.collect::<Option<_>>()?,
        })
    }

    /// For each setting and then each load.
    pub(super) fn forecast(&self, settings: &[Setting]) -> Vec<Vec<Forecast>> {
        let unlimited = |objective| Forecast { objective, chance_met: 1.0 };
        let mut forecasts: Vec<Vec<Forecast>> = (self.objective.predict(settings).into_iter())
            .map(|loads| loads.into_iter().map(unlimited).collect())
            .collect();
        for excess in &self.excesses {
            let beliefs = excess.predict(settings).into_iter().flatten();
            for (forecast, belief) in forecasts.iter_mut().flatten().zip(beliefs) {
                forecast.chance_met *= belief.chance_below(0.0);
            }
        }
        forecasts
    }

    pub(super) fn closeness(&self, one: &Setting, other: &Setting) -> f64 {
        self.objective.kernel.closeness(one, other)
    }

    /// For each knob, averaged over the settings `around` and at the load where it matters most.
    pub(super) fn effects(&self, knobs: &[Knob], around: &[Setting]) -> Vec<Effect> {
        let effect = |(index, knob): (usize, &Knob)| {
            let with_level = |setting: &Setting, level| {
                let mut setting = setting.clone();
                setting[index] = level;
                setting
            };
            let sweeps: Vec<_> = around
                .iter()
                .flat_map(|it| (0..knob.levels).map(|level| with_level(it, level)))
                .collect();
            let size = |process: &Process| {
                let beliefs = process.predict(&sweeps);
                beliefs.chunks(knob.levels).map(widest_range).sum::<f64>() / around.len() as f64
            };
            Effect {
                objective: size(&self.objective),
                excesses: self.excesses.iter().map(size).collect(),
            }
        };
        knobs.iter().enumerate().map(effect).collect()
    }
}

fn widest_range(sweep: &[Vec<Belief>]) -> f64 {
    let range = |load: usize| {
        let means = || sweep.iter().map(|loads| loads[load].mean);
        means().fold(f64::NEG_INFINITY, f64::max) - means().fold(f64::INFINITY, f64::min)
    };
    (0..sweep[0].len()).map(range).fold(0.0, f64::max)
}

/// The trial's score, with the excesses of the load that is furthest within the requirements.
fn as_one_load(readings: &[Reading]) -> Option<Reading> {
    let safest = readings.iter().min_by(|one, other| one.excess().total_cmp(&other.excess()))?;
    Some(Reading {
        objective: Reading::best(readings).unwrap_or(safest).objective,
        ..safest.clone()
    })
}
