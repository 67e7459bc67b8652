//! Checks a value against a schema, and reads each scalar as the type that is expected there.

use super::{schema::Schema, texts::Texts};
use crate::{
    Problem, Problems,
    tree::{Kind, Map, Node, Origin, join_path},
};
use serde_json::Number;
use std::sync::Arc;

/// The outcome of [`conform`].
#[derive(Default)]
pub(super) struct Findings<'a> {
    pub(super) problems: Problems,
    /// What is expected in the place of each deferred value, by the number of its binding.
    pub(super) expected: Vec<(usize, Schema<'a>)>,
    pub(super) texts: Texts,
}

/// `node` without its null entries and with its scalars converted. `path` names it in errors.
pub(super) fn conform<'a>(
    node: &Node,
    schema: Schema<'a>,
    path: &mut Vec<String>,
    findings: &mut Findings<'a>,
) -> Node {
    if let Kind::Deferred(binding) = node.kind() {
        findings.expected.push((*binding, schema));
        return node.clone();
    }
    if schema.is_untyped() {
        return node.clone();
    }
    let forms = schema.alternatives();
    let as_written = forms
        .iter()
        .filter(|form| form.types().iter().any(|name| is_a(node, name)))
        .map(|form| (*form, node.clone()));
    let converted = forms.iter().filter_map(|form| {
        Some((*form, form.types().iter().find_map(|name| convert(node, name))?))
    });
    let mut nearest: Option<(usize, Problems)> = None;
    for (form, value) in as_written.chain(converted) {
        let mut own = Findings::default();
        match conform_to_form(&value, form, path, &mut own) {
            Some(value) if own.problems.is_empty() => {
                findings.expected.extend(own.expected);
                findings.texts.extend(own.texts);
                if matches!(value.kind(), Kind::Text(_)) {
                    findings.texts.add(node);
                }
                return value;
            }
            Some(_) => {
                // The form that knows most of the keys is the one that was meant.
                let known = value.entries().filter(|(key, _)| form.entry(key).is_some()).count();
                if nearest.as_ref().is_none_or(|(most, _)| known > *most) {
                    nearest = Some((known, own.problems));
                }
            }
            None => {}
        }
    }
    let choices: Vec<_> = forms.iter().flat_map(|form| form.choices()).collect();
    findings.problems.add(match (nearest, node.spelling()) {
        (Some((_, problems)), _) => problems,
        (None, Some(text)) if !choices.is_empty() => {
            malformed(Problem::unknown(node.origin(), "value", text, choices), path).into()
        }
        (None, _) => malformed(wrong_type(node, schema, path), path).into(),
    });
    node.clone()
}

fn wrong_type(node: &Node, schema: Schema, path: &[String]) -> Problem {
    let problem = node.expected(&schema.describe());
    let Some(text) = node.spelling() else { return problem };
    let is_argument = node.origin().and_then(Origin::whole_argument).is_some();
    let mut keys =
        schema.alternatives().into_iter().filter_map(Schema::properties).flat_map(|it| it.keys());
    match (keys.next(), path.last()) {
        (Some(key), Some(map)) => {
            problem.hint(format!("set one of its keys, such as `{map}.{key}`"))
        }
        _ if is_argument && text.contains(',') => {
            problem.hint("to try several values, write `-m` in place of `--set`")
        }
        _ => problem,
    }
}

/// Nothing, if the value is not among the form's choices.
fn conform_to_form<'a>(
    node: &Node,
    form: Schema<'a>,
    path: &mut Vec<String>,
    findings: &mut Findings<'a>,
) -> Option<Node> {
    let child =
        |key: String, value: &Node, schema, path: &mut Vec<String>, findings: &mut Findings<'a>| {
            path.push(key);
            let value = conform(value, schema, path, findings);
            path.pop();
            value
        };
    let kind = match node.kind() {
        Kind::Text(text) if !form.choices().is_empty() => Kind::Text(
            form.choices().into_iter().find(|choice| choice.eq_ignore_ascii_case(text))?.into(),
        ),
        Kind::List(items) => {
            let items = items.iter().enumerate().map(|(position, item)| {
                child(position.to_string(), item, form.item(position), path, findings)
            });
            Kind::List(items.collect())
        }
        Kind::Map(map) => {
            let mut kept = Map::new();
            let mut has_unknown_key = false;
            for (key, value) in map.iter() {
                match form.entry(key) {
                    // In a map of any values, null can be a value that cancels a default.
                    Some(entry)
                        if value.is_null()
                            && (form.properties().is_some() || !entry.is_untyped()) => {}
                    Some(entry) => {
                        drop(kept.insert(
                            key.clone(),
                            child(key.to_string(), value, entry, path, findings),
                        ))
                    }
                    None => {
                        has_unknown_key = true;
                        let known =
                            form.properties().into_iter().flat_map(|properties| properties.keys());
                        let mut problem = Problem::unknown(value.key_origin(), "key", key, known);
                        if let Some(meant) = form.key_also_called(key) {
                            problem = problem.hint(format!("here that is called `{meant}`"));
                        }
                        findings.problems.add(malformed(problem, path));
                    }
                }
            }
            let missing: Vec<_> = form
                .required()
                .filter(|key| !has_unknown_key && !kept.contains_key(*key))
                .collect();
            for missing in missing {
                match map
                    .get(missing)
                    .filter(|_| form.entry(missing).is_some_and(Schema::is_untyped))
                {
                    Some(null) => drop(kept.insert(missing.into(), null.clone())),
                    None => findings.problems.add(place(
                        Problem::at(node.origin(), format!("missing key `{missing}`")),
                        path,
                    )),
                }
            }
            Kind::Map(Arc::new(kept))
        }
        _ => return Some(node.clone()),
    };
    Some(node.with_kind(kind))
}

fn malformed(mut problem: Problem, path: &[String]) -> Problem {
    problem.is_malformed = true;
    place(problem, path)
}

fn place(problem: Problem, path: &[String]) -> Problem {
    if path.is_empty() { problem } else { problem.within(format_args!("`{}`", join_path(path))) }
}

fn is_a(node: &Node, type_name: &str) -> bool {
    match node.kind() {
        Kind::Null => type_name == "null",
        Kind::Bool(..) => type_name == "boolean",
        Kind::Number(number, _) => {
            type_name == "number" || (type_name == "integer" && !number.is_f64())
        }
        Kind::Text(_) => type_name == "string",
        Kind::List(_) => type_name == "array",
        Kind::Map(_) => type_name == "object",
        Kind::Deferred(_) => false,
    }
}

/// Outputs of `exec` are text and Tera divides to floats, so a scalar converts wherever nothing is lost.
fn convert(node: &Node, type_name: &str) -> Option<Node> {
    let typed = node.spelling().filter(|_| !is_a(node, type_name))?;
    let float = || typed.trim().parse::<f64>().ok();
    let kind = match type_name {
        "string" => Kind::Text(typed.into()),
        "boolean" => Kind::Bool(node.flag().ok()?, typed.into()),
        "number" => Kind::Number(Number::from_f64(float()?)?, typed.into()),
        "integer" => {
            const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
            let whole = float().filter(|value| value.fract() == 0.0 && value.abs() < EXACT)?;
            Kind::Number((whole as i64).into(), typed.into())
        }
        _ => return None,
    };
    Some(node.with_kind(kind))
}
