//! Tells whether new results are worse than a baseline, and what to measure again where it cannot.

mod capacity;
mod cell;
mod evidence;
mod pairing;
mod policy;
mod shares;
mod speed;
#[cfg(test)]
mod tests;

pub use capacity::capacity_point;
pub use policy::Policy;

use crate::{BenchResult, Load, Metric, Point, text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One cell of either side.
#[derive(Clone, Debug)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub result: &'a BenchResult,
    /// The same setup on further deployments. Each may hold only some of the points.
    pub repeats: Vec<&'a BenchResult>,
    /// For a baseline: the cell's earlier measurements, oldest first, without `result`.
    pub history: Vec<&'a BenchResult>,
    /// Where in `history` the accepted level begins. Older measurements only teach the noise.
    pub level_start: usize,
    /// The baseline was not named, but taken as the latest good one. If it stands apart from its
    /// history, that may be chance, and is no level that anybody chose.
    pub stands_for_history: bool,
    /// The settings that shaped its load, where they are known.
    pub workload: Option<IndexMap<String, String>>,
    /// Its results chose its loads, as in a search, so two sound runs may try different ones.
    pub chooses_loads: bool,
}

impl<'a> Subject<'a> {
    /// One measurement, of which nothing else is known.
    pub fn new(name: &'a str, result: &'a BenchResult) -> Self {
        Self {
            name,
            result,
            repeats: Vec::new(),
            history: Vec::new(),
            level_start: 0,
            stands_for_history: false,
            workload: None,
            chooses_loads: false,
        }
    }

    fn measurements(&self) -> impl Iterator<Item = &'a BenchResult> {
        std::iter::once(self.result).chain(self.repeats.iter().copied())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub policy: Policy,
    /// How many cells found their counterpart.
    pub paired_cells: usize,
    pub figures: Vec<Figure>,
    /// What keeps the two sides from being like for like. Each fails the comparison.
    pub mismatches: Vec<Remark>,
    /// What the figures cannot be trusted to show.
    pub doubts: Vec<Remark>,
    /// Differences that are expected, such as the engine's version.
    pub changes: Vec<String>,
    /// What to measure once more, the most suspect cell first. More may follow. It is empty once every cell is decided,
    /// or has been repeated as often as is worthwhile.
    #[serde(default)]
    pub repeats: Vec<Repeat>,
    /// What people call the cells whose names say nothing, by those names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub titles: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub cell: String,
    pub text: String,
}

/// A cell that another deployment could decide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub cell: String,
    /// Its name on the baseline's side.
    pub base_cell: String,
    /// The points in question. With none, the whole workload is, since its capacity is in doubt.
    pub points: Vec<PointKey>,
    /// The baseline is known no better than the new side, so it is worth measuring again too.
    pub measure_base: bool,
}

/// Names a point within a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PointKey {
    pub lane: Option<String>,
    pub load: Load,
}

impl PointKey {
    pub fn of(point: &Point) -> Self {
        Self { lane: point.lane.clone(), load: point.load.clone() }
    }
}

/// One metric at one load of one cell, on both sides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub cell: String,
    pub load: String,
    pub metric: Metric,
    /// The middle of the baseline's measurements.
    pub base: f64,
    /// The middle of the new ones.
    pub new: f64,
    /// How many measurements `base` rests on.
    #[serde(default = "one")]
    pub base_count: usize,
    #[serde(default = "one")]
    pub new_count: usize,
    /// Null if the baseline is 0.
    pub change_percent: Option<f64>,
    /// How far the change would usually scatter. Null for errors and grades, which are counted.
    pub noise_percent: Option<f64>,
    /// The chance of such evidence by luck, anywhere in the comparison and at any of its looks.
    pub p_value: f64,
    pub judgement: Judgement,
}

fn one() -> usize {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Unchanged,
    /// Worse than the threshold, but by no more than this series scatters.
    WithinNoise,
    Improved,
    Inconclusive,
    Regressed,
}

impl Figure {
    /// For ranking: how far it moved, in percent. A change from 0 outranks any other.
    pub fn size(&self) -> f64 {
        self.change_percent.map_or(f64::INFINITY, f64::abs)
    }

    /// Such as `TTFT mean +12.0%, from 80.0 ms to 89.6 ms (noise 2.1%)`.
    pub fn describe(&self) -> String {
        let [base, new] =
            [self.base, self.new].map(|value| text::quantity(value, self.metric.unit()));
        let title = self.metric.title();
        if self.metric == Metric::ErrorPercent {
            return format!("{title} rose from {base} to {new}");
        }
        if self.metric.is_grade() {
            let [base, new] = [self.base, self.new].map(|share| text::quantity(100.0 * share, "%"));
            return format!("{title} went from {base} to {new}");
        }
        let mut asides =
            Vec::from_iter(self.noise_percent.map(|percent| format!("noise {percent:.1}%")));
        if self.new_count > 1 {
            asides.push(format!("measured {} times", self.new_count));
        }
        if self.base_count > 1 {
            asides.push(format!("the baseline rests on {} measurements", self.base_count));
        }
        let change = format!("{title} {}, from {base} to {new}", text::change(self.change_percent));
        if asides.is_empty() { change } else { format!("{change} ({})", asides.join(", ")) }
    }
}

impl Comparison {
    /// What people call the cell of this name.
    pub fn title<'a>(&'a self, cell: &'a str) -> &'a str {
        self.titles.get(cell).map_or(cell, String::as_str)
    }

    pub fn new(base: &[Subject], new: &[Subject], policy: &Policy) -> Self {
        let mut comparison = Self {
            titles: BTreeMap::new(),
            policy: policy.clone(),
            paired_cells: 0,
            figures: Vec::new(),
            mismatches: Vec::new(),
            doubts: Vec::new(),
            changes: Vec::new(),
            repeats: Vec::new(),
        };
        let base = pairing::pool_repeats(base);
        let new = pairing::pool_repeats(new);
        let pairs = pairing::cells(&base, &new, &mut comparison);
        let mut repeats = Vec::new();
        for (base, new) in pairs {
            repeats.extend(cell::judge(base, new, &mut comparison));
        }
        comparison.repeats = cell::most_urgent(repeats);
        comparison.doubt_absent_metrics();
        comparison
    }

    pub fn judged(&self, judgement: Judgement) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(move |figure| figure.judgement == judgement)
    }

    pub fn fails(&self) -> bool {
        !self.mismatches.is_empty() || self.judged(Judgement::Regressed).next().is_some()
    }

    /// Whether the data cannot tell, for at least one figure or cell.
    pub fn is_in_doubt(&self) -> bool {
        self.figures.is_empty()
            || !self.doubts.is_empty()
            || self.judged(Judgement::Inconclusive).next().is_some()
    }

    /// A metric that the user asked for must not pass by being absent.
    fn doubt_absent_metrics(&mut self) {
        let usual = Policy::default().metrics;
        for metric in self.policy.metrics.clone() {
            let is_compared = self.figures.iter().any(|figure| figure.metric == metric);
            if !is_compared && !usual.contains(&metric) && metric != Metric::ErrorPercent {
                self.doubt("every cell", format!("no point has {metric} on both sides"));
            }
        }
    }

    fn mismatch(&mut self, cell: &str, text: String) {
        self.mismatches.push(Remark { cell: cell.to_owned(), text });
    }

    fn doubt(&mut self, cell: &str, text: String) {
        self.doubts.push(Remark { cell: cell.to_owned(), text });
    }

    fn missing(&mut self, cell: &str, text: String) {
        if self.policy.allow_missing { self.doubt(cell, text) } else { self.mismatch(cell, text) }
    }
}
