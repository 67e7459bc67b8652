//! Finds each cell's and each point's counterpart, and what differs between them.

use super::{Comparison, Subject};
use crate::{
    BenchResult, Point,
    labels::{INCIDENTAL, REPEAT, UNDER_TEST},
};
use indexmap::{IndexMap, IndexSet};
use std::collections::{BTreeMap, HashMap};

/// Follows from the axes, which are labels too.
pub(super) const JOB: &str = "job";

type Labels<'a> = BTreeMap<&'a str, &'a str>;

fn labels<'a>(subject: &Subject<'a>) -> Labels<'a> {
    let result = subject.result;
    let own = result.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let simulated = if result.simulated { "true" } else { "false" };
    let fields = [("tool", result.tool.as_str()), ("simulated", simulated)];
    let mut labels: Labels =
        own.filter(|(key, _)| !INCIDENTAL.contains(key)).chain(fields).collect();
    if labels.remove(REPEAT).is_some() {
        labels.remove(JOB);
    }
    labels
}

/// Makes one cell of those that differ only in the axis [`REPEAT`].
pub(super) fn pool_repeats<'a>(cells: &[Subject<'a>]) -> Vec<Subject<'a>> {
    let mut pooled: Vec<Subject> = Vec::new();
    let mut firsts = HashMap::new();
    for cell in cells {
        let mut place = pooled.len();
        if cell.result.labels.contains_key(REPEAT) {
            let workload = Vec::from_iter(cell.workload.iter().flatten());
            place = *firsts.entry((labels(cell), workload)).or_insert(place);
        }
        match pooled.get_mut(place) {
            Some(first) => first.repeats.extend(cell.measurements()),
            None => pooled.push(cell.clone()),
        }
    }
    pooled
}

/// Pairs on all labels first, then on ever fewer, so that a cell on another GPU is reported as
/// that and not as missing. It gives the pairs that are like for like, since only their figures
/// can show a regression.
pub(super) fn cells<'s, 'a>(
    base: &'s [Subject<'a>],
    new: &'s [Subject<'a>],
    comparison: &mut Comparison,
) -> Vec<(&'s Subject<'a>, &'s Subject<'a>)> {
    let allowed = comparison.policy.allow_different.clone();
    let may_differ = |key: &str| UNDER_TEST.contains(&key) || is_allowed(&allowed, key);
    let rounds: [&dyn Fn(&str) -> bool; 5] = [
        &|_| true,
        &|key| !may_differ(key),
        &|key| !may_differ(key) && key != JOB,
        &|key| matches!(key, "model" | "workload" | JOB),
        &|key| matches!(key, "model" | "workload"),
    ];
    let sides = [base, new].map(|side| side.iter().map(labels).collect::<Vec<_>>());
    let mut unpaired = [base, new].map(|side| vec![true; side.len()]);
    let mut pairs = Vec::new();
    for (round, counts) in rounds.into_iter().enumerate() {
        let mut groups: IndexMap<Vec<_>, [Vec<usize>; 2]> = IndexMap::new();
        for (side, cells) in sides.iter().enumerate() {
            for (index, labels) in
                cells.iter().enumerate().filter(|(index, _)| unpaired[side][*index])
            {
                let key = labels.iter().filter(|(key, _)| counts(key)).collect();
                groups.entry(key).or_default()[side].push(index);
            }
        }
        for [before, after] in groups.into_values() {
            // Twins pair in order; other cells that look alike would pair by guesswork.
            let repeats = |side: usize, group: &[usize]| {
                group.iter().all(|index| sides[side][*index] == sides[side][group[0]])
            };
            if round == 0 || repeats(0, &before) && repeats(1, &after) {
                for (before, after) in before.into_iter().zip(after) {
                    (unpaired[0][before], unpaired[1][after]) = (false, false);
                    pairs.push((after, before));
                }
            }
        }
    }
    // Two cells without axes are meant for each other, whatever their models.
    if let ([before], [after], true) = (base, new, pairs.is_empty())
        && before.name == after.name
        && !comparison.policy.allow_missing
    {
        pairs.push((0, 0));
        unpaired = [vec![false], vec![false]];
    }
    pairs.sort_unstable();
    comparison.paired_cells = pairs.len();
    for (cell, _) in base.iter().zip(&unpaired[0]).filter(|(_, unpaired)| **unpaired) {
        comparison
            .missing(cell.name, "the baseline has this cell, and it was not measured now".into());
    }
    for (cell, _) in new.iter().zip(&unpaired[1]).filter(|(_, unpaired)| **unpaired) {
        comparison.doubt(cell.name, "the baseline has no such cell".into());
    }
    let pairs = pairs.into_iter().filter_map(|(after, before)| {
        let mismatches = comparison.mismatches.len();
        note_differences(
            [&base[before], &new[after]],
            [&sides[0][before], &sides[1][after]],
            comparison,
        );
        (comparison.mismatches.len() == mismatches).then(|| (&base[before], &new[after]))
    });
    pairs.collect()
}

