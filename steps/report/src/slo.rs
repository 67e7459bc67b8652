//! Each cell at its best load within its SLO, and how much of it a given rate needs.

use crate::text::{MISSING, count, number, optional, quantity, whole};
use benchloom_history::{Cell, RunCommand};
use benchloom_results::{Latency, LoadKind, Point};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use std::cmp::Ordering;

const DEFAULT_PERCENTILE: f64 = 99.0;

/// How a cell did against its SLO.
pub struct Standing<'a> {
    pub cell: &'a Cell,
    /// The point with the most goodput of those within the SLO, or else the one that came closest.
    pub point: &'a Point,
    pub is_met: bool,
}

/// What it takes to serve a rate within one cell's SLO. All is null if the cell never met it.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Sizing {
    pub cell: String,
    pub replicas: Option<u64>,
    /// Where there are any, `replicas` counts the decode servers.
    pub prefill_replicas: Option<u64>,
    /// Null too for a server with no GPUs.
    pub gpus: Option<u64>,
    pub requests_per_s_per_replica: Option<f64>,
    pub cost_per_hour: Option<f64>,
    pub cost_per_million_output_tokens: Option<f64>,
    /// Those of the point that this rests on.
    pub flags: Vec<String>,
    /// The command that measures this size at this rate. Null unless a run deployed the cell.
    pub check: Option<String>,
    #[serde(skip)]
    pub may_be_flattered: bool,
}

/// The SLO of the workload that ran, or null.
fn objectives(cell: &Cell) -> &Value {
    match cell.result.as_ref().and_then(|result| result.workload.as_ref()) {
        Some(workload) => workload.get("slo").unwrap_or(&Value::Null),
        None => &cell.config["workload"]["slo"],
    }
}

/// The cell's limit on a latency, in milliseconds.
pub(crate) fn limit_ms(cell: &Cell, latency: Latency) -> Option<f64> {
    let key = match latency {
        Latency::Ttft => "ttft_ms",
        Latency::Tpot => "tpot_ms",
        Latency::E2e => "e2e_ms",
        _ => return None,
    };
    objectives(cell)[key].as_f64()
}

fn percentile(cell: &Cell) -> f64 {
    objectives(cell)["percentile"].as_f64().unwrap_or(DEFAULT_PERCENTILE)
}

/// Such as `TTFT 400 ms, TPOT 70 ms for 99%`. Empty if the limits are unknown.
pub fn describe(cell: &Cell) -> String {
    let mut limits = Vec::new();
    for latency in [Latency::Ttft, Latency::Tpot, Latency::E2e] {
        if let Some(ms) = limit_ms(cell, latency) {
            limits.push(format!("{} {ms} ms", latency.title()));
        }
    }
    if limits.is_empty() {
        return String::new();
    }
    format!("{} for {}%", limits.join(", "), percentile(cell))
}

fn metric(point: &Point, name: &str) -> Option<f64> {
    point.metrics.get(name).copied().flatten()
}

fn count_label(cell: &Cell, name: &str) -> Option<f64> {
    cell.label(name)?.parse().ok().filter(|count: &f64| *count >= 1.0 && count.is_finite())
}

pub(crate) fn gpus(cell: &Cell) -> Option<f64> {
    count_label(cell, "gpus")
}

/// Of a point's requests, the share that met every limit. None if it had no SLO.
fn share_met(point: &Point) -> Option<f64> {
    if let Some(share) = metric(point, "slo_met_share") {
        return Some(share);
    }
    let goodput = point.goodput_per_s?;
    let ok = point.requests.ok as f64;
    match point.requests_per_s {
        Some(rate) if rate > 0.0 && ok > 0.0 => {
            Some(goodput / rate * ok / point.requests.total() as f64)
        }
        _ => Some(0.0),
    }
}

impl<'a> Standing<'a> {
    /// None if the cell has no SLO, or measured nothing.
    pub fn of(cell: &'a Cell) -> Option<Self> {
        let mut best: Option<Self> = None;
        for candidate in cell.points().iter().filter_map(|point| Self::at(cell, point)) {
            if best.as_ref().is_none_or(|best| candidate.beats(best)) {
                best = Some(candidate);
            }
        }
        best
    }

    /// How one of its points did. None if that had no SLO.
    pub fn at(cell: &'a Cell, point: &'a Point) -> Option<Self> {
        let share = share_met(point)?;
        let is_met = match metric(point, "slo_met") {
            Some(verdict) => verdict == 1.0,
            None => share * 100.0 + 1e-9 >= percentile(cell),
        };
        Some(Self { cell, point, is_met })
    }

