//! The launch page's fields, which lie in its address, as a [`Launch`] and back.

use super::{
    Launch, is_bare,
    study::{Kind, Study},
};
use crate::{query::Query, refusal::Refusal};
use benchloom_core::{Override, Request, read_value};
use indexmap::IndexMap;
use serde_json::Value;

/// The fields that stand for config keys.
pub(crate) const KEYED_FIELDS: [(&str, &[&str]); 3] = [
    ("image", &["serve.image"]),
    ("version", &["mlflow.version", "csv.version"]),
    ("priority", &["site.priority"]),
];
/// The axes that have fields of their own.
pub(crate) const AXES: [&str; 2] = ["model", "workload"];

pub(crate) fn read(query: &Query, pipeline: &str) -> Result<Launch, Refusal> {
    let owned = |texts: Vec<&str>| texts.into_iter().map(str::to_owned).collect();
    let typed = query.get("presets").unwrap_or_default().split([' ', ',']);
    let presets = query.get("cluster").into_iter().chain(typed).filter(|name| !name.is_empty());
    let mut launch = Launch {
        pipeline: pipeline.to_owned(),
        presets: owned(presets.collect()),
        matrix: lists(query, "axes", "matrix")?,
        jobs: owned(query.all("job")),
        cells: owned(query.all("cell")),
        study: study(query)?,
        ..Launch::default()
    };
    for axis in AXES.into_iter().filter(|axis| query.get(axis).is_some()) {
        launch.matrix.insert(axis.into(), query.all(axis).into_iter().map(Value::from).collect());
    }
    for (key, text) in assignments(query, "set", "set")? {
        launch.set.insert(key.to_owned(), value(text, "set")?);
    }
    for (field, keys) in KEYED_FIELDS {
        let Some(text) = query.get(field) else { continue };
        match (field, text.parse::<i32>()) {
            ("priority", Ok(number)) => _ = launch.set.insert(keys[0].into(), number.into()),
            ("priority", Err(_)) => {
                _ = launch.set.insert("site.priority_class".into(), text.into())
            }
            _ => launch.set.extend(keys.iter().map(|key| ((*key).to_owned(), text.into()))),
        }
    }
    Ok(launch)
}

fn study(query: &Query) -> Result<Option<Study>, Refusal> {
    let kind = match query.get("kind") {
        Some("bisect") => Kind::Bisect,
        Some("tune") => Kind::Tune,
        _ => return Ok(None),
    };
    let of_tune = |name| query.get(name).filter(|_| kind == Kind::Tune);
    let metric = of_tune("metric").map(str::to_owned);
    let is_minimized = query.get("goal") == Some("minimize");
    let limits = of_tune("require").unwrap_or_default().split(',').map(str::trim);
    Ok(Some(Study {
        kind,
        values: lists(query, "values", "study.values")?,
        maximize: metric.clone().filter(|_| !is_minimized),
        minimize: metric.filter(|_| is_minimized),
        require: limits.filter(|limit| !limit.is_empty()).map(str::to_owned).collect(),
        trials: query.number("trials")?,
        gpu_hours: query.number("gpu_hours")?,
    }))
}

/// The lines `KEY=VALUE` of a field.
fn assignments<'a>(
    query: &'a Query,
    name: &str,
    field: &str,
) -> Result<Vec<(&'a str, &'a str)>, Refusal> {
    let lines = query.all(name).into_iter().flat_map(str::lines).map(str::trim);
    let split = |line: &'a str| match line.split_once('=') {
        Some((key, value)) => Ok((key.trim(), value.trim())),
        None => Err(Refusal::bad_request(format!("`{line}` is not KEY=VALUE")).field(field)),
    };
    lines.filter(|line| !line.is_empty()).map(split).collect()
}