/// `workload` also allows `workload.prompt_tokens`.
fn is_allowed(allowed: &[String], key: &str) -> bool {
    let covers = |allowed: &String| {
        key.strip_prefix(allowed.as_str())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    allowed.iter().any(covers)
}

fn note_differences(cells: [&Subject; 2], labels: [&Labels; 2], comparison: &mut Comparison) {
    let mut found = differences(labels);
    let workloads = match cells.map(|cell| cell.workload.as_ref()) {
        [Some(base), Some(new)] => differences(
            [base, new]
                .map(|map| map.iter().map(|(key, value)| (&**key, &**value)).collect())
                .each_ref(),
        ),
        _ => Vec::new(),
    };
    match workloads.is_empty() {
        true => found.extend(length_differences(cells.map(|cell| cell.result))),
        false => found.extend(workloads),
    }
    for (key, text) in found.into_iter().filter(|(key, _)| key != JOB) {
        if !UNDER_TEST.contains(&key.as_str())
            && !is_allowed(&comparison.policy.allow_different, &key)
        {
            comparison.mismatch(cells[1].name, text);
        } else if !comparison.changes.contains(&text) {
            comparison.changes.push(text);
        }
    }
}

fn differences([base, new]: [&Labels; 2]) -> Vec<(String, String)> {
    let keys: IndexSet<_> = base.keys().chain(new.keys()).collect();
    let differing = keys.into_iter().filter(|key| base.get(**key) != new.get(**key)).map(|key| {
        let [before, after] = [base, new].map(|side| side.get(key).copied().unwrap_or("not set"));
        (key.to_string(), format!("{key} was {before} and is {after}"))
    });
    differing.collect()
}

/// Requests of another size are another workload, whatever its name. The allowance covers lengths
/// that scatter by as much as their mean.
fn length_differences(results: [&BenchResult; 2]) -> Vec<(String, String)> {
    let compare = |key: &str, tokens: fn(&Point) -> Option<u64>| {
        let [base, new] = results.map(|result| {
            let points = result.points.iter();
            let counted = points.filter_map(|point| Some((tokens(point)?, point.requests.ok)));
            let (tokens, requests) = counted
                .fold((0.0, 0.0), |sum, (tokens, ok)| (sum.0 + tokens as f64, sum.1 + ok as f64));
            (tokens / requests, requests)
        });
        let allowance = 0.05 + 3.0 * (1.0 / base.1 + 1.0 / new.1).sqrt();
        let text = || format!("{key} averaged {:.0} a request and now {:.0}", base.0, new.0);
        ((new.0 / base.0).ln().abs() > allowance.ln_1p()).then(|| (key.to_owned(), text()))
    };
    let prompts = compare("workload.prompt_tokens", |point| point.prompt_tokens);
    prompts
        .into_iter()
        .chain(compare("workload.output_tokens", |point| point.output_tokens))
        .collect()
}

/// One load of one lane, as each measurement of either side has it.
pub(super) struct PointPair<'a> {
    pub(super) name: String,
    pub(super) base: Vec<&'a Point>,
    pub(super) new: Vec<&'a Point>,
    /// Oldest first.
    pub(super) history: Vec<&'a Point>,
    /// Where in `history` the accepted level begins.
    pub(super) level_start: usize,
}

/// A point's name, and how many earlier points of its result have that name.
type Place = (String, usize);

/// The points at which anything succeeded.
fn measured_points(result: &BenchResult) -> impl Iterator<Item = (Place, &Point)> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    result.points.iter().filter(|point| point.requests.ok > 0).map(move |point| {
        let earlier = seen.entry(point.name()).and_modify(|count| *count += 1).or_default();
        ((point.name(), *earlier), point)
    })
}

/// Pairs by lane and load; a load that occurs twice pairs in order.
pub(super) fn points<'a>(
    base: &Subject<'a>,
    new: &Subject<'a>,
    comparison: &mut Comparison,
) -> Vec<PointPair<'a>> {
    let mut pairs: IndexMap<Place, PointPair> = IndexMap::new();
    let unmeasured = |(name, _): &Place| PointPair {
        name: name.clone(),
        base: Vec::new(),
        new: Vec::new(),
        history: Vec::new(),
        level_start: 0,
    };
    for (place, point) in base.measurements().flat_map(measured_points) {
        pairs.entry(place).or_insert_with_key(unmeasured).base.push(point);
    }
    for (place, point) in new.measurements().flat_map(measured_points) {
        pairs.entry(place).or_insert_with_key(unmeasured).new.push(point);
    }
    for (night, result) in base.history.iter().enumerate() {
        for (place, point) in measured_points(result) {
            if let Some(pair) = pairs.get_mut(&place) {
                pair.history.push(point);
                pair.level_start += usize::from(night < base.level_start);
            }
        }
    }
    for pair in pairs.values_mut() {
        // The latest night may lack a load that the series has.
        if comparison.policy.against_level
            && pair.base.is_empty()
            && pair.history.len() > pair.level_start
        {
            pair.base.extend(pair.history.pop());
        }
        note_absence(pair, new, comparison);
    }
    pairs.retain(|_, pair| !pair.base.is_empty() && !pair.new.is_empty());
    pairs.into_values().collect()
}

fn note_absence(pair: &PointPair, new: &Subject, comparison: &mut Comparison) {
    let name = &pair.name;
    let has_failed = |point: &Point| point.requests.ok == 0 && point.name() == *name;
    if pair.new.is_empty() && new.result.points.iter().any(has_failed) {
        let text = format!("the baseline has {name}, where no request succeeded now");
        comparison.mismatch(new.name, text);
    } else if new.chooses_loads {
        // Two sound searches try different loads.
    } else if pair.base.is_empty() {
        comparison.doubt(new.name, format!("the baseline has no {name}"));
    } else if pair.new.is_empty() {
        comparison
            .missing(new.name, format!("the baseline has {name}, which was not measured now"));
    }
}