    /// A distorted point serves only where no sound one met the SLO.
    fn beats(&self, other: &Self) -> bool {
        if self.is_met != other.is_met {
            return self.is_met;
        }
        if !self.is_met {
            return self.share_met() > other.share_met();
        }
        if self.point.is_distorted() != other.point.is_distorted() {
            return !self.point.is_distorted();
        }
        self.point.goodput_per_s > other.point.goodput_per_s
    }

    pub fn share_met(&self) -> f64 {
        share_met(self.point).unwrap_or_default()
    }

    /// A server with no GPUs counts as one.
    fn goodput_per_gpu(&self) -> f64 {
        self.point.goodput_per_s.unwrap_or_default() / gpus(self.cell).unwrap_or(1.0)
    }

    pub fn output_tokens_per_s_per_gpu(&self) -> Option<f64> {
        Some(self.point.output_tokens_per_s? / gpus(self.cell)?)
    }

    /// None for a cell that missed its SLO, whose tokens are worth nothing.
    pub fn cost_per_million_output_tokens(&self) -> Option<f64> {
        metric(self.point, "cost_per_million_output_tokens").filter(|_| self.is_met)
    }

    pub fn workload(&self) -> &'a str {
        self.cell.label("workload").unwrap_or_default()
    }

    /// Such as `12.5 req/s and 173 tok/s at concurrency 14, at a cost of 6.43 per million tokens`.
    pub fn sentence(&self) -> String {
        let load = self.point.name();
        if !self.is_met {
            let share = quantity(100.0 * self.share_met(), "%");
            return format!(
                "misses the SLO at every load; at best {share} of requests met it, at {load}"
            );
        }
        let mut sentence = quantity(self.point.goodput_per_s.unwrap_or_default(), "req/s");
        if let Some(rate) = self.point.output_tokens_per_s {
            sentence += &format!(" and {}", quantity(rate, "tok/s"));
        }
        sentence += &format!(" at {load}");
        if let Some(gpus) = gpus(self.cell) {
            sentence += &format!(" on {}", count(gpus, "GPU"));
        }
        if let Some(cost) = self.cost_per_million_output_tokens() {
            sentence += &format!(", at a cost of {} per million tokens", number(cost));
        }
        if self.point.is_distorted() {
            sentence += " (flagged)";
        }
        sentence
    }

    /// Assumes that replicas add up, each carrying its share of what the measured ones carried.
    pub(crate) fn sizing(&self, requests_per_s: f64) -> Sizing {
        let Some(carried) = self.point.requests_per_s.filter(|rate| self.is_met && *rate > 0.0)
        else {
            return Sizing { cell: self.cell.title(), ..Sizing::default() };
        };
        let measured_replicas = count_label(self.cell, "replicas").unwrap_or(1.0);
        let per_replica = carried / measured_replicas;
        // Rounding must not buy a replica for a rate that fits exactly.
        let mut replicas = (requests_per_s / per_replica - 1e-9).ceil().max(1.0);
        // Prefill and decode servers were measured in one proportion, so only whole copies of it count.
        if count_label(self.cell, "prefill_replicas").is_some() {
            replicas = (replicas / measured_replicas).ceil() * measured_replicas;
        }
        let gpus = gpus(self.cell).map(|gpus| (replicas * gpus / measured_replicas).ceil());
        let prefill_replicas = count_label(self.cell, "prefill_replicas")
            .map(|measured| measured * replicas / measured_replicas);
        let servers = replicas + prefill_replicas.unwrap_or_default();
        let price = |name: &str, amount: Option<f64>| {
            Some(self.cell.config["telemetry"][name].as_f64()? * amount?)
        };
        let costs = [price("price_per_gpu_hour", gpus), price("price_per_hour", Some(servers))];
        let cost_per_hour = costs.into_iter().flatten().reduce(|one, other| one + other);
        let good_share = metric(self.point, "slo_met_token_share").unwrap_or(self.share_met());
        let tokens_per_hour = self
            .point
            .output_tokens_per_s
            .map(|rate| rate * good_share / carried * requests_per_s * 3600.0);
        let cost_per_million =
            cost_per_hour.zip(tokens_per_hour).map(|(cost, tokens)| cost / tokens * 1e6);
        Sizing {
            cell: self.cell.title(),
            replicas: Some(replicas as u64),
            prefill_replicas: prefill_replicas.map(|replicas| replicas as u64),
            may_be_flattered: self.point.may_be_flattered(),
            gpus: gpus.map(|gpus| gpus as u64),
            requests_per_s_per_replica: Some(per_replica),
            cost_per_hour,
            cost_per_million_output_tokens: cost_per_million.filter(|cost| cost.is_finite()),
            flags: self.point.flags.iter().map(ToString::to_string).collect(),
            check: self.check_command(replicas, prefill_replicas, requests_per_s),
        }
    }

    fn check_command(
        &self,
        replicas: f64,
        prefill_replicas: Option<f64>,
        requests_per_s: f64,
    ) -> Option<String> {
        let (serve, workload) = (&self.cell.config["serve"], &self.cell.config["workload"]);
        if !serve.is_object() || !serve["url"].is_null() {
            return None;
        }
        let rate = match self.point.load.kind {
            LoadKind::Rate => format!("{requests_per_s}rps"),
            _ => format!("poisson:{requests_per_s}"),
        };
        let mut settings = match prefill_replicas {
            Some(prefill) => vec![
                ("serve.prefill.replicas", prefill.to_string()),
                ("serve.decode.replicas", replicas.to_string()),
            ],
            None => vec![("serve.replicas", replicas.to_string())],
        };
        settings.push(("workload.rate", rate));
        // A pipeline of the user's own may have no such gate.
        if self.cell.config["slo"].is_object() {
            settings.push(("slo.enabled", "true".into()));
        }
        if !workload["search"].is_null() {
            settings.push(("workload.search", "null".into()));
        }
        Some(RunCommand::read(self.cell.run_dir.as_ref()?)?.run_with(self.cell, &settings))
    }
}

