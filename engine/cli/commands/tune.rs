//! `engine tune`.

use super::study::{SubjectArgs, answer, carry_out};
use crate::{
    failure::{Failure, Outcome},
    session::Session,
};
use benchloom_app::study::{PreparedStudy, Tuning};
use benchloom_core::Request;
use benchloom_results::Metric;
use benchloom_study::{Objective, Requirement, parse_metric};
use std::{num::NonZeroUsize, path::PathBuf};

/// Search settings for the best figure within requirements
///
/// It is a study: `status`, `logs`, `cancel`, `resume` and `report` take its id. It exits with 3 if nothing met the requirements.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    study: StudyArgs,
    /// Name the study; if it exists with the same arguments, resume it
    #[arg(long, value_name = "ID", value_parser = super::run::parse_id)]
    id: Option<String>,
    /// Also write the best settings here as a preset, such as presets.d/tuned.yaml
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct StudyArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    /// A key and its values, KEY=A,B,C or KEY=LOW..HIGH (repeatable) [default: the engine's bundled space]
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
    /// The figure to raise [default: output_tokens_per_s_per_gpu]
    #[arg(long, value_name = "METRIC", value_parser = parse_metric)]
    maximize: Option<Metric>,
    /// The figure to lower, such as cost_per_million_output_tokens or ttft_ms.p95
    #[arg(long, value_name = "METRIC", value_parser = parse_metric, conflicts_with = "maximize")]
    minimize: Option<Metric>,
    /// METRIC<=N or METRIC>=N, which a load must meet to count (repeatable) [default: the workload's SLO]
    #[arg(long, value_name = "LIMIT")]
    require: Vec<Requirement>,
    /// Stop after N trials, repeats included [default: 30]
    #[arg(long, value_name = "N")]
    trials: Option<u32>,
    /// Have at most N trials in flight [default: as many as the GPUs hold, up to 4]
    #[arg(long, value_name = "N", value_parser = crate::planning::at_least_one)]
    parallel: Option<NonZeroUsize>,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    let prepared = args.study.prepare(&Request::default(), args.out, session)?;
    answer(&carry_out(&prepared, args.id, session).await?, session)
}

impl StudyArgs {
    pub(super) fn prepare(
        &self,
        circumstances: &Request,
        out: Option<PathBuf>,
        session: &Session,
    ) -> Result<PreparedStudy, Failure> {
        let objective = match (&self.maximize, &self.minimize) {
            (Some(metric), _) => Objective::Maximize(metric.clone()),
            (_, Some(metric)) => Objective::Minimize(metric.clone()),
            _ => Objective::default(),
        };
        let tuning = Tuning {
            request: self.subject.request(circumstances),
            vary: self.vary.clone(),
            objective,
            requirements: self.require.clone(),
            budget: self.subject.budget(self.trials),
            parallel: self.parallel,
            out,
        };
        Ok(session.workspace.prepare_tuning(&tuning)?)
    }
}
