//! What was asked for, read and expanded. Its config can be shown even if a step's input is wrong.

use super::{
    Override, Request, UNNAMED,
    blueprint::{self, Blueprint},
    checks, credentials,
    expand::{self, Combination, JobDraft},
    spellings::Spellings,
    unread,
};
use crate::{
    Problem, Problems, Project,
    project::{Layer, Pipeline, UsedDefinitions},
    tree::{Map, Node, Origin},
};
use benchloom_api::{Registry, Scope};
use indexmap::IndexSet;
use serde_json::Value;
use std::{collections::HashSet, path::PathBuf, sync::Arc};

/// A request with its layers resolved and its matrix expanded.
pub struct Draft<'a> {
    pub(super) registry: &'a Registry,
    pub(super) project_dir: PathBuf,
    pub(super) request: Request,
    pub(super) pipeline: Pipeline,
    pub(super) blueprints: Vec<Blueprint>,
    /// The layers below those of jobs.
    pub(super) base: Vec<Arc<Layer>>,
    /// The command line's and the request's overrides, which are above all others.
    pub(super) sets: Vec<Set>,
    pub(super) jobs: Vec<JobDraft>,
    pub(super) spellings: Spellings<'a>,
    /// Every preset of the project with its own layer, for hints.
    pub(super) all_presets: Vec<(String, Arc<Layer>)>,
    pub(super) used: UsedDefinitions,
    /// Errors that do not stop planning from finding more.
    pub(super) problems: Problems,
}

pub(super) struct Set {
    pub(super) layer: Arc<Layer>,
    /// The only job that it is for.
    pub(super) job: Option<String>,
}

pub(super) fn apply<'a>(config: &Node, layers: impl IntoIterator<Item = &'a Arc<Layer>>) -> Node {
    let mut config = config.clone();
    for layer in layers {
        layer.apply(&mut config);
    }
    config
}

impl Project {
    /// What presets and `KEY=VALUE` settings make of an empty config.
    pub fn config_of(&self, presets: &[String], sets: &[String]) -> Result<Value, Problems> {
        let mut layers = Vec::new();
        for name in presets {
            layers.extend(self.layers(name, Some(&Origin::argument("", name)))?);
        }
        for set in sets {
            layers.push(Arc::new(Layer::from_argument(set)?));
        }
        Ok(apply(&Node::map(Map::new()), &layers).to_json())
    }
}

impl<'a> Draft<'a> {
    pub fn new(
        project: &Project,
        request: &Request,
        registry: &'a Registry,
    ) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let mut pipeline = project.read_pipeline(&request.pipeline, &mut problems)?;
        let steps = std::mem::take(&mut pipeline.steps);
        let blueprints =
            blueprint::compile(steps, &pipeline.removed_steps, registry, &mut problems);