/// The point that stands for a cell in a table: its best within its SLO if it has one, or else its peak.
pub fn leading_point(cell: &Cell) -> Option<&Point> {
    let standing = Standing::of(cell).filter(|standing| standing.point.requests.ok > 0);
    standing.map(|standing| standing.point).or_else(|| cell.peak())
}

/// The cells that have an SLO, workload by workload: the most goodput per GPU first, then those that
/// a fault may have flattered, and those that missed it last.
pub fn ranking<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Vec<Standing<'a>> {
    let mut workloads: IndexMap<_, Vec<Standing>> = IndexMap::new();
    for standing in cells.into_iter().filter_map(Standing::of) {
        // An axis may change the lengths under one name, and shorter requests would then rank first.
        let lengths =
            ["prompt_tokens", "output_tokens"].map(|key| &standing.cell.config["workload"][key]);
        workloads.entry((standing.workload(), lengths)).or_default().push(standing);
    }
    for standings in workloads.values_mut() {
        standings.sort_by(|a, b| {
            let class = |it: &Standing| (!it.is_met, it.point.may_be_flattered());
            class(a).cmp(&class(b)).then(b.goodput_per_gpu().total_cmp(&a.goodput_per_gpu()))
        });
    }
    workloads.into_values().flatten().collect()
}

impl Sizing {
    /// Sound ones first; by price where there is one, then by GPUs, then by replicas.
    pub(crate) fn cheaper_first(&self, other: &Self) -> Ordering {
        let cost = |sizing: &Self| sizing.cost_per_hour.unwrap_or(f64::INFINITY);
        let size =
            |sizing: &Self| (sizing.gpus.unwrap_or(u64::MAX), sizing.replicas.unwrap_or(u64::MAX));
        let class = |sizing: &Self| (sizing.replicas.is_none(), sizing.may_be_flattered);
        (class(self).cmp(&class(other)))
            .then(cost(self).total_cmp(&cost(other)))
            .then(size(self).cmp(&size(other)))
    }

    /// The cheapest cell that can be checked, and its command.
    pub(crate) fn first_check(all: &[Self]) -> Option<(&str, &str)> {
        all.iter().find_map(|sizing| Some((sizing.cell.as_str(), sizing.check.as_deref()?)))
    }

    /// The headings of [`Self::fields`].
    pub(crate) const TITLES: [&'static str; 7] =
        ["Cell", "Replicas", "GPUs", "Req/s each", "Cost/hour", "Cost/M tokens", "Note"];

    pub(crate) fn fields(&self) -> [String; 7] {
        let note = match self.replicas {
            Some(_) => self.flags.join(", "),
            None => "misses the SLO at every load".to_owned(),
        };
        [
            self.cell.clone(),
            match (self.replicas, self.prefill_replicas) {
                (Some(decode), Some(prefill)) => format!("{prefill} prefill, {decode} decode"),
                (replicas, _) => replicas.map_or(MISSING.to_owned(), whole),
            },
            self.gpus.map_or(MISSING.to_owned(), whole),
            optional(self.requests_per_s_per_replica),
            optional(self.cost_per_hour),
            optional(self.cost_per_million_output_tokens),
            note,
        ]
    }
}
