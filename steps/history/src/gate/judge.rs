//! Compares a run with its baseline.

use super::{
    Baseline, Difference, GateOutcome, GateReport, UsedBaseline, baseline::Choice, differences,
    words::Words,
};
use crate::{
    Cell, Standing, Summary, standing,
    store::{self, names_software},
    workload::{self, Source},
};
use benchloom_results::{
    Latency, Metric,
    compare::{Comparison, Figure, Judgement, Policy, Remark, Subject},
};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

/// Whether `new` is worse than `baseline`. The repeats of either side's cells are pooled.
pub fn judge(baseline: &Baseline, new: &Summary, policy: &Policy) -> GateReport {
    let mut before: Vec<_> = baseline.cells.iter().collect();
    let mut after = Vec::new();
    let mut unchanged = Vec::new();
    for cell in new.cells.iter().filter(|cell| !cell.points().is_empty()) {
        if let Some(position) = before.iter().position(|old| is_same_measurement(old, cell)) {
            before.remove(position);
            unchanged.push(cell.name.as_str());
        } else if !baseline.firsts.contains(&cell.name) && !baseline.obscured.contains(&cell.name) {
            after.push(cell);
        }
    }
    let compare = |pooled: &[&str]| compare(baseline, &before, &after, pooled, policy);
    let mut comparison = compare(&[]);
    let pooled = lasting_slowdowns(&comparison, baseline, &after, compare);
    if !pooled.is_empty() {
        comparison = compare(&pooled);
    }
    add_remarks(&mut comparison, baseline, new);
    // Unpaired cells of the two sides may share a name, and a title would then fit only one.
    let are_unpaired = comparison.paired_cells == 0 && !before.is_empty() && !after.is_empty();
    let cells = baseline.cells.iter().chain(&new.cells).filter(|_| !are_unpaired);
    comparison.titles =
        cells.filter_map(|it| Some((it.name.clone(), it.caption.clone()?))).collect();

    let standing = if comparison.fails() || !after.is_empty() || !comparison.doubts.is_empty() {
        standing::of_all(&comparison)
    } else if !unchanged.is_empty() {
        Standing::Passed
    } else if !baseline.firsts.is_empty() {
        Standing::First
    } else {
        Standing::Undecided
    };
    let standings = standings(&comparison, baseline, &after, new);
    let failed = standings.iter().filter(|(_, standing)| **standing == Standing::Failed);
    let words = Words {
        comparison: &comparison,
        baseline,
        new,
        unchanged: &unchanged,
        pooled: &pooled,
        standing,
    };
    let outcome = GateOutcome::of(standing == Standing::Failed, standing != Standing::Passed);
    let report = GateReport {
        advice: words.advice(),
        ..GateReport::new(outcome, words.headline(), words.findings())
    };
    GateReport {
        simulated: new.is_simulated() || baseline.cells.iter().any(Cell::is_simulated),
        failed_cells: failed.map(|(name, _)| name.clone()).collect(),
        baseline: Some(UsedBaseline {
            name: baseline.name.clone(),
            measured_at: baseline.cells.iter().filter_map(|cell| cell.measured_at).max(),
            pinned_run: baseline.run.as_ref().map(|run| run.id.clone()),
        }),
        differences: all_differences(&before, &after),
        standing: Some(standing),
        standings,
        comparison: Some(comparison),
        ..report
    }
}

/// It was reused or copied, or is itself the accepted baseline, so there is nothing to compare.
fn is_same_measurement(old: &Cell, new: &Cell) -> bool {
    // A copy of a file that holds no date is dated anew.
    let undated = |cell: &Cell| {
        let mut result = cell.result.clone()?;
        for point in &mut result.points {
            point.started_at = Timestamp::UNIX_EPOCH;
            point.ended_at = Timestamp::UNIX_EPOCH;
        }
        Some(result)
    };
    old.fingerprint.is_some() && old.fingerprint == new.fingerprint && undated(old) == undated(new)
}

/// The undecided cells that turn out to have regressed once their uncleared measurements count as
/// repeats. Those were of other builds, so they may convict a cell but never clear one.
fn lasting_slowdowns<'a>(
    alone: &Comparison,
    baseline: &Baseline,
    after: &[&'a Cell],
    compare: impl Fn(&[&str]) -> Comparison,
) -> Vec<&'a str> {
    let is_judged = |comparison: &Comparison, judgement, name: &str| {
        comparison.judged(judgement).any(|figure| figure.cell == name)
    };
    let mut names: Vec<_> = after.iter().map(|cell| cell.name.as_str()).collect();
    names.retain(|name| {
        let looks_worse = |figure: &Figure| {
            figure.cell == *name && is_past_threshold(figure, figure.new, &alone.policy)
        };
        !baseline.uncleared(name).is_empty()
            && alone.judged(Judgement::Inconclusive).any(looks_worse)
            && !is_judged(alone, Judgement::Regressed, name)
    });
    if !names.is_empty() {
        let pooled = compare(&names);
        names.retain(|name| is_judged(&pooled, Judgement::Regressed, name));
    }
    names
}

