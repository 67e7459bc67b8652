//! Expands a matrix into jobs and cells, each with its layers of config.

use crate::{
    Problem, Problems, limits,
    project::{Axis, Layer, Matrix, Project, Row},
    tree::{Kind, Node, Origin},
};
use std::{collections::HashSet, sync::Arc};

/// One value of one axis.
pub(super) struct Choice {
    pub(super) axis: Arc<str>,
    pub(super) value: Node,
    /// The config key that the axis sets, if it is a dotted one.
    pub(super) key: Option<Vec<String>>,
    /// The axis has other values, so it is not one that a row gives itself.
    pub(super) has_siblings: bool,
    pub(super) layers: Vec<Arc<Layer>>,
    label: String,
}

/// One value of each of some axes.
#[derive(Clone, Default)]
pub(super) struct Combination(pub(super) Vec<Arc<Choice>>);

pub(super) struct JobDraft {
    pub(super) name: Option<String>,
    pub(super) axes: Combination,
    /// Its presets and dotted axes.
    pub(super) layers: Vec<Arc<Layer>>,
    /// What its row applies after the cell's layers.
    pub(super) overrides: Vec<Arc<Layer>>,
    pub(super) cells: Vec<Combination>,
    /// All of its cells, if `--cell` has left some out.
    pub(super) all_cells: Option<Vec<Combination>>,
}

impl Combination {
    pub(super) fn name(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| {
            self.0.iter().map(|choice| choice.label.as_str()).collect::<Vec<_>>().join(",")
        })
    }

    /// Presets first, so that a dotted axis beats them wherever it was written.
    pub(super) fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.layers_of(false).chain(self.layers_of(true))
    }

    pub(super) fn layers_of(&self, dotted: bool) -> impl Iterator<Item = &Arc<Layer>> {
        self.0
            .iter()
            .filter(move |choice| choice.key.is_some() == dotted)
            .flat_map(|choice| &choice.layers)
    }
}

/// An `exclude` entry: axis names, each with the values that match.
struct Rule(Vec<(String, Node)>);

impl Rule {
    fn read(prefix: &str, node: &Node, axes: &[&str], problems: &mut Problems) -> Self {
        let mut terms = Vec::new();
        for (key, value) in node.entries() {
            let name = format!("{prefix}{key}");
            if axes.contains(&name.as_str()) {
                terms.push((name, value.clone()));
            } else if value.as_map().is_some() {
                terms.extend(Self::read(&format!("{name}."), value, axes, problems).0);
            } else {
                problems.add(Problem::unknown(value.key_origin(), "axis", &name, axes));
                terms.push((name, value.clone()));
            }
        }
        Self(terms)
    }

    fn matches(&self, job: &Combination, cell: &Combination) -> bool {
        let is_same = |a: &Node, b: &Node| {
            a.digest() == b.digest() || (a.spelling().is_some() && a.spelling() == b.spelling())
        };
        let term_holds = |(axis, listed): &(String, Node)| {
            let mut choices = job.0.iter().chain(&cell.0).filter(|choice| *choice.axis == **axis);
            choices.any(|choice| {
                listed.items().iter().chain([listed]).any(|value| is_same(value, &choice.value))
            })
        };
        !self.0.is_empty() && self.0.iter().all(term_holds)
    }
}

