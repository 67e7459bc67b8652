//! The labels and settings in which runs differ.

use crate::text::MISSING;
use benchloom_history::{Cell, Summary, flatten, settings};
use indexmap::{IndexMap, IndexSet};
use serde_json::json;

type Settings = IndexMap<String, String>;

/// The label that holds a server's command line.
const FLAGS: &str = "flags";
const NOT_SET: &str = "not set";

/// One label or setting, in the cells where it has these values.
pub(crate) struct Difference<'a> {
    pub(crate) key: String,
    /// One for each run.
    pub(crate) values: Vec<String>,
    pub(crate) cells: Vec<&'a str>,
    pub(crate) is_in_every_cell: bool,
}

/// What one run says of a cell. Real values are compared, and masked ones shown.
struct Side {
    real: Settings,
    shown: Settings,
}

/// The headings of [`fields`].
pub(crate) const TITLES: [&str; 3] = ["Label or setting", "Base", "New"];

/// Of a difference that a gate found.
pub(crate) fn fields(difference: &benchloom_history::Difference) -> [String; 3] {
    let value = |value: &Option<String>| value.as_deref().unwrap_or(NOT_SET).to_owned();
    [difference.name.clone(), value(&difference.old), value(&difference.new)]
}

/// A cell's labels, fit to show.
pub(crate) fn labels(cell: &Cell) -> Settings {
    let Some(result) = &cell.result else { return Settings::new() };
    let mut labels = settings("", &json!(result.labels));
    labels.insert("tool".into(), result.tool.clone());
    labels.shift_remove("job");
    labels
}

/// Compares cells that have the same name. Runs of one cell each are compared whatever its name.
pub(crate) fn between(runs: &[Summary]) -> Vec<Difference<'_>> {
    let are_single = runs.iter().all(|run| run.cells.len() == 1);
    let mut namesakes: IndexMap<&str, Vec<Option<&Cell>>> = IndexMap::new();
    for (index, run) in runs.iter().enumerate() {
        for cell in &run.cells {
            let name = if are_single { &runs[0].cells[0].name } else { &cell.name };
            namesakes.entry(name).or_insert_with(|| vec![None; runs.len()])[index] = Some(cell);
        }
    }
    let mut rows: IndexMap<(String, Vec<String>), Vec<&str>> = IndexMap::new();
    for (name, cells) in &namesakes {
        for row in of_cell(cells) {
            rows.entry(row).or_default().push(name);
        }
    }
    let mut differences = Vec::new();
    for ((key, values), cells) in rows {
        let is_in_every_cell = cells.len() == namesakes.len();
        differences.push(Difference { key, values, cells, is_in_every_cell });
    }
    differences
}

fn of_cell(cells: &[Option<&Cell>]) -> IndexMap<String, Vec<String>> {
    let mut rows = IndexMap::new();
    if cells.iter().any(Option::is_none) {
        let presence =
            cells.iter().map(|cell| if cell.is_some() { "yes" } else { "no" }.to_owned());
        rows.insert("has the cell".to_owned(), presence.collect());
    }
    let configured = differing(cells, config_of);
    for (key, values) in differing(cells, labels_of) {
        // The setting behind a flag says the same.
        let flag = key.strip_prefix("--").map(|name| format!(".{name}"));
        let is_repeat = flag.is_some_and(|flag| configured.keys().any(|key| key.ends_with(&flag)));
        if !is_repeat {
            rows.insert(key, values);
        }
    }
    rows.extend(configured);
    rows
}

fn config_of(cell: &Cell) -> Option<Side> {
    let mut config = cell.config.as_ref().clone();
    // How a run was judged has no bearing on what it measured.
    config.as_object_mut()?.shift_remove("regression");
    Some(Side { real: flatten("", &config), shown: settings("", &config) })
}

/// Each flag of the server's command line counts as a label, so that only those that differ show.
fn labels_of(cell: &Cell) -> Option<Side> {
    let result = cell.result.as_ref()?;
    let mut shown = labels(cell);
    let mut real = result.labels.clone();
    real.insert("tool".into(), result.tool.clone());
    for labels in [&mut real, &mut shown] {
        labels.shift_remove("job");
        labels.shift_remove("startup_seconds");
        if let Some(command_line) = labels.shift_remove(FLAGS) {
            labels.extend(flags(&command_line));
        }
    }
    Some(Side { real, shown })
}

/// `--a=1 --b` gives `--a: 1` and `--b: set`.
fn flags(command_line: &str) -> Settings {
    let mut flags = Settings::new();
    let spaced = format!(" {command_line}");
    let mut parts = spaced.split(" --");
    if let Some(leading) = parts.next().map(str::trim).filter(|leading| !leading.is_empty()) {
        flags.insert(FLAGS.to_owned(), leading.to_owned());
    }
    for part in parts.map(str::trim) {
        let (name, value) = part.split_once(['=', ' ']).unwrap_or((part, "set"));
        let values = flags.entry(format!("--{name}")).or_default();
        if !values.is_empty() {
            values.push(' ');
        }
        values.push_str(value);
    }
    flags
}

/// A side that `read` knows nothing about, such as a result file's config, makes no difference.
fn differing(
    cells: &[Option<&Cell>],
    read: fn(&Cell) -> Option<Side>,
) -> IndexMap<String, Vec<String>> {
    let sides: Vec<Option<Side>> = cells.iter().map(|cell| cell.and_then(read)).collect();
    let known: Vec<&Side> = sides.iter().flatten().collect();
    let keys: IndexSet<&String> = known.iter().flat_map(|side| side.real.keys()).collect();
    let mut rows = IndexMap::new();
    for key in keys {
        if known.iter().all(|side| side.real.get(key) == known[0].real.get(key)) {
            continue;
        }
        let shown = |side: &Option<Side>| match side {
            Some(side) => side.shown.get(key).map_or(NOT_SET, String::as_str).to_owned(),
            None => MISSING.to_owned(),
        };
        rows.insert(key.clone(), sides.iter().map(shown).collect());
    }
    rows
}
