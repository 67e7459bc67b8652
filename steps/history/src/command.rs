//! Command lines that measure a cell of a stored run in another way.

use crate::{Cell, Difference};
use benchloom_api::{Object, UNNAMED, read_json};
use serde::Deserialize;
use std::path::Path;

/// Labels that name software, each with the config key that chooses it.
const CHOSEN_BY: [(&str, &str); 2] = [("image", "serve.image"), ("model_commit", "model.revision")];

/// What a stored run was asked for with.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RunCommand {
    pipeline: String,
    presets: Vec<String>,
    sets: Vec<String>,
    axes: Vec<String>,
}

/// Where in its run a measurement was made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub(crate) job: Option<String>,
    pub(crate) cell: Option<String>,
    pub(crate) matrix: Object,
}

impl Place {
    pub(crate) fn of(cell: &Cell) -> Self {
        Self { job: cell.job.clone(), cell: cell.cell.clone(), matrix: cell.matrix.clone() }
    }
}

impl RunCommand {
    /// None for a run that has been pruned, or that kept no copy of its project.
    pub fn read(run_dir: &Path) -> Option<Self> {
        #[derive(Deserialize)]
        struct Manifest {
            request: RunCommand,
        }
        read_json::<Manifest>(&run_dir.join("project.json")).ok().map(|manifest| manifest.request)
    }

    /// `engine run` for one cell, with these keys and values.
    pub fn run_with(&self, cell: &Cell, settings: &[(&str, String)]) -> String {
        let mut words = self.words("run", &Place::of(cell), settings.iter().map(|(key, _)| *key));
        for (key, value) in settings {
            let flag = if cell.matrix.contains_key(*key) { "-m" } else { "--set" };
            words.extend([flag.into(), format!("{key}={value}")]);
        }
        // Its figures are no part of the series that the gate follows.
        if cell.config["regression"]["baseline"].is_string() {
            words.extend(["--set".into(), "regression.baseline=null".into()]);
        }
        join(&words)
    }

    /// The command's beginning, which leaves the `replaced` keys to what follows.
    fn words<'a>(
        &self,
        verb: &str,
        place: &Place,
        replaced: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let replaced: Vec<_> = replaced.chain(["regression.baseline"]).collect();
        let mut words = vec!["engine".into(), verb.into(), self.pipeline.clone()];
        words.extend(self.presets.iter().cloned());
        let mut add = |flag: &str, value: String| words.extend([flag.to_owned(), value]);
        for set in self.sets.iter().filter(|set| !replaced.contains(&split(set).0)) {
            add("--set", set.clone());
        }
        // With another value on one of its axes, the job would have another name.
        if replaced.iter().any(|key| place.matrix.contains_key(*key)) {
            for (axis, value) in
                place.matrix.iter().filter(|(axis, _)| !replaced.contains(&axis.as_str()))
            {
                let is_marked = self.axes.iter().any(|it| split(it).0 == axis && it.contains('@'));
                add(
                    "-m",
                    format!(
                        "{axis}={}{}",
                        if is_marked { "@" } else { "" },
                        crate::study::spell(value)
                    ),
                );
            }
        } else {
            let is_named = |name: &&String| *name != UNNAMED;
            self.axes.iter().for_each(|axis| add("-m", axis.clone()));
            place.job.iter().filter(is_named).for_each(|job| add("--job", job.clone()));
            place.cell.iter().filter(is_named).for_each(|cell| add("--cell", cell.clone()));
        }
        words
    }
}

