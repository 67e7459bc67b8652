//! Drives runs in this process.

use crate::{
    Error, REGISTRY, Workspace,
    study::{Ledger, TrialRunner},
};
use benchloom_api::{OrFail, RunRecord, RunState, StepError, Stop};
use benchloom_core::{HeldSteps, Reporter, Run, Services};
use benchloom_history::History;
use benchloom_site::Sites;
use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
};

/// What any number of runs need from the process that drives them, which must be the `engine` program.
pub struct Runner {
    services: Services,
    /// Ends what the runs started on this host once its stdin closes, however this process ends.
    _reaper: Child,
}

impl Runner {
    /// `reporter` hears what happens, and `interrupt` stops every run.
    pub fn new(reporter: Arc<dyn Reporter>, interrupt: Stop) -> Result<Self, Error> {
        let what = "cannot start the process that cleans up after a crash";
        let reaper = Command::new(benchloom_site::own_program().or_fail(what)?)
            .args(["reap", benchloom_site::engine_id()])
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .or_fail(what)?;
        let mut services = Services {
            registry: &REGISTRY,
            infrastructure: Arc::new(Sites::default()),
            reporter,
            trials: None,
            interrupt,
        };
        services.trials = Some(Arc::new(TrialRunner::new(services.clone())));
        Ok(Self { services, _reaper: reaper })
    }

    pub fn services(&self) -> &Services {
        &self.services
    }

    /// Runs what is left of a run. With `kept`, held steps stay up in it for the next one.
    pub async fn drive(&self, run: Run, kept: Option<&mut HeldSteps>) -> Result<RunRecord, Error> {
        // The run's own jobs may need the GPUs that a trial of its last engine still has.
        if let Err(error) = self.clean_trials(&run.info().dir).await {
            tracing::warn!("cannot clean up after a trial: {error}");
        }
        let record = run.drive(&self.services, kept).await?;
        // The run's folder has everything, so the next command that needs history can try again.
        if record.info.parent.is_none()
            && let Err(error) = History::of_run(&record.info).catch_up_with(&record)
        {
            tracing::warn!("the run is not in history yet: {error}");
        }
        Ok(record)
    }

    /// Refuses to let a stored run stand for a new one, if what it measured has changed since, as
    /// when an image's tag has moved.
    pub async fn require_current(&self, workspace: &Workspace, dir: &Path) -> Result<(), Error> {
        let run = Run::open(dir, &workspace.project_dir).map_err(Error::Refused)?;
        let Some(change) = run.outdated(&self.services).await else { return Ok(()) };
        let id = &run.info().id;
        Err(Error::refused(
            format!("run {id} exists, and what it measured has changed: {change}"),
            format!("choose another --id; `--reuse {id}` keeps the unchanged steps"),
        ))
    }

    /// Removes the processes and cluster objects that a dead run left, and describes each.
    pub async fn clean(&self, workspace: &Workspace, dir: &Path) -> Result<Vec<String>, Error> {
        let cleaned = Run::clean(dir, &workspace.project_dir, &self.services).await;
        let own = match cleaned {
            Err(error) if Run::is_busy(dir) => return Err(Error::Refused(error)),
            cleaned => cleaned,
        };
        // One thing that cannot be removed must not keep the others up.
        let of_trials = self.clean_trials(dir).await;
        Ok([own?, of_trials?].concat())
    }

    async fn clean_trials(&self, dir: &Path) -> Result<Vec<String>, StepError> {
        let ledger = Ledger::read(dir)?;
        let mut removed = Ok(Vec::new());
        for entry in &ledger.trials {
            let trial = ledger.run_dir(entry);
            // One that succeeded has released everything.
            if RunRecord::read_header(&trial).is_ok_and(|run| run.state != RunState::Succeeded) {
                let cleaned =
                    Run::clean(&trial, &ledger.project_dir(&entry.project), &self.services).await;
                removed = removed.and_then(|earlier| Ok([earlier, cleaned?].concat()));
            }
        }
        removed
    }
}
