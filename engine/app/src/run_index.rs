//! A list of runs for a process that lives long. It reads a run again only when that has changed.

use crate::{RunStore, RunVerdict, Stamp, listing_json};
use benchloom_api::{RunRecord, RunState, StepError};
use benchloom_history::{Outcome, Summary};
use indexmap::IndexSet;
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

pub struct RunIndex {
    store: RunStore,
    known: Mutex<HashMap<String, Arc<RunRow>>>,
}

pub struct RunRow {
    /// The name of its folder.
    pub id: String,
    /// The run without its steps.
    pub header: Result<RunRecord, StepError>,
    dir: PathBuf,
    stamps: [Stamp; 2],
    facts: OnceLock<Result<RunFacts, StepError>>,
    verdict: OnceLock<Option<RunVerdict>>,
}

/// What only a run's steps and results tell.
#[derive(Clone, Debug)]
pub struct RunFacts {
    pub outcome: Outcome,
    pub headline: String,
    /// A run on this host has none.
    pub clusters: Vec<String>,
    /// The label that it publishes under, or else the versions of its servers.
    pub versions: Vec<String>,
    pub is_simulated: bool,
}

impl RunIndex {
    pub fn new(store: RunStore) -> Self {
        Self { store, known: Mutex::default() }
    }

    /// Every run as it is now, the latest first, and those that cannot be read before them.
    pub fn rows(&self) -> Vec<Arc<RunRow>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let mut before = std::mem::take(&mut *known);
        for entry in fs::read_dir(self.store.dir()).into_iter().flatten().flatten() {
            let (id, dir) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let stamps =
                [RunRecord::HEADER_FILE, RunRecord::STEPS_FILE].map(|it| Stamp::of(&dir.join(it)));
            if stamps[0] == Stamp::default() {
                continue;
            }
            let row =
                before.remove(&id).filter(|row| row.is_current(stamps)).unwrap_or_else(|| {
                    let header = RunRecord::read_header(&dir);
                    let (facts, verdict) = (OnceLock::new(), OnceLock::new());
                    Arc::new(RunRow { id: id.clone(), header, dir, stamps, facts, verdict })
                });
            known.insert(id, row);
        }
        let mut rows: Vec<_> = known.values().cloned().collect();
        let started =
            |row: &RunRow| row.header.as_ref().map(|run| run.info.started_at).map_err(drop);
        rows.sort_unstable_by(|a, b| (started(b), &b.id).cmp(&(started(a), &a.id)));
        rows
    }
}

impl RunRow {
    /// It is read when it is first asked for, since that takes far longer than the header.
    pub fn facts(&self) -> Result<&RunFacts, &StepError> {
        self.facts.get_or_init(|| RunFacts::read(&self.dir)).as_ref()
    }

    /// As `engine runs --json` has it. None for a run that cannot be read.
    pub fn to_json(&self) -> Option<serde_json::Value> {
        let header = self.header.as_ref().ok()?;
        Some(listing_json(header, *self.verdict.get_or_init(|| RunVerdict::read(header))))
    }

    /// An engine dies, and takes up a dead run, without changing a file.
    fn is_current(&self, stamps: [Stamp; 2]) -> bool {
        stamps == self.stamps
            && match self.header.as_ref().map(|run| run.state) {
                Ok(RunState::Running) => RunRecord::is_driven(&self.dir),
                Ok(RunState::Interrupted) => !RunRecord::is_driven(&self.dir),
                _ => true,
            }
    }
}

impl RunFacts {
    fn read(dir: &Path) -> Result<Self, StepError> {
        Ok(Self::of(&Summary::of_run(RunRecord::read(dir)?)))
    }

    pub fn of(summary: &Summary) -> Self {
        let mut versions = IndexSet::new();
        for cell in &summary.cells {
            let labelled = ["mlflow", "csv"].map(|key| &cell.config[key]["version"]);
            let label = labelled.into_iter().find(|label| !label.is_null());
            let label = label.map(benchloom_report::rows::text_of);
            versions.extend(label.or_else(|| cell.label("engine_version").map(str::to_owned)));
        }
        Self {
            outcome: summary.verdict.outcome,
            headline: summary.verdict.headline.clone(),
            clusters: Vec::from_iter(clusters(summary)),
            versions: Vec::from_iter(versions),
            is_simulated: summary.is_simulated(),
        }
    }
}

/// By what the run recorded, since the current context may be another one by now.
fn clusters(summary: &Summary) -> IndexSet<String> {
    let Some(run) = summary.run.as_ref().filter(|run| !run.info.rehearsal) else {
        return IndexSet::new();
    };
    let name = |config: &serde_json::Value, label: Option<&str>| {
        let site = &config["site"];
        let kind = site["kind"].as_str().filter(|kind| *kind != "local")?;
        Some(site["context"].as_str().or(label).unwrap_or(kind).to_owned())
    };
    if summary.cells.is_empty() {
        let configs = RunRecord::read_configs(&run.info.dir).unwrap_or_default();
        return configs.iter().filter_map(|cell| name(&cell.config, None)).collect();
    }
    let label = summary.cells.iter().find_map(|cell| cell.label("cluster"));
    summary.cells.iter().filter_map(|cell| name(&cell.config, label)).collect()
}