/// The lines `KEY=a,b` of a field.
fn lists(query: &Query, name: &str, field: &str) -> Result<IndexMap<String, Vec<Value>>, Refusal> {
    let mut lists = IndexMap::new();
    for (key, text) in assignments(query, name, field)? {
        let values = if text.contains(['"', '\'', '[', '{']) {
            value(&format!("[{text}]"), field)?.as_array().cloned().unwrap_or_default()
        } else {
            text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Value::from).collect()
        };
        lists.insert(key.to_owned(), values);
    }
    Ok(lists)
}

fn value(text: &str, field: &str) -> Result<Value, Refusal> {
    if is_bare(text) {
        return Ok(text.into());
    }
    read_value(text).map_err(|_| Refusal::bad_request(format!("`{text}` is no YAML")).field(field))
}

/// The fields that would launch a stored run's request again. `clusters` are the presets of clusters.
pub(crate) fn of_request(request: &Request, clusters: &[String]) -> Query {
    let mut query = Query::of("pipeline", &request.pipeline);
    // The form puts the cluster first, and the order of presets matters.
    let (cluster, presets) = match request.presets.split_first() {
        Some((first, rest)) if clusters.contains(first) => (first.as_str(), rest),
        _ => ("", request.presets.as_slice()),
    };
    query.add("cluster", cluster);
    let mut sets: Vec<_> = request.sets.iter().map(String::as_str).collect();
    // What a rerun added. Its pins are not carried over, since the form plans afresh.
    let mut presets = presets.to_vec();
    for added in &request.overrides {
        match added {
            Override::Set(set) => sets.push(set),
            Override::Preset(preset) => presets.push(preset.clone()),
            Override::JobSet { .. } => {}
        }
    }
    query.add("presets", presets.join(" "));
    for (field, keys) in KEYED_FIELDS {
        let first = sets.iter().find_map(|set| set.strip_prefix(keys[0])?.strip_prefix('='));
        let Some(text) = first.filter(|text| is_bare(text)) else { continue };
        let own = Vec::from_iter(keys.iter().map(|key| format!("{key}={text}")));
        if own.iter().all(|set| sets.contains(&set.as_str())) {
            sets.retain(|set| !own.iter().any(|own| own == set));
            query.add(field, text);
        }
    }
    query.add("set", sets.join("\n"));
    let mut other_axes = Vec::new();
    for argument in &request.axes {
        match argument.split_once('=').filter(|(axis, _)| AXES.contains(axis)) {
            Some((axis, names)) => {
                for name in names.split(',') {
                    query.add(axis, name.trim().trim_start_matches('@'));
                }
            }
            None => other_axes.push(argument.as_str()),
        }
    }
    query.add("axes", other_axes.join("\n"));
    for (field, names) in [("job", &request.jobs), ("cell", &request.cells)] {
        for name in names {
            query.add(field, name);
        }
    }
    query
}

#[test]
fn a_stored_request_comes_back_whole_from_the_form() {
    let texts = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>();
    let request = Request {
        pipeline: "benchmark".into(),
        presets: texts(&["hera", "sglang", "smoke"]),
        sets: texts(&["workload.rate=closed:1,8", "mlflow.version=3.10", "csv.version=3.10"]),
        axes: texts(&["serve.replicas=1,2", "model=@a,@b"]),
        jobs: texts(&["a,*"]),
        ..Request::default()
    };
    let query = of_request(&request, &texts(&["hera"]));
    assert_eq!((query.get("cluster"), query.get("version")), (Some("hera"), Some("3.10")));
    assert_eq!(
        read(&Query::parse(&query.to_string()[1..]), "benchmark").unwrap().request(),
        request
    );

    let overrides = vec![Override::Preset("zeus".into()), Override::Set("serve.nodes=2".into())];
    let rerun = of_request(&Request { overrides, ..request }, &texts(&["hera"]));
    assert_eq!(rerun.get("presets"), Some("sglang smoke zeus"));
    assert_eq!(rerun.get("set"), Some("workload.rate=closed:1,8\nserve.nodes=2"));
}
