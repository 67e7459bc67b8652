//! `engine validate`.

use crate::{
    failure::{Exit, Outcome},
    session::Session,
    terminal::say,
};
use benchloom_app::REGISTRY;
use benchloom_core::{Draft, Problems, Project, Request};
use benchloom_results::text::count;

/// Check pipelines and campaigns, by default the whole project
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Names or files
    #[arg(value_name = "PIPELINE")]
    pipelines: Vec<String>,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    let (project, mut problems) = (session.workspace.project()?, Problems::default());
    let is_whole_project = args.pipelines.is_empty();
    let mut names = if is_whole_project {
        problems.add(project.check_presets().err().unwrap_or_default());
        problems.add(project.check_preset_values(&preset_readers(&project), &REGISTRY));
        all_names(&project)
    } else {
        args.pipelines
    };
    let (schedules, _) = project.schedules();
    let mut invalid = indexmap::IndexSet::new();
    let mut refused = indexmap::IndexMap::new();
    for name in &names {
        let plain = Request { pipeline: name.clone(), ..Request::default() };
        // A scheduled pipeline is checked as it will run, with each schedule's presets.
        let own = schedules.iter().filter(|schedule| schedule.pipeline == *name);
        let scheduled: Vec<_> = own
            .map(|schedule| Request {
                presets: schedule.presets.clone(),
                will_run: true,
                runs_elsewhere: true,
                ..plain.clone()
            })
            .collect();
        for request in if scheduled.is_empty() { vec![plain] } else { scheduled } {
            match Draft::new(&project, &request, &REGISTRY).and_then(|draft| draft.plan()) {
                Ok(_) => {}
                Err(found) if is_whole_project && found.are_refusals() => {
                    refused.insert(name.clone(), found);
                }
                Err(found) => {
                    problems.add(found);
                    invalid.insert(name.as_str());
                }
            }
        }
    }
    if names.len() > 1 && !invalid.is_empty() {
        say(format_args!(
            "{} of {} not valid: {}",
            invalid.len(),
            count(names.len(), "pipeline"),
            Vec::from_iter(invalid).join(", ")
        ));
    }
    problems.or(())?;
    names.retain(|name| !refused.contains_key(name));
    if let Some((_, why)) = refused.first().filter(|_| names.is_empty()) {
        return Err(why.clone().into());
    }
    let refused = Vec::from_iter(refused.into_keys());
    if !refused.is_empty() {
        let refused = refused.join(", ");
        say(format_args!(
            "These cannot run until you deal with what their `__refused` says: {refused}"
        ));
    }
    if session.json {
        session
            .print_json(&serde_json::json!({ "valid": names, "refused": refused, "errors": [] }))?;
    } else {
        session.print(format_args!(
            "{} valid: {}",
            count(names.len(), "pipeline"),
            names.join(", ")
        ))?;
    }
    Ok(Exit::Success)
}

/// The project's own pipelines and campaigns or, if it has none, the bundled ones.
fn all_names(project: &Project) -> Vec<String> {
    let all = [project.pipelines(), project.campaigns()].concat();
    let has_own = all.iter().any(|listed| !listed.bundled);
    all.into_iter().filter(|listed| listed.bundled != has_own).map(|listed| listed.name).collect()
}

/// The pipelines that a preset may be meant for, the likeliest first.
fn preset_readers(project: &Project) -> Vec<String> {
    let mut names = Vec::from_iter(project.pipelines().into_iter().map(|listed| listed.name));
    names.sort_by_key(|name| name != "benchmark");
    names
}
