//! `engine plan`.

use crate::{
    failure::{Exit, Outcome},
    planning::PlanArgs,
    session::Session,
    terminal::columns,
};
use benchloom_api::UNNAMED;
use benchloom_app::PlanFacts;
use benchloom_core::{Drawing, JobOverview, Overview, Plan};
use benchloom_history::planned_names;
use benchloom_results::text::{count, duration};
use indexmap::IndexMap;
use serde_json::json;

/// Show the jobs, cells, GPUs and time that a run would take
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    /// Estimate the wall time for this many GPUs, by default what the largest job needs
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Draw the graph of steps instead
    #[arg(long, value_name = "FORMAT")]
    graph: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mermaid,
    Dot,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    let plan = session.workspace.plan(&args.plan.request())?;
    let graph = args.graph.map(|format| match format {
        Format::Mermaid => plan.draw(Drawing::Mermaid),
        Format::Dot => plan.draw(Drawing::Dot),
    });
    let facts = || PlanFacts::of(&plan, &session.workspace, args.gpus);
    match (graph, session.json) {
        (Some(graph), true) => session.print_json(&json!({ "graph": graph }))?,
        (Some(graph), false) => session.print(graph)?,
        (None, true) => session.print_json(&facts())?,
        (None, false) => {
            let mut facts = facts();
            name_the_unnamed(&mut facts.overview, &plan);
            session.print(describe(&facts))?
        }
    }
    Ok(Exit::Success)
}

/// Where no axis names a job or a cell, its model or its workload does.
fn name_the_unnamed(overview: &mut Overview, plan: &Plan) {
    let Some(first) = plan.configs().next() else { return };
    let [model, workload] = planned_names(&first.config);
    let rename = |name: &mut String, to: Option<&str>| {
        if let Some(to) = to.filter(|_| name == UNNAMED) {
            *name = to.to_owned();
        }
    };
    if let [job] = overview.jobs.as_mut_slice() {
        rename(&mut job.name, model);
    }
    let is_shared = || plan.configs().all(|cell| planned_names(&cell.config)[1] == workload);
    if overview.cells == overview.jobs.len() && is_shared() {
        for cell in overview.jobs.iter_mut().flat_map(|job| &mut job.cells) {
            rename(&mut cell.name, workload);
        }
    }
}

fn describe(facts: &PlanFacts) -> String {
    const MOST_CELLS: usize = 8;
    let PlanFacts { overview: plan, clusters, images, confirm } = facts;
    let row = |job: &JobOverview| {
        let mut cells: Vec<_> =
            job.cells.iter().take(MOST_CELLS).map(|cell| cell.name.clone()).collect();
        cells.extend(
            (job.cells.len() > MOST_CELLS)
                .then(|| format!("and {} more", job.cells.len() - MOST_CELLS)),
        );
        let time =
            if job.estimated_seconds > 0.0 { duration(job.estimated_seconds) } else { "-".into() };
        [job.name.clone(), job.gpus.to_string(), time, cells.join("  ")]
    };
    let title = plan
        .description
        .as_ref()
        .map_or_else(|| plan.pipeline.clone(), |about| format!("{}: {about}", plan.pipeline));
    let counts = [
        count(plan.jobs.len(), "job"),
        count(plan.cells, "cell"),
        count(plan.deployments, "deployment"),
        count(plan.gpus, "GPU"),
        count(plan.steps, "step"),
    ];
    let parts = [
        title,
        Vec::from_iter(clusters.iter().map(|place| format!("Cluster: {place}"))).join("\n"),
        columns(["JOB", "GPUS", "TIME", "CELLS"], plan.jobs.iter().map(row)),
        list("Images", images),
        list("Publishes to", &plan.destinations),
        notes(plan),
        counts.join(", ")
            + &cost(plan)
            + &confirm.as_ref().map(|cost| format!("\n{cost}")).unwrap_or_default(),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn list<'a>(title: &str, items: impl IntoIterator<Item = &'a String>) -> String {
    let lines: String = items.into_iter().map(|item| format!("\n  {item}")).collect();
    if lines.is_empty() { lines } else { format!("{title}:{lines}") }
}

/// Each note once, with the jobs that it is about.
fn notes(plan: &Overview) -> String {
    let mut notes: IndexMap<_, Vec<&str>> =
        plan.notes.iter().map(|note| (note, Vec::new())).collect();
    for job in &plan.jobs {
        for note in &job.notes {
            notes.entry(note).or_default().push(&job.name);
        }
    }
    let lines = notes.iter().map(|(note, jobs)| match jobs.len() {
        number if number == 0 || number == plan.jobs.len() => format!("note: {note}"),
        ..=4 => format!("note: {note} ({})", jobs.join(", ")),
        number => format!("note: {note} ({number} jobs)"),
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn cost(plan: &Overview) -> String {
    let gpus = count(plan.available_gpus, "GPU");
    match plan.wall_seconds {
        None => format!(
            "\nAbout {:.1} GPU-hours, but the largest job does not fit on {gpus}",
            plan.gpu_hours
        ),
        Some(0.0) => String::new(),
        Some(seconds) if plan.gpus == 0 => format!("\nAbout {}", duration(seconds)),
        Some(seconds) if plan.gpu_hours < 0.05 => {
            format!("\nAbout {} on {gpus}", duration(seconds))
        }
        Some(seconds) => {
            format!("\nAbout {:.1} GPU-hours, and {} on {gpus}", plan.gpu_hours, duration(seconds))
        }
    }
}
