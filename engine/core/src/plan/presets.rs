//! Checks on presets that no pipeline need name.

use super::{
    Draft, Override, Request,
    draft::Set,
    expand::{Combination, JobDraft},
    unread::read_roots,
};
use crate::{
    Problem, Problems, Project,
    project::{Layer, is_users},
    tree::Origin,
};
use benchloom_api::Registry;
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

const MODEL: &str = "model";
const WORKLOAD: &str = "workload";

impl Project {
    /// Checks the keys and values of the project's own presets, each with those of `pipelines` that
    /// read the most of it. A preset may be incomplete, and need suit only one of them.
    pub fn check_preset_values(&self, pipelines: &[String], registry: &Registry) -> Problems {
        // As overrides, since a pipeline's own axes would hide a preset's values.
        let draft = |pipeline: &str, presets: Vec<String>| {
            let overrides = presets.into_iter().map(Override::Preset).collect();
            let request = Request { pipeline: pipeline.into(), overrides, ..Request::default() };
            Draft::new(self, &request, registry)
        };
        let readers = Vec::from_iter(pipelines.iter().filter_map(|pipeline| {
            let draft = draft(pipeline, Vec::new()).ok()?;
            let roots = read_roots(&draft).into_iter().map(str::to_owned);
            Some((pipeline, HashSet::<String>::from_iter(roots)))
        }));
        let own = HashSet::<String>::from_iter(
            self.presets().into_iter().filter(|it| !it.bundled).map(|it| it.name),
        );
        let mut problems = Problems::default();
        for (name, layer) in self.preset_layers().into_iter().filter(|it| own.contains(&it.0)) {
            let share = |roots: &HashSet<String>| {
                layer.sets.iter().filter(|(path, _)| roots.contains(&path[0])).count()
            };
            let most = readers.iter().map(|(_, roots)| share(roots)).max().filter(|it| *it > 0);
            let mut complaint = None;
            for (pipeline, _) in readers.iter().filter(|(_, roots)| Some(share(roots)) == most) {
                let planned = draft(pipeline, vec![name.clone()]).and_then(|draft| draft.plan());
                let malformed = planned.err().unwrap_or_default().only_malformed();
                if malformed.is_empty() {
                    complaint = None;
                    break;
                }
                complaint.get_or_insert(malformed);
            }
            problems.add(complaint.unwrap_or_default());
        }
        problems
    }
}

/// It names a workload and says what to send, so it is more than an adjustment to another.
fn is_whole(layers: &[Arc<Layer>]) -> bool {
    let sets = |key: &str| last_value(layers, [WORKLOAD, key]).is_some();
    sets("name") && (sets("prompt_tokens") || sets("data"))
}

fn last_value<'a>(
    layers: impl IntoIterator<Item = &'a Arc<Layer>>,
    path: [&str; 2],
) -> Option<Value> {
    let path = path.map(str::to_owned);
    Some(layers.into_iter().filter_map(|layer| layer.value_at(&path)).last()?.to_json())
}

/// The pipeline's own axes lie above the command line's presets, so a model or a workload that is
/// named there might be measured in no cell. `jobs` are all of them, whatever `--job` and `--cell` choose.
pub(super) fn refuse_unmeasured(
    named: &[(&str, Vec<Arc<Layer>>)],
    jobs: &[JobDraft],
    sets: &[Set],
    request: &Request,
) -> Result<(), Problem> {
    for (name, layers) in named {
        for path in [[MODEL, "id"], [WORKLOAD, "name"]] {
            let [kind, _] = path;
            let Some(own) = last_value(layers, path) else { continue };
            let is_set = last_value(sets.iter().map(|set| &set.layer), path).is_some();
            if is_set || kind == WORKLOAD && !is_whole(layers) {
                continue;
            }
            let is_replaced = |job: &JobDraft, cell: &Combination| {
                let above = job.layers.iter().chain(cell.layers()).chain(&job.overrides);
                last_value(above, path).is_some_and(|value| value != own)
            };
            let Some(first) = jobs.first() else { continue };
            if !jobs.iter().all(|job| job.cells.iter().all(|cell| is_replaced(job, cell))) {
                continue;
            }
            let mut choices = first.cells.iter().chain([&first.axes]).flat_map(|it| &it.0);
            let by = choices.find(|choice| last_value(&choice.layers, path).is_some());
            let is_typed =
                |axis: &str| request.axes.iter().any(|it| it.split('=').next() == Some(axis));
            let hint = match by {
                Some(choice) if is_typed(&choice.axis) => continue,
                Some(choice) if choice.key.is_some() => {
                    format!(
                        "to measure it, add `-m {}={}`",
                        choice.axis,
                        own.as_str().unwrap_or(name)
                    )
                }
                Some(choice) if first.overrides.is_empty() || kind == WORKLOAD => {
                    format!("to measure it in their place, write `-m {}={name}`", choice.axis)
                }
                _ => "choose among them with --job, or name it to the pipeline `benchmark`"
                    .to_owned(),
            };
            let pipeline = &request.pipeline;
            let message = format!(
                "`{name}` would not be measured, since `{pipeline}` chooses its own {kind}s"
            );
            return Err(Problem::at(Some(&Origin::argument("", name)), message).hint(hint));
        }
    }
    Ok(())
}

/// A bundled model is never meant as an adjustment, and would inherit an earlier model's settings.
pub(super) fn refuse_merged_models(named: &[(&str, Vec<Arc<Layer>>)]) -> Result<(), Problem> {
    let path = [MODEL, "id"].map(str::to_owned);
    let models =
        named.iter().filter_map(|(name, layers)| Some((*name, layers.last()?.value_at(&path)?)));
    for [(first, earlier), (second, later)] in Vec::from_iter(models).array_windows() {
        if later.origin().is_some_and(|origin| !is_users(origin))
            && earlier.to_json() != later.to_json()
        {
            let message =
                format!("`{first}` and `{second}` are both models, and would merge into one");
            return Err(Problem::at(Some(&Origin::argument("", second)), message)
                .hint(format!("to measure each, write `-m model={first},{second}`")));
        }
    }
    Ok(())
}

/// Two whole workloads would merge into one that is neither. `named` are the command line's presets.
pub(super) fn refuse_merged_workloads(named: &[(&str, Vec<Arc<Layer>>)]) -> Result<(), Problem> {
    let whole = Vec::from_iter(named.iter().filter(|(_, layers)| is_whole(layers)));
    for pair in whole.windows(2) {
        let ((first, earlier), (second, later)) = (pair[0], pair[1]);
        let builds_on_it =
            earlier.last().is_some_and(|own| later.iter().any(|it| it.name == own.name));
        let mut unsets = later.iter().flat_map(|layer| &layer.unsets);
        let replaces_it = unsets.any(|(path, _)| path[0] == WORKLOAD)
            || later.iter().any(|it| it.saved.is_some());
        if !builds_on_it && !replaces_it {
            let message =
                format!("`{first}` and `{second}` are both workloads, and would merge into one");
            return Err(Problem::at(Some(&Origin::argument("", second)), message)
                .hint(format!("to measure each, write `-m workload={first},{second}`")));
        }
    }
    Ok(())
}