pub(super) fn expand(
    project: &Project,
    matrix: &Matrix,
    problems: &mut Problems,
) -> Result<Vec<JobDraft>, Problem> {
    let spanning: Vec<_> = matrix.jobs.iter().filter(|axis| axis.spans_rows).cloned().collect();
    let has_own_jobs = matrix.include.is_empty()
        || matrix.jobs.iter().any(|axis| !axis.spans_rows && !axis.values.is_empty());
    let plain = Row::default();
    let plain = has_own_jobs.then(|| (&plain, matrix.jobs.clone()));
    let rows = matrix.include.iter().map(|row| {
        (
            row,
            row.matrix
                .iter()
                .chain(spanning.iter().map(|axis| {
                    row.own_axis.as_ref().filter(|own| own.name == axis.name).unwrap_or(axis)
                }))
                .cloned()
                .collect(),
        )
    });
    let rows: Vec<(&Row, Vec<Axis>)> = plain.into_iter().chain(rows).collect();
    let cell_axes = |row: &'_ Row| row.cells.clone().unwrap_or_else(|| matrix.cells.clone());
    check_size(rows.iter().map(|(row, axes)| [axes.clone(), cell_axes(row)].concat()), problems)?;

    let row_axes =
        matrix.include.iter().flat_map(|row| row.matrix.iter().chain(row.cells.iter().flatten()));
    let names: Vec<_> = matrix
        .jobs
        .iter()
        .chain(&matrix.cells)
        .chain(row_axes)
        .map(|axis| axis.name.as_str())
        .collect();
    let rules: Vec<_> =
        matrix.exclude.iter().map(|rule| Rule::read("", rule, &names, problems)).collect();
    let (mut jobs, mut taken) = (Vec::new(), HashSet::new());
    for (position, (row, axes)) in rows.iter().enumerate() {
        let is_added = position > 0 || !has_own_jobs;
        let cells = combinations(project, &cell_axes(row), problems);
        let presets = project.layers_of(&row.presets, problems);
        for axes in combinations(project, axes, problems) {
            // A rule about jobs alone does not remove a job that was added by hand.
            let applies =
                |rule: &&Rule| !(is_added && rule.matches(&axes, &Combination::default()));
            let rules: Vec<_> = rules.iter().filter(applies).collect();
            let cells: Vec<_> = cells
                .iter()
                .filter(|cell| !rules.iter().any(|rule| rule.matches(&axes, cell)))
                .cloned()
                .collect();
            let name =
                job_name(row, &axes, is_added.then_some(position + usize::from(!has_own_jobs)));
            if cells.is_empty() {
                continue;
            }
            let ids = cells
                .iter()
                .map(|cell| [name.clone(), cell.name()].map(Option::unwrap_or_default).join("/"));
            if let Some(twice) = ids
                .chain([name.clone().unwrap_or_default() + "\0"])
                .find(|id| !taken.insert(id.clone()))
            {
                let origin = row
                    .origin
                    .as_ref()
                    .or_else(|| axes.0.iter().chain(&cells[0].0).next()?.value.origin());
                let message =
                    format!("two jobs or cells are named `{}`", twice.trim_matches(['/', '\0']));
                problems.add(Problem::at(origin, message).hint("give a row a `name` of its own; to repeat a job, add an axis such as `repeat: [1, 2]`"));
            }
            let layers = axes
                .layers_of(false)
                .chain(&presets)
                .chain(axes.layers_of(true))
                .cloned()
                .collect();
            jobs.push(JobDraft {
                name,
                axes,
                layers,
                overrides: row.overrides.clone(),
                cells,
                all_cells: None,
            });
        }
    }
    if jobs.is_empty() {
        return Err(Problem::at(
            matrix.exclude.first().and_then(Node::origin),
            "`exclude` leaves no job",
        ));
    }
    Ok(jobs)
}

