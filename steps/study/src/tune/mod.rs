//! `study.tune`

mod answer;
mod goal;
mod launch;
mod scores;
mod winner;

pub use goal::{KNOWN_FIGURES, Objective, Requirement, parse_metric};

use crate::{
    Choice,
    course::{Course, Ended, Output, compute},
};
use answer::Assessment;
use benchloom_api::{
    Context, InputError, OrFail, PlanContext, Requirements, Role, Step, StepError, TrialBudget,
    TrialSubject, write_atomically,
};
use benchloom_history::study::BestSettings;
use benchloom_results::Metric;
use benchloom_search::tune::{self as search, Purpose, Setting};
use launch::Launcher;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};

const USUAL_TRIALS: usize = 30;
const START_LABEL: &str = "the starting settings";
const REPEAT_LABEL: &str = "again ";

pub(crate) struct StudyTune;

/// Searches settings for the best figure within requirements. `engine tune` writes this step.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The job and cell to measure.
    subject: TrialSubject,
    /// The keys to vary.
    knobs: Vec<Knob>,
    /// Absent if the starting settings cannot be planned.
    start: Option<Start>,
    /// The metric to `maximize` or `minimize`.
    objective: Objective,
    /// What a load must meet to count.
    requirements: Vec<Requirement>,
    /// Where it stops with its best answer so far.
    #[serde(default)]
    budget: TrialBudget,
    /// The most trials in flight.
    parallel: Option<usize>,
    /// A file of the project that also gets the best settings, as a preset.
    out: Option<PathBuf>,
}

/// A key, and the values to try.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "VariedKey")]
pub struct Knob {
    /// A config key.
    pub key: String,
    /// Its values.
    pub values: Vec<Choice>,
    /// They rise, so neighbours behave alike.
    pub ordered: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "StartingSettings")]
struct Start {
    /// The position of each key's starting value among those to try, if all have one.
    levels: Option<Setting>,
}

impl Knob {
    /// As `--set` takes it.
    pub fn set(&self, level: usize) -> String {
        format!("{}={}", self.key, self.values[level].text)
    }
}

impl Input {
    fn metrics(&self) -> impl Iterator<Item = &Metric> {
        [self.objective.metric()].into_iter().chain(self.requirements.iter().map(|it| &it.metric))
    }

    /// The label and the `KEY=VALUE` settings of a trial, from which [`Self::recognise`] knows it again.
    fn describe(&self, purpose: Purpose, setting: &Setting) -> (String, Vec<String>) {
        let sets: Vec<_> =
            self.knobs.iter().zip(setting).map(|(knob, level)| knob.set(*level)).collect();
        match purpose {
            Purpose::Start => (START_LABEL.into(), Vec::new()),
            Purpose::Search => (sets.join(" "), sets),
            Purpose::Repeat => (format!("{REPEAT_LABEL}{}", sets.join(" ")), sets),
        }
    }

    /// Without its readings.
    fn recognise(&self, trial: &benchloom_api::Trial) -> search::Trial {
        let request = &trial.request;
        let level =
            |(knob, set): (&Knob, &String)| (0..knob.values.len()).find(|it| knob.set(*it) == *set);
        let own = self.knobs.iter().zip(&request.sets).map(level).collect();
        let (purpose, setting) = match request.label.as_str() {
            START_LABEL => {
                (Purpose::Start, self.start.as_ref().and_then(|start| start.levels.clone()))
            }
            label if label.starts_with(REPEAT_LABEL) => (Purpose::Repeat, own),
            _ => (Purpose::Search, own),
        };
        search::Trial { purpose, setting, readings: Vec::new() }
    }

    async fn assess(&self, ended: &[Ended]) -> Result<Assessment, StepError> {
        let scored = scores::score(self, ended)?;
        let knob =
            |knob: &Knob| search::Knob { levels: knob.values.len(), is_ordered: knob.ordered };
        let knobs = self.knobs.iter().map(knob).collect();
        let trials =
            scored.iter().filter(|it| !it.is_in_outage).map(|it| it.trial.clone()).collect();
        let has_start = self.start.is_some();
        compute(move || {
            let tuning = search::Tuning::new(knobs, trials, has_start);
            Assessment { scored, effects: tuning.effects(), tuning: Arc::new(tuning) }
        })
        .await
    }
}

impl Step for StudyTune {
    const NAME: &'static str = "study.tune";
    const ROLE: Role = Role::Gate;
    type Input = Input;
    type Output = Output;

    fn plan(input: &Input, _plan: &PlanContext) -> Result<Requirements, InputError> {
        if input.knobs.is_empty() || input.knobs.iter().any(|knob| knob.values.is_empty()) {
            return Err(InputError::new("knobs", "a tuning needs keys, and values for each"));
        }
        Ok(Requirements::default())
    }

    async fn run(input: Input, cx: &Context) -> Result<Output, StepError> {
        let mut course =
            Course::open(cx, input.subject.clone(), input.budget, USUAL_TRIALS).await?;
        let mut launcher = Launcher::new(&input);
        loop {
            let assessment = input.assess(&course.ended).await?;
            if let Some(outage) = course.outage() {
                course.record(&assessment.findings(&input, &course, launcher.notes()))?;
                return Err(outage);
            }
            launcher.fill(&mut course, &assessment.tuning).await?;
            let findings = assessment.findings(&input, &course, launcher.notes());
            if course.running().len() > 0 {
                course.record(&findings)?;
                course.wait().await?;
                continue;
            }
            if let Some(winner) = assessment.winner(&input) {
                let own = cx.run().dir.join(BestSettings::PRESET_FILE);
                let preset = answer::preset(&input, &winner.setting, &cx.run().id);
                let out = input.out.as_ref().map(|out| cx.run().project_dir.join(out));
                for path in [own].into_iter().chain(out) {
                    write_atomically(&path, preset.as_bytes())
                        .or_fail(format_args!("cannot write {}", path.display()))?;
                }
            }
            return course.conclude(findings);
        }
    }
}
