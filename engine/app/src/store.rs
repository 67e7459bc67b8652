//! The runs of a project: listing, finding and cancelling them, from any process.

use crate::{Error, check_run_id, study::trial_dir};
use benchloom_api::{RunRecord, RunState, StepError};
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

const POLL: Duration = Duration::from_millis(50);
const LIST_HINT: &str = "`engine runs` lists them";

#[derive(Clone, Debug)]
pub struct RunStore {
    dir: PathBuf,
    /// A run may also be named by a path, which starts from here.
    project_dir: PathBuf,
}

impl RunStore {
    pub(crate) fn new(dir: PathBuf, project_dir: PathBuf) -> Self {
        Self { dir, project_dir }
    }

    /// The folder that holds the runs' folders.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The folder of the run with exactly this id, if there is one.
    pub fn get(&self, id: &str) -> Option<PathBuf> {
        Some(self.dir.join(id)).filter(|dir| is_run(dir))
    }

    /// The same for a run or a trial, where `id` may be any text. It is never taken for a path.
    pub fn get_run_or_trial(&self, id: &str) -> Option<PathBuf> {
        check_run_id(id).ok()?;
        self.get(id).or_else(|| self.trial(id).filter(|dir| is_run(dir)))
    }

    fn trial(&self, id: &str) -> Option<PathBuf> {
        id.rsplit_once("-t").map(|(parent, _)| trial_dir(&self.dir.join(parent), id))
    }

    /// Each run without its steps, oldest first. Those that cannot be read come before the others.
    pub fn list(&self) -> Vec<Result<RunRecord, StepError>> {
        let mut runs: Vec<_> = self.dirs().iter().map(|dir| RunRecord::read_header(dir)).collect();
        // Ids start with the time, but only to the second.
        runs.sort_by_key(|run| run.as_ref().ok().map(|run| run.info.started_at));
        runs
    }

    /// The folder of the run with this id, or a unique part of one, or at this path; by default the latest.
    pub fn find(&self, run: Option<&str>) -> Result<PathBuf, Error> {
        let Some(run) = run.filter(|run| *run != "latest") else {
            return self.latest(|_| true);
        };
        let trial = self.trial(run);
        for dir in [self.dir.join(run), self.project_dir.join(run)].into_iter().chain(trial) {
            if is_run(&dir) {
                return Ok(dir.components().collect());
            }
        }
        let mut dirs = self.dirs();
        dirs.retain(|dir| dir.file_name().is_some_and(|id| id.to_string_lossy().contains(run)));
        match dirs.len() {
            1 => Ok(dirs.remove(0)),
            0 => Err(Error::refused(format!("there is no run `{run}`"), LIST_HINT)),
            count => Err(Error::refused(format!("`{run}` is part of {count} run ids"), LIST_HINT)),
        }
    }

    /// As [`Self::find`], but the latest is never a study, which has no measurements of its own.
    pub fn find_measured(&self, run: Option<&str>) -> Result<PathBuf, Error> {
        match run.filter(|run| *run != "latest") {
            Some(run) => self.find(Some(run)),
            None => self.latest(|run| run.info.study.is_none()),
        }
    }

    /// A run's id if its folder is here, and otherwise the path.
    pub(crate) fn name_of(&self, path: &Path) -> String {
        let name = path.strip_prefix(&self.dir).or_else(|_| path.strip_prefix(&self.project_dir));
        name.unwrap_or(path).to_string_lossy().into_owned()
    }

    /// Asks the process that drives a run to stop it. With `force`, grace periods are skipped.
    pub fn cancel(&self, dir: &Path, force: bool) -> Result<(), Error> {
        Ok(benchloom_core::request_cancel(dir, force)?)
    }

    /// Waits until no process drives the run, and gives it without its steps.
    pub async fn wait(&self, dir: &Path) -> Result<RunRecord, Error> {
        loop {
            let run = RunRecord::read_header(dir)?;
            if run.state != RunState::Running {
                return Ok(run);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn latest(&self, counts: fn(&RunRecord) -> bool) -> Result<PathBuf, Error> {
        let readable = self.list().into_iter().flatten().rfind(counts).map(|run| run.info.dir);
        // Opening an unreadable run tells the user what is wrong with it.
        readable.or_else(|| self.dirs().pop()).ok_or_else(|| {
            let message = format!("there are no runs in {}", self.dir.display());
            Error::refused(message, "start one with `engine run`")
        })
    }

    /// In the order of their names.
    fn dirs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut dirs: Vec<_> =
            entries.map(|entry| entry.path()).filter(|dir| is_run(dir)).collect();
        dirs.sort();
        dirs
    }
}

fn is_run(dir: &Path) -> bool {
    dir.join(RunRecord::HEADER_FILE).exists()
}

/// A run as scripts get it: its record, and where it lies.
pub fn run_json(run: &RunRecord) -> Value {
    let mut value = json!(run);
    value["dir"] = json!(run.info.dir.to_string_lossy());
    value
}

/// The same for a listing, with its verdict in place of its steps.
pub fn listing_json(run: &RunRecord, verdict: Option<crate::RunVerdict>) -> Value {
    let mut value = run_json(run);
    if let Some(fields) = value.as_object_mut() {
        fields.shift_remove("steps");
        fields.insert("verdict".into(), serde_json::json!(verdict));
    }
    value
}
