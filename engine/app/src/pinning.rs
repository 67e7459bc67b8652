//! Plans a stored run again, with the very software that it measured.

use crate::{Error, REGISTRY, bundled::bundled};
use benchloom_api::{CellConfig, RunRecord, UNNAMED};
use benchloom_core::{Draft, FrozenProject, Override, Plan, Project, Request};
use benchloom_history::{Cell, Summary};
use indexmap::IndexSet;
use serde_json::{Value, json};
use std::{collections::HashMap, path::Path};

const PIN_KEY: &str = "serve.pin.";

/// A part of the software under test.
struct Part {
    name: &'static str,
    /// Those that name it by its content. A pin's key is `serve.pin.LABEL`.
    labels: [&'static str; 2],
    /// The places in a config that choose it.
    chosen_by: [&'static str; 3],
}

const PARTS: [Part; 2] = [
    Part {
        name: "the server's software",
        labels: ["image_digest", "program_digest"],
        chosen_by: ["/serve/image", "/serve/engine", "/serve/accelerator"],
    },
    Part {
        name: "the weights",
        labels: ["model_commit", "weights_digest"],
        chosen_by: ["/model/id", "/model/revision", "/model/path"],
    },
];

pub(crate) struct PinnedPlan {
    pub(crate) plan: Plan,
    /// A sentence for each thing that is known not to be what the stored run had.
    pub(crate) changed: Vec<String>,
    /// A sentence for each thing that nothing holds to what the stored run had.
    pub(crate) unpinned: Vec<String>,
}

#[derive(Clone)]
struct Pin {
    job: String,
    label: &'static str,
    value: String,
}

/// The copy of its project that a run keeps.
pub(crate) fn frozen_project(run: &RunRecord) -> Result<FrozenProject, Error> {
    FrozenProject::read(&run.info.dir).map_err(Error::Refused)?.ok_or_else(|| {
        let arguments = benchloom_core::Run::arguments(&run.info.dir).unwrap_or_default();
        let command = [vec![run.info.pipeline.clone()], arguments].concat().join(" ");
        Error::refused(
            format!(
                "run {} kept no copy of its project, since an earlier release made it",
                run.info.id
            ),
            format!("measure it from the files as they are now, with `engine run {command}`"),
        )
    })
}

/// Plans `request` in a restored project, with each job pinned to what it had in `original`.
pub(crate) fn plan_pinned(
    project_dir: &Path,
    mut request: Request,
    original: &Summary,
) -> Result<PinnedPlan, Error> {
    // The pins of an earlier repetition would hide whether these ones hold.
    request
        .overrides
        .retain(|given| !matches!(given, Override::JobSet { set, .. } if set.starts_with(PIN_KEY)));
    let project = Project::open(project_dir, bundled())?;
    let plan_with = |request: &Request, pins: &[Pin]| {
        let mut request = request.clone();
        request.overrides.extend(pins.iter().map(Pin::to_override));
        Draft::new(&project, &request, &REGISTRY)?.plan()
    };
    let free = plan_with(&Request { will_run: false, ..request.clone() }, &[])?;
    let mut unpinned = IndexSet::new();
    let mut pins = choose_pins(&free, original, &mut unpinned);

    request.will_run = true;
    let mut changed = Vec::new();
    let plan = match plan_with(&request, &pins) {
        Ok(plan) => plan,
        Err(problems) if !problems.to_string().contains(PIN_KEY) => return Err(problems.into()),
        Err(_) => {
            pins.retain(|pin| {
                let alone =
                    Request { jobs: vec![glob::Pattern::escape(&pin.job)], ..request.clone() };
                let problems = plan_with(&alone, std::slice::from_ref(pin)).err();
                let refusal = problems
                    .into_iter()
                    .flatten()
                    .find(|problem| problem.to_string().contains(PIN_KEY));
                changed
                    .extend(refusal.as_ref().map(|problem| about(&pin.job, &problem.to_string())));
                refusal.is_none()
            });
            plan_with(&request, &pins)?
        }
    };
    for pin in pins.iter().filter(|pin| !plan.has_in_an_input(&pin.value)) {
        let text =
            format!("{} cannot be pinned, since no step takes the config's `serve`", pin.label);
        unpinned.insert(about(&pin.job, &text));
    }
    Ok(PinnedPlan { plan, changed, unpinned: Vec::from_iter(unpinned) })
}

fn choose_pins(plan: &Plan, original: &Summary, unpinned: &mut IndexSet<String>) -> Vec<Pin> {
    let mut configs = HashMap::new();
    for CellConfig { job, config, .. } in plan.configs() {
        configs.entry(job).or_insert(config);
    }
    let mut measured = HashMap::new();
    for cell in original.cells.iter().filter(|cell| cell.result.is_some()) {
        measured.entry(cell.job.as_deref().unwrap_or(UNNAMED)).or_insert(cell);
    }
    let mut pins = Vec::new();
    for job in plan.overview(None).jobs {
        let name = job.name.as_str();
        let Some((cell, config)) = measured.get(name).zip(configs.get(name)) else {
            unpinned.insert(about(name, "the run measured nothing, so its software is not known"));
            continue;
        };
        let has_digest =
            PARTS.iter().flat_map(|part| part.labels).any(|label| cell.label(label).is_some());
        if job.deployments == 0 && !has_digest {
            unpinned.insert(about(name, "the run did not start the server that it measured"));
            continue;
        }
        for part in &PARTS {
            let known = part.labels.iter().filter_map(|label| Some((*label, cell.label(label)?)));
            let known: Vec<_> = known
                .map(|(label, value)| Pin { job: name.into(), label, value: value.into() })
                .collect();
            if part.is_replaced(cell, config) {
                unpinned
                    .insert(about(name, &format!("the new settings choose {} anew", part.name)));
            } else if known.is_empty() && !cell.is_simulated() {
                unpinned.insert(about(name, &format!("the run has no digest of {}", part.name)));
            } else {
                pins.extend(known);
            }
        }
    }
    pins
}

impl Part {
    fn is_replaced(&self, old: &Cell, config: &Value) -> bool {
        self.chosen_by.iter().any(|place| old.config.pointer(place) != config.pointer(place))
    }
}

impl Pin {
    fn to_override(&self) -> Override {
        // In quotes, a digest of digits alone stays text.
        let set = format!("{PIN_KEY}{}={}", self.label, json!(self.value));
        Override::JobSet { job: self.job.clone(), set }
    }
}

fn about(job: &str, text: &str) -> String {
    if job == UNNAMED { text.to_owned() } else { format!("{job}: {text}") }
}
