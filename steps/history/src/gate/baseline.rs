//! Finds the measurements that a run is compared with.

use crate::{
    Cell, History, Selection, Summary,
    store::{Campaign, Subject},
    workload::Shape,
};
use benchloom_api::{RunInfo, RunRecord, StepError};
use benchloom_results::BenchResult;
use indexmap::IndexSet;
use std::collections::HashMap;

/// What users write to name a baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineName<'a> {
    /// `last_good`
    LastGood,
    /// `history`
    History,
    /// `mlflow:VERSION`
    Mlflow(&'a str),
    /// A run's id or folder, or a result file.
    Stored(&'a str),
}

impl<'a> BaselineName<'a> {
    pub const FORMS: &'static str =
        "give a run's id or folder, a result file, `last_good`, `history` or `mlflow:VERSION`";

    pub fn parse(text: &'a str) -> Self {
        match (text.strip_prefix("mlflow:"), text.to_lowercase().replace('-', "_").as_str()) {
            (Some(version), _) => Self::Mlflow(version),
            (None, "last_good") => Self::LastGood,
            (None, "history") => Self::History,
            (None, _) => Self::Stored(text),
        }
    }
}

/// A cell's other measurements, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Earlier {
    pub results: Vec<BenchResult>,
    /// Those before this position belong to a level that an acceptance ended.
    pub level_start: usize,
    /// The last few before the new one that no gate has cleared. They may show the same slowdown.
    pub uncleared: Vec<BenchResult>,
}

/// How a baseline's cells were chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Choice {
    /// The user named a run, a file or a version.
    #[default]
    Named,
    LastGood,
    Level,
}

/// What a run's cells are compared with.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    /// As a verdict names it.
    pub name: String,
    pub cells: Vec<Cell>,
    pub(super) choice: Choice,
    /// The run that the user named.
    pub(super) run: Option<RunInfo>,
    /// By the name of a cell of the baseline.
    pub(super) earlier: HashMap<String, Earlier>,
    /// New cells that have no baseline.
    pub(super) firsts: Vec<String>,
    /// New cells whose baseline may be in a file that could not be read.
    pub(super) obscured: Vec<String>,
    /// Cells of the campaign that were not measured now.
    pub(super) absent: Vec<String>,
    /// Cells of the baseline that were not asked for, each with the option that left it out.
    pub(super) left_out: Vec<(String, &'static str)>,
    pub(super) warnings: Vec<String>,
}

impl Baseline {
    /// The cells of `base` that `new` was asked to measure. History tells how noisy they are.
    pub fn named(base: &Summary, new: &Summary, history: &History) -> Result<Self, StepError> {
        base.require_readable()?;
        let selection = Selection::of(new);
        let mut baseline = Self {
            name: base.name.clone(),
            run: base.run.as_ref().map(|run| run.info.clone()),
            ..Self::default()
        };
        let judged: Vec<_> = new.cells.iter().filter_map(|it| it.fingerprint.as_deref()).collect();
        for cell in base.cells.iter().filter(|cell| cell.requests().ok > 0) {
            let job = cell.job.as_deref().or(cell.label("job"));
            if !selection.covers(cell.job.as_deref(), cell.cell.as_deref()) {
                continue;
            }
            // A result from outside a run is known only by its name, if at all.
            let is_measured = new.cells.iter().any(|new| new.name == cell.name);
            let option = selection.left_out_by(job, cell.cell.as_deref());
            if let Some(option) = option.filter(|_| job.is_some() && !is_measured) {
                baseline.left_out.push((cell.name.clone(), option));
                continue;
            }
            let compared = [&judged[..], cell.fingerprint.as_deref().as_slice()].concat();
            // Also what was measured since the baseline tells of its noise.
            let unplaced = Cell { fingerprint: None, ..cell.clone() };
            let past = history.past(&unplaced, false, &mut baseline.warnings)?;
            baseline.earlier.insert(cell.name.clone(), past.around(cell, &compared));
            baseline.cells.push(cell.clone());
        }
        Ok(baseline)
    }

    /// For each cell, its latest measurement that passed a gate, was a gate's first or was accepted.
    pub fn last_good(new: &Summary, history: &History) -> Result<Self, StepError> {
        let mut baseline = Self::from_history(Choice::LastGood, new, history)?;
        let sources: IndexSet<_> = baseline.cells.iter().flat_map(|it| &it.measured_by).collect();
        baseline.name = match Vec::from_iter(sources)[..] {
            [] => "last_good".into(),
            [only] => only.clone(),
            [first, second] => format!("{first} and {second}"),
            ref several => format!("{} last good runs", several.len()),
        };
        Ok(baseline)
    }