        // With a layer missing, every name that it defines would be reported too.
        let mut fatal = Problems::default();
        let mut base = Vec::new();
        for settings in &pipeline.settings {
            base.push(settings.config.clone());
            base.extend(project.layers_of(&settings.presets, &mut fatal));
        }
        let mut named = Vec::new();
        for name in &request.presets {
            if let Some(layers) =
                fatal.keep(project.layers(name, Some(&Origin::argument("", name))))
            {
                base.extend(layers.iter().cloned());
                named.push((name.as_str(), layers));
            }
        }
        let sets = read_sets(project, request, &mut fatal);
        if let Some(saved) =
            named.iter().flat_map(|(_, layers)| layers).filter_map(|layer| layer.saved).min()
        {
            pipeline.matrix.settle(saved);
        }
        for axis in &request.axes {
            fatal.keep(pipeline.matrix.override_axis(axis));
        }
        let jobs = expand::expand(project, &pipeline.matrix, &mut fatal).and_then(|jobs| {
            problems.keep(super::presets::refuse_unmeasured(&named, &jobs, &sets, request));
            select(jobs, request)
        });
        let jobs = fatal.keep(jobs).unwrap_or_default();
        if !fatal.is_empty() {
            problems.add(fatal);
            return Err(problems);
        }
        if !request.overrides.iter().any(|given| matches!(given, Override::Preset(_))) {
            problems.keep(checks::cluster(pipeline.clusters.as_ref(), &named, request));
        }
        problems.keep(super::presets::refuse_merged_workloads(&named));
        problems.keep(super::presets::refuse_merged_models(&named));
        let mut draft = Self {
            registry,
            project_dir: project.dir().to_owned(),
            request: request.clone(),
            pipeline,
            blueprints,
            base,
            sets,
            jobs,
            spellings: Spellings::new(registry),
            all_presets: project.preset_layers(),
            used: project.used_definitions(),
            problems,
        };
        // Any other error could quote the line that holds the credential.
        credentials::find(&draft).or(())?;
        let unread = unread::find(&draft);
        draft.problems.add(unread);
        Ok(draft)
    }

    /// The merged config of the only cell, or else of the only job, or else what all jobs start from.
    pub fn config(&self) -> Result<Value, Problems> {
        self.problems.clone().or(())?;
        let layers = match (self.config_scope(), self.jobs.as_slice()) {
            (Scope::Cell, [job]) => self.layers(Some(job), job.cells.first()),
            (_, [job]) => self.layers(Some(job), None),
            _ => self.layers(None, None),
        };
        Ok(self.texts().restore(&self.merge(&layers)).to_json())
    }

    /// What [`Self::config`] is the config of.
    pub fn config_scope(&self) -> Scope {
        match self.size() {
            (1, 1) => Scope::Cell,
            (1, _) => Scope::Job,
            _ => Scope::Run,
        }
    }

    /// How many jobs and cells there are.
    pub fn size(&self) -> (usize, usize) {
        (self.jobs.len(), self.jobs.iter().map(|job| job.cells.len()).sum())
    }

    /// The names that `--job` and `--cell` choose among.
    pub fn names(&self) -> (IndexSet<String>, IndexSet<String>) {
        let jobs = self.jobs.iter().filter_map(|job| job.name.clone());
        let cells = self.jobs.iter().flat_map(|job| &job.cells).filter_map(Combination::name);
        (jobs.collect(), cells.collect())
    }

    /// All layers of a cell, of a job or of the run, lowest first.
    pub(super) fn layers<'s>(
        &'s self,
        job: Option<&'s JobDraft>,
        cell: Option<&'s Combination>,
    ) -> Vec<&'s Arc<Layer>> {
        let mut layers: Vec<_> = self.base.iter().collect();
        layers.extend(job.iter().flat_map(|job| &job.layers));
        layers.extend(cell.into_iter().flat_map(Combination::layers));
        match job {
            Some(job) => layers.extend(&job.overrides),
            None => layers.extend(&self.pipeline.overrides),
        }
        let name = job.map(|job| job.name.as_deref().unwrap_or(UNNAMED));
        let sets = self.sets.iter().filter(|set| set.job.is_none() || set.job.as_deref() == name);
        layers.extend(sets.map(|set| &set.layer));
        layers
    }

    /// Every layer that some cell has, once.
    pub(super) fn all_layers(&self) -> Vec<&Arc<Layer>> {
        let of_jobs = self.jobs.iter().flat_map(|job| {
            job.cells.iter().flat_map(Combination::layers).chain(&job.layers).chain(&job.overrides)
        });
        let sets = self.sets.iter().map(|set| &set.layer);
        let mut seen = HashSet::new();
        self.base
            .iter()
            .chain(of_jobs)
            .chain(sets)
            .filter(|layer| seen.insert(Arc::as_ptr(layer)))
            .collect()
    }

    pub(super) fn merge(&self, layers: &[&Arc<Layer>]) -> Node {
        self.merge_onto(&Node::map(Map::new()), 0, layers)
    }

    /// As [`Self::merge`], where `below` is what the first `applied` of the layers give.
    pub(super) fn merge_onto(&self, below: &Node, applied: usize, layers: &[&Arc<Layer>]) -> Node {
        let mut config = apply(below, layers[applied..].iter().copied());
        for overridden in self.spellings.overridden(&config, layers) {
            config.remove(&overridden.path);
        }
        config
    }
}

fn read_sets(project: &Project, request: &Request, problems: &mut Problems) -> Vec<Set> {
    let from_argument = |set: &str| Layer::from_argument(set).map(|layer| vec![Arc::new(layer)]);
    let plain = request.sets.iter().map(|set| (from_argument(set), None));
    let overrides = request.overrides.iter().map(|given| match given {
        Override::Preset(name) => (project.layers(name, Some(&Origin::argument("", name))), None),
        Override::Set(set) => (from_argument(set), None),
        Override::JobSet { job, set } => (from_argument(set), Some(job)),
    });
    let mut sets = Vec::new();
    for (layers, job) in plain.chain(overrides) {
        for layer in problems.keep(layers).unwrap_or_default() {
            sets.push(Set { layer, job: job.cloned() });
        }
    }
    sets
}

fn select(mut jobs: Vec<JobDraft>, request: &Request) -> Result<Vec<JobDraft>, Problem> {
    let label = |name: Option<String>| name.unwrap_or_else(|| UNNAMED.into());
    let is_job =
        chooser("job", &request.jobs, jobs.iter().map(|job| label(job.name.clone())).collect())?;
    jobs.retain(|job| is_job(&label(job.name.clone())));
    if !request.cells.is_empty() {
        let is_cell = chooser(
            "cell",
            &request.cells,
            jobs.iter().flat_map(|job| &job.cells).map(|cell| label(cell.name())).collect(),
        )?;
        for job in &mut jobs {
            job.all_cells = Some(job.cells.clone());
            job.cells.retain(|cell| is_cell(&label(cell.name())));
        }
        jobs.retain(|job| !job.cells.is_empty());
    }
    Ok(jobs)
}

/// Tells whether a name is among `wanted`, each of which must match one of `names`.
fn chooser(
    kind: &str,
    wanted: &[String],
    names: IndexSet<String>,
) -> Result<impl Fn(&str) -> bool + use<>, Problem> {
    let patterns: Vec<_> =
        wanted.iter().map(|text| (text.clone(), glob::Pattern::new(text).ok())).collect();
    let matches = |(text, glob): &(String, Option<glob::Pattern>), name: &str| {
        text == name || glob.as_ref().is_some_and(|glob| glob.matches(name))
    };
    if let Some((text, _)) =
        patterns.iter().find(|pattern| !names.iter().any(|name| matches(pattern, name)))
    {
        let origin = Origin::argument(&format!("--{kind}"), text);
        return Err(
            Problem::unknown(Some(&origin), kind, text, &names).or_hint("`engine plan` lists them")
        );
    }
    Ok(move |name: &str| {
        patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, name))
    })
}
