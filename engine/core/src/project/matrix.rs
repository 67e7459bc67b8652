//! A pipeline's `matrix`, as written.

use super::Layer;
use crate::{
    Problem, Problems,
    tree::{self, Fields, Kind, Node, Origin, parse_path},
};
use benchloom_api::Scope;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Matrix {
    pub(crate) jobs: Vec<Axis>,
    pub(crate) cells: Vec<Axis>,
    /// Each is a map from axis names to values.
    pub(crate) exclude: Vec<Node>,
    pub(crate) include: Vec<Row>,
}

#[derive(Clone)]
pub(crate) struct Axis {
    pub(crate) name: String,
    pub(crate) origin: Option<Origin>,
    pub(crate) values: Vec<Node>,
    pub(crate) of_presets: bool,
    /// It multiplies the `include` rows too, as a job axis does that the command line adds.
    pub(crate) spans_rows: bool,
}

/// One added job.
#[derive(Clone, Default)]
pub(crate) struct Row {
    pub(crate) name: Option<String>,
    pub(crate) origin: Option<Origin>,
    /// Axes of one value each.
    pub(crate) matrix: Vec<Axis>,
    pub(crate) presets: Vec<Node>,
    pub(crate) overrides: Vec<Arc<Layer>>,
    pub(crate) cells: Option<Vec<Axis>>,
    /// Takes the place of the job axis of that name, for this row.
    pub(crate) own_axis: Option<Axis>,
}

impl Axis {
    pub(crate) fn new(
        name: &str,
        origin: Option<&Origin>,
        values: Vec<Node>,
        of_presets: bool,
    ) -> Self {
        Self {
            name: name.to_owned(),
            origin: origin.cloned(),
            values,
            of_presets,
            spans_rows: false,
        }
    }

    /// The config key that the axis sets, if it is a dotted one.
    pub(crate) fn key(&self) -> Option<Vec<String>> {
        parse_path(&self.name).ok().filter(|path| path.len() > 1 && !self.of_presets)
    }
}

impl Matrix {
    pub(crate) fn read(node: &Node, problems: &mut Problems) -> Self {
        let fields = Fields::new(node, &["jobs", "cells", "exclude", "include"], problems);
        let [jobs, cells, exclude, include] =
            ["jobs", "cells", "exclude", "include"].map(|key| fields.node(key));
        let (jobs, cells) = (read_axes(jobs, problems), read_axes(cells, problems));
        let exclude = exclude
            .map_or(&[][..], Node::items)
            .iter()
            .filter_map(|rule| problems.keep(rule.table()))
            .collect();
        let include = include
            .map_or(&[][..], Node::items)
            .iter()
            .map(|row| read_row(row, &jobs, problems))
            .collect();
        Self { jobs, cells, exclude, include }
    }

    /// Drops the values of the axes that a saved config of this scope has already been through.
    pub(crate) fn settle(&mut self, saved: Scope) {
        if saved <= Scope::Job {
            self.include.clear();
            for axis in &mut self.jobs {
                axis.values.clear();
            }
        }
        if saved == Scope::Cell {
            for axis in &mut self.cells {
                axis.values.clear();
            }
        }
    }

    /// Applies `-m AXIS=a,b`: it replaces the values of an axis, or adds a job axis.
    pub(crate) fn override_axis(&mut self, argument: &str) -> Result<(), Problems> {
        let origin = Origin::argument("-m", argument);
        let Some((name, listed)) = argument.split_once('=') else {
            return Err(Problem::at(Some(&origin), "expected AXIS=VALUE,VALUE").into());
        };
        parse_path(name).map_err(|why| Problem::at(Some(&origin), why))?;
        refuse_split_rate(name, listed, &origin)?;
        let (mut values, mut marked_presets, mut start) = (Vec::new(), 0, name.len() + 1);
        for value in split_values(listed) {
            let place = origin.part(start..start + value.len());
            start += value.len() + 1;
            if let Some(preset) = value.trim().strip_prefix('@') {
                marked_presets += 1;
                values.push(Node::new(Kind::Text(preset.into()), Some(place)));
            } else if !value.trim().is_empty() {
                values.push(tree::parse_argument(&place)?);
            }
        }
        let name_origin = origin.part(0..name.len());
        let in_rows =
            self.include.iter().any(|row| row.matrix.iter().any(|axis| axis.name == name));
        let row_axes = self.include.iter_mut().flat_map(|row| row.cells.iter_mut().flatten());
        let mut existing: Vec<_> = self
            .jobs
            .iter_mut()
            .chain(&mut self.cells)
            .chain(row_axes)
            .filter(|axis| axis.name == name)
            .collect();
        if existing.is_empty() && in_rows {
            return Err(Problem::at(
                Some(&name_origin),
                format!("each job has its own `{name}`, which -m cannot replace"),
            )
            .hint("choose jobs by name with --job")
            .into());
        }
        let of_presets =
            existing.first().map_or(marked_presets == values.len(), |axis| axis.of_presets);
        if marked_presets > 0 && !of_presets {
            return Err(Problem::at(
                Some(&origin),
                format!("the axis `{name}` has plain values, so none can be a preset"),
            )
            .into());
        }
        for axis in &mut existing {
            axis.values.clone_from(&values);
        }
        if existing.is_empty() {
            // A misspelt axis would silently multiply the jobs.
            let is_near =
                |axis: &&Axis| name.len() > 3 && strsim::damerau_levenshtein(name, &axis.name) == 1;
            if let Some(near) =
                self.jobs.iter().chain(&self.cells).filter(|axis| axis.of_presets).find(is_near)
            {
                return Err(Problem::unknown(Some(&name_origin), "axis", name, [&near.name]).into());
            }
            self.jobs.push(Axis {
                spans_rows: true,
                ..Axis::new(name, Some(&name_origin), values, of_presets)
            });
        }
        Ok(())
    }
}

