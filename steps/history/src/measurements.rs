//! Groups a run's steps into measurements, and gives each its status.

use crate::{
    Cause, Cell, Status, artifact,
    cell::{fingerprint, result_id, shortfall},
    diagnosis::{Diagnosis, quote},
    digest, log_of, read_result, result_file,
};
use benchloom_api::{
    CellConfig, Role, RunRecord, RunState, Scope, StepError, StepRecord, StepState, UNNAMED,
};
use benchloom_results::BenchResult;
use indexmap::IndexMap;
use serde_json::Value;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// A job's name and a cell's.
type Place<'a> = (Option<&'a str>, Option<&'a str>);

/// The step that measures, and the best result made from it so far.
struct Measurement {
    /// A position among the run's steps.
    source: usize,
    result: Option<BenchResult>,
    /// Why a step that succeeded has no result.
    unreadable: Option<StepError>,
}

pub(crate) fn read(
    run: &RunRecord,
    configs: Vec<CellConfig>,
    warnings: &mut Vec<String>,
) -> Vec<Cell> {
    let configs =
        Vec::from_iter(configs.into_iter().map(|it| (it.job, it.cell, Arc::new(it.config))));
    let configs = configs_by_place(&configs);
    let mut places: IndexMap<Place, Vec<usize>> = IndexMap::new();
    for (position, step) in run.steps.iter().enumerate() {
        if !step.role.is_consumer() {
            places.entry((step.job.as_deref(), step.cell.as_deref())).or_default().push(position);
        }
    }
    let mut found: Vec<_> = places.values().map(|own| measurements(run, own)).collect();
    add_missing(run, &places, &mut found);

    let mut diagnosis = Diagnosis::new(&run.info.dir);
    let mut cells = Vec::new();
    for ((&place, own), mut measurements) in places.iter().zip(found) {
        // Benchmarks that an `if` chose between are one measurement.
        let is_chosen = |it: &Measurement| run.steps[it.source].state != StepState::Skipped;
        if measurements.iter().any(is_chosen) {
            measurements.retain(is_chosen);
        }
        let wider = [(place.0, None), (None, None)].into_iter().filter(|wider| *wider != place);
        let wider = wider.filter_map(|wider| places.get(&wider)).flatten();
        let positions: Vec<_> = own.iter().chain(wider).copied().collect();
        let steps: Vec<_> = positions.iter().map(|position| &run.steps[*position]).collect();
        let config = configs.get(&place).cloned().unwrap_or_default();
        let is_one_of_several = measurements.len() > 1;
        for measurement in measurements {
            let status = status(run, &measurement, &steps, &config, &mut diagnosis);
            let name = name(&run.steps[measurement.source], is_one_of_several);
            let mut cell =
                Cell { status, config: config.clone(), ..cell(run, measurement, &positions) };
            if name.is_none() {
                cell.caption = cell.model_and_workload();
            }
            cell.name = name.unwrap_or_else(|| run.info.pipeline.clone());
            cells.push(cell);
        }
    }
    warnings.append(&mut diagnosis.warnings);
    cells
}

/// A job or a run has the config of its first cell.
fn configs_by_place(configs: &[(String, String, Arc<Value>)]) -> HashMap<Place<'_>, Arc<Value>> {
    let mut by_place = HashMap::new();
    for (job, cell, config) in configs {
        let job = Some(job.as_str());
        for place in [(job, Some(cell.as_str())), (job, None), (None, None)] {
            by_place.entry(place).or_insert_with(|| config.clone());
        }
    }
    by_place
}

