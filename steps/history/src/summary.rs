//! What a run measured and how it went, read from its folder at any time, or from a result file.

use crate::{Cause, Cell, Gate, Verdict, measurements, result_file, study::StudyPath};
use benchloom_api::{CellConfig, Context, RunRecord, StepError, StepInfo, StepRecord};
use benchloom_results::BenchResult;
use std::{collections::HashMap, path::Path};

/// One run, or one result file.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The run's id, or the file's path.
    pub name: String,
    /// None for a result file.
    pub run: Option<RunRecord>,
    /// In plan order.
    pub cells: Vec<Cell>,
    pub verdict: Verdict,
    /// What could not be read, such as a failure pattern that is no regular expression.
    pub warnings: Vec<String>,
    /// The step whose scope this is limited to.
    pub within: Option<StepInfo>,
}

impl Summary {
    /// Reads a run's folder, or a result file of Benchloom or of another tool.
    pub fn read(path: &Path) -> Result<Self, StepError> {
        if path.is_dir() {
            return Self::read_apart(path);
        }
        let cells = result_file::join_loads(result_file::read(path)?);
        Ok(Self::of_cells(path.display().to_string(), cells))
    }

    /// The same as history keeps it: each line of a file apart, so that the file may grow.
    pub fn read_apart(path: &Path) -> Result<Self, StepError> {
        if path.is_dir() {
            return Ok(Self::of_run(RunRecord::read(path)?));
        }
        Ok(Self::of_cells(path.display().to_string(), result_file::read(path)?))
    }

    /// The whole run that a step is part of, as it stands.
    pub fn of_step(cx: &Context) -> Result<Self, StepError> {
        RunRecord::read(&cx.run().dir).map(Self::of_run)
    }

    /// The cells that a step covers: its own, its job's, or all. It costs no more than these do.
    pub fn of_scope(cx: &Context) -> Result<Self, StepError> {
        let mut summary = Self::new(cx.run_record()?, cx.cell_configs());
        summary.cells.retain(|cell| cell.is_within(cx.step()));
        summary.verdict.decide(summary.run.as_ref(), &summary.cells);
        Ok(Self { within: Some(cx.step().clone()), ..summary })
    }

    pub fn of_run(run: RunRecord) -> Self {
        let (configs, unreadable) = match RunRecord::read_configs(&run.info.dir) {
            Ok(configs) => (configs, None),
            Err(error) => (Vec::new(), Some(error.message)),
        };
        let mut summary = Self::new(run, configs);
        summary.warnings.extend(unreadable);
        summary
    }

    fn new(run: RunRecord, configs: Vec<CellConfig>) -> Self {
        let mut warnings = Vec::new();
        let cells = measurements::read(&run, configs, &mut warnings);
        let verdict = Verdict::new(Some(&run), &cells);
        Self { name: run.info.id.clone(), run: Some(run), cells, verdict, warnings, within: None }
    }

    pub fn of_result(name: String, result: BenchResult) -> Self {
        Self::of_results(name, vec![result])
    }

    /// Results from outside any run, each as one cell.
    pub fn of_results(name: String, results: Vec<BenchResult>) -> Self {
        Self::of_cells(name, results.into_iter().map(Cell::of_result).collect())
    }

    pub(crate) fn of_cells(name: String, mut cells: Vec<Cell>) -> Self {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for cell in &mut cells {
            let number = uses.entry(cell.name.clone()).or_default();
            *number += 1;
            if *number > 1 {
                cell.name = format!("{} #{number}", cell.name);
            }
        }
        let verdict = Verdict::new(None, &cells);
        Self { name, run: None, cells, verdict, warnings: Vec::new(), within: None }
    }

    /// Adds a gate that was applied from outside the run.
    pub fn add_gate(&mut self, gate: Gate) {
        self.verdict.gates.push(gate);
        self.verdict.decide(self.run.as_ref(), &self.cells);
    }

    /// The trials and the answer so far, if it is a bisection or a tuning.
    pub fn study_path(&self) -> Option<StudyPath> {
        let info = &self.run.as_ref().filter(|run| run.info.study.is_some())?.info;
        StudyPath::read(&info.dir).ok()?
    }

    /// Whether any number comes from the simulator.
    pub fn is_simulated(&self) -> bool {
        self.cells.iter().any(Cell::is_simulated)
            || self.study_path().is_some_and(|it| it.simulated)
    }

    /// The cells that a step covers: its own, its job's, or all.
    pub fn cells_of(&self, step: &StepInfo) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(|cell| cell.is_within(step))
    }

    /// The step that makes a cell's measurement.
    pub fn source_of(&self, cell: &Cell) -> Option<&StepRecord> {
        self.run.as_ref()?.steps.get(cell.source?)
    }

    /// The steps that had a part in a cell: its own, and then its job's.
    pub fn steps_of(&self, cell: &Cell) -> impl Iterator<Item = &StepRecord> {
        cell.steps.iter().filter_map(|position| self.run.as_ref()?.steps.get(*position))
    }

    /// Fails if a step that succeeded gave a result that cannot be read, or none where one is due.
    pub fn require_readable(&self) -> Result<(), StepError> {
        let mut causes = self.cells.iter().filter_map(|cell| cell.status.cause());
        match causes.find(|cause| cause.code == Cause::UNREADABLE) {
            Some(cause) => {
                Err(StepError { hint: cause.hint.clone(), ..StepError::new(cause.line.clone()) })
            }
            None => Ok(()),
        }
    }
}
