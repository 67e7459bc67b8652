//! A workload as its result records it.

use super::Workload;
use benchloom_api::Object;
use serde_json::{Value, json};

/// Their nulls and empty values are the user's own.
const VERBATIM: [&str; 3] = ["extra_body", "body", "tool_args"];
/// They say where something is or which part of the workload to run, and not what the load is.
const LEFT_OUT: [&str; 4] = ["tool", "only", "target", "token"];

impl Workload {
    /// The settings that are not at their defaults, without what differs from run to run.
    pub fn recorded(&self) -> Object {
        let mut workload = self.clone();
        if let Some(data) = &mut workload.data {
            data.path = data.name();
            data.query = None;
        }
        if let Some(judge) = workload.grade.as_mut().and_then(|grade| grade.judge.take()) {
            let mut fields = workload.recorded();
            fields["grade"]["judge"] = json!({ "model": judge.model });
            return fields;
        }
        let defaults = json!(Self::default());
        let Value::Object(mut fields) = json!(workload) else { return Object::new() };
        fields.retain(|name, value| *value != defaults[name]);
        prune(&mut fields);
        fields
    }
}

fn prune(fields: &mut Object) {
    fields.retain(|name, value| {
        let is_off = ["shuffle", "repeat"].contains(&name.as_str()) && *value == false;
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        !LEFT_OUT.contains(&name.as_str()) && !is_off && !is_empty
    });
    for (_, value) in fields.iter_mut().filter(|(name, _)| !VERBATIM.contains(&name.as_str())) {
        match value {
            Value::Object(inner) => prune(inner),
            Value::Array(items) => {
                for inner in items.iter_mut().filter_map(Value::as_object_mut) {
                    prune(inner);
                }
            }
            _ => {}
        }
    }
}

#[test]
fn a_result_records_the_load_and_not_where_or_how_much_of_it_ran() {
    let workload: Workload = serde_json::from_value(json!({
        "tool": "native", "stream": false, "prompt_tokens": 9, "extra_body": { "max_tokens": null },
        "only": [{ "lane": "a", "load": { "kind": "concurrency", "value": 1 } }],
        "data": { "path": "https://host/rows.jsonl?signature=x", "token": { "secret": { "env": "T" } } },
        "lanes": [{ "name": "a", "target": { "url": "http://127.0.0.1:40123" } }],
    }))
    .unwrap();
    let recorded = json!({
        "prompt_tokens": 9, "data": { "path": "https://host/rows.jsonl" }, "stream": false,
        "extra_body": { "max_tokens": null }, "lanes": [{ "name": "a", "workload": {} }],
    });
    assert_eq!(Value::Object(workload.recorded()), recorded);
}
