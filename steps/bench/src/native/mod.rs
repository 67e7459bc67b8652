//! `bench.native`, Benchloom's own load generator.
//!
//! The step prepares the data and chooses each point. For each it starts `engine generate` on the
//! site, once per shard, and turns the samples that come back into a point.

mod bench;
mod data;
mod generator;
mod grade;
mod job;
mod launch;
mod point;
mod prepare;
mod stats;
mod sweep;
mod traffic;

#[cfg(test)]
mod fuzz;

pub(crate) use data::{Dataset, Demand, changed_data, local_data};
pub use generator::generate;
pub(crate) use grade::share_estimate;

use crate::{Input, Output, measure::Points};
use bench::Bench;
use benchloom_api::{
    Context, InputError, Object, OrFail, PlanContext, Requirements, Role, Step, StepError,
};
use benchloom_net::parse_http_url;
use benchloom_site::{Site, SiteConfig};
use launch::Launcher;
use prepare::Preparer;
use serde_json::Value;

/// The step `bench.native`.
pub struct Native;

impl Step for Native {
    const NAME: &'static str = "bench.native";
    const ROLE: Role = Role::Benchmark;
    type Input = Input;
    type Output = Output;

    fn plan(input: &Input, plan: &PlanContext) -> Result<Requirements, InputError> {
        let requirements = input.requirements(plan)?;
        match check(input, plan) {
            // A stand-in may be what is wrong; the real value is checked when the step starts.
            Err(error) if !plan.is_deferred(&error.path.join(".")) => Err(error),
            _ => Ok(requirements),
        }
    }

    fn render(_input: &Input, plan: &PlanContext) -> Result<Vec<Value>, InputError> {
        let command = launch::command("point-1-1-1", plan.project_dir);
        Ok(Site::render(&SiteConfig::planned(None, plan)?, &command, plan))
    }

    async fn run(input: Input, cx: &Context) -> Result<Output, StepError> {
        run(input, cx).await
    }

    async fn outdated(input: Input, _: &Object, cx: &Context) -> Result<Option<String>, StepError> {
        changed_data(&input.workload, cx).await
    }
}

fn check(Input { target, workload, .. }: &Input, plan: &PlanContext) -> Result<(), InputError> {
    for (index, lane) in workload.lanes()?.iter().enumerate() {
        let within_lane = |mut error: InputError| {
            let field = error.path.get(1).map_or("", String::as_str);
            if workload.lanes.get(index).is_some_and(|lane| lane.workload.contains_key(field)) {
                error.path.splice(1..1, ["lanes".into(), index.to_string(), "workload".into()]);
            }
            error
        };
        if !lane.workload.tool_args.is_empty() {
            let error =
                InputError::new("workload.tool_args", "the native generator has no such options");
            return Err(within_lane(
                error.hint("set `workload.tool` to the tool that they are for"),
            ));
        }
        prepare::check(&lane.workload).map_err(within_lane)?;
        if !plan.rehearsal {
            prepare::check_data(&lane.workload, plan.project_dir).map_err(within_lane)?;
        }
    }
    parse_http_url(&target.url).map(drop).map_err(|why| InputError::new("target.url", why))
}

/// Measures a workload, or in a rehearsal a short form of it.
pub(crate) async fn run(mut input: Input, cx: &Context) -> Result<Output, StepError> {
    if cx.run().rehearsal {
        input.workload = input.workload.rehearsed();
    }
    input.workload = input.workload.gated_by(input.gate);
    input.workload.check()?;
    let site = Site::open(None, cx).await?;
    let scripts =
        tempfile::tempdir_in(cx.state_dir()?).or_fail("cannot create a folder for the data")?;
    let demand = data::Demand::of(&input.workload.lanes()?);
    let mut preparer = Preparer::new(&site, cx, scripts.path(), demand);
    let mut lanes = Vec::new();
    for (number, lane) in (0..).zip(input.workload.lanes()?) {
        prepare::check(&lane.workload)?;
        lanes.push(preparer.lane(lane, number, &input.target).await?);
    }
    let mut result = input.empty_result("native", cx);
    result.simulated |= lanes.iter().any(|lane| lane.target.simulated);
    if let Some(model) = lanes
        .iter()
        .find(|lane| lane.target == input.target)
        .and_then(|lane| lane.job.model.clone())
    {
        result.labels.entry("model".into()).or_insert(model);
    }
    result.labels.insert("tool_version".into(), env!("CARGO_PKG_VERSION").into());
    result.notes = preparer.into_notes();

    let launcher = Launcher::new(&site, cx, input.workload.shards.unwrap_or(1).into());
    let targets: Vec<_> = lanes.iter().map(|lane| &lane.target).collect();
    let points = Points::new(result, cx).of_servers(&targets, &site).await?;
    let mut bench =
        Bench { points, launcher, site: &site, cx, rounds: 0, rows_used: Default::default() };
    let at_once = if input.workload.in_sequence { 1 } else { lanes.len() };
    for together in lanes.chunks_mut(at_once) {
        bench.sweep(together).await?;
    }
    bench.points.finish(|_| None)
}
