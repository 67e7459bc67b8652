//! Earlier results, found by their version.

use super::{
    artifacts::Store,
    experiment::{Experiment, Run},
    record::{self, CELL_TAG, CONFIG_TAG, MARK_TAG, RUN_TAG, VERSION_TAG},
    settings::Settings,
};
use crate::upload::files::CONFIG_FILE;
use benchloom_api::{Context, OrFail, StepError};
use benchloom_history::{Summary, parse_result};
use benchloom_results::BenchResult;
use serde_json::Value;
use std::collections::HashSet;

/// With the cell's name, these tell apart the measurements that carry one version.
const IDENTITY_TAGS: [&str; 16] = [
    "model",
    "workload",
    "tool",
    "precision",
    "tensor_parallel",
    "pipeline_parallel",
    "data_parallel",
    "replicas",
    "nodes_per_replica",
    "prefill_replicas",
    "prefill_nodes_per_replica",
    "prefill_tensor_parallel",
    "prefill_pipeline_parallel",
    "prefill_data_parallel",
    "accelerator",
    "simulated",
];

/// The newest finished result of each cell that was published as `version`.
///
/// An experiment holds many campaigns. So given `current`, only runs that share a cell with it
/// count, and never `current` itself.
pub(crate) async fn results_of_version(
    settings: &Settings,
    version: &str,
    current: Option<&Summary>,
    cx: &Context,
) -> Result<Summary, StepError> {
    let none = || {
        let of_cells = if current.is_some() { " of these cells" } else { "" };
        StepError::new(format!("MLflow has no finished result{of_cells} with version `{version}`"))
            .hint("check mlflow.experiment, and the tag `version` of the earlier runs")
    };
    let experiment = Experiment::find(settings, cx).await?.ok_or_else(none)?;
    let mut runs = runs_of_version(&experiment, version).await?;
    if let Some(current) = current {
        keep_related(&mut runs, current, settings, cx.step().job.is_none());
    }
    let mut seen = HashSet::new();
    let newest: Vec<&Run> = runs
        .iter()
        .filter(|run| seen.insert((run.tag(CELL_TAG), identity(run, &IDENTITY_TAGS))))
        .collect();
    if newest.is_empty() {
        return Err(none());
    }

    let mut results = Vec::new();
    let mut configs = Vec::new();
    for run in &newest {
        let store = Store::of(run, &experiment.client, settings).await?;
        results.push(parse_result(&store.get(BenchResult::FILE).await?, &experiment.link(run))?);
        // A result from outside a cell has no config.
        configs.push(match run.tag(CONFIG_TAG) {
            Some(_) => serde_json::from_slice(&store.get(CONFIG_FILE).await?)
                .or_fail(format_args!("cannot read the config of {}", experiment.link(run)))?,
            None => Value::Null,
        });
    }
    let mut summary = Summary::of_results(format!("mlflow:{version}"), results);
    for ((cell, run), mut config) in summary.cells.iter_mut().zip(newest).zip(configs) {
        if let Some(config) = config.as_object_mut() {
            config.shift_remove("__saved");
        }
        cell.name = run.tag(CELL_TAG).unwrap_or_default().to_owned();
        cell.config = config.into();
    }
    Ok(summary)
}

/// Whether any finished result was published as `version`.
pub(crate) async fn has_version(
    settings: &Settings,
    version: &str,
    cx: &Context,
) -> Result<bool, StepError> {
    match Experiment::find(settings, cx).await? {
        Some(experiment) => Ok(!runs_of_version(&experiment, version).await?.is_empty()),
        None => Ok(false),
    }
}

async fn runs_of_version(experiment: &Experiment, version: &str) -> Result<Vec<Run>, StepError> {
    let mut filter = String::from("attributes.status = 'FINISHED'");
    if version.chars().all(|char| char.is_ascii_alphanumeric() || "._-+ /:".contains(char)) {
        filter += &format!(" AND tags.{VERSION_TAG} = '{version}'");
    }
    let mut runs = experiment.search(&filter).await?;
    runs.retain(|run| run.tag(VERSION_TAG) == Some(version) && run.tag(CELL_TAG).is_some());
    Ok(runs)
}

fn identity<'a>(run: &'a Run, keys: &[&str]) -> Vec<Option<&'a str>> {
    keys.iter().map(|key| run.tag(key)).collect()
}

/// Which run of a pipeline it is part of.
fn campaign(run: &Run) -> Option<&str> {
    run.tag(MARK_TAG).or(run.tag(RUN_TAG))
}

/// Keeps the counterparts of `current`'s cells and, if `whole_campaigns`, the cells that were measured with those.
fn keep_related(
    runs: &mut Vec<Run>,
    current: &Summary,
    settings: &Settings,
    whole_campaigns: bool,
) {
    let own_mark = current.run.as_ref().map(|run| run.info.mark());
    runs.retain(|run| match run.tag(MARK_TAG) {
        Some(mark) => Some(mark) != own_mark,
        None => run.tag(RUN_TAG) != Some(&current.name),
    });
    let own_tags: Vec<_> = current.cells.iter().map(|cell| record::tags(cell, settings)).collect();
    let counterparts = |keys: &[&str]| -> Vec<bool> {
        let mut own = HashSet::new();
        for tags in &own_tags {
            own.insert(Vec::from_iter(keys.iter().map(|key| tags.get(*key).map(String::as_str))));
        }
        runs.iter().map(|run| own.contains(&identity(run, keys))).collect()
    };
    let mut is_kept = counterparts(&IDENTITY_TAGS);
    // Other hardware counts only if there is nothing else, and is then reported as a mismatch.
    if !is_kept.contains(&true) {
        is_kept = counterparts(&["model", "workload"]);
    }
    if whole_campaigns {
        let related = runs.iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept);
        let related: HashSet<_> = related.map(|(run, _)| campaign(run)).collect();
        is_kept = runs.iter().map(|run| related.contains(&campaign(run))).collect();
    }
    let mut is_kept = is_kept.into_iter();
    runs.retain(|_| is_kept.next() == Some(true));
}
