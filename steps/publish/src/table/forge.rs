//! The columns of Forge's dashboard, which have GuideLLM's meanings.

use super::settings::Settings;
use crate::mlflow::PublishedCell;
use benchloom_history::Cell;
use benchloom_report::rows::{ID_COLUMN, Row, labels, text_of, uuid, without_formula};
use benchloom_results::{BenchResult, Distribution, LoadKind, Point};
use serde_json::Value;
use std::collections::BTreeMap;

const COLUMNS: &str = "run,accelerator,model,version,prompt toks,output toks,turn_index,turns,TP,\
    measured concurrency,intended concurrency,measured rps,output_tok/sec,total_tok/sec,\
    prompt_token_count_mean,prompt_token_count_p99,output_token_count_mean,output_token_count_p99,\
    ttft_median,ttft_p95,ttft_p1,ttft_p999,tpot_median,tpot_p95,tpot_p99,tpot_p999,tpot_p1,\
    itl_median,itl_p95,itl_p999,itl_p1,request_latency_median,request_latency_min,\
    request_latency_max,successful_requests,errored_requests,uuid,ttft_mean,ttft_p99,itl_mean,\
    itl_p99,runtime_args,env_vars,guidellm_start_time_ms,guidellm_end_time_ms,image_tag,\
    guidellm_version,DP,dataset,spec_decoding,prefix_caching,prefix_tokens,prefix_count,\
    request_type,mlflow_run_id,mlflow_experiment_id";

/// One row per point that measured something. A column with no source stays empty.
pub(super) fn rows(
    cell: &Cell,
    settings: &Settings,
    in_mlflow: Option<&PublishedCell>,
) -> Vec<Row> {
    let Some(result) = &cell.result else { return Vec::new() };
    let mut common: Row = COLUMNS.split(',').map(|name| (name.into(), String::new())).collect();
    let mut texts = setup(cell, result, settings);
    texts.push((ID_COLUMN, uuid(cell)));
    if let Some(published) = in_mlflow {
        texts.push(("mlflow_run_id", published.run_id.clone()));
        texts.push(("mlflow_experiment_id", published.experiment_id.clone()));
    }
    for (name, text) in texts {
        common.insert(name.into(), without_formula(&text));
    }
    let row = |point| {
        let mut row = common.clone();
        for (name, value) in figures(point) {
            if let Some(field) = row.get_mut(&name)
                && let Some(value) = value.filter(|value| value.is_finite())
            {
                *field = value.to_string();
            }
        }
        row
    };
    result.points.iter().filter(|point| point.requests.ok > 0).map(row).collect()
}

fn figures(point: &Point) -> Vec<(String, Option<f64>)> {
    let ok = point.requests.ok as f64;
    let [prompt, output] = [point.prompt_tokens, point.output_tokens]
        .map(|total| total.map(|total| total as f64 / ok));
    let total_per_s = || Some(point.output_tokens_per_s? * (prompt? + output?) / output?);
    // Little's law.
    let in_flight = || Some(point.requests_per_s? * point.e2e_ms?.mean / 1e3);
    let plain = [
        ("measured concurrency", in_flight()),
        (
            "intended concurrency",
            (point.load.kind == LoadKind::Concurrency).then_some(point.load.value),
        ),
        ("measured rps", point.requests_per_s),
        ("output_tok/sec", point.output_tokens_per_s),
        ("total_tok/sec", total_per_s()),
        ("prompt_token_count_mean", prompt),
        ("output_token_count_mean", output),
        ("successful_requests", Some(ok)),
        ("errored_requests", Some(point.requests.failed as f64)),
        ("guidellm_start_time_ms", Some(point.started_at.as_millisecond() as f64)),
        ("guidellm_end_time_ms", Some(point.ended_at.as_millisecond() as f64)),
    ];
    let mut figures: Vec<_> =
        plain.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    // GuideLLM's ITL is our TPOT. Its own TPOT includes the first token, which no figure of ours does.
    for (prefix, latency, ms_per_unit) in [
        ("ttft", point.ttft_ms, 1.0),
        ("itl", point.tpot_ms, 1.0),
        ("request_latency", point.e2e_ms, 1e3),
    ] {
        for (name, ms) in latency.into_iter().flat_map(statistics) {
            figures.push((format!("{prefix}_{name}"), ms.map(|ms| ms / ms_per_unit)));
        }
    }
    figures
}

fn statistics(ms: Distribution) -> impl Iterator<Item = (&'static str, Option<f64>)> {
    let always = [
        ("mean", ms.mean),
        ("median", ms.p50),
        ("p95", ms.p95),
        ("p99", ms.p99),
        ("min", ms.min),
        ("max", ms.max),
    ];
    always.into_iter().map(|(name, ms)| (name, Some(ms))).chain([("p1", ms.p1), ("p999", ms.p999)])
}

