//! Puts a comparison into words: what changed, by how much, against what, and what to do next.

use super::{Baseline, baseline::Choice, differences};
use crate::{
    Standing, Summary,
    command::{Place, bisect_command},
};
use benchloom_results::{
    compare::{Comparison, Figure, Judgement, Remark},
    text::count,
};
use indexmap::IndexMap;
use std::collections::HashSet;

/// Of cells that only need a mention, so many are named.
const CELLS_NAMED: usize = 3;

pub(super) struct Words<'a> {
    pub(super) comparison: &'a Comparison,
    pub(super) baseline: &'a Baseline,
    pub(super) new: &'a Summary,
    /// Cells that are the very measurement of the baseline.
    pub(super) unchanged: &'a [&'a str],
    /// Cells that were judged together with the measurements before them.
    pub(super) pooled: &'a [&'a str],
    pub(super) standing: Standing,
}

impl Words<'_> {
    pub(super) fn headline(&self) -> String {
        let Self { comparison, baseline: Baseline { name, firsts, .. }, .. } = self;
        let regressed = self.cells_judged(Judgement::Regressed);
        let unmatched: HashSet<_> = comparison.mismatches.iter().map(|it| &it.cell).collect();
        let cells = |number| count(number, "cell");
        match (self.standing, regressed, unmatched.len()) {
            (Standing::First, ..) => {
                "There is no earlier good run to compare with, so this is the first.".into()
            }
            (Standing::Failed, 0, unmatched) => {
                format!("{} did not match {name}.", cells(unmatched))
            }
            (Standing::Failed, _, 0) => {
                let name = self.only_source_of_regressions().unwrap_or(name);
                format!("{} regressed against {name}.", cells(regressed))
            }
            (Standing::Failed, _, unmatched) => format!(
                "{} regressed against {name}, and {} did not match it.",
                cells(regressed),
                cells(unmatched)
            ),
            (Standing::Undecided, ..) if comparison.figures.is_empty() => {
                format!("Inconclusive: nothing could be compared with {name}.")
            }
            (Standing::Undecided, ..) => {
                let open = comparison.judged(Judgement::Inconclusive).count();
                let doubts = count(open + comparison.doubts.len(), "doubt");
                format!(
                    "Inconclusive against {name}: no regression is proven or ruled out, with {doubts}."
                )
            }
            (Standing::Passed, ..) if comparison.figures.is_empty() && firsts.is_empty() => {
                format!("No regression against {name}: these are the same measurements.")
            }
            (Standing::Passed, ..) => {
                let figures = count(comparison.figures.len(), "figure");
                format!("No regression against {name} in {figures}{}.", self.asides())
            }
        }
    }

    /// The baseline's cells may come from several runs, of which only one matters.
    fn only_source_of_regressions(&self) -> Option<&str> {
        let regressed = self.comparison.judged(Judgement::Regressed);
        let sources: HashSet<_> = regressed.map(|figure| self.source_of(&figure.cell)).collect();
        match Vec::from_iter(sources)[..] {
            [only] => only,
            _ => None,
        }
    }

    fn asides(&self) -> String {
        let figures = |judgement| self.comparison.judged(judgement).count();
        let firsts = self.baseline.firsts.len();
        let mut text = String::new();
        for (number, what) in [
            (figures(Judgement::Improved), "improved"),
            (figures(Judgement::WithinNoise), "worsened within the noise"),
        ] {
            if number > 0 {
                text += &format!("; {number} {what}");
            }
        }
        if firsts > 0 {
            text += &format!("; {} had no baseline", count(firsts, "cell"));
        }
        text
    }

    fn cells_judged(&self, judgement: Judgement) -> usize {
        self.comparison.judged(judgement).map(|figure| &figure.cell).collect::<HashSet<_>>().len()
    }

    pub(super) fn findings(&self) -> Vec<String> {
        let about = |cell: &str, text: &str| format!("{}: {text}", self.comparison.title(cell));
        let remarks = |word: &str, remarks: &[Remark]| {
            Vec::from_iter(
                remarks.iter().map(|it| format!("{word}: {}", about(&it.cell, &it.text))),
            )
        };
        let left_out = self.baseline.left_out.iter().map(|(cell, option)| {
            about(cell, &format!("the baseline has this cell, and {option} left it out"))
        });
        let firsts = self.baseline.firsts.iter().filter(|_| self.standing != Standing::First);
        let firsts = firsts.map(|cell| about(cell, "there is no earlier measurement of it"));
        let unchanged = self.unchanged.iter().filter(|_| !self.comparison.figures.is_empty());
        let unchanged = unchanged.map(|cell| about(cell, "it is the baseline's own measurement"));
        [
            self.figures("Regressed", Judgement::Regressed),
            remarks("Mismatch", &self.comparison.mismatches),
            self.figures("Inconclusive", Judgement::Inconclusive),
            remarks("Doubt", &self.comparison.doubts),
            self.baseline.warnings.iter().map(|warning| format!("Warning: {warning}")).collect(),
            self.figures("Within noise", Judgement::WithinNoise),
            self.figures("Improved", Judgement::Improved),
            mentions("First", firsts.collect()),
            mentions("Not compared", unchanged.collect()),
            mentions("Left out", left_out.collect()),
        ]
        .concat()
    }

    /// A cell gets one line for its largest change of each kind, or only that of its regression.
    fn figures(&self, word: &str, judgement: Judgement) -> Vec<String> {
        let mut figures: Vec<_> = self.comparison.judged(judgement).collect();
        figures.sort_by(|a, b| b.size().total_cmp(&a.size()));
        let mut by_cell: IndexMap<&str, Vec<&Figure>> = IndexMap::new();
        for figure in figures {
            by_cell.entry(&figure.cell).or_default().push(figure);
        }
        if judgement != Judgement::Regressed {
            for regressed in self.comparison.judged(Judgement::Regressed) {
                by_cell.shift_remove(regressed.cell.as_str());
            }
        }
        let mut lines = Vec::new();
        for (cell, figures) in by_cell {
            let title = self.comparison.title(cell);
            let mut line =
                format!("{word}: {title}, {}: {}", figures[0].load, figures[0].describe());
            if figures.len() > 1 {
                line += &format!(", and {}", count(figures.len() - 1, "other figure"));
            }
            if let Some(source) = self.source_of(cell) {
                line += &format!(", against {source}");
            }
            if self.pooled.contains(&cell) {
                let earlier = count(self.baseline.uncleared(cell).len(), "measurement");
                line += &format!("; this counts the {earlier} before it, which no gate had passed");
            }
            lines.push(line);
        }
        lines
    }

    /// The run that a cell's baseline comes from, if the headline does not say.
    fn source_of(&self, cell: &str) -> Option<&str> {
        let old = self.baseline.cells.iter().find(|old| old.name == cell)?;
        let is_untold = |source: &&str| *source != self.baseline.name;
        old.measured_by
            .as_deref()
            .filter(is_untold)
            .filter(|_| self.baseline.choice == Choice::LastGood)
    }

    pub(super) fn advice(&self) -> Vec<String> {
        let run = &self.new.name;
        let condition = match self.standing {
            Standing::Undecided => "If you trust these figures",
            _ => "If the change is intended",
        };
        let if_intended = match self.baseline.choice {
            Choice::Named if self.new.run.is_some() => {
                format!(
                    "{condition}, compare with {run} from now on. `engine accept {run}` makes it `last_good`."
                )
            }
            Choice::Named => format!("{condition}, compare with {run} from now on."),
            _ => format!("{condition}, `engine accept {run}` makes it the baseline."),
        };
        let has = |judgement| self.cells_judged(judgement) > 0;
        let mut advice = Vec::new();
        if has(Judgement::Regressed) && self.baseline.choice != Choice::Named {
            advice.push(
                "`engine history` shows since when it is worse, and what changed then.".into(),
            );
        }
        advice.extend(self.how_to_bisect());
        if !self.comparison.mismatches.is_empty() {
            let text = "To compare them all the same, set `allow_different` or `allow_missing`; \
                `engine compare` has them as flags.";
            advice.push(text.into());
        }
        if self.standing == Standing::Undecided {
            if has(Judgement::Inconclusive) {
                advice.push(self.how_to_decide());
            }
            advice.push(
                "`allow_inconclusive`, or `--allow-inconclusive`, lets an undecided gate pass."
                    .into(),
            );
        }
        if self.standing > Standing::First && !self.baseline.cells.is_empty() {
            advice.push(if_intended);
        }
        advice
    }

    /// For the cell that regressed most, if it is of a run.
    fn how_to_bisect(&self) -> Option<String> {
        let regressed = self.comparison.judged(Judgement::Regressed);
        let name = &regressed.max_by(|one, other| one.size().total_cmp(&other.size()))?.cell;
        let new = self.new.cells.iter().find(|cell| cell.name == *name)?;
        let old = self.baseline.cells.iter().find(|cell| cell.name == *name)?;
        let runs = [old.run_dir.as_deref(), Some(self.new.run.as_ref()?.info.dir.as_path())];
        let command = bisect_command(runs, &Place::of(new), &differences::between(old, new));
        Some(format!("To find the change that did it, add the values in between to `{command}`."))
    }

    fn how_to_decide(&self) -> String {
        let base = match self.baseline.choice {
            Choice::LastGood => "last_good",
            Choice::Named | Choice::Level => &self.baseline.name,
        };
        match &self.new.run {
            Some(run) => {
                format!(
                    "`engine confirm {base} {}` measures the doubtful points again.",
                    run.info.id
                )
            }
            None => {
                "Measure both sides again, or add earlier results with `engine history add`.".into()
            }
        }
    }
}

fn mentions(word: &str, mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > CELLS_NAMED + 1 {
        let more = lines.split_off(CELLS_NAMED).len();
        lines.push(format!("{more} more cells"));
    }
    lines.iter().map(|line| format!("{word}: {line}")).collect()
}
