//! Checks on layers of config: that each does what it seems to, and that no label lies.

use super::{Draft, Plan, Request, blueprint::STEPS, expand::Choice};
use crate::{
    Problem,
    project::Layer,
    tree::{Node, Origin, join_path},
};
use indexmap::IndexMap;
use std::sync::Arc;

pub(super) const SITE: &str = "site";
pub(super) const MATRIX: &str = "matrix";
pub(super) const CELLS: &str = "cells";

/// A campaign runs on one of its `__clusters`. `named` are the command line's presets with their layers.
pub(super) fn cluster(
    allowed: Option<&Node>,
    named: &[(&str, Vec<Arc<Layer>>)],
    request: &Request,
) -> Result<(), Problem> {
    let Some(allowed) = allowed.filter(|allowed| !allowed.items().is_empty()) else {
        return Ok(());
    };
    let names: Vec<_> = allowed.items().iter().filter_map(Node::spelling).collect();
    let is_allowed = |layers: &[Arc<Layer>]| {
        layers.iter().any(|layer| {
            layer.name.strip_prefix("preset ").is_some_and(|name| names.contains(&name))
        })
    };
    let sets = |layers: &[Arc<Layer>], path: &[String]| {
        layers.iter().any(|layer| layer.value_at(path).is_some())
    };
    let has_allowed = named.iter().any(|(_, layers)| is_allowed(layers));
    let telltale =
        if has_allowed { vec![SITE.into(), "context".into()] } else { vec![SITE.into()] };
    let message =
        match named.iter().find(|(_, layers)| !is_allowed(layers) && sets(layers, &telltale)) {
            Some((name, _)) => format!("`{name}` is not one of this campaign's `__clusters`"),
            None if !has_allowed && request.will_run && !request.rehearsal => {
                "this campaign needs one of its `__clusters`".into()
            }
            None => return Ok(()),
        };
    Err(Problem::at(allowed.origin(), message)
        .hint(format!("name one of these presets: {}", names.join(", "))))
}

pub(super) fn reserved_keys(config: &Node) -> Result<(), Problem> {
    match [MATRIX, CELLS, STEPS].into_iter().find_map(|key| Some((key, config.get(key)?))) {
        Some((key, value)) => {
            Err(Problem::at(value.key_origin(), format!("`{key}` cannot be a config key"))
                .hint("templates use that name"))
        }
        None => Ok(()),
    }
}

/// The config must hold the value that a dotted axis labels it with.
pub(super) fn label(choice: &Choice, config: &Node) -> Result<(), Problem> {
    let Some(key) = &choice.key else { return Ok(()) };
    if config.at(key).is_some_and(|value| value.includes(&choice.value)) {
        return Ok(());
    }
    let origin = config.at(key).and_then(Node::origin).or(choice.value.origin());
    let place = choice.value.origin().map(|origin| format!(" ({origin})")).unwrap_or_default();
    let message = format!(
        "this changes `{}`, which is a matrix axis{place}, so results would be mislabelled",
        choice.axis
    );
    let or_flag =
        if choice.has_siblings { "" } else { ", unless it belongs to a row or to `/tpN`," };
    Err(Problem::at(origin, message).hint(format!(
        "remove this setting, or change the axis itself: in the file, or{or_flag} with `-m {}=VALUES`",
        choice.axis
    )))
}

/// Refuses an axis over a setting of a server if, other axes being equal, two of its values give the same one.
pub(super) fn distinct_servers(draft: &Draft, plan: &Plan) -> Result<(), Problem> {
    let mut groups = IndexMap::<_, Vec<(&Choice, &String)>>::new();
    for (index, instance) in plan.instances.iter().enumerate() {
        let Some(identity) = &plan.spec(index).requirements.identity else { continue };
        let Some(job) = plan.job_of(index) else { continue };
        let cell = plan
            .cell_of(index)
            .map(|cell| &draft.jobs[job].cells[cell - plan.jobs[job].cells.start]);
        let choices: Vec<_> = draft.jobs[job]
            .axes
            .0
            .iter()
            .chain(cell.into_iter().flat_map(|cell| &cell.0))
            .collect();
        let reads = &draft.blueprints[instance.step].reads;
        let is_read = |key: &Vec<String>| reads.iter().any(|read| key.starts_with(read));
        for choice in choices
            .iter()
            .filter(|choice| choice.has_siblings && choice.key.as_ref().is_some_and(is_read))
        {
            let others = choices.iter().filter(|other| other.axis != choice.axis);
            let others: Vec<_> = others.map(|other| (&other.axis, other.value.digest())).collect();
            groups
                .entry((instance.step, &choice.axis, others))
                .or_default()
                .push((choice, identity));
        }
    }
    for group in groups.values() {
        let mut by_identity = IndexMap::new();
        for (choice, identity) in group {
            let first = by_identity.entry(identity).or_insert(choice);
            if first.value.digest() != choice.value.digest() {
                let [one, other] = [&first.value, &choice.value].map(|value| value.to_json());
                let message = format!(
                    "the values {one} and {other} of the axis `{}` give the same server",
                    first.axis
                );
                return Err(Problem::at(choice.value.origin(), message)
                    .hint("the results would differ only in their labels; vary a setting that this engine uses"));
            }
        }
    }
    Ok(())
}

/// A job's step runs once, so each of the job's cells must agree with the job on what it reads.
pub(super) fn shared_value(
    step: &str,
    path: &[String],
    job: &Node,
    cell: &Node,
) -> Result<(), Problem> {
    let Some((path, origin)) = first_difference(path.to_vec(), job.at(path), cell.at(path)) else {
        return Ok(());
    };
    let message =
        format!("a cell changes `{}`, which the job's step `{step}` reads", join_path(&path));
    Err(Problem::at(origin, message)
        .hint("move the axis under `matrix.jobs`, so that each value gets a job of its own"))
}

fn first_difference<'a>(
    path: Vec<String>,
    job: Option<&'a Node>,
    cell: Option<&'a Node>,
) -> Option<(Vec<String>, Option<&'a Origin>)> {
    match (job, cell) {
        _ if job.map(Node::digest) == cell.map(Node::digest) => None,
        (Some(job), Some(cell)) if job.as_map().is_some() && cell.as_map().is_some() => {
            let mut keys = cell.entries().chain(job.entries()).map(|(key, _)| key);
            keys.find_map(|key| {
                first_difference(
                    [path.as_slice(), &[key.to_owned()]].concat(),
                    job.get(key),
                    cell.get(key),
                )
            })
        }
        _ => Some((path, cell.or(job).and_then(Node::origin))),
    }
}
