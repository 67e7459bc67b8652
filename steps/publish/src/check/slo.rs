//! `check.slo`

use super::{GateOutput, Strictness, conclude, covered, cut_off};
use benchloom_api::{
    Context, InputError, PlanContext, Rehearsal, Requirements, Role, Step, StepError,
};
use benchloom_history::{Cell, GateOutcome, GateReport, Status};
use benchloom_report::slo::{Standing, describe};
use benchloom_results::{
    Latency, Metric, Point, Statistic,
    text::{count, quantity},
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// A limit that is met by fewer standard errors than this could as well be missed next time.
const CLEAR_MARGIN_ERRORS: f64 = 1.645;

const ADVICE: &str = "Remove the cause of each doubt, or measure for longer. `allow_inconclusive` lets an undecided gate pass.";

pub(crate) struct CheckSlo;

/// Fails the run with exit code 3 if a cell that it covers misses a limit, or did not measure what
/// the limit is about. Name the benchmark's step in its `needs`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The most that each metric may be, such as `ttft_ms.p99: 200` or `error_percent: 1`.
    #[serde(default)]
    max: Bounds,
    /// The least that each metric must be, such as `output_tokens_per_s: 5000`.
    #[serde(default)]
    min: Bounds,
    /// Also hold each cell to its own `workload.slo`. A cell without one is then passed over, unless there are other limits.
    #[serde(default)]
    enabled: bool,
    /// Which of a cell's loads must meet all the limits. By default every one, or with `enabled` any.
    at: Option<At>,
    /// Loads above this value are not judged.
    #[schemars(range(min = 0))]
    up_to_load: Option<f64>,
    /// Exit with 3 on an inconclusive verdict, as when a limit is met only within the noise.
    #[serde(default)]
    strict: bool,
    /// Pass on an inconclusive verdict, which otherwise exits with 4.
    #[serde(default)]
    allow_inconclusive: bool,
}