fn cell(run: &RunRecord, measurement: Measurement, positions: &[usize]) -> Cell {
    let source = &run.steps[measurement.source];
    let mut steps = positions.to_vec();
    steps.retain(|step| run.steps[*step].scope != Scope::Run || run.steps[*step].job == source.job);
    let result = measurement.result.as_ref();
    let mut fingerprint = result.map(fingerprint);
    let mut measured_at = result.and_then(|result| Some(result.points.first()?.started_at));
    // A script may print the same result every time, so only its step tells one from the next.
    if source.role != Role::Benchmark {
        fingerprint = fingerprint.map(|figures| digest(&(figures, source.started_at)));
        measured_at = measured_at.and(source.started_at);
    }
    Cell {
        id: id(run, source, result),
        fingerprint,
        measured_at,
        reused_from: source.reused_from.clone(),
        measured_by: Some(source.reused_from.clone().unwrap_or_else(|| run.info.id.clone())),
        run_dir: Some(run.info.dir.clone()),
        job: source.job.clone(),
        cell: source.cell.clone(),
        matrix: source.matrix.clone(),
        is_cut_short: source.state != StepState::Succeeded,
        result: measurement.result,
        source: Some(measurement.source),
        step_dirs: steps.iter().map(|step| run.info.dir.join(&run.steps[*step].dir)).collect(),
        steps,
        ..Cell::default()
    }
}

/// What a benchmark calls its result, which is also known of one that has none yet.
fn id(run: &RunRecord, source: &StepRecord, result: Option<&BenchResult>) -> String {
    let own = result.filter(|_| source.role == Role::Benchmark).and_then(|it| it.id.clone());
    own.unwrap_or_else(|| {
        let Some(earlier) = &source.reused_from else {
            return format!("{}/{}", run.info.mark(), source.id);
        };
        let header = RunRecord::read_header(&run.info.dir.with_file_name(earlier));
        format!("{}/{}", header.as_ref().map_or(&**earlier, |it| it.info.mark()), source.id)
    })
}

/// The axis values say what sets a cell apart; a job's name may say more, as in a campaign.
fn name(source: &StepRecord, is_one_of_several: bool) -> Option<String> {
    let mut parts: Vec<&str> = match (source.job.as_deref(), source.cell.as_deref()) {
        (Some(job), Some(cell)) if cell == job || cell.starts_with(&format!("{job}/")) => {
            vec![cell]
        }
        (job, cell) => job.into_iter().chain(cell).collect(),
    };
    parts.retain(|part| !part.is_empty() && *part != UNNAMED);
    if is_one_of_several {
        parts.push(&source.step);
    }
    (!parts.is_empty()).then(|| parts.join("/"))
}

/// The measurements of one place. A result with the id of an earlier one adds to that one.
fn measurements(run: &RunRecord, positions: &[usize]) -> Vec<Measurement> {
    let is_benchmark = |position: &usize| run.steps[*position].role == Role::Benchmark;
    let mut found = Vec::new();
    for source in positions.iter().copied().filter(is_benchmark) {
        let step = &run.steps[source];
        found.push(match output(step) {
            Some(output) => Measurement::new(source, output),
            None => Measurement { source, result: finished_points(run, step), unreadable: None },
        });
    }
    for position in positions.iter().copied().filter(|position| !is_benchmark(position)) {
        let Some(output) = output(&run.steps[position]) else { continue };
        let id = output.as_ref().ok().map(result_id);
        let is_same =
            |it: &&mut Measurement| id.is_some() && it.result.as_ref().map(result_id) == id;
        match found.iter_mut().find(is_same) {
            Some(earlier) => earlier.result = output.ok(),
            None => found.push(Measurement::new(position, output)),
        }
    }
    found
}

impl Measurement {
    fn new(source: usize, output: Result<BenchResult, StepError>) -> Self {
        match output {
            Ok(result) => Self { source, result: Some(result), unreadable: None },
            Err(error) => Self { source, result: None, unreadable: Some(error) },
        }
    }
}

/// A script that measures in one cell is meant to in all, so a cell where it gave no result counts.
fn add_missing(
    run: &RunRecord,
    places: &IndexMap<Place, Vec<usize>>,
    found: &mut [Vec<Measurement>],
) {
    let sources = found.iter().flatten().filter(|it| it.result.is_some());
    let scripts: HashSet<_> = sources.map(|it| &run.steps[it.source].step).collect();
    for (positions, found) in places.values().zip(found) {
        for &source in positions {
            let step = &run.steps[source];
            let is_due = scripts.contains(&step.step) && step.role == Role::Task;
            if is_due && output(step).is_none() {
                let unreadable = (step.state == StepState::Succeeded).then(|| {
                    let message = format!("step {} gave no result, unlike in other cells", step.id);
                    StepError::new(message)
                });
                found.push(Measurement { source, result: None, unreadable });
            }
        }
    }
}

