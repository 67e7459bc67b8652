//! The measurements and baselines that users name.

use crate::{Error, Workspace, study::Ledger};
use benchloom_api::StepError;
use benchloom_history::{
    GateReport, History, Summary,
    gate::{Baseline, BaselineName},
};
use benchloom_publish::check::{judge_stored, published};
use benchloom_results::compare::Policy;
use std::path::Path;

/// Where `engine bench --out` leaves its result.
const BENCH_RESULT: &str = "result.json";

impl Workspace {
    pub fn history(&self) -> History {
        History::of(&self.state_dir)
    }

    /// A result file, a folder of `engine bench --out`, a run, or what history has of a pruned run.
    pub fn measurements(&self, name: &str) -> Result<Summary, Error> {
        self.read_with(Summary::read, name)
    }

    /// The same as history keeps them, for accepting or forgetting them.
    pub fn recorded_measurements(&self, name: &str) -> Result<Summary, Error> {
        self.read_with(Summary::read_apart, name)
    }

    fn read_with(
        &self,
        read: fn(&Path) -> Result<Summary, StepError>,
        name: &str,
    ) -> Result<Summary, Error> {
        let path = self.project_dir.join(name);
        let file = [path.join(BENCH_RESULT), path.clone()].into_iter().find(|file| file.is_file());
        if let Some(file) = file {
            let summary = read(&file).map_err(Error::Refused)?;
            return Ok(Summary { name: name.to_owned(), ..summary });
        }
        if self.runs().get(name).is_none() && !path.exists() {
            // A pruned run's id may be part of a later one's, which must not stand in for it.
            if let Some(pruned) = self.history().recorded_run(name)? {
                return Ok(pruned);
            }
            if path.extension().is_some() {
                let message = format!("cannot read {name}: there is no such file");
                return Err(Error::Refused(StepError::new(message)));
            }
        }
        read(&self.runs().find_measured(Some(name))?).map_err(Error::Refused)
    }

    /// The same, or `mlflow:VERSION`. `like` is the other side of the comparison, if that is known.
    pub async fn side(&self, name: &str, like: Option<&Summary>) -> Result<Summary, Error> {
        let summary = match BaselineName::parse(name) {
            BaselineName::Mlflow(version) => published(version, like).await?,
            _ => self.measurements(name)?,
        };
        summary.require_readable().map_err(Error::Refused)?;
        Ok(summary)
    }

    /// What `new` is compared with. Call [`History::catch_up`] first.
    pub async fn baseline(&self, name: &str, new: &Summary) -> Result<Baseline, Error> {
        let history = self.history();
        match BaselineName::parse(name) {
            BaselineName::LastGood => return Ok(Baseline::last_good(new, &history)?),
            BaselineName::History => return Ok(Baseline::level(new, &history)?),
            BaselineName::Mlflow(_) | BaselineName::Stored(_) => {}
        }
        let base = self.side(name, Some(new)).await?;
        let dir = |side: &Summary| side.run.as_ref().map(|run| run.info.dir.clone());
        if dir(&base).is_some() && dir(&base) == dir(new) {
            let message = format!("BASE and NEW are both the run {}", new.name);
            return Err(Error::refused(
                message,
                "NEW is the latest run, unless you name one; to judge a setting, give each value its own run",
            ));
        }
        Ok(Baseline::named(&base, new, &history)?)
    }
}

/// The verdict on `new`. The trials that its own gate made count as its repeats.
pub fn compare(
    baseline: &mut Baseline,
    new: &mut Summary,
    policy: &Policy,
) -> Result<GateReport, Error> {
    let trials = match &new.run {
        Some(run) => Ledger::read(&run.info.dir)?.ended_trials()?,
        None => Vec::new(),
    };
    Ok(judge_stored(baseline, new, &trials, policy)?)
}
