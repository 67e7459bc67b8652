//! The plan: every step instance with its checked input. It is immutable, and all that a run needs.

mod bind;
mod blueprint;
mod build;
mod checks;
mod conform;
mod credentials;
mod demand;
mod draft;
mod expand;
mod explain;
mod fingerprint;
mod form;
mod freeze;
mod graph;
mod notifiers;
mod overview;
mod presets;
mod request;
mod schema;
mod sites;
mod spec;
mod spellings;
mod stored;
mod texts;
mod trial;
mod unread;

pub(crate) use bind::{Binder, Bound, NeededStep};
pub(crate) use demand::{Amounts, Demand, Sizes};
pub use draft::Draft;
pub use explain::{Explanation, Setting};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use graph::Edge;
pub use notifiers::Notifier;
pub use overview::{CellOverview, Drawing, JobOverview, Overview};
pub use request::{Override, Request};
pub(crate) use spec::Spec;
pub use trial::Work;

use crate::project::{Retry, When};
use benchloom_api::{CellConfig, Object, Scope, UNNAMED};
use freeze::Provenance;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeMap, num::NonZeroUsize, ops::Range, path::PathBuf, sync::Arc, time::Duration,
};
use stored::{Config, Labels};

/// A pipeline, expanded and checked.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    version: u32,
    pub(crate) pipeline: String,
    pub(crate) description: Option<String>,
    pub(crate) presets: Vec<String>,
    /// As [`Request::arguments`] gives them.
    pub(crate) arguments: Vec<String>,
    /// Settings that no step reads.
    #[serde(default)]
    notes: Vec<String>,
    /// Why the run that it stands for could not take place. It then only tells people so.
    #[serde(default)]
    pub(crate) failure: Option<String>,
    pub(crate) rehearsal: bool,
    pub(crate) limits: BTreeMap<String, u32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) parallel: Option<NonZeroUsize>,
    pub(crate) fail_fast: bool,
    /// Each comes after those it needs.
    pub(crate) steps: Vec<PlannedStep>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) cells: Vec<Cell>,
    /// Distinct configs, the run's own first. Like sites and specs, they are shared by position.
    configs: Vec<Config>,
    pub(crate) sites: Vec<Arc<Value>>,
    pub(crate) specs: Vec<Spec>,
    /// In plan order: job by job, cell by cell, and each after those it needs.
    pub(crate) instances: Vec<Instance>,
    /// A plan that was read from a run's folder has none.
    #[serde(skip)]
    provenance: Option<Provenance>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PlannedStep {
    pub(crate) key: String,
    pub(crate) scope: Scope,
    pub(crate) needs: Vec<Need>,
    pub(crate) when: When,
    pub(crate) optional: bool,
    pub(crate) retry: Retry,
    pub(crate) timeout: Option<Duration>,
    /// The instance of each cell, of each job, or of the run.
    #[serde(skip)]
    instances: Vec<usize>,
    /// The steps that need this one, each with the position of that need.
    #[serde(skip)]
    needed_by: Vec<(usize, usize)>,
}

/// How one step depends on another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Need {
    pub(crate) step: usize,
    /// It is named under `needs`, or read as a whole.
    whole: bool,
    /// The outputs that are read.
    outputs: Vec<String>,
    /// An output is read without a `default`.
    pub(crate) unguarded: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) name: Option<String>,
    matrix: Labels,
    config: usize,
    pub(crate) cells: Range<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cell {
    pub(crate) name: Option<String>,
    pub(crate) job: usize,
    /// Its job's axes and its own.
    matrix: Labels,
    config: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) step: usize,
    /// The position of its cell or job, or 0 for the run.
    pub(crate) owner: usize,
    pub(crate) spec: usize,
}

impl Job {
    pub(crate) fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(UNNAMED)
    }
}

impl Cell {
    pub(crate) fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(UNNAMED)
    }
}

impl Plan {
    /// The distinct values that its steps have for the config key `site`.
    pub fn sites(&self) -> impl Iterator<Item = &Value> {
        self.sites.iter().map(|site| &**site)
    }

    /// The files whose contents count toward its fingerprints.
    pub fn input_files(&self) -> std::collections::BTreeSet<String> {
        let digests = self.specs.iter().flat_map(|spec| &spec.files);
        digests.flat_map(|digests| digests.keys().cloned()).collect()
    }

    pub(crate) fn step(&self, index: usize) -> &PlannedStep {
        &self.steps[self.instances[index].step]
    }

    pub(crate) fn spec(&self, index: usize) -> &Spec {
        &self.specs[self.instances[index].spec]
    }

    pub(crate) fn site(&self, index: usize) -> &Arc<Value> {
        &self.sites[self.spec(index).site]
    }