fn is_past_threshold(figure: &Figure, value: f64, policy: &Policy) -> bool {
    let rise_percent = 100.0 * (value / figure.base - 1.0);
    let worsening = if figure.metric.higher_is_better() { -rise_percent } else { rise_percent };
    worsening > policy.threshold_percent_of(&figure.metric)
}

/// The new cells that are named in `pooled` count their uncleared measurements as repeats.
fn compare(
    baseline: &Baseline,
    before: &[&Cell],
    after: &[&Cell],
    pooled: &[&str],
    policy: &Policy,
) -> Comparison {
    let source = Source::for_cells(before.iter().chain(after).copied());
    let axes: IndexSet<_> = after.iter().flat_map(|cell| cell.matrix.keys()).collect();
    // Goodput under other objectives is another figure.
    let with_slo = policy.metrics.contains(&Metric::GoodputPerS);
    let subjects = |cells| subjects(cells, source, with_slo);
    let mut before = subjects(before);
    for subject in &mut before {
        subject.stands_for_history = baseline.choice == Choice::LastGood;
        if let Some(earlier) = baseline.earlier.get(subject.name) {
            subject.history = earlier.results.iter().collect();
            subject.level_start = earlier.level_start;
        }
    }
    let mut after = subjects(after);
    for subject in after.iter_mut().filter(|subject| pooled.contains(&subject.name)) {
        subject.repeats.extend(baseline.uncleared(subject.name));
    }

    // Software that varies along a series is no reason to refuse a comparison.
    let labels = before.iter().chain(&after).flat_map(|subject| subject.result.labels.keys());
    let varying = labels.filter(|label| names_software(label) && !axes.contains(label));
    let mut applied = Policy { against_level: baseline.choice == Choice::Level, ..policy.clone() };
    applied.allow_different.extend(varying.cloned().collect::<IndexSet<_>>());
    let mut comparison = Comparison::new(&before, &after, &applied);
    comparison.policy.allow_different.clone_from(&policy.allow_different);
    if after.is_empty() {
        // With nothing to compare, that no point has some metric says nothing.
        comparison.doubts.retain(|doubt| before.iter().any(|old| old.name == doubt.cell));
    }
    comparison
}

fn subjects<'a>(cells: &[&'a Cell], source: Source, with_slo: bool) -> Vec<Subject<'a>> {
    let subject = |cell: &&'a Cell| {
        Some(Subject {
            workload: source.settings(cell, with_slo),
            chooses_loads: workload::chooses_loads(cell),
            repeats: cell.repeats.iter().collect(),
            ..Subject::new(&cell.name, cell.result.as_ref()?)
        })
    };
    cells.iter().filter_map(subject).collect()
}

/// Adds what the figures themselves cannot show.
fn add_remarks(comparison: &mut Comparison, baseline: &Baseline, new: &Summary) {
    let remark = |cell: &str, text: &str| Remark { cell: cell.to_owned(), text: text.to_owned() };
    for name in &baseline.absent {
        let absent = remark(name, "the baseline has this cell, and it was not measured now");
        match comparison.policy.allow_missing {
            true => comparison.doubts.push(absent),
            false => comparison.mismatches.push(absent),
        }
    }
    for name in &baseline.obscured {
        comparison.doubts.push(remark(name, "its baseline may be in a file that cannot be read"));
    }
    // Single failed requests are judged as a figure. A cell that broke off is more than that.
    for cell in new.cells.iter().filter(|cell| cell.status.cause().is_some() && !cell.is_finished())
    {
        comparison.doubts.push(remark(&cell.name, &format!("its status is {}", cell.status)));
    }
}

fn standings(
    comparison: &Comparison,
    baseline: &Baseline,
    compared: &[&Cell],
    new: &Summary,
) -> IndexMap<String, Standing> {
    // Such as that no cell has a metric that was asked for.
    let is_general = |doubt: &Remark| {
        let names = new.cells.iter().chain(&baseline.cells).map(|cell| &cell.name);
        !names.chain(&baseline.absent).any(|name| *name == doubt.cell)
    };
    let at_best = match comparison.doubts.iter().any(is_general) {
        true => Standing::Undecided,
        false => Standing::Passed,
    };
    let mut standings = IndexMap::new();
    for cell in compared {
        let mut standing = standing::of_cell(comparison, &cell.name).max(at_best);
        if was_odd(cell, comparison) {
            standing = standing.max(Standing::Undecided);
        } else if standing == Standing::Undecided && replaces_distorted(cell, baseline, comparison)
        {
            standing = Standing::First;
        }
        standings.insert(cell.name.clone(), standing);
    }
    standings.extend(baseline.firsts.iter().map(|name| (name.clone(), Standing::First)));
    standings.extend(baseline.obscured.iter().map(|name| (name.clone(), Standing::Undecided)));
    standings
}

