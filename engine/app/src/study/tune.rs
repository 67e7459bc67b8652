//! Checks what `engine tune` was asked, and makes a study of it.

use super::{
    subject::{
        PreparedStudy, Probe, config_of, essence, has_script, makes_no_difference, require_one,
    },
    values,
};
use crate::{Error, Workspace};
use benchloom_api::{Role, TrialBudget};
use benchloom_core::{Plan, Request};
use benchloom_results::Metric;
use benchloom_study::{Choice, KNOWN_FIGURES, Knob, Objective, Requirement};
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

const MOST_KNOBS: usize = 16;
const MOST_VALUES: usize = 64;
/// So many combinations are tried in the search for one that can be planned.
const EXAMPLES: usize = 64;

/// What to tune.
pub struct Tuning {
    pub request: Request,
    /// Each is `KEY=VALUES`. With none, the config's `tune.vary` or the engine's bundled space is searched.
    pub vary: Vec<String>,
    pub objective: Objective,
    /// With none, the workload's SLO holds.
    pub requirements: Vec<Requirement>,
    pub budget: TrialBudget,
    pub parallel: Option<NonZeroUsize>,
    /// Where in the project the best settings go, also after a resume.
    pub out: Option<PathBuf>,
}

impl Workspace {
    pub fn prepare_tuning(&self, tuning: &Tuning) -> Result<PreparedStudy, Error> {
        tuning.out.iter().try_for_each(|out| require_writable(&self.project_dir.join(out)))?;
        let mut probe = Probe::new(self, &tuning.request)?;
        let start = probe.plan(&[]);
        let knobs = match (tuning.vary.is_empty(), &start) {
            (true, Ok(start)) => knobs(&usual_space(&probe, &config_of(start))?)?,
            (true, Err(_)) => return Err(start.err().unwrap_or_else(no_space)),
            (false, _) => knobs(&tuning.vary)?,
        };
        let example = match (find_example(&mut probe, &knobs), &start) {
            (Ok(example), _) => example,
            // The check of each knob by itself then tells which one is at fault.
            (Err(_), Ok(_)) => Vec::new(),
            (Err(error), Err(_)) => return Err(error),
        };
        let plan = probe.plan(&example)?;
        let overview = plan.overview(None);
        require_one("job", overview.jobs.iter().map(|job| &job.name).collect())?;
        require_one("cell", overview.jobs[0].cells.iter().map(|cell| &cell.name).collect())?;
        for knob in &knobs {
            check_knob(&mut probe, knob, &example)?;
        }

        let config = config_of(&plan);
        let mut requirements = tuning.requirements.clone();
        let slo = &config["workload"]["slo"];
        if requirements.is_empty() && slo.is_object() {
            requirements.push(Requirement::of_slo(slo["percentile"].as_f64()));
        }
        for metric in requirements.iter().map(|it| &it.metric).chain([tuning.objective.metric()]) {
            check_measured(metric, &plan, &config)?;
        }
        let start = start.ok().map(|plan| config_of(&plan));
        let input = json!({
            "start": start.as_ref().map(|config| json!({ "levels": levels_in(config, &knobs) })),
            "knobs": knobs,
            "objective": tuning.objective,
            "requirements": requirements,
            "budget": tuning.budget,
            "parallel": tuning.parallel,
            "out": tuning.out.as_ref().map(|out| out.to_string_lossy()),
        });
        // A pin cannot tell that these choose the server's program anew.
        let chooses_program = |knob: &Knob| {
            knob.key == "serve.program" || knob.values.iter().any(|it| it.text.starts_with('@'))
        };
        probe.into_study(Tuning::KIND, example, !knobs.iter().any(chooses_program), input)
    }
}

impl Tuning {
    pub const KIND: &str = "tune";
}

/// Hours of trials must not end in a file that cannot be written.
fn require_writable(out: &Path) -> Result<(), Error> {
    let folder = out.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(out);
    if out.is_dir() || tempfile::tempfile_in(folder).is_err() {
        let message = format!("cannot write {}", out.display());
        return Err(Error::refused(message, "give --out a file, such as presets.d/tuned.yaml"));
    }
    Ok(())
}

fn no_space() -> Error {
    Error::refused(
        "there is nothing to vary, and no search space is bundled for this engine",
        "add --vary KEY=A,B,C or --vary KEY=LOW..HIGH",
    )
}

fn usual_space(probe: &Probe, config: &Value) -> Result<Vec<String>, Error> {
    let mut vary = config["tune"]["vary"].clone();
    if let (Value::Null, Some(engine)) = (&vary, config["serve"]["engine"]["name"].as_str()) {
        let preset = probe.project().config_of(&[format!("tune-{engine}")], &[]);
        vary = preset.map_err(|_| no_space())?["tune"]["vary"].take();
    }
    if vary.is_null() {
        return Err(no_space());
    }
    serde_json::from_value(vary).map_err(|_| {
        Error::refused("`tune.vary` is no list of texts", "write each as for --vary, in quotes")
    })
}

