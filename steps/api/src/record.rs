//! The readable record of a run, which any process may open at any time.

use crate::{Object, OrFail, Role, StartedBy, StepError, read_json, write_json};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;
use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

/// What a job or a cell is called where no axis names it.
pub const UNNAMED: &str = "default";

/// What a run is. It never changes, apart from where its folder lies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    /// Such as `20261225-174501-k3x9qa`, or one that the user chose. Valid as a Kubernetes label value.
    pub id: String,
    /// Stands in for an id that the user chose, which another project's run may have too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique_id: Option<String>,
    pub pipeline: String,
    /// The presets that the command line named.
    #[serde(default)]
    pub presets: Vec<String>,
    pub project_dir: PathBuf,
    pub started_at: Timestamp,
    #[serde(default)]
    pub rehearsal: bool,
    /// The schedule that fired this run.
    #[serde(default)]
    pub schedule: Option<String>,
    /// The names or globs that `--job` gave. With none, no job was left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<String>,
    /// The same for `--cell`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cells: Vec<String>,
    /// Of a trial: the id of the run that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Of a study: its kind, such as `confirm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub study: Option<String>,
    /// A run of the first release has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_by: Option<StartedBy>,
    /// Its folder relative to its project, if it lies within it. That finds a project that has moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_in_project: Option<PathBuf>,
    /// The run's folder, absolute. Its parent holds the other runs.
    #[serde(skip)]
    pub dir: PathBuf,
}

impl RunInfo {
    /// What marks its processes and cluster objects as its own. No other run anywhere has it.
    pub fn mark(&self) -> &str {
        self.unique_id.as_deref().unwrap_or(&self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// Its process died.
    Interrupted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    Running,
    Held,
    Succeeded,
    Failed,
    Blocked,
    Skipped,
    Cancelled,
}

/// How many instances a step has: one per cell, one per job, or one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Cell,
    Job,
    Run,
}

macro_rules! display_in_lower_case {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}
display_in_lower_case!(RunState, StepState, Scope);

/// One instance of a step, as it last stood.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct StepRecord {
    pub id: String,
    /// Its key in the pipeline.
    pub step: String,
    pub uses: String,
    pub role: Role,
    pub scope: Scope,
    pub job: Option<String>,
    pub cell: Option<String>,
    pub matrix: Object,
    pub state: StepState,
    pub attempts: u32,
    pub optional: bool,
    /// GPUs that it occupied from `started_at` to `ended_at`.
    pub gpus: u32,
    pub started_at: Option<Timestamp>,
    /// When a held step came up.
    pub ready_at: Option<Timestamp>,
    /// A held step has come up at least once, so bringing it back up reruns nothing else.
    pub has_been_up: bool,
    /// When it ended or, if held, was released.
    pub ended_at: Option<Timestamp>,
    /// Why it failed, or was blocked, skipped or cancelled.
    pub error: Option<String>,
    pub hint: Option<String>,
    /// Its failure is the verdict of a gate.
    pub gate: bool,
    /// That gate could not decide.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undecided: bool,
    /// The run whose outcome `--reuse` kept.
    pub reused_from: Option<String>,
    /// Its input files had changed since the plan when a resume ran it, so its fingerprint is not true of it.
    pub inputs_differed: bool,
    pub outputs: Object,
    /// Its folder, relative to the run's: `log`, `artifacts/`, `state/` and earlier attempts.
    pub dir: PathBuf,
}

impl StepRecord {
    /// Why a step is skipped whose condition does not hold.
    pub const SWITCHED_OFF: &'static str = "its `if` is false";

    pub fn is_switched_off(&self) -> bool {
        self.state == StepState::Skipped && self.error.as_deref() == Some(Self::SWITCHED_OFF)
    }
}

impl Serialize for StepRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for StepRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = Self::deserialize(deserializer)?;
        if record.role == Role::default() {
            record.role = Role::of_stored_step(&record.uses);
        }
        Ok(record)
    }
}

/// Why a run failed in which nothing but gates did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateFailure {
    /// A gate's verdict is no.
    Failed,
    /// None said no, and one could not decide.
    Undecided,
}

/// The merged config of one cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellConfig {
    pub job: String,
    pub cell: String,
    pub matrix: Object,
    pub config: Value,
}

/// A run and its steps, in plan order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub version: u32,
    #[serde(flatten)]
    pub info: RunInfo,
    pub state: RunState,
    pub ended_at: Option<Timestamp>,
    /// Why the run as a whole failed, such as its timeout.
    #[serde(default)]
    pub error: Option<String>,
    #[serde(default)]
    pub steps: Vec<StepRecord>,
}

