//! Tells people of a schedule's firing that gave no run of its own.
//!
//! An alert is a failed run that has only the pipeline's notifiers. They are remembered from when
//! the pipeline could last be read, since a broken file may be the very thing to tell of.

use crate::{Error, Opened, REGISTRY, Start, Workspace};
use benchloom_api::{OrFail, read_json, write_json};
use benchloom_core::{Draft, NewRun, Notifier, Plan, Project, Request, Run, Schedule};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FILE: &str = "cron-notifiers.json";
const VERSION: u32 = 1;

pub struct Alerts {
    workspace: Workspace,
    /// By the schedule's name.
    notifiers: BTreeMap<String, Vec<Notifier>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    notifiers: BTreeMap<String, Vec<Notifier>>,
}

impl Alerts {
    /// A file that cannot be read is as good as none: [`Self::remember`] writes it anew.
    pub fn read(workspace: &Workspace) -> Self {
        let stored = read_json::<Stored>(&workspace.state_dir.join(FILE)).ok();
        let stored = stored.filter(|stored| stored.version == VERSION);
        Self {
            workspace: workspace.clone(),
            notifiers: stored.map(|stored| stored.notifiers).unwrap_or_default(),
        }
    }

    /// Takes each schedule's notifiers from the project, where they can be made out.
    pub fn remember(&mut self, project: &Project, schedules: &[Schedule]) -> Result<(), Error> {
        let before = self.notifiers.clone();
        for schedule in schedules {
            let draft = Draft::new(project, &schedule.request(), &REGISTRY);
            match draft.ok().and_then(|draft| draft.notifiers()) {
                Some(notifiers) if notifiers.is_empty() => {
                    _ = self.notifiers.remove(&schedule.name)
                }
                Some(notifiers) => _ = self.notifiers.insert(schedule.name.clone(), notifiers),
                None => {}
            }
        }
        if self.notifiers != before {
            let path = self.workspace.state_dir.join(FILE);
            let stored = Stored { version: VERSION, notifiers: self.notifiers.clone() };
            write_json(&path, &stored).or_fail(format_args!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub fn has_notifier(&self, schedule: &Schedule) -> bool {
        self.notifiers.contains_key(&schedule.name)
    }

    /// Writes the alert's run. Resuming that sends it.
    pub fn create_run(&self, schedule: &Schedule, id: &str, why: &str) -> Result<(), Error> {
        let notifiers = self.notifiers.get(&schedule.name).map_or(&[][..], Vec::as_slice);
        self.workspace.create_alert(&schedule.name, &schedule.request(), id, why, notifiers)?;
        Ok(())
    }
}

impl Workspace {
    /// The alert of a firing that `error` kept from having a run, if its notifiers can be made out.
    /// A schedule in a cluster has no scheduler that would tell of it.
    pub fn alert_for(&self, start: &Start, error: &Error) -> Result<Option<Opened>, Error> {
        let (Some(schedule), Some(id)) = (&start.schedule, &start.id) else { return Ok(None) };
        let request = Request { runs_elsewhere: true, ..start.request.clone() };
        let notifiers = self.draft(&request).ok().and_then(|draft| draft.notifiers());
        let notifiers = notifiers.unwrap_or_default();
        if notifiers.is_empty() || self.runs().get(id).is_some() {
            return Ok(None);
        }
        let why = format!("it could not be planned: {error}");
        let run = self.create_alert(schedule, &request, id, &why, &notifiers)?;
        Ok(Some(Opened::Ready(Box::new(run))))
    }

    fn create_alert(
        &self,
        schedule: &str,
        request: &Request,
        id: &str,
        why: &str,
        notifiers: &[Notifier],
    ) -> Result<Run, Error> {
        let why = format!("The schedule `{schedule}` failed, because {why}");
        let new = NewRun {
            id: id.to_owned(),
            runs_dir: self.runs().dir().to_owned(),
            project_dir: self.project_dir.clone(),
            schedule: Some(schedule.to_owned()),
            ..NewRun::default()
        };
        Ok(Run::create(
            Plan::of_failure(&request.pipeline, &request.presets, &why, notifiers),
            new,
        )?)
    }
}