type Bounds = IndexMap<String, Bound>;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Bound {
    Value(f64),
    /// `--set slo.max.ttft_ms.p99=200` gives a map within the map.
    ByStatistic(IndexMap<String, f64>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum At {
    EveryLoad,
    AnyLoad,
}

struct Limit {
    metric: Metric,
    value: f64,
    is_max: bool,
}

/// What is missed and what is in doubt, each as a line.
#[derive(Default)]
struct Findings {
    missed: Vec<String>,
    doubts: Vec<String>,
}

impl Input {
    fn limits(&self) -> Result<Vec<Limit>, InputError> {
        let mut limits = Vec::new();
        for (side, bounds) in [("max", &self.max), ("min", &self.min)] {
            for (key, bound) in bounds {
                let named = match bound {
                    Bound::Value(value) => vec![(key.clone(), *value)],
                    Bound::ByStatistic(values) => values
                        .iter()
                        .map(|(statistic, value)| (format!("{key}.{statistic}"), *value))
                        .collect(),
                };
                for (name, value) in named {
                    let path = vec![side.into(), key.clone()];
                    let metric =
                        name.parse().map_err(|message| InputError { path, message, hint: None })?;
                    limits.push(Limit { metric, value, is_max: side == "max" });
                }
            }
        }
        if limits.is_empty() && !self.enabled {
            return Err(
                InputError::new("", "there is no limit to check").hint("give `max` or `min`")
            );
        }
        Ok(limits)
    }

    fn judge(&self, cell: &Cell, limits: &[Limit]) -> Findings {
        let points = cell.result.iter().flat_map(|result| &result.points);
        let points =
            points.filter(|point| self.up_to_load.is_none_or(|most| point.load.value <= most));
        let judge = |point| {
            let mut found = judge_point(&cell.title(), point, limits);
            if self.enabled {
                found.add(judge_by_workload(cell, point));
            }
            found
        };
        let each: Vec<_> = points.map(judge).collect();
        let mut all = Findings::default();
        if each.is_empty() {
            all.missed.push(format!(
                "Missed: {}: no load to judge; its status is {}",
                cell.title(),
                cell.status
            ));
        } else if self.at.map_or(self.enabled, |at| at == At::AnyLoad) {
            let best =
                each.into_iter().min_by_key(|found| (found.missed.len(), found.doubts.len()));
            all = best.unwrap_or_default();
        } else {
            for found in each {
                all.add(found);
            }
            if cell.is_cut_short {
                all.doubts.push(format!("Doubt: {}: its status is {}", cell.title(), cell.status));
            }
        }
        all
    }
}

impl Findings {
    fn add(&mut self, other: Self) {
        self.missed.extend(other.missed);
        self.doubts.extend(other.doubts);
    }
}

fn judge_point(cell: &str, point: &Point, limits: &[Limit]) -> Findings {
    let mut found = Findings::default();
    for Limit { metric, value: limit, is_max } in limits {
        let subject = format!("{cell}, {}: {}", point.name(), metric.title());
        let Some(value) = metric.of(point) else {
            found.missed.push(format!("Missed: {subject} was not measured"));
            continue;
        };
        let unended = is_max.then(|| cut_off::effect(point, metric, value, *limit)).flatten();
        let margin = if *is_max { limit - value } else { value - limit };
        let [value, limit] = [value, *limit].map(|figure| quantity(figure, metric.unit()));
        let side = if *is_max { "above" } else { "below" };
        let noise = metric.noise(point).map(|noise| noise.standard_error);
        let is_percentile =
            matches!(metric, Metric::Latency(_, statistic) if statistic.name().starts_with('p'));
        if margin < 0.0 {
            found.missed.push(format!("Missed: {subject} is {value}, {side} the limit of {limit}"));
        } else if let Some(cut_off::Effect { misses, why }) = unended {
            match misses {
                true => found
                    .missed
                    .push(format!("Missed: {subject} is above the limit of {limit}: {why}")),
                false => {
                    found.doubts.push(format!("Inconclusive: {subject} is {value}, but {why}"))
                }
            }
        } else if noise.is_some_and(|error| margin < CLEAR_MARGIN_ERRORS * error) {
            found.doubts.push(format!(
                "Inconclusive: {subject} is {value}, within the noise of the limit of {limit}"
            ));
        } else if noise.is_none() && is_percentile {
            found.doubts.push(format!("Inconclusive: {subject} is {value}, from too few requests"));
        }
    }
    for flag in &point.flags {
        if limits.iter().any(|limit| flag.distorts(&limit.metric)) {
            found.doubts.push(format!("Doubt: {cell}, {}: it is flagged {flag}", point.name()));
        }
    }
    // Latencies are those of the requests that succeeded, so only a limit can excuse the others.
    let failed = point.requests.failed;
    if failed > 0
        && !limits.is_empty()
        && limits.iter().all(|limit| limit.metric != Metric::ErrorPercent)
    {
        found.doubts.push(format!(
            "Doubt: {cell}, {}: {} failed, and no `error_percent` says how many may",
            point.name(),
            count(failed as usize, "request")
        ));
    }
    found
}

/// Failed and unended requests have already counted against the workload's SLO.
fn judge_by_workload(cell: &Cell, point: &Point) -> Findings {
    let mut found = Findings::default();
    let Some(standing) = Standing::at(cell, point) else { return found };
    let subject = format!("{}, {}", cell.title(), point.name());
    if !standing.is_met {
        let share = quantity(100.0 * standing.share_met(), "%");
        found.missed.push(format!(
            "Missed: {subject}: only {share} of requests met the SLO of {}",
            describe(cell)
        ));
    }
    let latency = Metric::Latency(Latency::E2e, Statistic::Mean);
    for flag in point.flags.iter().filter(|flag| flag.distorts(&latency)) {
        found.doubts.push(format!("Doubt: {subject}: it is flagged {flag}"));
    }
    found
}

impl Step for CheckSlo {
    const NAME: &'static str = "check.slo";
    const ROLE: Role = Role::Gate;
    const REHEARSAL: Rehearsal = Rehearsal::Skip;
    type Input = Input;
    type Output = GateOutput;

    fn plan(input: &Input, plan: &PlanContext) -> Result<Requirements, InputError> {
        if !plan.is_deferred("max") && !plan.is_deferred("min") {
            input.limits()?;
        }
        Ok(Requirements::default())
    }

    async fn run(input: Input, cx: &Context) -> Result<GateOutput, StepError> {
        let limits = input.limits()?;
        let mut cells = covered(cx)?.cells;
        cells.retain(|cell| cell.status != Status::Skipped);
        if limits.is_empty() {
            cells.retain(|cell| Standing::of(cell).is_some() || !describe(cell).is_empty());
        }
        let mut all = Findings::default();
        let mut failed_cells = Vec::new();
        for cell in &cells {
            let found = input.judge(cell, &limits);
            if !found.missed.is_empty() {
                failed_cells.push(cell.name.clone());
            }
            all.add(found);
        }
        let missing = failed_cells.len();
        let outcome = GateOutcome::of(missing > 0, cells.is_empty() || !all.doubts.is_empty());
        let headline = match outcome {
            GateOutcome::Failed => format!("{} missed the SLO.", count(missing, "cell")),
            _ if cells.is_empty() => "Inconclusive: there is no cell to hold to the SLO.".into(),
            GateOutcome::Inconclusive => format!(
                "The SLO is inconclusive: none missed, with {}.",
                count(all.doubts.len(), "doubt")
            ),
            GateOutcome::Passed => format!("{} met the SLO.", count(cells.len(), "cell")),
        };
        let report = GateReport::new(outcome, headline, [all.missed, all.doubts].concat());
        let simulated = cells.iter().any(Cell::is_simulated);
        let advice = if cells.is_empty() {
            "Set `workload.slo`, or give this gate a `max` or a `min`."
        } else {
            ADVICE
        };
        let advice = Vec::from_iter((outcome == GateOutcome::Inconclusive).then(|| advice.into()));
        let Input { strict, allow_inconclusive, .. } = input;
        let report = GateReport { simulated, failed_cells, advice, ..report };
        conclude(report, Strictness { strict, allow_inconclusive }, cx)
    }
}
