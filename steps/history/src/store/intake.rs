//! Takes measurements into the store.

use super::{
    Campaign, History, RunCell, Subject,
    entry::Entry,
    files::{self, Mark, Version},
    runs::RunEntry,
};
use crate::{Cell, Selection, Summary, digest, format_1, result_file, standing::Standings};
use benchloom_api::{OrFail, RunInfo, RunRecord, RunState, StepError};
use indexmap::IndexMap;
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

/// One addition to history, of any number of runs and files.
pub struct Intake<'a> {
    history: &'a History,
    labels: IndexMap<String, String>,
    /// The ids in each folder that a file went to. A file with no date can come again under another.
    ids: HashMap<String, HashSet<String>>,
    /// Measurements that were new.
    pub added: usize,
    /// Measurements that history had already.
    pub known: usize,
    /// Files in a folder that were no result, and runs in it that do not belong in history.
    pub passed_over: usize,
}

impl History {
    /// `labels` are put on each measurement that is added.
    pub fn intake(&self, labels: IndexMap<String, String>) -> Intake<'_> {
        Intake { history: self, labels, ids: HashMap::new(), added: 0, known: 0, passed_over: 0 }
    }

    /// As [`Self::catch_up`], for a caller that has the record of a run that has just ended.
    pub fn catch_up_with(&self, run: &RunRecord) -> Result<Vec<String>, StepError> {
        if refusal(run).is_none() {
            let mut intake = self.intake(IndexMap::new());
            let file = intake.run_file(&run.info)?;
            intake.record_run(Summary::of_run(run.clone()), &file)?;
        }
        self.catch_up()
    }

    /// Takes in the project's runs that have ended or gone on since the last call.
    ///
    /// Gives a warning for each run that could not be read. Failing to write is an error.
    pub fn catch_up(&self) -> Result<Vec<String>, StepError> {
        let mut warnings = Vec::new();
        let mut intake = self.intake(IndexMap::new());
        for dir in files::paths_in(&self.runs_dir())? {
            if !dir.join(RunRecord::HEADER_FILE).exists() {
                continue;
            }
            match intake.unrecorded(&dir) {
                Ok(Some((summary, file))) => intake.record_run(summary, &file)?,
                Ok(None) => {}
                Err(error) => warnings.push(error.message),
            }
        }
        Ok(warnings)
    }
}

/// Why a run does not belong in history, if so.
pub(super) fn refusal(run: &RunRecord) -> Option<StepError> {
    let why = if run.info.rehearsal {
        "is a rehearsal, which measures nothing"
    } else if run.info.parent.is_some() || run.info.study.is_some() {
        "belongs to a study, whose trials stay out of history"
    } else if run.state == RunState::Running {
        "has not ended"
    } else {
        return None;
    };
    Some(StepError::new(format!("run {} {why}", run.info.id)))
}