fn knobs(arguments: &[String]) -> Result<Vec<Knob>, Error> {
    let mut knobs: Vec<Knob> = Vec::new();
    for argument in arguments {
        let (key, values) = values::parse("--vary", argument)?;
        let (levels, ordered) = values.levels();
        values::refuse_twins(key, &levels)?;
        if knobs.iter().any(|knob| knob.key == key) {
            return Err(Error::refused(format!("`{key}` is varied twice"), "join its values"));
        }
        if levels.len() > MOST_VALUES {
            let message = format!("`{key}` has over {MOST_VALUES} values");
            return Err(Error::refused(message, "give a range, as KEY=LOW..HIGH"));
        }
        knobs.push(Knob {
            key: key.to_owned(),
            values: levels.iter().map(|level| values::choice(level)).collect(),
            ordered,
        });
    }
    if knobs.len() > MOST_KNOBS {
        return Err(Error::refused(format!("over {MOST_KNOBS} keys are varied"), "vary fewer"));
    }
    if knobs.iter().all(|knob| knob.values.len() == 1) {
        return Err(Error::refused(
            "there is only one setting to try",
            "give a key two values or more",
        ));
    }
    Ok(knobs)
}

/// A value for each knob, which the plan accepts together. The error is that of the first try.
fn find_example(probe: &mut Probe, knobs: &[Knob]) -> Result<Vec<String>, Error> {
    let nth = |attempt: usize| -> Vec<_> {
        // Each knob turns at a pace of its own, so the tries spread over the space.
        let level = |place: usize| (attempt as f64 * (place as f64 + 1.618).sqrt()) as usize;
        knobs
            .iter()
            .enumerate()
            .map(|(place, knob)| knob.set(level(place) % knob.values.len()))
            .collect()
    };
    let Err(error) = probe.plan(&nth(0)) else { return Ok(nth(0)) };
    (1..EXAMPLES).map(nth).find(|sets| probe.plan(sets).is_ok()).ok_or(error)
}

/// Some of its values must be accepted, and make a difference.
fn check_knob(probe: &mut Probe, knob: &Knob, example: &[String]) -> Result<(), Error> {
    let (mut essences, mut refusals) = (Vec::new(), Vec::new());
    for level in 0..knob.values.len() {
        let mut sets = example.to_vec();
        sets.retain(|set| set.split_once('=').is_none_or(|(key, _)| key != knob.key));
        sets.push(knob.set(level));
        match probe.plan(&sets) {
            Ok(plan) => essences.push(essence(&plan, &knob.key)),
            Err(error) => refusals.push(error),
        }
    }
    match (essences.len(), HashSet::<&Vec<String>>::from_iter(&essences).len()) {
        (0, _) => Err(refusals.swap_remove(0)),
        (2.., 1) => Err(makes_no_difference(&knob.key)),
        _ => Ok(()),
    }
}

/// Refuses a figure that no trial of this plan can have.
fn check_measured(metric: &Metric, plan: &Plan, config: &Value) -> Result<(), Error> {
    let work = plan.work();
    let is_foreign = |uses: &str, role| role == Role::Benchmark && uses != "bench.native";
    let has_own_figures = has_script(plan)
        || work
            .iter()
            .any(|step| is_foreign(step.uses, step.role) || step.uses == "collect.prometheus");
    let is_given = |key: &str| work.iter().any(|step| has_key(&step.input(), key));
    let refuse = |lack: &str, hint: &str| Err(Error::refused(format!("`{metric}` {lack}"), hint));
    let name = match metric {
        _ if has_script(plan) => return Ok(()),
        Metric::GoodputPerS => "slo_met_share",
        Metric::Other(name) => name,
        _ => return Ok(()),
    };
    if name.starts_with("slo_") && !is_given("slo") {
        refuse("needs an SLO", "set workload.slo")
    } else if name.starts_with("cost_")
        && !is_given("price_per_gpu_hour")
        && !is_given("price_per_hour")
    {
        refuse("needs a price", "set telemetry.price_per_gpu_hour, or telemetry.price_per_hour")
    } else if !has_own_figures
        && !KNOWN_FIGURES.contains(&name)
        && config["workload"]["hooks"].is_null()
    {
        refuse("is not a metric of this pipeline", &format!("it has {}", KNOWN_FIGURES.join(", ")))
    } else {
        Ok(())
    }
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(map) => {
            !value[key].is_null() || map.values().any(|inner| has_key(inner, key))
        }
        Value::Array(items) => items.iter().any(|item| has_key(item, key)),
        _ => false,
    }
}

/// Where a config lies in the space, if it does.
fn levels_in(config: &Value, knobs: &[Knob]) -> Option<Vec<usize>> {
    let level = |knob: &Knob| {
        let own = knob.key.split('.').try_fold(config, |map, key| map.get(key))?;
        let is_same = |choice: &Choice| {
            choice.value == *own || own.is_number() && choice.text.parse().ok() == own.as_f64()
        };
        knob.values.iter().position(is_same)
    };
    knobs.iter().map(level).collect()
}
