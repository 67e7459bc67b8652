//! The step reference, `docs/steps.md`.

use benchloom_api::{Registry, Rehearsal};
use indexmap::IndexMap;
use serde_json::Value;

/// The named types that were met so far, each with the schema that it is part of.
#[derive(Default)]
struct Types<'a>(IndexMap<String, (&'a Value, &'a Value)>);

pub(crate) fn markdown(registry: &Registry) -> String {
    let mut types = Types::default();
    let index = registry
        .iter()
        .map(|step_type| format!("[`{}`](#{})", step_type.name, anchor(step_type.name)));
    let mut parts = vec![
        "# Step reference".to_owned(),
        "`engine schema --markdown` writes this page from the step types themselves. Inputs go under `with`; outputs are read as `steps.KEY.OUTPUT`.".into(),
        index.collect::<Vec<_>>().join(" · "),
    ];
    for step_type in registry.iter() {
        let (input, output) = (&*step_type.input_schema, &*step_type.output_schema);
        parts.extend([format!("## {}", step_type.name), prose(input)]);
        parts.extend(
            (step_type.rehearsal == Rehearsal::Skip)
                .then(|| "A rehearsal checks its input and skips it.".into()),
        );
        parts.extend([types.table("Input", input, input), types.table("Output", output, output)]);
    }
    parts.push("# Types".into());
    let mut next = 0;
    while let Some((title, (schema, root))) =
        types.0.get_index(next).map(|(title, found)| (title.clone(), *found))
    {
        let forms = schema["oneOf"].as_array().or(schema["anyOf"].as_array()).into_iter().flatten();
        let forms: Vec<_> = forms
            .map(|form| {
                format!("- {} {}", types.name(form, root), line(form)).trim_end().to_owned()
            })
            .collect();
        parts.extend([
            format!("### {title}"),
            prose(schema),
            types.table("Key", schema, root),
            forms.join("\n"),
        ]);
        next += 1;
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

impl<'a> Types<'a> {
    fn table(&mut self, heading: &str, schema: &'a Value, root: &'a Value) -> String {
        let Some(fields) = schema["properties"].as_object().filter(|fields| !fields.is_empty())
        else {
            return String::new();
        };
        let rows = fields.iter().map(|(key, field)| {
            let is_required = heading != "Output"
                && schema["required"]
                    .as_array()
                    .is_some_and(|keys| keys.contains(&key.as_str().into()));
            let default = Some(&field["default"]).filter(|value| {
                value.is_number()
                    || **value == true
                    || value.as_str().is_some_and(|text| !text.is_empty())
            });
            let default = default.map(|value| {
                format!(
                    " Default: `{}`.",
                    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                )
            });
            let meaning = (line(field) + &default.unwrap_or_default()).replace('|', "\\|");
            format!(
                "| `{key}` | {}{} | {meaning} |",
                self.name(field, root),
                if is_required { ", required" } else { "" }
            )
        });
        format!(
            "| {heading} | Type | Meaning |\n|---|---|---|\n{}",
            rows.collect::<Vec<_>>().join("\n")
        )
    }

    fn name(&mut self, schema: &'a Value, root: &'a Value) -> String {
        if let Some(pointer) = schema["$ref"].as_str() {
            return self.named(pointer, root);
        }
        let choices = schema["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&schema["const"]])
            .filter_map(Value::as_str);
        let mut names: Vec<_> = choices.map(|choice| format!("`{choice}`")).collect();
        let forms = schema["anyOf"].as_array().or(schema["oneOf"].as_array()).into_iter().flatten();
        names.extend(forms.filter(|form| form["type"] != "null").map(|form| self.name(form, root)));
        if names.is_empty() {
            let kinds = schema["type"]
                .as_array()
                .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            names.extend(kinds.iter().filter_map(|kind| self.plain(kind.as_str()?, schema, root)));
        }
        if names.is_empty() { "any".into() } else { names.join(" or ") }
    }

    fn plain(&mut self, kind: &str, schema: &'a Value, root: &'a Value) -> Option<String> {
        Some(match (kind, schema["properties"].as_object()) {
            ("null", _) => return None,
            ("string", _) => "text".into(),
            ("array", _) => format!("list of {}", self.name(&schema["items"], root)),
            ("object", Some(fields)) => format!(
                "{{ {} }}",
                fields
                    .iter()
                    .map(|(key, field)| format!("`{key}`: {}", self.name(field, root)))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            ("object", None) => {
                format!("map of {}", self.name(&schema["additionalProperties"], root))
            }
            (other, _) => other.into(),
        })
    }

    /// A type with keys or documented choices gets a section of its own; others are spelled out in place.
    fn named(&mut self, pointer: &str, root: &'a Value) -> String {
        let Some(schema) = root.pointer(pointer.trim_start_matches('#')) else {
            return "any".into();
        };
        if !(schema["properties"].is_object() || schema["oneOf"].is_array()) {
            return schema["title"].as_str().map_or_else(|| self.name(schema, root), str::to_owned);
        }
        let title = pointer.rsplit('/').next().unwrap_or_default();
        self.0.entry(title.to_owned()).or_insert((schema, root));
        format!("[{title}](#{})", anchor(title))
    }
}

fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().to_owned()
}

fn line(schema: &Value) -> String {
    prose(schema).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn anchor(title: &str) -> String {
    title.to_lowercase().replace(' ', "-").replace('.', "")
}

#[test]
fn no_two_types_share_a_name() {
    let mut meanings = std::collections::HashMap::new();
    for step_type in benchloom_app::REGISTRY.iter() {
        for schema in [&*step_type.input_schema, &*step_type.output_schema] {
            for (name, definition) in schema["$defs"].as_object().into_iter().flatten() {
                // schemars numbers the later of two namesakes.
                let name = name.trim_end_matches(char::is_numeric);
                let known = meanings.entry(name.to_owned()).or_insert_with(|| prose(definition));
                assert_eq!(*known, prose(definition), "give one `{name}` another name");
            }
        }
    }
}
