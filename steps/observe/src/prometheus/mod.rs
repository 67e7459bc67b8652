//! The HTTP API of Prometheus, which Thanos shares.

pub(crate) mod scrapers;
pub(crate) mod template;

use crate::{
    exposition::Labels,
    figures::Window,
    probes::page::Endpoint,
    recording::{self, Track},
};
use benchloom_api::{Context, HumanDuration, InputError, Log, Secret, StepError};
use benchloom_net::{Retry, Tls, TryError};
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;

/// A little over Prometheus's own limit on a query, so that its message gets through.
const TIMEOUT: Duration = Duration::from_secs(130);
const RETRIES: u32 = 3;
const RESUME_HINT: &str = "`engine resume` asks again, for as long as the server keeps the data";
/// How long a scrape may take to become visible to queries.
const INGESTION_SECONDS: f64 = 1.0;

/// A Prometheus or Thanos server.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PrometheusServer")]
pub(crate) struct Server {
    /// Its address, without `/api/v1`. A Service's address also works from outside its cluster.
    #[schemars(example = &"http://127.0.0.1:9090")]
    url: String,
    /// Sent as a bearer token.
    token: Option<Secret>,
    /// How its certificate is checked.
    #[serde(default)]
    tls: Tls,
    /// How often it scrapes. The step of a query and `$rate_window` follow from this.
    #[serde(default = "usual_scrape_interval")]
    scrape_interval: HumanDuration,
}

fn usual_scrape_interval() -> HumanDuration {
    HumanDuration::from_secs(30)
}

impl Server {
    pub(crate) fn check(&self) -> Result<(), InputError> {
        if self.scrape_interval.0 < Duration::from_millis(1) {
            return Err(InputError::new("prometheus.scrape_interval", "it must be 1ms or more"));
        }
        check_address("prometheus.url", &self.url)
    }

    pub(crate) fn scrape_seconds(&self) -> f64 {
        self.scrape_interval.0.as_secs_f64()
    }

    /// Returns once the last scrapes of `span` can be queried.
    pub(crate) async fn connect(&self, span: Window, cx: &Context) -> Result<Client, StepError> {
        let token = match &self.token {
            Some(token) => Some(cx.secret(token).await?),
            None => None,
        };
        let endpoint = Endpoint::open(&self.url, &self.tls, token, cx).await?;
        let wait = (span.end + INGESTION_SECONDS - recording::now()).clamp(0.0, INGESTION_SECONDS);
        tokio::time::sleep(Duration::from_secs_f64(wait)).await;
        Ok(Client { endpoint, log: cx.log().clone() })
    }
}

pub(crate) fn check_address(field: &str, address: &str) -> Result<(), InputError> {
    match url::Url::parse(address) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(InputError::new(field, format!("`{address}` is not an HTTP address"))
            .hint("start it with http:// or https://")),
    }
}

pub(crate) struct Client {
    endpoint: Endpoint,
    log: Log,
}

/// What a query gave.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) tracks: Vec<Track>,
    /// Why the server thinks that the data may be incomplete.
    pub(crate) warnings: Vec<String>,
}

/// What was found, or why the server would not run this query. Other queries may still work.
pub(crate) type Answer = Result<Found, String>;

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Rows,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Rows {
    Series(Vec<Row>),
    Scalar((f64, String)),
}

#[derive(Deserialize)]
struct Row {
    metric: Labels,
    /// Of an instant query.
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Client {
    /// Evaluates `query` at each multiple of the step in `window`, or else once at its end. Thanos
    /// would move any other start back to such a multiple, and so to before the window.
    pub(crate) async fn range(
        &self,
        query: &str,
        window: Window,
        step_seconds: f64,
    ) -> Result<Answer, StepError> {
        let step_seconds = (step_seconds * 1e3).ceil() / 1e3;
        let start = (window.start / step_seconds).ceil() * step_seconds;
        if start >= window.end {
            return self.instant(query, window.end).await;
        }
        let times = [("start", start), ("end", window.end), ("step", step_seconds)];
        self.ask("/api/v1/query_range", query, &times).await
    }

    pub(crate) async fn instant(&self, query: &str, at: f64) -> Result<Answer, StepError> {
        self.ask("/api/v1/query", query, &[("time", at)]).await
    }

    /// The samples as they were scraped. A range query would repeat stale ones and hide their times.
    pub(crate) async fn raw(&self, selector: &str, window: Window) -> Result<Answer, StepError> {
        let query = format!("{selector}[{}]", template::duration(window.seconds()));
        self.instant(&query, window.end).await
    }

    async fn ask(
        &self,
        path: &str,
        query: &str,
        times: &[(&str, f64)],
    ) -> Result<Answer, StepError> {
        let what = format!("cannot query {}", self.endpoint.name);
        let mut form = vec![("query", query.to_owned())];
        form.extend(times.iter().map(|(name, seconds)| (*name, format!("{seconds:.3}"))));
        // Thanos would otherwise answer with whatever part of the data it could reach.
        form.push(("partial_response", "false".into()));
        let attempt = || async {
            // An authorising proxy may take a POST for a write, and ask for more rights.
            let request = self.endpoint.request(Method::GET, path).query(&form).timeout(TIMEOUT);
            match benchloom_net::send(request, &what).await {
                Err(failure) if has_timed_out(&failure) => Ok(None),
                sent => sent.map(Some),
            }
        };
        let sent = Retry::times(RETRIES).run(&self.log, attempt).await;
        let sent = sent.map_err(|failure| StepError::from(failure).hint(RESUME_HINT))?;
        let Some(reply) = sent else { return Ok(Err("it timed out".into())) };
        match (reply.status.as_u16(), serde_json::from_slice(&reply.body)) {
            (200, Ok(Reply { data: Some(data), mut warnings, .. })) => {
                // These only remark on a metric's name.
                warnings.retain(|warning| !warning.starts_with("PromQL info"));
                Ok(Ok(Found { tracks: data.result.into_tracks(), warnings }))
            }
            (400 | 422, Ok(Reply { error: Some(error), .. })) => Ok(Err(error)),
            (401 | 403, _) => Err(reply.refusal(&what).hint(
                "check `prometheus.token`; on OpenShift it needs the role cluster-monitoring-view",
            )),
            (200 | 404, _) => Err(reply
                .refusal(&what)
                .hint("check that `prometheus.url` is the server's root, without /api/v1")),
            _ => Err(reply.refusal(&what).hint(RESUME_HINT)),
        }
    }
}

/// Prometheus answers a query that took too long with a 503, like an outage, but it would take as
/// long again.
fn has_timed_out(failure: &TryError) -> bool {
    let message = failure.error().message.replace(' ', "");
    message.contains(r#""errorType":"timeout""#) || message.contains("504GatewayTimeout")
}

impl Rows {
    fn into_tracks(self) -> Vec<Track> {
        let rows = match self {
            Self::Series(rows) => rows,
            Self::Scalar(value) => {
                vec![Row { metric: Labels::new(), value: Some(value), values: Vec::new() }]
            }
        };
        rows.into_iter().map(Row::into_track).collect()
    }
}

impl Row {
    fn into_track(mut self) -> Track {
        let finite = |(at, text): (f64, String)| {
            text.parse().ok().filter(|value: &f64| value.is_finite()).map(|value| (at, value))
        };
        let name = self.metric.remove("__name__").unwrap_or_default();
        let samples = self.values.into_iter().chain(self.value).filter_map(finite).collect();
        Track { name, labels: self.metric, samples }
    }
}