fn job_name(row: &Row, axes: &Combination, row_number: Option<usize>) -> Option<String> {
    let own_axes = axes
        .0
        .iter()
        .filter(|choice| row.matrix.iter().any(|axis| axis.name == *choice.axis))
        .count();
    let by_presets = || {
        Some(row.presets.iter().filter_map(Node::spelling).collect::<Vec<_>>().join(","))
            .filter(|name| !name.is_empty())
    };
    let given = row.name.clone().or_else(|| {
        let number = row_number.filter(|_| own_axes == 0)?;
        by_presets().or_else(|| Some(format!("row-{number}")))
    });
    match given {
        Some(name) => Some(
            [Some(name), Combination(axes.0[own_axes..].to_vec()).name()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(","),
        ),
        None => axes.name(),
    }
}

/// Refuses a matrix that is too large before any of it is built, and an axis that is named twice.
fn check_size(
    rows: impl Iterator<Item = Vec<Axis>>,
    problems: &mut Problems,
) -> Result<(), Problem> {
    let mut total = 0_usize;
    for axes in rows {
        let mut names = HashSet::new();
        for twice in axes.iter().filter(|axis| !axis.values.is_empty() && !names.insert(&axis.name))
        {
            problems.add(Problem::at(
                twice.origin.as_ref(),
                format!("`{}` is an axis twice", twice.name),
            ));
        }
        total = total.saturating_add(
            axes.iter().fold(1, |size: usize, axis| size.saturating_mul(axis.values.len().max(1))),
        );
        if total > limits::CELLS {
            let largest = axes
                .iter()
                .max_by_key(|axis| axis.values.len())
                .and_then(|axis| axis.origin.as_ref());
            return Err(Problem::at(
                largest,
                format!("the matrix has more than {} cells", limits::CELLS),
            )
            .hint("split it into several runs"));
        }
    }
    Ok(())
}

/// The last axis changes fastest. An axis with no values drops out.
fn combinations(project: &Project, axes: &[Axis], problems: &mut Problems) -> Vec<Combination> {
    let mut all = vec![Combination::default()];
    for axis in axes.iter().filter(|axis| !axis.values.is_empty()) {
        let choices: Vec<_> = axis
            .values
            .iter()
            .map(|value| Arc::new(choose(project, axis, value, problems)))
            .collect();
        let extend = |start: &Combination, choice: &Arc<Choice>| {
            Combination(start.0.iter().chain([choice]).cloned().collect())
        };
        all = all
            .iter()
            .flat_map(|start| choices.iter().map(move |choice| extend(start, choice)))
            .collect();
    }
    all
}

fn choose(project: &Project, axis: &Axis, value: &Node, problems: &mut Problems) -> Choice {
    let text = value.spelling().map_or_else(|| value.to_json().to_string(), str::to_owned);
    let key = axis.key();
    let mut choice = Choice {
        axis: axis.name.as_str().into(),
        value: value.clone(),
        key,
        has_siblings: axis.values.len() > 1,
        layers: Vec::new(),
        label: text,
    };
    if axis.of_presets {
        choice.layers = project.layers_of(std::slice::from_ref(value), problems);
        choice.value = value.with_kind(Kind::Text(choice.label.as_str().into()));
        return choice;
    }
    let short_name = choice.key.as_ref().and_then(|key| key.last()).unwrap_or(&axis.name);
    choice.label = format!("{short_name}={}", choice.label);
    if let Some(key) = &choice.key {
        let origin: Option<&Origin> = axis.origin.as_ref();
        let sets = vec![(key.clone(), value.keyed(origin))];
        choice.layers.push(Arc::new(Layer {
            name: format!("axis {}", axis.name),
            sets,
            ..Layer::default()
        }));
    }
    choice
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    /// A value of each axis that has any, in every combination.
    fn product(sizes: &[usize]) -> Vec<Vec<(usize, usize)>> {
        let axes = sizes.iter().enumerate().filter(|(_, size)| **size > 0);
        axes.fold(vec![Vec::new()], |all, (axis, size)| {
            all.iter()
                .flat_map(|start| {
                    (0..*size).map(move |value| [start.as_slice(), &[(axis, value)]].concat())
                })
                .collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_cells_are_the_product_less_the_exclusions_in_order(
            sizes in vec(0..4_usize, 4),
            job_axes in 0..=4_usize,
            rules in vec(prop::collection::btree_map(0..4_usize, 0..3_usize, 1..3), 0..3),
        ) {
            let name = |axis: usize| format!("a{axis}");
            let axes = |range: std::ops::Range<usize>| -> Value { range.map(|axis| (name(axis), Value::from_iter(0..sizes[axis]))).collect() };
            let exclude: Vec<Value> = rules.iter().map(|rule| rule.iter().map(|(axis, value)| (name(*axis), *value)).collect()).collect();
            let written = json!({ "jobs": axes(0..job_axes), "cells": axes(job_axes..4), "exclude": exclude });
            let (mut problems, folder) = (Problems::default(), tempfile::tempdir().unwrap());
            let matrix = Matrix::read(&Node::from_json(&written, None), &mut problems);
            let jobs = expand(&Project::open(folder.path(), &[]).unwrap(), &matrix, &mut problems).unwrap_or_default();
            prop_assert!(problems.is_empty(), "{problems}");

            let labels = |job: &JobDraft, cell: &Combination| job.axes.0.iter().chain(&cell.0).map(|choice| choice.label.clone()).collect();
            let cells: Vec<Vec<_>> = jobs.iter().flat_map(|job| job.cells.iter().map(move |cell| labels(job, cell))).collect();
            let mut expected = product(&sizes);
            expected.retain(|cell| !rules.iter().any(|rule| rule.iter().all(|(axis, value)| cell.contains(&(*axis, *value)))));
            let expected: Vec<Vec<_>> = expected.iter().map(|cell| cell.iter().map(|(axis, value)| format!("a{axis}={value}")).collect()).collect();
            prop_assert_eq!(cells, expected);
        }
    }
}