/// None if the step has no output that is meant as a result.
fn output(step: &StepRecord) -> Option<Result<BenchResult, StepError>> {
    let output = step.outputs.get("result").filter(|_| step.state == StepState::Succeeded)?;
    let source = format!("the output `result` of step {}", step.id);
    match output {
        // A script's `result=...` line gives text.
        Value::String(text) if text.starts_with('{') && text.contains("\"points\"") => {
            Some(result_file::parse_result(text.as_bytes(), &source))
        }
        _ if result_file::is_own(output) => Some(result_file::own_result(output, &source)),
        _ => None,
    }
}

/// A benchmark that fails leaves the points that it finished in its artifacts.
fn finished_points(run: &RunRecord, step: &StepRecord) -> Option<BenchResult> {
    step.started_at?;
    read_result(&artifact(&run.info.dir.join(&step.dir), BenchResult::FILE)).ok()
}

fn status(
    run: &RunRecord,
    measurement: &Measurement,
    steps: &[&StepRecord],
    config: &Value,
    diagnosis: &mut Diagnosis,
) -> Status {
    let source = &run.steps[measurement.source];
    let result = measurement.result.as_ref();
    let cause = |step: &StepRecord, code: &str, line: &str, hint: Option<String>| Cause {
        code: code.into(),
        line: quote(line),
        hint,
        step: Some(step.id.clone()),
        log: Some(log_of(run, step)),
    };
    if let Some(error) = &measurement.unreadable {
        let cause = cause(source, Cause::UNREADABLE, &error.message, error.hint.clone());
        return Status::Error(cause);
    }
    let stopped = |code: &str, line: &str| {
        let hint = Some("`engine resume` continues the run".to_owned());
        Status::failed(result, cause(source, code, line, hint))
    };
    let mut line = None;
    let culprit = match source.state {
        StepState::Skipped => return Status::Skipped,
        StepState::Cancelled => {
            return stopped("CANCELLED", source.error.as_deref().unwrap_or("it was cancelled"));
        }
        StepState::Pending | StepState::Running if run.state == RunState::Running => {
            return Status::Pending;
        }
        StepState::Pending | StepState::Running => {
            return stopped("INTERRUPTED", "the run ended before this cell did");
        }
        StepState::Succeeded | StepState::Held => {
            line = result.and_then(shortfall);
            if line.is_none() {
                return Status::Ok;
            }
            source
        }
        StepState::Failed => source,
        StepState::Blocked => {
            let blocks = |step: &&StepRecord| step.state == StepState::Failed && !step.optional;
            steps.iter().copied().find(blocks).unwrap_or(source)
        }
    };
    let is_server = |step: &&StepRecord| step.role == Role::Server && step.id != culprit.id;
    let servers: Vec<_> = steps.iter().copied().filter(is_server).collect();
    if let Some(cause) = diagnosis.explain(config, culprit, &servers) {
        return Status::failed(result, cause);
    }
    let line = line.unwrap_or_else(|| error_line(culprit));
    Status::unexplained(result, cause(culprit, "", &line, culprit.hint.clone()))
}

/// A server's error ends with its own last words, which say more than that it ended.
fn error_line(step: &StepRecord) -> String {
    let error = step.error.as_deref().unwrap_or("it failed");
    let mut lines = error.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let last_words: Vec<_> = lines.filter(|_| step.role == Role::Server).collect();
    let complaint = last_words.iter().rfind(|line| line.to_lowercase().contains("error"));
    match complaint.or(last_words.last()) {
        Some(line) => format!("{}: {line}", first.trim_end_matches(':')),
        None => first.to_owned(),
    }
}