fn setup(cell: &Cell, result: &BenchResult, settings: &Settings) -> Vec<(&'static str, String)> {
    let labels = labels(cell);
    let label = |name: &str| labels.get(name).map_or("", String::as_str);
    let config = benchloom_api::mask_credentials("", &cell.config);
    let at = |pointer| config.pointer(pointer).filter(|value| !value.is_null()).map(text_of);
    let length = |name| {
        let length = &config["workload"][name];
        length.get("mean").unwrap_or(length).as_f64().map(|tokens| tokens.to_string())
    };
    let model = at("/model/id").unwrap_or_else(|| label("model").into());
    // No other column could say that the numbers are made up.
    let accelerator = match &settings.accelerator {
        _ if result.simulated => "SIMULATED".into(),
        Some(given) => given.to_uppercase(),
        None => gpu_type(label("accelerator")),
    };
    let tp = label("tensor_parallel");
    let run = [&accelerator, settings.cluster.as_deref().unwrap_or(""), &model, tp];
    let flags = label("flags");
    let has_flag = |names: &[&str]| flags.split(' ').any(|flag| names.contains(&flag));
    let prefix_caching = if has_flag(&["--enable-prefix-caching"]) {
        "yes"
    } else if has_flag(&["--no-enable-prefix-caching", "--disable-radix-cache"]) {
        "no"
    } else {
        ""
    };
    let mut env = BTreeMap::new();
    for (name, value) in config["serve"]["env"].as_object().into_iter().flatten() {
        let is_secret = value.is_object() || value == "***";
        env.insert(name, if is_secret { "<redacted>".into() } else { text_of(value) });
    }
    let optional = [
        ("prompt toks", length("prompt_tokens")),
        ("output toks", length("output_tokens")),
        ("turns", at("/workload/turns")),
        ("dataset", at("/workload/data/path")),
        ("prefix_tokens", at("/workload/prefixes/0/tokens")),
        ("prefix_count", at("/workload/prefixes/0/count")),
        (
            "request_type",
            at("/workload/api")
                .map(|api| api.replace("chat", "chat/completions"))
                .map(|api| format!("/v1/{api}")),
        ),
    ];
    let is_guidellm = result.tool == "guidellm";
    let mut texts = vec![
        ("run", run.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")),
        ("accelerator", accelerator),
        ("model", model),
        ("version", settings.version.as_deref().unwrap_or(label("engine_version")).into()),
        ("TP", tp.into()),
        ("DP", label("data_parallel").into()),
        ("guidellm_version", if is_guidellm { label("tool_version") } else { "" }.into()),
        ("runtime_args", runtime_args(flags)),
        ("env_vars", Value::from_iter(env).to_string()),
        ("image_tag", label("image").into()),
        ("prefix_caching", prefix_caching.into()),
    ];
    texts.extend(optional.into_iter().filter_map(|(name, text)| Some((name, text?))));
    texts
}

/// `NVIDIA H100 80GB HBM3` and `AMD_Instinct_MI300X_OAM` give `H100` and `MI300X`.
fn gpu_type(product: &str) -> String {
    let is_type = |word: &&str| {
        word.starts_with(|char: char| char.is_ascii_alphabetic())
            && word.contains(|char: char| char.is_ascii_digit())
    };
    product.split([' ', '-', '_']).find(is_type).unwrap_or(product).to_uppercase()
}

/// `--a=1 --b` gives `a: 1; b: True`, as Python prints it.
fn runtime_args(flags: &str) -> String {
    let flags = format!(" {flags}");
    let pairs = flags.split(" --").filter(|flag| !flag.trim().is_empty()).map(|flag| {
        let (name, value) = flag.trim().split_once(['=', ' ']).unwrap_or((flag, "True"));
        format!("{name}: {value}")
    });
    pairs.collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use benchloom_history::{Summary, fixture::result};
    use serde_json::json;

    #[test]
    fn columns_have_forges_order_meanings_and_units() {
        let mut measured = result(0, 10, 1);
        measured.simulated = false;
        let point = &mut measured.points[0];
        (point.prompt_tokens, point.output_tokens) = (Some(3000), Some(1000));
        (point.output_tokens_per_s, point.tpot_ms) =
            (Some(100.0), Distribution::from_millis([7.0]));
        point.itl_ms = Distribution::from_millis([99.0]);
        let labels = [
            ("accelerator", "NVIDIA-H200"),
            ("tensor_parallel", "2"),
            ("flags", "--a=x y --enable-prefix-caching"),
        ];
        measured.labels.extend(labels.map(|(name, text)| (name.into(), text.into())));
        let mut summary = Summary::of_result("r".into(), measured);
        summary.cells[0].config = json!({
            "model": { "id": "=cmd()" },
            "serve": { "env": { "HF_TOKEN": "hf_x", "A": 1 } },
            "workload": { "prompt_tokens": { "mean": 300 }, "output_tokens": 100 },
        })
        .into();
        let settings = serde_json::from_value(json!({ "path": "f", "cluster": "hera2" })).unwrap();
        let row = rows(&summary.cells[0], &settings, None).remove(0);
        assert_eq!(row.len(), 56);
        for (column, text) in [
            ("run", "H200-hera2-=cmd()-2"),
            ("model", "'=cmd()"),
            ("prompt toks", "300"),
            ("output toks", "100"),
            ("ttft_median", "30"),
            ("itl_median", "7"),
            ("tpot_median", ""),
            ("request_latency_median", "130"),
            ("measured concurrency", "130"),
            ("intended concurrency", "128"),
            ("total_tok/sec", "400"),
            ("errored_requests", "1"),
            ("runtime_args", "a: x y; enable-prefix-caching: True"),
            ("prefix_caching", "yes"),
            ("env_vars", r#"{"A":"1","HF_TOKEN":"<redacted>"}"#),
        ] {
            assert_eq!(row[column], text, "{column}");
        }
    }
}
