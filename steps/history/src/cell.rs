//! One measurement, with where it came from and how it went.

use crate::{Cause, Series, Status, diagnosis::quote, digest, format_1, series};
use benchloom_api::{Object, StepInfo};
use benchloom_results::{BenchResult, Flag, Point, RequestCounts};
use indexmap::IndexSet;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

/// One measurement. A cell of the matrix with two benchmarks gives two of these.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// Unique in the run, and the same before and after it is measured.
    pub name: String,
    /// Its model and workload, where no axis names it. Its `name` is then only its pipeline's.
    pub caption: Option<String>,
    /// Names the measurement among all runs, also before it is made. A resume and `--reuse` keep it.
    pub id: String,
    /// The same wherever these very figures turn up: in their run, in one that reused them, or in a file.
    pub fingerprint: Option<String>,
    pub measured_at: Option<Timestamp>,
    /// The id of the run that measured it, which is an earlier one if it was reused.
    pub measured_by: Option<String>,
    /// That earlier run.
    pub reused_from: Option<String>,
    /// The folder of a run that has it.
    pub run_dir: Option<PathBuf>,
    pub job: Option<String>,
    pub cell: Option<String>,
    pub matrix: Object,
    /// The merged config, or null. It is shared, since configs are most of a large run's memory.
    pub config: Arc<Value>,
    /// The most complete result: with telemetry if that was collected, and with the points that a
    /// failed benchmark finished.
    pub result: Option<BenchResult>,
    /// The results of further deployments, which a confirmation measured.
    pub repeats: Vec<BenchResult>,
    pub status: Status,
    /// Its benchmark did not run to its end.
    pub is_cut_short: bool,
    /// The position of its benchmark among the run's steps.
    pub source: Option<usize>,
    /// The positions of the cell's steps and then of its job's.
    pub steps: Vec<usize>,
    /// The folders of those steps, each with a `log` and `artifacts/`.
    pub step_dirs: Vec<PathBuf>,
}

impl Cell {
    /// A result from outside any run.
    pub fn of_result(result: BenchResult) -> Self {
        let status = match shortfall(&result) {
            Some(line) => Status::unexplained(Some(&result), Cause { line, ..Cause::default() }),
            None => Status::Ok,
        };
        let fingerprint = fingerprint(&result);
        Self {
            name: title(&result).unwrap_or_else(|| result.tool.clone()),
            id: result.id.clone().unwrap_or_else(|| fingerprint.clone()),
            fingerprint: Some(fingerprint),
            measured_at: result.points.first().map(|point| point.started_at),
            result: Some(result),
            status,
            ..Self::default()
        }
    }

    /// For people: its name or, where no axis gives it one, its model and workload.
    pub fn title(&self) -> String {
        self.caption.as_ref().unwrap_or(&self.name).clone()
    }

    /// Its model and workload by its config, or else by its result.
    pub(crate) fn model_and_workload(&self) -> Option<String> {
        let planned = planned_names(&self.config);
        let measured = ["model", "workload"].map(|label| self.label(label));
        let names = planned.into_iter().zip(measured);
        join(names.map(|(planned, measured)| planned.or(measured)))
    }

    /// Whether `result` is this measurement, with more or less telemetry.
    pub fn is_of(&self, result: &BenchResult) -> bool {
        self.result.as_ref().is_some_and(|own| result_id(own) == result_id(result))
    }

    /// Whether its benchmark ran to its end and measured something.
    pub fn is_finished(&self) -> bool {
        !self.is_cut_short && self.requests().ok > 0
    }

    pub fn is_simulated(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.simulated)
    }

    pub(crate) fn is_within(&self, step: &StepInfo) -> bool {
        (step.job.is_none() || self.job == step.job)
            && (step.cell.is_none() || self.cell == step.cell)
    }

    pub fn points(&self) -> &[Point] {
        self.result.as_ref().map_or(&[], |result| &result.points)
    }

    /// The point with the most throughput.
    pub fn peak(&self) -> Option<&Point> {
        let rate = |point: &Point| (point.output_tokens_per_s, point.requests_per_s);
        let measured = self.points().iter().filter(|point| point.requests.ok > 0);
        measured.reduce(|best, point| if rate(point) > rate(best) { point } else { best })
    }

    /// Whether its workload has an SLO that it met at no load.
    pub fn misses_its_slo(&self) -> bool {
        let verdicts = self.points().iter().filter_map(|point| *point.metrics.get("slo_met")?);
        verdicts.reduce(f64::max) == Some(0.0)
    }

    /// Over all its points.
    pub fn requests(&self) -> RequestCounts {
        self.points().iter().map(|point| point.requests).sum()
    }

    /// Of any of its points.
    pub fn flags(&self) -> IndexSet<&str> {
        self.points().iter().flat_map(|point| &point.flags).map(Flag::as_str).collect()
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.result.as_ref()?.labels.get(name).map(String::as_str)
    }

    /// The telemetry that the cell's steps recorded. It can be large, so it is read on demand.
    pub fn series(&self) -> Vec<Series> {
        series::read(&self.step_dirs)
    }
}

/// What a config calls its model and its workload.
pub fn planned_names(config: &Value) -> [Option<&str>; 2] {
    let model = ["id", "name"].into_iter().find_map(|key| config["model"][key].as_str());
    [model, config["workload"]["name"].as_str()]
}

fn title(result: &BenchResult) -> Option<String> {
    join(["model", "workload"].map(|key| result.labels.get(key).map(String::as_str)))
}

fn join<'a>(names: impl IntoIterator<Item = Option<&'a str>>) -> Option<String> {
    let title = Vec::from_iter(names.into_iter().flatten()).join("/");
    (!title.is_empty()).then_some(title)
}

/// What a collector's result shares with its benchmark's.
pub(crate) fn result_id(result: &BenchResult) -> String {
    result.id.clone().unwrap_or_else(|| format_1::result_id(result))
}

/// A result's id is not enough to know it again: a benchmark that is run anew keeps its id, and so
/// does a file that was copied and edited. Telemetry is left out, since it may be added later.
pub(crate) fn fingerprint(result: &BenchResult) -> String {
    let figures = |point: &Point| {
        let means = [point.ttft_ms, point.tpot_ms, point.e2e_ms].map(|ms| ms.map(|ms| ms.mean));
        let grades = ["accuracy", "pass_rate"].map(|name| point.metrics.get(name));
        let counts = [point.requests.ok, point.requests.failed];
        json!([point.name(), point.started_at, counts, point.output_tokens_per_s, means, grades])
    };
    let labels: BTreeMap<_, _> = result.labels.iter().collect();
    digest(&(&result.id, labels, Vec::from_iter(result.points.iter().map(figures))))
}

/// What is wrong with a result whose benchmark reported no error.
pub(crate) fn shortfall(result: &BenchResult) -> Option<String> {
    let requests: RequestCounts = result.points.iter().map(|point| point.requests).sum();
    if requests.failed == 0 {
        return (requests.ok == 0).then(|| "no request finished".to_owned());
    }
    let mut line = format!("{} of {} requests failed", requests.failed, requests.total());
    for (count, fate) in [(requests.cut_off, "cut off"), (requests.never_sent, "never sent")] {
        if count > 0 {
            line += &format!(", {count} {fate}");
        }
    }
    let failures = result.points.iter().flat_map(|point| &point.failures);
    let commonest = failures.max_by_key(|failure| failure.count).map(|failure| &*failure.message);
    if let Some(message) = commonest.or_else(|| format_1::failure_message(result)) {
        line += &format!(": {message}");
    }
    Some(quote(&line))
}
