//! The studies that `engine submit` takes in place of a pipeline.

use super::{bisect, confirm, submit::gather, tune};
use crate::{failure::Failure, session::Session};
use benchloom_api::OrFail;
use benchloom_app::{
    Confirmation, Workspace,
    study::{Bisection, PreparedStudy, Tuning},
};
use benchloom_core::{Plan, Request};
use benchloom_site::link_files;
use tempfile::TempDir;

#[derive(clap::Subcommand)]
pub(super) enum Study {
    /// As `engine confirm`; the records and stored files of both sides are sent along
    Confirm(confirm::StudyArgs),
    /// As `engine bisect`
    Bisect(bisect::StudyArgs),
    /// As `engine tune`
    Tune(tune::StudyArgs),
}

impl Study {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Confirm(_) => Confirmation::KIND,
            Self::Bisect(_) => Bisection::KIND,
            Self::Tune(_) => Tuning::KIND,
        }
    }

    /// The one that [`Self::stage`] writes.
    pub(super) fn pipeline(&self) -> String {
        match self {
            Self::Confirm(_) => self.kind().into(),
            // The project's own pipelines are sent too, and one of them may have this name.
            Self::Bisect(_) | Self::Tune(_) => format!("engine-study/{}.yaml", self.kind()),
        }
    }

    /// Gathers the study in a project of its own, with the files that `include` matches, and plans it.
    pub(super) async fn stage(
        &self,
        include: &[String],
        session: &Session,
    ) -> Result<(Plan, TempDir), Failure> {
        let workspace = &session.workspace;
        let elsewhere = Request { runs_elsewhere: true, ..Request::default() };
        let staged = match self {
            Self::Confirm(args) => {
                let staged = tempfile::tempdir().or_fail("cannot gather the study's files")?;
                workspace.pack_confirmation(&args.read(session).await?, staged.path())?;
                link_files(include, &workspace.project_dir, staged.path())
                    .map_err(Failure::bad_input)?;
                staged
            }
            Self::Bisect(args) => self.pack(args.prepare(&elsewhere, session)?, include)?,
            Self::Tune(args) => self.pack(args.prepare(&elsewhere, None, session)?, include)?,
        };
        let request = Request { pipeline: self.pipeline(), will_run: true, ..elsewhere };
        Ok((Workspace::new(staged.path().to_owned()).plan(&request)?, staged))
    }

    fn pack(&self, study: PreparedStudy, include: &[String]) -> Result<TempDir, Failure> {
        let staged = gather(&study.project, &study.example, study.input_files.clone(), include)?;
        study.write_pipeline(&staged.path().join(self.pipeline()))?;
        Ok(staged)
    }
}