impl RunRecord {
    /// The version of the run folder's format.
    pub const VERSION: u32 = 1;
    /// The record without its steps.
    pub const HEADER_FILE: &'static str = "run.json";
    /// A [`StepRecord`] per line, appended at each change; the last one of an id stands.
    pub const STEPS_FILE: &'static str = "steps.jsonl";
    /// A [`CellConfig`] per line.
    pub const CONFIGS_FILE: &'static str = "configs.jsonl";
    /// Locked by the process that drives the run.
    pub const LOCK_FILE: &'static str = "lock";
    /// If the run's folder has it, the project that was restored for the run.
    pub const WORK_DIR: &'static str = "workdir";
    /// Stands for the run's folder in stored outputs, so that the folder can be moved.
    const DIR_MARK: &'static str = "${ENGINE_RUN_DIR}";

    /// Reads a run without its steps.
    pub fn read_header(dir: &Path) -> Result<Self, StepError> {
        // Probed first: a driver writes its last state before it lets go of the lock.
        let driven = Self::is_driven(dir);
        let path = dir.join(Self::HEADER_FILE);
        let what = format!("cannot read {}", path.display());
        let header: Value = read_json(&path).or_fail(&what)?;
        if header["version"].as_u64().is_some_and(|version| version > Self::VERSION.into()) {
            return Err(StepError::new(format!("{what}: a newer Benchloom wrote it"))
                .hint("upgrade Benchloom"));
        }
        let mut record: Self = serde_json::from_value(header).or_fail(&what)?;
        record.info.dir = std::path::absolute(dir).or_fail(&what)?;
        if record.state == RunState::Running && !driven && !Self::is_driven(dir) {
            record.state = RunState::Interrupted;
        }
        Ok(record)
    }

    /// Reads a run with its steps.
    pub fn read(dir: &Path) -> Result<Self, StepError> {
        let mut record = Self::read_header(dir)?;
        let mut steps = IndexMap::new();
        for step in read_lines::<StepRecord>(&dir.join(Self::STEPS_FILE))? {
            steps.insert(step.id.clone(), step);
        }
        record.steps = steps.into_values().collect();
        for step in &mut record.steps {
            for value in step.outputs.values_mut() {
                Self::place_paths(value, &record.info.dir);
            }
        }
        Ok(record)
    }

    pub fn read_configs(dir: &Path) -> Result<Vec<CellConfig>, StepError> {
        read_lines(&dir.join(Self::CONFIGS_FILE))
    }

    /// A gate's verdict only counts as such when nothing else went wrong.
    pub fn gate_failure(&self) -> Option<GateFailure> {
        let is_failure = |step: &&StepRecord| step.state == StepState::Failed && !step.optional;
        let failures: Vec<_> = self.steps.iter().filter(is_failure).collect();
        let has_other_cause = self.error.is_some() || failures.iter().any(|step| !step.gate);
        if self.state != RunState::Failed || failures.is_empty() || has_other_cause {
            None
        } else if failures.iter().all(|step| step.undecided) {
            Some(GateFailure::Undecided)
        } else {
            Some(GateFailure::Failed)
        }
    }

    /// Replaces the header file. `steps` should be empty.
    pub fn write_header(&self) -> io::Result<()> {
        write_json(&self.info.dir.join(Self::HEADER_FILE), self)
    }

    /// Whether a live process drives the run.
    pub fn is_driven(dir: &Path) -> bool {
        File::open(dir.join(Self::LOCK_FILE))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Makes paths into the run's folder independent of where it lies, for storing.
    pub fn lift_paths(value: &mut Value, dir: &Path) {
        replace_prefix(value, &dir.to_string_lossy(), Self::DIR_MARK);
    }

    /// The reverse of [`Self::lift_paths`].
    pub fn place_paths(value: &mut Value, dir: &Path) {
        replace_prefix(value, Self::DIR_MARK, &dir.to_string_lossy());
    }
}

fn replace_prefix(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::String(text) if text.starts_with(from) => text.replace_range(..from.len(), to),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_prefix(item, from, to)),
        Value::Object(map) => map.values_mut().for_each(|item| replace_prefix(item, from, to)),
        _ => {}
    }
}

/// A last line with no line end is still being written, or was cut by a crash, and is left out.
fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, StepError> {
    let bytes = fs::read(path).or_fail(format_args!("cannot read {}", path.display()))?;
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines
        .zip(1..)
        .map(|(line, number)| {
            serde_json::from_slice(line)
                .or_fail(format_args!("{} is damaged at line {number}", path.display()))
        })
        .collect()
}
