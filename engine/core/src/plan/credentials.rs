//! Refuses credentials that are typed as text. A plan is stored, and its config is published.

use super::{Draft, Plan};
use crate::{
    Problem, Problems,
    project::is_users,
    tree::{Kind, Node},
};
use benchloom_api::{MASK, Secret, SecretSource, is_credential, is_signed_address};
use serde::Deserialize;
use serde_json::Value;

const DATA_PATH: &str = "data.path";

pub(super) fn find(draft: &Draft) -> Problems {
    let mut problems = Problems::default();
    for layer in draft.all_layers() {
        for (path, value) in &layer.sets {
            let mut search = Search { is_saved: layer.saved.is_some(), problems: &mut problems };
            let name = match path.as_slice() {
                [.., parent, key] => name_of(parent, key),
                path => path.last().map_or("", String::as_str),
            };
            search.visit(name, value);
        }
    }
    for blueprint in &draft.blueprints {
        Search { is_saved: false, problems: &mut problems }.visit("", &blueprint.definition.with);
    }
    problems
}

impl Plan {
    /// The secrets that its steps refer to.
    pub(crate) fn secrets(&self) -> Vec<SecretSource> {
        let mut found = Vec::new();
        for spec in self.specs.iter().filter(|spec| spec.input.get().contains(r#""secret""#)) {
            add_references(&spec.input(), &mut found);
        }
        found
    }
}

fn add_references(value: &Value, found: &mut Vec<SecretSource>) {
    if let Ok(Secret { secret }) = Secret::deserialize(value) {
        if !found.contains(&secret) {
            found.push(secret);
        }
        return;
    }
    let items = value.as_array().into_iter().flatten();
    for item in items.chain(value.as_object().into_iter().flat_map(|map| map.values())) {
        add_references(item, found);
    }
}

/// A setting goes by its last key, but for the one that has another place for a signature.
fn name_of<'a>(parent: &str, key: &'a str) -> &'a str {
    if (parent, key) == ("data", "path") { DATA_PATH } else { key }
}

struct Search<'a> {
    /// It is a saved config, in which a value may have been masked.
    is_saved: bool,
    problems: &'a mut Problems,
}

impl Search<'_> {
    fn visit(&mut self, name: &str, value: &Node) {
        match value.kind() {
            Kind::Map(map) => {
                for (key, item) in map.iter() {
                    // Kubernetes writes a variable as `{ name, value }`.
                    let variable =
                        value.get("name").and_then(Node::spelling).filter(|_| &**key == "value");
                    self.visit(variable.unwrap_or(name_of(name, key)), item);
                }
            }
            Kind::List(items) => {
                let mut flag = None;
                for item in items.iter() {
                    self.visit(flag.unwrap_or(name), item);
                    flag = item
                        .spelling()
                        .and_then(|text| text.strip_prefix("--"))
                        .filter(|flag| !flag.contains('='));
                }
            }
            Kind::Text(text) | Kind::Number(_, text) if value.origin().is_some_and(is_users) => {
                if is_credential(name, text) || name == DATA_PATH && is_signed_address(text) {
                    self.refuse(
                        name,
                        value,
                        "holds a credential as text, which would be stored with the run",
                    );
                } else if self.is_saved && **text == *MASK {
                    self.refuse(name, value, "was masked when this config was saved");
                }
            }
            _ => {}
        }
    }

    fn refuse(&mut self, name: &str, value: &Node, why: &str) {
        if self.problems.is_full() {
            return;
        }
        let line = format!("{name}: {MASK}");
        let origin =
            value.origin().map(|origin| origin.showing(&line, line.len() - MASK.len()..line.len()));
        let variable = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let hint = if matches!(name, "run" | "check" | "release" | "command") {
            "pass it to the command in `env`, as in `TOKEN: { secret: { env: TOKEN } }`".to_owned()
        } else if name == DATA_PATH {
            "keep the address's query in a variable, and name that beside it: `query: { secret: { env: DATA_QUERY } }`".to_owned()
        } else {
            format!(
                "export it as {variable}, and write `{{ secret: {{ env: {variable} }} }}` in its place"
            )
        };
        self.problems.add(Problem::at(origin.as_ref(), format!("`{name}` {why}")).hint(hint));
    }
}
