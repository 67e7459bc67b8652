//! Reads a measurement for a listing, which needs only a few of its figures.

use super::{Subject, entry::Entry, files::Listed};
use crate::{Cell, command::Place, workload::Shape};
use benchloom_api::Object;
use benchloom_results::{BenchResult, Latency, Load, Metric, RequestCounts, Statistic};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Deserialize;
use std::sync::Arc;

/// A measurement, with only the figures that were asked for.
pub(super) struct Sample {
    pub(super) fingerprint: String,
    pub(super) name: String,
    pub(super) source: Arc<str>,
    pub(super) place: Place,
    pub(super) subject: Subject,
    pub(super) labels: Arc<IndexMap<String, String>>,
    pub(super) shape: Shape,
    pub(super) accepted: bool,
    pub(super) points: Vec<SamplePoint>,
}

pub(super) struct SamplePoint {
    pub(super) load: Load,
    pub(super) lane: Option<String>,
    pub(super) at: Timestamp,
    /// One for each of the metrics.
    pub(super) figures: Vec<Option<f64>>,
}

impl Sample {
    /// With no `metrics`, it has the usual ones.
    pub(super) fn read(
        listed: &Listed,
        metrics: &[Metric],
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let sample = if metrics.is_empty() {
            Self::of_glance(listed.read(warnings)?)
        } else {
            let Entry { fingerprint, name, source, job, cell, matrix, result, .. } =
                listed.read(warnings)?;
            let cell = Cell {
                fingerprint: Some(fingerprint),
                name,
                job,
                cell,
                matrix,
                result: Some(result),
                ..Cell::default()
            };
            Self::of_cell(&cell, &source, metrics)?
        };
        Some(Self { accepted: listed.accepted_at.is_some(), ..sample })
    }

    pub(super) fn of_cell(cell: &Cell, source: &str, metrics: &[Metric]) -> Option<Self> {
        let result: &BenchResult = cell.result.as_ref()?;
        let measured = result.points.iter().filter(|point| point.requests.ok > 0);
        let points = measured.map(|point| SamplePoint {
            load: point.load.clone(),
            lane: point.lane.clone(),
            at: point.started_at,
            figures: metrics.iter().map(|metric| metric.of(point)).collect(),
        });
        Some(Self {
            fingerprint: cell.fingerprint.clone()?,
            name: cell.title(),
            source: source.into(),
            place: Place::of(cell),
            subject: Subject::of(cell)?,
            labels: Arc::new(result.labels.clone()),
            shape: Shape::of(result),
            accepted: false,
            points: points.collect(),
        })
    }

    fn of_glance(entry: Entry<Glance>) -> Self {
        let Glance { tool, simulated, labels, workload, points } = entry.result;
        let sizes = points.iter().map(|it| (it.requests.ok, it.prompt_tokens, it.output_tokens));
        let shape = Shape::new(workload, sizes);
        let measured = points.into_iter().filter(|point| point.requests.ok > 0);
        let points = measured.map(|point| SamplePoint {
            figures: point.usual_figures(),
            load: point.load,
            lane: point.lane,
            at: point.started_at,
        });
        Self {
            fingerprint: entry.fingerprint,
            name: entry.caption.unwrap_or(entry.name),
            source: entry.source.into(),
            subject: Subject::new(&tool, simulated, &labels, &entry.matrix),
            place: Place { job: entry.job, cell: entry.cell, matrix: entry.matrix },
            labels: Arc::new(labels),
            shape,
            accepted: false,
            points: points.collect(),
        }
    }

    pub(super) fn has_labels(&self, wanted: &[(String, String)]) -> bool {
        wanted.iter().all(|(label, value)| {
            self.subject.0.get(label).or(self.labels.get(label)) == Some(value)
        })
    }
}

pub(super) fn usual_metrics() -> Vec<Metric> {
    let mean = |latency| Metric::Latency(latency, Statistic::Mean);
    vec![
        Metric::OutputTokensPerS,
        Metric::RequestsPerS,
        mean(Latency::Ttft),
        mean(Latency::Tpot),
        mean(Latency::E2e),
        Metric::Other("accuracy".into()),
        Metric::Other("pass_rate".into()),
    ]
}

/// The part of a result that the usual metrics need. Skipping the rest makes a listing much quicker.
#[derive(Deserialize)]
struct Glance {
    tool: String,
    simulated: bool,
    labels: IndexMap<String, String>,
    workload: Option<Object>,
    points: Vec<GlancePoint>,
}

#[derive(Deserialize)]
struct GlancePoint {
    load: Load,
    lane: Option<String>,
    started_at: Timestamp,
    requests: RequestCounts,
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
    output_tokens_per_s: Option<f64>,
    requests_per_s: Option<f64>,
    ttft_ms: Option<Mean>,
    tpot_ms: Option<Mean>,
    e2e_ms: Option<Mean>,
    metrics: Quality,
}

#[derive(Clone, Copy, Deserialize)]
struct Mean {
    mean: f64,
}

#[derive(Deserialize)]
struct Quality {
    accuracy: Option<f64>,
    pass_rate: Option<f64>,
}

impl GlancePoint {
    /// In the order of [`usual_metrics`].
    fn usual_figures(&self) -> Vec<Option<f64>> {
        let mean = |latency: Option<Mean>| latency.map(|ms| ms.mean);
        vec![
            self.output_tokens_per_s,
            self.requests_per_s,
            mean(self.ttft_ms),
            mean(self.tpot_ms),
            mean(self.e2e_ms),
            self.metrics.accuracy,
            self.metrics.pass_rate,
        ]
    }
}