/// `engine bisect` between an old and a new measurement, each with its run's folder if it has one.
/// What is not known is left in capitals.
pub(crate) fn bisect_command(
    runs: [Option<&Path>; 2],
    place: &Place,
    differences: &[Difference],
) -> String {
    let [old, new] = runs.map(|dir| RunCommand::read(dir?));
    let mut changed: Vec<(&str, [&str; 2])> = Vec::new();
    for (key, value) in new.iter().flat_map(|new| &new.sets).map(|set| split(set)) {
        let before =
            old.iter().flat_map(|old| &old.sets).map(|set| split(set)).rfind(|it| it.0 == key);
        if let Some((_, before)) =
            before.filter(|it| it.1 != value && !key.starts_with("regression."))
        {
            changed.push((key, [before, value]));
        }
    }
    let both = differences
        .iter()
        .filter_map(|it| Some((it.name.as_str(), [it.old.as_deref()?, it.new.as_deref()?])));
    let key_of = |label| CHOSEN_BY.iter().find(|it| it.0 == label).map(|it| it.1);
    changed.extend(both.clone().filter_map(|(label, values)| Some((key_of(label)?, values))));
    changed.extend(both.clone().filter(|(name, _)| name.contains('.')));
    changed.extend(
        both.filter(|(label, _)| label.ends_with("version")).map(|(_, values)| ("KEY", values)),
    );
    // A key that only the new run set had a value that its command line does not show.
    if let Some((old, new)) = old.as_ref().zip(new.as_ref()) {
        let is_new = |key: &str| !old.sets.iter().any(|set| split(set).0 == key);
        let added = new.sets.iter().map(|set| split(set));
        let added = added.filter(|(key, _)| is_new(key) && !key.starts_with("regression."));
        // The old run may have had the same setting under another spelling.
        let before = |key: &str| {
            let mut gone = differences.iter().filter(|it| it.new.is_none());
            gone.find(|it| it.name.rsplit('.').next() == key.rsplit('.').next())?.old.as_deref()
        };
        changed.extend(added.map(|(key, value)| (key, [before(key).unwrap_or("GOOD"), value])));
    }
    let image = changed.iter().find(|(key, _)| *key == CHOSEN_BY[0].1);
    let (key, [good, bad]) = image.or(changed.first()).copied().unwrap_or(("KEY", ["GOOD", "BAD"]));

    let unknown = RunCommand { pipeline: "PIPELINE".into(), ..RunCommand::default() };
    let mut words = new.as_ref().unwrap_or(&unknown).words("bisect", place, [key].into_iter());
    words.extend(["--over".into(), format!("{key}={good},{bad}")]);
    join(&words)
}

fn split(argument: &str) -> (&str, &str) {
    argument.split_once('=').unwrap_or((argument, ""))
}

fn join(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ")
}

/// Safe to paste into a shell.
pub fn shell_word(word: &str) -> String {
    // shlex also quotes `=` and `,`, which are safe in an argument.
    let is_safe = |it: char| it.is_ascii_alphanumeric() || "-_.,=:/@+".contains(it);
    match !word.is_empty() && word.chars().all(is_safe) {
        true => word.to_owned(),
        false => shlex::try_quote(word).unwrap_or_default().into_owned(),
    }
}

#[test]
fn a_bisection_takes_the_runs_arguments_and_the_key_that_changed() {
    let run = |sets: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        let request = serde_json::json!({ "request": { "pipeline": "nightly", "presets": ["h200"], "sets": sets } });
        benchloom_api::write_json(&folder.path().join("project.json"), &request).unwrap();
        folder
    };
    let old = run(&["commit=a1", "note=two words", "regression.baseline=x"]);
    let new = run(&["commit=b2", "note=two words", "regression.baseline=y"]);
    let place = Place { job: Some("llama".into()), ..Place::default() };
    assert_eq!(
        bisect_command([Some(old.path()), Some(new.path())], &place, &[]),
        "engine bisect nightly h200 --set 'note=two words' --job llama --over commit=a1,b2"
    );
    let image =
        Difference { name: "image".into(), old: Some("v:1".into()), new: Some("v:4".into()) };
    assert_eq!(
        bisect_command([None, None], &Place::default(), &[image]),
        "engine bisect PIPELINE --over serve.image=v:1,v:4"
    );
}
