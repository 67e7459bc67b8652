//! The numbers of a point by name, for tables and metric stores.

use benchloom_results::{Distribution, Point};
use indexmap::IndexMap;

/// Every number of a point under the name that a result file gives it, such as `ttft_ms.p50`. What
/// was not measured is left out.
pub fn figures(point: &Point) -> IndexMap<String, f64> {
    let mut figures = Figures::default();
    let requests = point.requests;
    figures.add("load", Some(point.load.value));
    figures.add_count("requests.ok", Some(requests.ok));
    figures.add_count("requests.failed", Some(requests.failed));
    figures.add_count("requests.cut_off", Some(requests.cut_off));
    figures.add_count("requests.never_sent", Some(requests.never_sent));
    figures.add_count("prompt_tokens", point.prompt_tokens);
    figures.add_count("output_tokens", point.output_tokens);
    figures.add("requests_per_s", point.requests_per_s);
    figures.add("output_tokens_per_s", point.output_tokens_per_s);
    figures.add_latency("ttft_ms", point.ttft_ms);
    figures.add_latency("tpot_ms", point.tpot_ms);
    figures.add_latency("itl_ms", point.itl_ms);
    figures.add_latency("e2e_ms", point.e2e_ms);
    figures.add_latency("wait_ms", point.wait_ms);
    figures.add_latency("first_answer_ms", point.first_answer_ms);
    figures.add_count("cached_tokens", point.cached_tokens);
    figures.add("goodput_per_s", point.goodput_per_s);
    for (name, value) in &point.metrics {
        if figures.0.contains_key(name) {
            figures.add(&format!("metrics.{name}"), *value);
        } else {
            figures.add(name, *value);
        }
    }
    figures.0
}

#[derive(Default)]
struct Figures(IndexMap<String, f64>);

impl Figures {
    fn add(&mut self, name: &str, value: Option<f64>) {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            self.0.insert(name.to_owned(), value);
        }
    }

    fn add_count(&mut self, name: &str, count: Option<u64>) {
        self.add(name, count.map(|count| count as f64));
    }

    fn add_latency(&mut self, name: &str, latency: Option<Distribution>) {
        let Some(ms) = latency else { return };
        let statistics = [
            ("mean", Some(ms.mean)),
            ("min", Some(ms.min)),
            ("p50", Some(ms.p50)),
            ("p90", Some(ms.p90)),
            ("p95", Some(ms.p95)),
            ("p99", Some(ms.p99)),
            ("max", Some(ms.max)),
            ("p1", ms.p1),
            ("p999", ms.p999),
            ("std_dev", ms.std_dev),
            ("count", ms.count.map(|count| count as f64)),
        ];
        for (statistic, value) in statistics {
            self.add(&format!("{name}.{statistic}"), value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_of_a_result_file_is_a_figure() {
        let mut point = benchloom_history::fixture::result(0, 9, 1).points.remove(0);
        point.metrics.insert("requests_per_s".into(), Some(7.0));
        let stored = serde_json::json!(point);
        let figures = figures(&point);
        for (field, value) in stored.as_object().unwrap() {
            if value.is_number() {
                assert_eq!(figures.get(field).copied(), value.as_f64(), "{field}");
            }
            if ["load", "metrics", "failures"].contains(&field.as_str()) {
                continue;
            }
            for (part, value) in value.as_object().into_iter().flatten() {
                let name = format!("{field}.{part}");
                assert_eq!(figures.get(&name).copied(), value.as_f64(), "{name}");
            }
        }
        assert_eq!(figures["metrics.requests_per_s"], 7.0);
    }
}