/// Nothing can pass against a distorted baseline, so the first sound measurement that is no worse
/// takes its place.
fn replaces_distorted(cell: &Cell, baseline: &Baseline, comparison: &Comparison) -> bool {
    let is_sound = |cell: &Cell| {
        cell.points().iter().all(|point| point.is_sound_for(&Metric::OutputTokensPerS))
    };
    let is_open = comparison.judged(Judgement::Inconclusive).any(|it| it.cell == cell.name);
    let is_whole = cell.is_finished() && is_sound(cell) && cell.requests().cut_off == 0;
    baseline.choice != Choice::Named
        && is_whole
        && !is_open
        && baseline.cells.iter().any(|old| old.name == cell.name && !is_sound(old))
}

/// Its own measurement was past a threshold. Its repeats may clear the cell, but history keeps only
/// that measurement, which as a baseline would hide a real slowdown of its size.
fn was_odd(cell: &Cell, comparison: &Comparison) -> bool {
    let was_past = |figure: &Figure| {
        let point = cell.points().iter().find(|point| point.name() == figure.load)?;
        Some(is_past_threshold(figure, figure.metric.of(point)?, &comparison.policy))
    };
    // TTFT alone is past its threshold on many a sound night.
    let is_ttft = |figure: &Figure| matches!(figure.metric, Metric::Latency(Latency::Ttft, _));
    let own = comparison.figures.iter().filter(|it| it.cell == cell.name && !is_ttft(it));
    !cell.repeats.is_empty() && own.filter_map(was_past).any(|is_past| is_past)
}

fn all_differences(before: &[&Cell], after: &[&Cell]) -> Vec<Difference> {
    let mut all = IndexSet::new();
    for new in after {
        let of_its_name = before.iter().find(|old| old.name == new.name);
        let of_its_subject = || {
            let subject = store::Subject::of(new);
            before.iter().find(|old| store::Subject::of(old) == subject)
        };
        let lone = before.first().filter(|_| before.len() == 1 && after.len() == 1);
        if let Some(old) = of_its_name.or_else(of_its_subject).or(lone) {
            all.extend(differences::between(old, new));
        }
    }
    all.into_iter().collect()
}

#[test]
fn a_measurement_that_only_its_repeats_cleared_is_no_baseline() {
    let night = |day, tokens_per_s| {
        let mut result = crate::fixture::result(day, 1000, 0);
        result.points[0].output_tokens_per_s = Some(tokens_per_s);
        result.points[0].e2e_ms =
            benchloom_results::Distribution::from_millis([999.0, 1001.0].repeat(500));
        result
    };
    let cells = vec![Cell::of_result(night(0, 100.0))];
    let baseline = Baseline { cells, ..Baseline::default() };
    let metrics = vec![Metric::OutputTokensPerS];
    let policy = Policy { metrics, run_noise_percent: Some(1.0), ..Policy::default() };
    for (own, standing) in [(99.0, Standing::Passed), (60.0, Standing::Undecided)] {
        let mut new = Summary::of_result("new".into(), night(1, own));
        new.cells[0].repeats = (2..8).map(|day| night(day, 100.0)).collect();
        let report = judge(&baseline, &new, &policy);
        assert_eq!((report.outcome, report.standings[0]), (GateOutcome::Passed, standing));
    }

    let mut throttled = night(0, 100.0);
    throttled.points[0].flag(benchloom_results::Flag::GpuThrottled);
    let mut odd = Summary::of_result("new".into(), night(1, 60.0));
    odd.cells[0].repeats = (2..8).map(|day| night(day, 100.0)).collect();
    let cells = vec![Cell { name: odd.cells[0].name.clone(), ..Cell::of_result(throttled) }];
    let distorted = Baseline { cells, choice: Choice::LastGood, ..Baseline::default() };
    assert_eq!(judge(&distorted, &odd, &policy).standings[0], Standing::Undecided);
}

#[test]
fn a_sound_measurement_takes_the_place_of_a_distorted_baseline() {
    let night = |day| {
        let mut result = crate::fixture::result(day, 1000, 0);
        result.points[0].e2e_ms =
            benchloom_results::Distribution::from_millis([999.0, 1001.0].repeat(500));
        result
    };
    let mut throttled = night(0);
    throttled.points[0].flag(benchloom_results::Flag::GpuThrottled);
    let new = Summary::of_result("new".into(), night(1));
    let cells = vec![Cell { name: new.cells[0].name.clone(), ..Cell::of_result(throttled) }];
    let baseline = Baseline { cells, choice: Choice::LastGood, ..Baseline::default() };
    let policy = Policy { metrics: vec!["e2e_ms.mean".parse().unwrap()], ..Policy::default() };
    let report = judge(&baseline, &new, &policy);
    assert_eq!((report.outcome, report.standings[0]), (GateOutcome::Inconclusive, Standing::First));
}
