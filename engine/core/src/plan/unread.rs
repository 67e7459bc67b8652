//! Finds keys and axes that the user gave and that would change nothing.

use super::{
    Draft,
    blueprint::Blueprint,
    checks::{CELLS, MATRIX, SITE},
};
use crate::{
    Problem, Problems,
    problem::is_slip,
    project::{CAMPAIGN_KEYS, Layer, is_users},
    suggest,
    tree::{Node, join_path, parse_path},
};
use indexmap::{IndexMap, IndexSet};
use std::{collections::HashSet, sync::Arc};

/// Reports read it from the stored config, to name the cause of a failure.
const FAILURES: &str = "failures";
const MOST_NOTES: usize = 10;

/// Refuses what is surely a mistake.
pub(super) fn find(draft: &Draft) -> Problems {
    let mut problems = set_keys(draft);
    problems.add(mistyped_keys(draft));
    problems.add(mistyped_sections(draft));
    problems.add(idle_axes(draft));
    problems
}

/// Refuses a section of the user's presets, such as `regresion`, that is one slip from one that is read.
fn mistyped_sections(draft: &Draft) -> Problems {
    let read = read_roots(draft);
    let mut problems = Problems::default();
    for (path, value) in
        draft.base.iter().filter(|layer| layer.saved.is_none()).flat_map(|layer| &layer.sets)
    {
        let section = path[0].as_str();
        // A plural, such as `models`, usually holds anchors or a list for a template.
        let is_plural = section.strip_suffix('s').is_some_and(|one| read.contains(&one));
        let origin = value.key_origin().filter(|origin| is_users(origin));
        if origin.is_some()
            && is_slip(section, &read)
            && !is_plural
            && !is_read_indirectly(draft, &path[..1])
        {
            let problem = Problem::at(origin, format!("nothing reads `{section}`"));
            problems.add(problem.hint(suggest_key(section, &read)));
        }
    }
    problems
}

/// Refuses a `--set` of a key that no layer defines and no step reads.
fn set_keys(draft: &Draft) -> Problems {
    let mut problems = Problems::default();
    if draft.sets.is_empty() || draft.blueprints.is_empty() {
        return problems;
    }
    let reads: Vec<_> =
        reads(draft).filter(|path| ![MATRIX, CELLS].contains(&path[0].as_str())).collect();
    let mut layers = draft.all_layers();
    layers.retain(|layer| layer.name != Layer::SET);
    let sets = draft.sets.iter().filter(|set| set.layer.name == Layer::SET && set.job.is_none());
    for (path, value) in sets.flat_map(|set| &set.layer.sets) {
        let is_read = path[0] == SITE
            || reads.iter().any(|read| read.starts_with(path) || path.starts_with(read));
        if is_read
            || is_read_indirectly(draft, path)
            || layers.iter().any(|layer| layer.value_at(path).is_some())
        {
            continue;
        }
        let mut known: IndexSet<_> = reads.iter().map(|read| join_path(read)).collect();
        for (path, value) in layers.iter().flat_map(|layer| &layer.sets) {
            collect_keys(path.clone(), value, &mut known);
        }
        let key = join_path(path);
        let hint = suggest_key(&key, known);
        problems.add(
            Problem::at(value.key_origin(), format!("nothing defines or reads `{key}`")).hint(hint),
        );
    }
    problems
}

/// Refuses a dotted axis or a row's override that nothing reads and that is surely mistyped. Others may
/// only be notes.
fn mistyped_keys(draft: &Draft) -> Problems {
    let read = read_roots(draft);
    let mut problems = Problems::default();
    let mut seen = HashSet::new();
    for job in &draft.jobs {
        let axes = job.cells.iter().chain([&job.axes]).flat_map(|axes| axes.layers_of(true));
        for layer in axes.chain(&job.overrides).filter(|layer| seen.insert(Arc::as_ptr(layer))) {
            for (path, value) in
                layer.sets.iter().filter(|(path, _)| !read.contains(&path[0].as_str()))
            {
                if is_read_indirectly(draft, path) {
                    continue;
                }
                let own_key = format!("__{}", path[0]);
                let hint = match layer.name.starts_with("campaign")
                    && CAMPAIGN_KEYS.contains(&own_key.as_str())
                {
                    true => Some(format!("did you mean `{own_key}`?")),
                    false => suggest(&path[0], &read).filter(|_| is_slip(&path[0], &read)),
                };
                if let Some(hint) = hint {
                    let message = format!("nothing reads `{}`", join_path(path));
                    problems.add(Problem::at(value.key_origin(), message).hint(hint));
                }
            }
        }
    }
    problems
}

