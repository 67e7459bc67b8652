//! The studies that a request may start over a pipeline.

use super::{AllowedKeys, axis_argument, check_axis};
use crate::refusal::Refusal;
use benchloom_api::TrialBudget;
use benchloom_app::{
    Workspace,
    study::{Bisection, GateSettings, Tuning},
};
use benchloom_core::{Project, Request};
use benchloom_study::{Objective, parse_metric};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Bisect,
    Tune,
}

/// Makes it a study, as `engine bisect` or `engine tune` would. Its keys need the same leave as those of `set`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Study {
    pub(crate) kind: Kind,
    /// For `bisect`, one key with its values in order. For `tune`, each key with its values, or
    /// with one range such as `"64..512"`.
    #[serde(default)]
    pub(crate) values: IndexMap<String, Vec<Value>>,
    pub(crate) maximize: Option<String>,
    pub(crate) minimize: Option<String>,
    /// Each such as `tpot_ms.p99<=50`.
    #[serde(default)]
    pub(crate) require: Vec<String>,
    /// The most trials.
    pub(crate) trials: Option<u32>,
    /// The most GPU-hours.
    pub(crate) gpu_hours: Option<f64>,
}

impl Study {
    pub(super) fn check(&self, project: &Project, keys: &AllowedKeys) -> Result<(), Refusal> {
        for (key, values) in &self.values {
            check_axis(project, keys, key, values).map_err(|it| it.field("study.values"))?;
        }
        if self.kind == Kind::Bisect && self.values.len() != 1 {
            return Err(Refusal::bad_request("a bisection goes over the values of one key")
                .hint("write it as serve.image=a,b,c")
                .field("study.values"));
        }
        Ok(())
    }

    /// One of its trials, once the study has passed the checks that the command makes.
    pub(super) fn example_trial(
        &self,
        workspace: &Workspace,
        request: Request,
    ) -> Result<Request, Refusal> {
        let values = self.values.iter().map(|(key, values)| axis_argument(key, values));
        let budget = TrialBudget { trials: self.trials, gpu_hours: self.gpu_hours };
        let prepared = match self.kind {
            Kind::Bisect => workspace.preview_bisection(&Bisection {
                request,
                over: values.collect(),
                listed: None,
                gate: GateSettings::default(),
                budget,
            }),
            Kind::Tune => {
                let unreadable = |why| Refusal::bad_request(why).field("study.require");
                let requirements =
                    self.require.iter().map(|limit| limit.parse().map_err(unreadable));
                workspace.prepare_tuning(&Tuning {
                    request,
                    vary: values.collect(),
                    objective: self.objective()?,
                    requirements: requirements.collect::<Result<_, _>>()?,
                    budget,
                    parallel: None,
                    out: None,
                })
            }
        };
        let mut refusal = match prepared {
            Ok(prepared) => return Ok(prepared.example),
            Err(error) => Refusal::from(error),
        };
        // A trial gets its value as a `--set` or an axis.
        for field in refusal.errors.iter_mut().filter_map(|reason| reason.field.as_mut()) {
            if field.split_once('.').is_some_and(|(_, key)| self.values.contains_key(key)) {
                *field = "study.values".into();
            }
        }
        Err(refusal)
    }

    fn objective(&self) -> Result<Objective, Refusal> {
        let metric = |name| {
            parse_metric(name).map_err(|why| Refusal::bad_request(why).field("study.metric"))
        };
        Ok(match (&self.maximize, &self.minimize) {
            (Some(name), _) => Objective::Maximize(metric(name)?),
            (_, Some(name)) => Objective::Minimize(metric(name)?),
            _ => Objective::default(),
        })
    }

    pub(super) fn verb(&self) -> &'static str {
        match self.kind {
            Kind::Bisect => "bisect",
            Kind::Tune => "tune",
        }
    }

    pub(super) fn flags(&self) -> Vec<String> {
        let flag = if self.kind == Kind::Bisect { "over" } else { "vary" };
        let mut flags = Vec::new();
        for (key, values) in &self.values {
            flags.push(format!("--{flag}={}", axis_argument(key, values)));
        }
        flags.extend(self.maximize.iter().map(|metric| format!("--maximize={metric}")));
        flags.extend(self.minimize.iter().map(|metric| format!("--minimize={metric}")));
        flags.extend(self.require.iter().map(|limit| format!("--require={limit}")));
        flags.extend(self.trials.map(|trials| format!("--trials={trials}")));
        flags.extend(self.gpu_hours.map(|hours| format!("--gpu-hours={hours}")));
        flags
    }
}