    /// For each cell, the level of its series since they began or were last accepted.
    pub fn level(new: &Summary, history: &History) -> Result<Self, StepError> {
        Ok(Self { name: "history".into(), ..Self::from_history(Choice::Level, new, history)? })
    }

    /// Its cells as a report shows them.
    pub fn summary(&self) -> Summary {
        let whole_run = self.run.as_ref().and_then(|run| Summary::read(&run.dir).ok());
        whole_run.unwrap_or_else(|| Summary::of_cells(self.name.clone(), self.cells.clone()))
    }

    /// Keeps earlier nights from deciding a doubt, since trials of the build itself are better evidence.
    pub fn leave_doubts_to_trials(&mut self) {
        for earlier in self.earlier.values_mut() {
            earlier.uncleared.clear();
        }
    }

    pub(super) fn uncleared(&self, cell: &str) -> &[BenchResult] {
        self.earlier.get(cell).map_or(&[], |earlier| &earlier.uncleared)
    }

    fn from_history(choice: Choice, new: &Summary, history: &History) -> Result<Self, StepError> {
        let mut baseline = Self { choice, ..Self::default() };
        let run = new.run.as_ref().map(|run| &run.info);
        let campaign = run.map(|run| history.campaign(run, &mut baseline.warnings)).transpose()?;
        let measured = new.cells.iter().filter(|cell| !cell.points().is_empty());
        let measured: Vec<_> =
            measured.filter_map(|cell| Some((cell, Subject::of(cell)?.key()))).collect();
        for (cell, subject) in &measured {
            baseline.choose_for(cell, subject, campaign.as_ref(), history)?;
        }

        let selection = Selection::of(new);
        for old in campaign.iter().flat_map(|campaign| campaign.roster(&measured)) {
            let (job, cell) = (old.job.as_deref(), old.cell.as_deref());
            let is_measured =
                measured.iter().any(|(new, subject)| old.is_continued_by(new, subject));
            if is_measured || !selection.covers(job, cell) {
                continue;
            }
            match selection.left_out_by(job, cell) {
                Some(option) => baseline.left_out.push((old.name.clone(), option)),
                None => baseline.absent.push(old.name.clone()),
            }
        }
        // Each cell's gate would read the configs of all.
        if new.within.as_ref().is_none_or(|step| step.cell.is_none()) {
            baseline.read_configs();
        }
        Ok(baseline)
    }

    fn choose_for(
        &mut self,
        cell: &Cell,
        subject: &str,
        campaign: Option<&Campaign>,
        history: &History,
    ) -> Result<(), StepError> {
        let warned_before = self.warnings.len();
        let past = history.past(cell, self.choice == Choice::Level, &mut self.warnings)?;
        let key = campaign.map(Campaign::key);
        let mut chosen = match self.choice {
            Choice::Level => past.level(cell, key),
            Choice::LastGood | Choice::Named => past.last_good(cell, key),
        };
        // With other hardware or another workload it starts a new series, which must not go unnoticed.
        if chosen.is_none()
            && let Some(old) = campaign.and_then(|campaign| campaign.predecessor(cell, subject))
        {
            let old = history.measurement(old, &mut self.warnings)?;
            let old = old.filter(|old| !is_of_same_series(old, cell));
            chosen = old.map(|old| (old, Earlier::default()));
        }
        let name = cell.name.clone();
        match chosen {
            Some((old, earlier)) => {
                self.earlier.insert(name.clone(), earlier);
                self.cells.push(Cell { name, ..old });
            }
            None if self.warnings.len() > warned_before => self.obscured.push(name),
            None => self.firsts.push(name),
        }
        Ok(())
    }

    /// History keeps no config, so a baseline has one for as long as its run's folder is there.
    fn read_configs(&mut self) {
        let mut by_run = HashMap::new();
        for cell in &mut self.cells {
            let Some(dir) = &cell.run_dir else { continue };
            let configs = by_run
                .entry(dir.clone())
                .or_insert_with(|| RunRecord::read_configs(dir).unwrap_or_default());
            let own = configs.iter().find(|config| {
                cell.job.as_ref().is_none_or(|job| *job == config.job)
                    && cell.cell.as_ref().is_none_or(|name| *name == config.cell)
            });
            cell.config = own.map(|own| own.config.clone().into()).unwrap_or_default();
        }
    }
}

fn is_of_same_series(a: &Cell, b: &Cell) -> bool {
    let shapes = a.result.as_ref().map(Shape::of).zip(b.result.as_ref().map(Shape::of));
    Subject::of(a) == Subject::of(b) && shapes.is_some_and(|(a, b)| a.is_like(&b))
}