/// Refuses an axis that `-m` adds and that would change nothing, so every job would measure the same.
fn idle_axes(draft: &Draft) -> Problems {
    let read = read_roots(draft);
    let mut problems = Problems::default();
    if reads(draft).any(|path| *path == [MATRIX]) {
        return problems;
    }
    for axis in draft.pipeline.matrix.jobs.iter().filter(|axis| axis.spans_rows && !axis.of_presets)
    {
        let path = parse_path(&axis.name).unwrap_or_default();
        if is_read_indirectly(draft, &path) {
            continue;
        }
        let problem = Problem::at(axis.origin.as_ref(), format!("nothing reads `{}`", axis.name));
        if let [root, _, ..] = path.as_slice() {
            let is_defined = draft.base.iter().any(|layer| layer.value_at(&path[..1]).is_some());
            // A slip has its own message.
            if !is_defined && !read.contains(&root.as_str()) && !is_slip(root, &read) {
                problems.add(problem.hint(suggest_key(root, &read)));
            }
            continue;
        }
        let marked = axis.values.iter().map(|value| {
            let name = value.spelling()?;
            draft.all_presets.iter().any(|(preset, _)| preset == name).then(|| format!("@{name}"))
        });
        if let Some(marked) = marked.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
            problems.add(problem.hint(format!(
                "to apply these presets, write `-m {}={}`",
                axis.name,
                marked.join(",")
            )));
        }
    }
    problems
}

fn reads<'a>(draft: &'a Draft) -> impl Iterator<Item = &'a Vec<String>> {
    draft.blueprints.iter().flat_map(|blueprint| &blueprint.reads)
}

pub(super) fn read_roots<'a>(draft: &'a Draft) -> Vec<&'a str> {
    reads(draft).map(|path| path[0].as_str()).chain([SITE]).collect()
}

fn suggest_key<S: AsRef<str>>(key: &str, known: impl IntoIterator<Item = S>) -> String {
    suggest(key, known).unwrap_or_else(|| "`engine config` shows the keys".into())
}

/// Below `cells` or `matrix` a key may be a filter's argument or follow a loop's variable, so only
/// the template's text shows it.
fn is_read_indirectly(draft: &Draft, path: &[String]) -> bool {
    let key = join_path(path);
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    draft.blueprints.iter().flat_map(Blueprint::templates).any(|template| {
        let mut roots = template.variables().iter().map(|variable| variable.path[0].as_str());
        let source = template.source();
        let is_whole = |(at, _): (usize, &str)| {
            !source[..at].ends_with(is_in_name) && !source[at + key.len()..].starts_with(is_in_name)
        };
        roots.any(|root| [MATRIX, CELLS].contains(&root))
            && source.match_indices(&key).any(is_whole)
    })
}

fn collect_keys(path: Vec<String>, value: &Node, keys: &mut IndexSet<String>) {
    keys.insert(join_path(&path));
    for (key, value) in value.entries() {
        collect_keys([path.as_slice(), &[key.to_owned()]].concat(), value, keys);
    }
}

/// Says which of the user's other settings no step reads. They may be notes, or meant for another pipeline.
pub(super) fn notes(draft: &Draft) -> Vec<String> {
    let reads: Vec<_> = reads(draft).collect();
    let job_sets: Vec<_> =
        draft.sets.iter().filter(|set| set.job.is_some()).map(|set| &set.layer).collect();
    let mut notes = IndexMap::new();
    for layer in draft.all_layers() {
        if layer.saved.is_some() || job_sets.iter().any(|set| Arc::ptr_eq(set, layer)) {
            continue;
        }
        for (path, value) in &layer.sets {
            let Some(origin) = value.key_origin().filter(|origin| is_users(origin)) else {
                continue;
            };
            for unread in unread_keys(draft, &reads, path.clone(), value) {
                let (name, parent) = (&unread[unread.len() - 1], &unread[..unread.len() - 1]);
                if notes.len() == MOST_NOTES || notes.contains_key(&unread) {
                    continue;
                }
                let siblings = reads.iter().filter_map(|read| read.strip_prefix(parent)?.first());
                let meant = suggest(name, siblings.collect::<IndexSet<_>>())
                    .filter(|hint| hint.ends_with('?'));
                let meant = meant.map(|hint| format!("; {hint}")).unwrap_or_default();
                let note = format!("no step reads `{}` ({origin}){meant}", join_path(&unread));
                notes.insert(unread, note);
            }
        }
    }
    notes.into_values().collect()
}

/// The shortest paths into `value`, which lies at `path`, that lead to nothing that is read.
fn unread_keys(
    draft: &Draft,
    reads: &[&Vec<String>],
    path: Vec<String>,
    value: &Node,
) -> Vec<Vec<String>> {
    let is_read_whole = [SITE, FAILURES].contains(&path[0].as_str())
        || reads.iter().any(|read| path.starts_with(read))
        || (1..=path.len()).any(|length| is_read_indirectly(draft, &path[..length]));
    if is_read_whole {
        return Vec::new();
    }
    let leads_to_read =
        |length: &usize| reads.iter().any(|read| read.starts_with(&path[..*length]));
    if let Some(length) = (1..=path.len()).find(|length| !leads_to_read(length)) {
        return vec![path[..length].to_vec()];
    }
    let mut unread = Vec::new();
    for (key, value) in value.entries() {
        unread.extend(unread_keys(
            draft,
            reads,
            [path.as_slice(), &[key.to_owned()]].concat(),
            value,
        ));
    }
    unread
}
