//! What `engine bisect` and `engine tune` share.

use super::confirm::parse_hours;
use crate::{
    failure::{Exit, Failure, Outcome},
    launch::{conclude, finish},
    session::Session,
};
use benchloom_api::{RunRecord, TrialBudget};
use benchloom_app::{Ending, study::PreparedStudy};
use benchloom_core::Request;
use benchloom_history::study::StudyPath;
use serde_json::json;

/// The job that a study varies, and its budget.
#[derive(clap::Args)]
pub(super) struct SubjectArgs {
    /// A name in pipelines/, a campaign in cpt.d/, or a file
    pipeline: String,
    /// Presets, by name or file; a later one wins
    #[arg(value_name = "PRESET")]
    presets: Vec<String>,
    /// Set a config key, over every preset; VALUE is read as YAML
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
    /// Replace the values of a matrix axis, or add a job axis; @name is a preset
    #[arg(short = 'm', long = "matrix", value_name = "AXIS=a,b")]
    axes: Vec<String>,
    /// The job to study, by name or glob
    #[arg(long = "job", value_name = "NAME")]
    jobs: Vec<String>,
    /// Keep only the cells with this name or glob
    #[arg(long = "cell", value_name = "NAME")]
    cells: Vec<String>,
    /// Start no trial that would take the study past H GPU-hours
    #[arg(long, value_name = "H", value_parser = parse_hours)]
    gpu_hours: Option<f64>,
}

impl SubjectArgs {
    /// `circumstances` say where it will run.
    pub(super) fn request(&self, circumstances: &Request) -> Request {
        Request {
            pipeline: self.pipeline.clone(),
            presets: self.presets.clone(),
            sets: self.sets.clone(),
            axes: self.axes.clone(),
            jobs: self.jobs.clone(),
            cells: self.cells.clone(),
            ..circumstances.clone()
        }
    }

    pub(super) fn budget(&self, trials: Option<u32>) -> TrialBudget {
        TrialBudget { trials, gpu_hours: self.gpu_hours }
    }
}

pub(super) async fn carry_out(
    study: &PreparedStudy,
    id: Option<String>,
    session: &Session,
) -> Result<RunRecord, Failure> {
    finish(session.workspace.create_study(study, id)?).await
}

/// Prints the study's answer, and gives its exit code.
pub(super) fn answer(study: &RunRecord, session: &Session) -> Outcome {
    let Some(path) = StudyPath::read(&study.info.dir)?.filter(|_| session.json) else {
        return conclude(study, session);
    };
    let mut document = json!(path);
    document["state"] = json!(study.state);
    document["dir"] = study.info.dir.to_string_lossy().into();
    session.print_json(&document)?;
    Ok(Exit::from(Ending::of(study)))
}