    pub(crate) fn is_held(&self, index: usize) -> bool {
        self.spec(index).requirements.held
    }

    /// For each job, the first job that shares with it something slow to switch, or else itself.
    pub(crate) fn group_leaders(&self) -> Vec<usize> {
        let mut first = BTreeMap::new();
        let leader = |job| {
            let wave = self
                .instances_within(Scope::Job, job)
                .find_map(|index| self.spec(index).requirements.wave.as_ref());
            wave.map_or(job, |wave| *first.entry(wave).or_insert(job))
        };
        (0..self.jobs.len()).map(leader).collect()
    }

    pub(crate) fn job_of(&self, index: usize) -> Option<usize> {
        self.owner_at(index, Scope::Job)
    }

    pub(crate) fn cell_of(&self, index: usize) -> Option<usize> {
        self.owner_at(index, Scope::Cell)
    }

    /// The cell, job or run that the instance is within.
    pub(crate) fn owner_at(&self, index: usize, scope: Scope) -> Option<usize> {
        let own = self.step(index).scope;
        (own <= scope).then(|| self.related(own, self.instances[index].owner, scope).start)
    }

    /// `job/cell/step`, without the parts that have no axes.
    pub(crate) fn id(&self, index: usize) -> String {
        let step = self.step(index);
        self.id_of(&step.key, step.scope, self.instances[index].owner)
    }

    fn id_of(&self, key: &str, scope: Scope, owner: usize) -> String {
        let (job, cell) = match scope {
            Scope::Run => (None, None),
            Scope::Job => (Some(&self.jobs[owner]), None),
            Scope::Cell => (Some(&self.jobs[self.cells[owner].job]), Some(&self.cells[owner])),
        };
        let names = [
            job.and_then(|job| job.name.as_deref()),
            cell.and_then(|cell| cell.name.as_deref()),
            Some(key),
        ];
        names.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// The instance's folder within the run's. A hash keeps apart what the file system would not.
    pub(crate) fn step_dir(&self, index: usize) -> PathBuf {
        const READABLE_CHARS: usize = 80;
        let (id, key) = (self.id(index), &self.step(index).key);
        if id == *key && key.len() <= READABLE_CHARS {
            return format!("steps/{key}").into();
        }
        let place = id.strip_suffix(key).unwrap_or_default();
        let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
        let readable: String =
            format!("{key}.{place}").chars().map(safe).take(READABLE_CHARS).collect();
        format!("steps/{readable}{}", hex::encode(&Sha256::digest(&id)[..5])).into()
    }

    pub(crate) fn matrix(&self, index: usize) -> Object {
        self.labels(index).map(Labels::to_object).unwrap_or_default()
    }

    /// The names in [`Self::matrix`].
    pub(super) fn axes(&self, index: usize) -> Vec<&str> {
        self.labels(index)
            .into_iter()
            .flat_map(|labels| labels.0.entries())
            .map(|(axis, _)| axis)
            .collect()
    }

    fn labels(&self, index: usize) -> Option<&Labels> {
        match self.cell_of(index) {
            Some(cell) => Some(&self.cells[cell].matrix),
            None => self.job_of(index).map(|job| &self.jobs[job].matrix),
        }
    }

    pub(crate) fn config(&self, index: usize) -> Value {
        let position = match (self.cell_of(index), self.job_of(index)) {
            (Some(cell), _) => self.cells[cell].config,
            (None, Some(job)) => self.jobs[job].config,
            (None, None) => 0,
        };
        self.configs[position].to_json()
    }

    /// The merged config of each cell, in plan order.
    pub fn configs(&self) -> impl Iterator<Item = CellConfig> {
        (0..self.cells.len()).map(|cell| self.cell_config(cell))
    }

    pub(crate) fn cell_config(&self, position: usize) -> CellConfig {
        let cell = &self.cells[position];
        CellConfig {
            job: self.jobs[cell.job].label().into(),
            cell: cell.label().into(),
            matrix: cell.matrix.to_object(),
            config: self.configs[cell.config].to_json(),
        }
    }

    /// What was asked for and will have no effect.
    pub(crate) fn warnings(&self) -> indexmap::IndexSet<String> {
        let mut warnings: indexmap::IndexSet<_> = self.notes.iter().cloned().collect();
        for instance in &self.instances {
            let spec = &self.specs[instance.spec];
            for (glob, found) in spec.requirements.input_files.iter().zip(&spec.files) {
                if found.is_empty() {
                    let step = &self.steps[instance.step].key;
                    warnings.insert(format!("{step}: no file matches the input `{glob}`"));
                }
            }
        }
        warnings
    }
}