/// `closed:1,4` is one rate with two loads. Split, its `4` would be another kind of load.
fn refuse_split_rate(axis: &str, listed: &str, origin: &Origin) -> Result<(), Problem> {
    let mut values = split_values(listed).map(str::trim);
    let kind = values.next().and_then(|first| Some(first.split_once(':')?.0));
    let kind = kind.filter(|kind| axis == "workload.rate" && kind.chars().all(char::is_alphabetic));
    match kind.zip(values.find(|value| value.parse::<f64>().is_ok())) {
        Some((kind, bare)) => Err(Problem::at(
            Some(origin),
            format!("on its own, `{bare}` means {bare} requests a second"),
        )
        .hint(format!(
            "write `{kind}:{bare}`, or `--set {axis}={listed}` for one job with all these loads"
        ))),
        None => Ok(()),
    }
}

/// Splits at each comma that is outside quotes and brackets.
pub fn split_values(listed: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut depth, mut is_start) = (None, 0_usize, true);
    let mut is_escaped = false;
    listed.split(move |c| {
        match (c, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', Some('"')) => is_escaped = true,
            (_, Some(open)) => quote = quote.filter(|_| c != open),
            ('"' | '\'', None) if is_start || depth > 0 => quote = Some(c),
            ('[' | '{', None) => depth += 1,
            (']' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
        let splits = c == ',' && quote.is_none() && depth == 0;
        is_start = splits || (is_start && c == ' ');
        splits
    })
}

#[test]
fn a_value_in_json_is_never_split() {
    use serde_json::json;
    for value in [json!("a\",@b,c"), json!("a\\"), json!(["\"],x", "'"]), json!({ "a": "\"},b" })] {
        let value = value.to_string();
        assert_eq!(Vec::from_iter(split_values(&format!("{value},1"))), [&value, "1"]);
    }
}

fn read_axes(node: Option<&Node>, problems: &mut Problems) -> Vec<Axis> {
    let mut axes = Vec::new();
    if let Some(table) = node.and_then(|node| problems.keep(node.table())) {
        collect_axes("", &table, &mut axes, problems);
    }
    axes
}

/// TOML reads `serve.replicas = [1, 2]` as nested tables, so a nested map continues the name.
fn collect_axes(prefix: &str, table: &Node, axes: &mut Vec<Axis>, problems: &mut Problems) {
    for (key, value) in table.entries() {
        let (name, origin) = (format!("{prefix}{key}"), value.key_origin());
        problems.keep(parse_path(&name).map_err(|why| Problem::at(origin, why)));
        if value.as_map().is_none() {
            axes.push(Axis::new(&name, origin, value.items().to_vec(), false));
        } else if value.get("presets").is_some() || value.get("preset").is_some() {
            let names = Fields::new(value, &["presets"], problems).get("presets", Node::names);
            axes.push(Axis::new(&name, origin, names.unwrap_or_default(), true));
        } else {
            collect_axes(&format!("{name}."), value, axes, problems);
        }
    }
}

fn read_row(node: &Node, job_axes: &[Axis], problems: &mut Problems) -> Row {
    let mut fields = Fields::new(node, &["name", "matrix", "presets", "set", "cells"], problems);
    let (name, presets) = (fields.get("name", Node::text), fields.get("presets", Node::names));
    let [matrix, set, cells] = ["matrix", "set", "cells"].map(|key| fields.node(key));
    let mut matrix = read_axes(matrix, problems);
    for axis in &mut matrix {
        // A value on one of the matrix's axes means what it means there.
        axis.of_presets |=
            job_axes.iter().any(|declared| declared.name == axis.name && declared.of_presets);
        if axis.values.len() != 1 {
            problems.add(Problem::at(
                axis.origin.as_ref(),
                "a row is one job, so it takes one value per axis",
            ));
        }
    }
    Row {
        name,
        origin: node.origin().cloned(),
        matrix,
        presets: presets.unwrap_or_default(),
        overrides: vec![Arc::new(Layer::read_plain("include row", set, problems))],
        cells: cells.map(|cells| read_axes(Some(cells), problems)),
        own_axis: None,
    }
}
