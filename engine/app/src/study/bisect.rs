//! Checks what `engine bisect` was asked, and makes a study of it.

use super::{
    subject::{PreparedStudy, Probe, config_of, essence, makes_no_difference, require_one},
    values::{self, Values},
};
use crate::{Error, Workspace};
use benchloom_api::{StepError, TrialBudget};
use benchloom_core::{Plan, Request};
use benchloom_results::{Metric, compare::Policy};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashSet;

const MOST_VALUES: usize = 5000;

/// What to bisect.
pub struct Bisection {
    pub request: Request,
    /// `KEY=VALUES`, or the key alone.
    pub over: String,
    /// The text of a file with one value a line.
    pub listed: Option<String>,
    /// These go before the pipeline's own.
    pub gate: GateSettings,
    pub budget: TrialBudget,
}

/// What counts as worse, as far as it is given.
#[derive(Clone, Default, Deserialize)]
pub struct GateSettings {
    pub threshold_percent: Option<f64>,
    pub ttft_threshold_percent: Option<f64>,
    pub run_noise_percent: Option<f64>,
    pub metrics: Option<Vec<Metric>>,
}

impl Workspace {
    pub fn prepare_bisection(&self, bisection: &Bisection) -> Result<PreparedStudy, Error> {
        let (key, values) = bisection.values()?;
        self.prepare_over(bisection, key, &values)
    }

    /// Plans only the first and the last value, so it is quick however many there are.
    pub fn preview_bisection(&self, bisection: &Bisection) -> Result<PreparedStudy, Error> {
        let (key, mut values) = bisection.values()?;
        values.drain(1..values.len() - 1);
        self.prepare_over(bisection, key, &values)
    }

    fn prepare_over(
        &self,
        bisection: &Bisection,
        key: &str,
        values: &[String],
    ) -> Result<PreparedStudy, Error> {
        let mut probe = Probe::new(self, &bisection.request)?;
        let sets = |value: &str| vec![format!("{key}={value}")];
        let first = probe.plan(&sets(&values[0]))?;
        require_one("job", first.overview(None).jobs.iter().map(|job| &job.name).collect())?;
        let mut essences = HashSet::from([essence(&first, key)]);
        for value in &values[1..] {
            essences.insert(essence(&probe.plan(&sets(value))?, key));
        }
        if essences.len() == 1 {
            return Err(makes_no_difference(key));
        }
        let with_gates = Request {
            overrides: super::subject::overrides(&sets(&values[0])).collect(),
            ..bisection.request.clone()
        };
        let policy = bisection.policy(&first, self.plan(&with_gates).ok().as_ref())?;
        let input = json!({
            "key": key,
            "values": Vec::from_iter(values.iter().map(|value| values::choice(value))),
            "threshold_percent": policy.threshold_percent,
            "ttft_threshold_percent": policy.ttft_threshold_percent,
            "run_noise_percent": policy.run_noise_percent,
            "metrics": policy.metrics,
            "budget": bisection.budget,
        });
        // The software is what usually varies, and a pin would hide its changes.
        probe.into_study(Bisection::KIND, sets(&values[0]), false, input)
    }
}

impl Bisection {
    pub const KIND: &str = "bisect";

    fn values(&self) -> Result<(&str, Vec<String>), Error> {
        let (key, values): (_, Vec<_>) = match &self.listed {
            Some(_) if self.over.contains('=') => {
                let message = "there are values both in --over and in --values";
                return Err(Error::refused(message, "give --over only the key"));
            }
            Some(text) => {
                let lines = text.lines().map(str::trim);
                let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
                (self.over.as_str(), lines.map(str::to_owned).collect())
            }
            None => match values::parse("--over", &self.over)? {
                (key, Values::Listed(values)) => (key, values),
                (key, Values::Whole(first, last)) => {
                    (key, (first..=last).take(MOST_VALUES + 1).map(|it| it.to_string()).collect())
                }
                (_, Values::Real(..)) => {
                    let message = "a bisection takes a range only of whole numbers";
                    return Err(Error::refused(message, "list the values"));
                }
            },
        };
        if !(2..=MOST_VALUES).contains(&values.len()) {
            let amount = if values.len() < 2 { "fewer" } else { "more" };
            return Err(Error::refused(
                format!(
                    "a bisection takes from 2 to {MOST_VALUES} values, and `{key}` has {amount}"
                ),
                "list them oldest first, from one that was good to one that is bad",
            ));
        }
        values::refuse_twins(key, &values)?;
        Ok((key, values))
    }

    /// The flags, then the pipeline's gate, then the config's `regression`, which holds while the gate is off.
    fn policy(&self, trial: &Plan, with_gates: Option<&Plan>) -> Result<Policy, Error> {
        let work = with_gates.map(Plan::work).unwrap_or_default();
        let gate = work.iter().find(|step| step.uses == "check.regression");
        let gate = gate.map_or(Value::Null, |step| step.input());
        let config = config_of(trial);
        let mut layers = vec![self.gate.clone()];
        for settings in [&gate, &gate["regression"], &config["regression"]] {
            if settings.is_object() {
                let unreadable = |error| StepError::new(format!("in `regression`: {error}"));
                layers.push(
                    GateSettings::deserialize(settings)
                        .map_err(unreadable)
                        .map_err(Error::Refused)?,
                );
            }
        }
        let usual = Policy::default();
        let first = |of: fn(&GateSettings) -> Option<f64>| layers.iter().find_map(of);
        let metrics =
            layers.iter().find_map(|it| it.metrics.clone().filter(|list| !list.is_empty()));
        let policy = Policy {
            threshold_percent: first(|it| it.threshold_percent).unwrap_or(usual.threshold_percent),
            ttft_threshold_percent: first(|it| it.ttft_threshold_percent)
                .unwrap_or(usual.ttft_threshold_percent),
            run_noise_percent: first(|it| it.run_noise_percent),
            metrics: metrics.unwrap_or(usual.metrics),
            ..usual
        };
        policy.check().map_err(|why| Error::Refused(StepError::new(why)))?;
        Ok(policy)
    }
}
