//! What all `bench.*` steps share.

use crate::workload::{Thresholds, Workload};
use benchloom_api::{
    Context, InputError, OrFail, PlanContext, Requirements, StepError, write_json,
};
use benchloom_results::{BenchResult, text::duration};
use benchloom_site::Target;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Drives a server with a workload and measures it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The server.
    pub target: Target,
    /// The load.
    pub workload: Workload,
    /// The gate's thresholds, for `workload.settle`.
    #[serde(default)]
    pub gate: Thresholds,
}

/// The outputs of a benchmark.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Output {
    /// What was measured, one point per load level.
    pub result: BenchResult,
}

impl Input {
    /// Checks the workload, and gives the claims, the input files and the expected time.
    pub fn requirements(&self, plan: &PlanContext) -> Result<Requirements, InputError> {
        let mut requirements =
            Requirements { claims: vec![self.target.origin_claim()], ..Requirements::default() };
        let lanes = match self.workload.check().and_then(|()| self.workload.lanes()) {
            Ok(lanes) => lanes,
            // A stand-in may be what is wrong; the real value is checked when the step starts.
            Err(error) if plan.is_deferred(&error.path.join(".")) => return Ok(requirements),
            Err(error) => return Err(error),
        };
        for lane in &lanes {
            let claim = lane.target.as_ref().map(Target::origin_claim);
            requirements.claims.extend(claim.filter(|claim| !requirements.claims.contains(claim)));
            let hook_files = lane.workload.hooks.iter().flat_map(|hook| &hook.files);
            requirements.input_files.extend(hook_files.map(|file| glob::Pattern::escape(file)));
            if let Some(name) = &lane.workload.tokenizer {
                let path = plan.project_dir.join(name);
                let files = [path.join("tokenizer.json"), path];
                requirements.software.extend(files.into_iter().find(|file| file.is_file()));
            }
            let data = lane.workload.data.as_ref().filter(|data| !data.is_remote());
            if let Some(data) =
                data.filter(|_| !plan.rehearsal && !plan.is_deferred("workload.data"))
            {
                let is_folder = plan.project_dir.join(&data.path).is_dir();
                let within = if is_folder { "/*" } else { "" };
                requirements.input_files.push(glob::Pattern::escape(&data.path) + within);
            }
        }
        requirements.estimated_seconds =
            if plan.rehearsal { Some(1.0) } else { self.workload.estimated_seconds() };
        let name = self.workload.name.as_deref().unwrap_or("the workload");
        if requirements.estimated_seconds.is_none() {
            requirements
                .notes
                .push(format!("{name} has no `duration`, so its time is not counted"));
        }
        let likely = self.workload.gated_by(self.gate).likely_seconds();
        if let Some((likely, longest)) = likely.zip(requirements.estimated_seconds)
            && likely < longest
        {
            requirements.likely_saved_seconds = Some(longest - likely);
            requirements.notes.push(format!(
                "{name} should settle in about {} of its {}",
                duration(likely),
                duration(longest)
            ));
        }
        Ok(requirements)
    }

    /// A result with this benchmark's labels and no points yet.
    pub fn empty_result(&self, tool: &str, cx: &Context) -> BenchResult {
        let labels = labels(&self.target, self.workload.name.as_deref(), cx);
        BenchResult {
            workload: Some(self.workload.recorded()),
            ..BenchResult::new(tool, self.target.simulated, labels)
        }
    }
}

/// The target's labels, the workload's name, every matrix axis and the job.
pub fn labels(target: &Target, workload: Option<&str>, cx: &Context) -> IndexMap<String, String> {
    let mut labels = target.labels.clone();
    if let Some(model) = &target.model {
        labels.entry("model".into()).or_insert_with(|| model.clone());
    }
    labels.extend(workload.map(|name| ("workload".to_owned(), name.to_owned())));
    for (axis, value) in &cx.step().matrix {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        labels.insert(axis.clone(), text);
    }
    labels.extend(cx.step().job.clone().map(|job| ("job".to_owned(), job)));
    labels
}

/// Replaces `result.json` in the step's artifacts. Call it after each point.
pub fn save_result(result: &BenchResult, cx: &Context) -> Result<(), StepError> {
    let path = cx.artifacts_dir()?.join(BenchResult::FILE);
    let mut stored = serde_json::to_value(result).or_fail("cannot store the result")?;
    cx.redactor().redact_value(&mut stored);
    write_json(&path, &stored).or_fail(format_args!("cannot write {}", path.display()))
}
