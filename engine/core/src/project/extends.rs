//! Pipelines that build on others.

use super::{CAMPAIGNS, Definition, PIPELINES, Project, catalogue::Defined, is_definition, stem};
use crate::{
    Problem, Problems, limits,
    tree::{self, Kind, Node, Origin, Source},
};
use indexmap::IndexMap;
use std::{path::Path, sync::Arc};

/// One pipeline's file.
pub(super) struct Document {
    pub(super) name: String,
    pub(super) source: Arc<Source>,
    pub(super) root: Node,
    pub(super) bundled: bool,
}

impl Document {
    fn of(name: &str, defined: &Defined<Arc<Source>>) -> Result<Self, Problems> {
        Ok(Self {
            name: name.to_owned(),
            source: defined.value.clone(),
            root: tree::parse(&defined.value)?,
            bundled: defined.bundled,
        })
    }
}

impl Project {
    /// The pipeline with this name, or in this file.
    pub(super) fn pipeline_document(
        &self,
        name: &str,
        origin: Option<&Origin>,
    ) -> Result<Document, Problems> {
        if let Some(defined) = self.pipelines.get(name) {
            self.note_use(Definition::Pipeline, name);
            return Document::of(name, defined);
        }
        if is_definition(Path::new(name)) {
            let source = self.named_source(name, origin)?;
            let root = tree::parse(&source)?;
            return Ok(Document { name: stem(Path::new(name)), source, root, bundled: false });
        }
        if self.campaigns.get(name).is_some() {
            let problem = Problem::at(origin, format!("`{name}` is a campaign, not a pipeline"));
            return Err(problem
                .hint("name the pipeline that it runs, by default `benchmark`")
                .into());
        }
        if self.presets.get(name).is_some() {
            let problem = Problem::at(origin, format!("`{name}` is a preset, not a pipeline"));
            return Err(problem.hint("put a pipeline before it, such as `benchmark`").into());
        }
        let known = self.pipelines.names().into_iter().chain(self.campaigns.names());
        let problem = Problem::unknown(origin, "pipeline", name, known);
        let problem = self.hint_at_unread(problem, name, &[PIPELINES, CAMPAIGNS]);
        Err(problem.or_hint("`engine list` shows them").into())
    }

    /// The pipelines that `document` extends, the farthest first, and then itself.
    pub(super) fn lineage(&self, document: Document) -> Result<Vec<Document>, Problems> {
        let mut lineage = vec![document];
        while let Some(child) = lineage.last()
            && let Some(written) = child.root.get("extends").filter(|node| !node.is_null())
        {
            let parent = self.parent_of(child, written)?;
            let repeated =
                lineage.iter().position(|other| other.source.name() == parent.source.name());
            if let Some(start) = repeated {
                let names: Vec<_> =
                    lineage[start..].iter().map(|link| link.name.as_str()).collect();
                let message = format!(
                    "pipelines extend each other in a cycle: {} → {}",
                    names.join(" → "),
                    parent.name
                );
                return Err(Problem::at(written.origin(), message)
                    .hint("move what they share to another pipeline, and extend that")
                    .into());
            }
            if lineage.len() >= limits::NESTING {
                let message = format!("`extends` goes past {} levels", limits::NESTING);
                return Err(Problem::at(written.origin(), message).into());
            }
            lineage.push(parent);
        }
        lineage.reverse();
        Ok(lineage)
    }

    fn parent_of(&self, child: &Document, written: &Node) -> Result<Document, Problems> {
        let name = match written.items() {
            [only] => only.text()?,
            _ => return Err(written.expected("the name of one pipeline").into()),
        };
        let is_own_name = self
            .pipelines
            .get(&name)
            .is_some_and(|defined| Arc::ptr_eq(&defined.value, &child.source));
        // A bundled pipeline must not change because a project happens to use its parent's name.
        if (child.bundled || is_own_name)
            && let Some(bundled) = self.pipelines.bundled(&name)
        {
            self.note_use(Definition::Pipeline, &name);
            return Document::of(&name, bundled);
        }
        self.pipeline_document(&name, written.origin())
    }
}

/// The steps of a lineage, merged.
#[derive(Default)]
pub(super) struct MergedSteps {
    pub(super) kept: IndexMap<String, Node>,
    /// Each step that was taken out, as it last stood, with the value that did it.
    pub(super) removed: IndexMap<String, (Node, Node)>,
}

impl MergedSteps {
    /// Adds the `steps` of the next pipeline down.
    pub(super) fn add(&mut self, steps: &Node, problems: &mut Problems) {
        let inherited: Vec<_> = self.kept.keys().cloned().collect();
        for (key, step) in steps.entries() {
            // TOML has no null.
            let removes = step.is_null() || matches!(step.kind(), Kind::Bool(false, _));
            match self.kept.get_mut(key) {
                Some(_) if removes => {
                    if let Some(old) = self.kept.shift_remove(key) {
                        self.removed.insert(key.to_owned(), (old, step.clone()));
                    }
                }
                Some(old) => merge_step(old, step),
                None if removes && self.removed.contains_key(key) => {}
                None if !inherited.is_empty() && step.get("uses").is_none() => problems.add(
                    Problem::unknown(step.key_origin(), "inherited step", key, &inherited)
                        .or_hint("a new step needs `uses`"),
                ),
                None => {
                    self.removed.shift_remove(key);
                    self.kept.insert(key.to_owned(), step.clone());
                }
            }
        }
    }
}

fn merge_step(step: &mut Node, changes: &Node) {
    step.merge(&[], changes);
    // Another step type would refuse an inherited input that it does not know, even a null one.
    for (key, value) in changes.get("with").into_iter().flat_map(Node::entries) {
        if value.is_null() {
            step.remove(&["with", key]);
        }
    }
}

/// Merges a pipeline's `matrix` into its parent's. An axis is replaced whole, and may change its level.
pub(super) fn merge_matrix(matrix: &mut Node, changes: &Node) {
    for (level, other_level) in [("jobs", "cells"), ("cells", "jobs")] {
        for (axis, _) in changes.get(level).into_iter().flat_map(Node::entries) {
            matrix.remove(&[other_level, axis]);
        }
        // Later axes win, so a pipeline that names every axis of a level gets its own order.
        let is_named = |axis| changes.get(level).is_some_and(|axes| axes.get(axis).is_some());
        if matrix.get(level).is_some_and(|axes| axes.entries().all(|(axis, _)| is_named(axis))) {
            matrix.remove(&[level]);
        }
    }
    matrix.merge(&[], changes);
}