impl Intake<'_> {
    /// Adds a run's folder, a result file, or all of these that a folder holds.
    ///
    /// Gives what could not be added; the rest is added all the same.
    pub fn add(&mut self, path: &Path) -> Vec<StepError> {
        if !path.is_dir() || is_run(path) {
            let added = Summary::read_apart(path).and_then(|summary| self.add_summary(summary));
            return Vec::from_iter(added.err());
        }
        let mut problems = Vec::new();
        let mut walk = walkdir::WalkDir::new(path).sort_by_file_name().into_iter();
        while let Some(found) = walk.next() {
            let found = match found.or_fail(format_args!("cannot read {}", path.display())) {
                Ok(found) => found,
                Err(error) => {
                    problems.push(error);
                    continue;
                }
            };
            if found.file_type().is_dir() && is_run(found.path()) {
                walk.skip_current_dir();
            }
            problems.extend(self.add_found(found.path()).err());
        }
        problems
    }

    fn add_found(&mut self, path: &Path) -> Result<(), StepError> {
        if is_run(path) {
            let run = RunRecord::read(path)?;
            if refusal(&run).is_none() {
                return self.add_summary(Summary::of_run(run));
            }
        } else if !path.is_file() || !result_file::has_result_ending(path) {
            return Ok(());
        } else if let Some(cells) = result_file::read_if_result(path)? {
            return self.add_summary(Summary::of_cells(path.display().to_string(), cells));
        }
        self.passed_over += 1;
        Ok(())
    }

    pub(super) fn add_summary(&mut self, mut summary: Summary) -> Result<(), StepError> {
        if let Some(run) = &summary.run {
            if let Some(refusal) = refusal(run) {
                return Err(refusal);
            }
            let file = self.run_file(&run.info)?;
            summary.require_readable()?;
            return self.record_run(summary, &file);
        }
        summary.cells.retain(Cell::is_finished);
        if summary.cells.is_empty() {
            return Err(StepError::new(format!("no request succeeded in {}", summary.name)));
        }
        self.relabel(&mut summary);
        for cell in &summary.cells {
            let Some((subject, id)) = Subject::of(cell).zip(cell.fingerprint.clone()) else {
                continue;
            };
            if self.ids_in(&subject.key())?.insert(id) {
                self.record(cell, &summary.name, None)?;
            } else {
                self.known += 1;
            }
        }
        Ok(())
    }

    fn ids_in(&mut self, subject: &str) -> Result<&mut HashSet<String>, StepError> {
        if !self.ids.contains_key(subject) {
            let listed = files::list(&self.history.series_dir().join(subject), &mut Vec::new())?;
            let ids = listed.keys().map(|stem| files::id_in(stem).to_owned());
            self.ids.insert(subject.to_owned(), ids.collect());
        }
        Ok(self.ids.entry(subject.to_owned()).or_default())
    }

    fn relabel(&self, summary: &mut Summary) {
        for result in summary.cells.iter_mut().filter_map(|cell| cell.result.as_mut()) {
            result.labels.extend(self.labels.clone());
        }
    }

    /// The run in `dir` and the file that is to record it, unless that is done or must not be.
    fn unrecorded(&self, dir: &Path) -> Result<Option<(Summary, PathBuf)>, StepError> {
        let header = RunRecord::read_header(dir)?;
        if refusal(&header).is_some() {
            return Ok(None);
        }
        let file = self.run_file(&header.info)?;
        if file.exists() {
            return Ok(None);
        }
        Ok(Some((Summary::of_run(RunRecord::read(dir)?), file)))
    }

    /// A run's steps only ever grow, so their length tells one state of the run from the next.
    fn run_file(&self, run: &RunInfo) -> Result<PathBuf, StepError> {
        let steps = run.dir.join(RunRecord::STEPS_FILE);
        let length = steps.metadata().or_fail(format_args!("cannot read {}", steps.display()))?;
        let mut revision = format!("{:012}", length.len());
        if !self.labels.is_empty() {
            revision += &format!("-{}", digest(&self.labels));
        }
        let name = format!("{}.{revision}.json", files::stem(run.started_at, &run.id));
        Ok(self.history.campaigns_dir().join(Campaign::key_of(run)).join(name))
    }

    fn record_run(&mut self, mut summary: Summary, file: &Path) -> Result<(), StepError> {
        self.relabel(&mut summary);
        let Some(run) = &summary.run else { return Ok(()) };
        let standings = Standings::of(&summary);
        let campaign = Campaign::key_of(&run.info);
        let mut cells = Vec::new();
        for cell in summary.cells.iter().filter(|cell| cell.is_finished()) {
            let Some((subject, stem)) = place_of(cell) else { continue };
            // The verdict goes first, or another process could take the measurement for an ungated one.
            if let Some((standing, at)) = standings.of_cell(cell) {
                let dir = self.history.series_dir().join(&subject);
                files::write_mark(&dir, &stem, Mark::Judged(standing), at, &summary.name)?;
            }
            let source = cell.measured_by.as_deref().unwrap_or(&summary.name);
            self.record(cell, source, Some(&campaign))?;
            cells.push(RunCell {
                name: cell.name.clone(),
                job: cell.job.clone(),
                cell: cell.cell.clone(),
                model: cell.label("model").map(str::to_owned),
                subject,
                stem,
            });
        }
        let baselines = summary.verdict.gates.iter().flat_map(|gate| &gate.report.baseline);
        let entry = RunEntry {
            version: Version,
            id: run.info.id.clone(),
            is_narrowed: Selection::of(&summary).is_narrowed()
                || format_1::was_narrowed(&run.info.dir),
            standing: standings.of_run(),
            pinned_baselines: baselines.filter_map(|used| used.pinned_run.clone()).collect(),
            cells,
        };
        files::write_once(file, &entry)?;
        Ok(())
    }

    fn record(
        &mut self,
        cell: &Cell,
        source: &str,
        campaign: Option<&str>,
    ) -> Result<(), StepError> {
        let Some((subject, stem)) = place_of(cell) else { return Ok(()) };
        let entry = Entry {
            version: Version,
            fingerprint: files::id_in(&stem).to_owned(),
            measured_at: cell.measured_at.unwrap_or_default(),
            source: source.to_owned(),
            campaign: campaign.map(str::to_owned),
            name: cell.name.clone(),
            caption: cell.caption.clone(),
            job: cell.job.clone(),
            cell: cell.cell.clone(),
            matrix: cell.matrix.clone(),
            result: &cell.result,
        };
        let path = self.history.series_dir().join(subject).join(format!("{stem}.json"));
        match files::write_once(&path, &entry)? {
            true => self.added += 1,
            false => self.known += 1,
        }
        Ok(())
    }
}

/// The folder and the stem of a cell's measurement.
pub(super) fn place_of(cell: &Cell) -> Option<(String, String)> {
    Some((Subject::of(cell)?.key(), files::stem(cell.measured_at?, cell.fingerprint.as_ref()?)))
}

fn is_run(dir: &Path) -> bool {
    dir.join(RunRecord::HEADER_FILE).exists() && dir.join(RunRecord::STEPS_FILE).exists()
}
