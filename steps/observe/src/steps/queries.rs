//! `collect.prometheus`

use super::dcgm::sessions;
use crate::{
    figures::{self, Window, mean, timeline, values},
    prometheus::{
        Client, Server,
        scrapers::Scrapers,
        template::{self, Variable, Variables},
    },
    recording::{Group, Session, Track},
    subject::Subject,
};
use benchloom_api::{Context, InputError, PlanContext, Requirements, Role, Step, StepError};
use benchloom_results::{BenchResult, Flag, Point, Series};
use benchloom_site::Target;
use futures::{StreamExt, stream};
use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

/// Far below the 11,000 that Prometheus allows.
const MAX_STEPS: f64 = 1000.0;
/// A `rate` needs two scrapes in its range; four survive a late or a failed one.
const SCRAPES_PER_RATE: f64 = 4.0;
const QUERIES_AT_ONCE: usize = 4;
/// With values at fewer of its evaluations, a series does not speak for the whole point.
const LEAST_COVERAGE: f64 = 0.5;

pub(crate) struct CollectPrometheus;

/// Runs PromQL queries over the window of each point of a result, and adds one figure per query to
/// its `metrics`. A query that finds nothing gives null, and a note says so.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The result of a benchmark, or of another collector.
    result: BenchResult,
    /// The server to ask. It must be set.
    prometheus: Option<Server>,
    /// The queries, by the name of the figure that each gives.
    queries: IndexMap<String, Query>,
    /// Further variables for the queries. They may also replace `namespace`, `pods` and `model`.
    #[serde(default)]
    variables: IndexMap<String, Text>,
    /// The `samples` of `monitor.scrape`, which say what was measured without keeping it up.
    samples: Option<PathBuf>,
    /// The server that was measured, if there are no `samples` to say so.
    target: Option<Target>,
}

/// Text, or a list that a `=~` matcher takes as alternatives.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Text {
    One(String),
    Any(Vec<String>),
}

/// One figure.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PrometheusQuery")]
struct Query {
    /// PromQL, with `$namespace`, `$pods`, `$model`, `$scrapers`, `$window` and `$rate_window`. With `$window`, the
    /// point's length, it is evaluated once, at the point's end.
    query: String,
    /// The unit, for charts.
    #[serde(default)]
    unit: String,
    /// How a series becomes one number.
    #[serde(default)]
    over_time: Reduce,
    /// How the numbers of several series become one. Without it, the query must give one series.
    over_series: Option<Reduce>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Reduce {
    #[default]
    Mean,
    Min,
    Max,
    Sum,
}

impl Reduce {
    fn apply(self, values: impl Iterator<Item = f64>) -> Option<f64> {
        match self {
            Self::Mean => mean(values),
            Self::Min => values.reduce(f64::min),
            Self::Max => values.reduce(f64::max),
            Self::Sum => values.reduce(|a, b| a + b),
        }
    }
}

impl Step for CollectPrometheus {
    const NAME: &'static str = "collect.prometheus";
    const ROLE: Role = Role::Collector;
    type Input = Input;
    type Output = timeline::Output;

    fn plan(input: &Input, plan: &PlanContext) -> Result<Requirements, InputError> {
        if !plan.is_deferred("prometheus") {
            input.server()?.check()?;
        }
        let any = Subject { pods: vec![String::new()], ..Subject::default() };
        let variables = input.variables(&any, Window { start: 0.0, end: 1.0 });
        for (name, query) in input.queries.iter().filter(|_| !plan.is_deferred("variables")) {
            template::fill(&query.query, &variables).map_err(|message| InputError {
                path: vec!["queries".into(), name.clone(), "query".into()],
                message,
                hint: None,
            })?;
        }
        Ok(Requirements::default())
    }

    async fn run(input: Input, cx: &Context) -> Result<timeline::Output, StepError> {
        let mut result = input.result.clone();
        let Some(span) = Window::spanning(&result).filter(|_| !cx.run().rehearsal) else {
            return timeline::store(result, Vec::new(), cx);
        };
        let sessions = sessions(input.samples.as_deref(), input.target.as_ref(), span, cx).await?;
        let client = input.server()?.connect(span, cx).await?;
        let mut collected = Collected::default();
        let unrecorded = Session::default();
        for point in &mut result.points {
            let window = Window::of(point);
            if Session::has_clock_step(&sessions, window) {
                for name in input.queries.keys() {
                    figures::set(point, name, None);
                }
                collected.notes.insert(figures::flag_clock_step(point));
                continue;
            }
            let subject = &Session::covering(&sessions, window).unwrap_or(&unrecorded).subject;
            let answers = input.ask_all(&client, subject, window).await?;
            for ((name, query), answer) in input.queries.iter().zip(answers) {
                collected.add(point, name, query, answer);
            }
        }
        let Collected { series, mut notes, missing, doubtful } = collected;
        for (lead, reasons) in [("Missing", missing), ("Doubtful", doubtful)] {
            for (reason, names) in reasons {
                notes.insert(format!("{lead} {}: {reason}.", Vec::from_iter(names).join(", ")));
            }
        }
        for note in notes {
            cx.log().line(&note);
            figures::note(&mut result, note);
        }
        timeline::store(result, series, cx)
    }
}

/// What one query gave for one point.
struct Evaluated {
    tracks: Vec<Track>,
    /// Why its figure may not be of the whole point and server, each counted once.
    doubts: Vec<String>,
}

#[derive(Default)]
struct Collected<'a> {
    series: Vec<Series>,
    notes: IndexSet<String>,
    /// The names of figures, by the reason.
    missing: IndexMap<String, IndexSet<&'a str>>,
    doubtful: IndexMap<String, IndexSet<&'a str>>,
}

impl<'a> Collected<'a> {
    fn add(
        &mut self,
        point: &mut Point,
        name: &'a str,
        query: &Query,
        answer: Result<Evaluated, String>,
    ) {
        let figure = answer.as_ref().map_err(String::clone).and_then(|it| query.figure(&it.tracks));
        figures::set(point, name, figure.as_ref().ok().copied());
        if let Err(reason) = &figure {
            self.missing.entry(reason.clone()).or_default().insert(name);
        }
        let Ok(Evaluated { tracks, doubts }) = answer else { return };
        for doubt in doubts.into_iter().filter(|_| figure.is_ok()) {
            point.flag(Flag::TelemetryPartial);
            self.doubtful.entry(doubt).or_default().insert(name);
        }
        self.series.extend(tracks.into_iter().filter_map(|track| query.series(name, track)));
    }
}

impl Input {
    fn server(&self) -> Result<&Server, InputError> {
        self.prometheus.as_ref().ok_or_else(|| {
            InputError::new("", "the queries have no Prometheus to ask")
                .hint("in the bundled pipelines, set telemetry.prometheus.url")
        })
    }

    fn scrape_seconds(&self) -> f64 {
        self.prometheus.as_ref().map_or(0.0, Server::scrape_seconds)
    }

    fn rate_seconds(&self, window: Window) -> f64 {
        (SCRAPES_PER_RATE * self.scrape_seconds()).min(window.seconds())
    }

    fn variables(&self, subject: &Subject, window: Window) -> Variables {
        let text = |text: &Option<String>| text.clone().map_or(Variable::Unset, Variable::Text);
        let list = |list: &[String]| match list {
            [] => Variable::Unset,
            list => Variable::OneOf(list.to_vec()),
        };
        let mut variables = Variables::from([
            ("namespace".into(), text(&subject.namespace)),
            ("pods".into(), list(&subject.pods)),
            ("model".into(), text(&subject.model)),
        ]);
        variables.extend(self.variables.iter().map(|(name, value)| match value {
            Text::One(text) => (name.clone(), Variable::Text(text.clone())),
            Text::Any(texts) => (name.clone(), list(texts)),
        }));
        variables.insert("scrapers".into(), Variable::Labels(Vec::new()));
        variables.insert("window".into(), Variable::Seconds(window.seconds()));
        variables.insert("rate_window".into(), Variable::Seconds(self.rate_seconds(window)));
        variables
    }

    /// A query that fails costs only its own figure. If all do, the server is down, and that is an error.
    async fn ask_all(
        &self,
        client: &Client,
        subject: &Subject,
        window: Window,
    ) -> Result<Vec<Result<Evaluated, String>>, StepError> {
        let mut variables = self.variables(subject, window);
        let scrapers = Scrapers::find(client, &variables, window).await?;
        variables.insert("scrapers".into(), Variable::Labels(scrapers.labels.clone()));
        let asked = self
            .queries
            .values()
            .map(|query| self.ask(client, query, &variables, &scrapers, window));
        let answers: Vec<_> =
            stream::iter(Vec::from_iter(asked)).buffered(QUERIES_AT_ONCE).collect().await;
        if let Some(Err(error)) = answers.iter().find(|answer| answer.is_err())
            && !answers.iter().any(|answer| matches!(answer, Ok(Ok(_))))
        {
            return Err(error.clone());
        }
        Ok(answers
            .into_iter()
            .map(|answer| answer.unwrap_or_else(|error| Err(error.message)))
            .collect())
    }

    async fn ask(
        &self,
        client: &Client,
        query: &Query,
        variables: &Variables,
        scrapers: &Scrapers,
        window: Window,
    ) -> Result<Result<Evaluated, String>, StepError> {
        let filled = template::fill(&query.query, variables).map_err(StepError::new)?;
        if let Some(name) = filled.unset {
            return Ok(Err(format!(
                "`${name}` has no value for this server; set it in `variables`"
            )));
        }
        let scrape_seconds = self.scrape_seconds();
        if window.seconds() < scrape_seconds {
            return Ok(Err("a point is shorter than `prometheus.scrape_interval`".into()));
        }
        // An evaluation looks back, so the first one waits until all that it sees is inside the point.
        let uses = |name: &str| filled.used.iter().any(|used| used == name);
        let look_back = match (uses("window"), uses("rate_window")) {
            (true, _) => f64::INFINITY,
            (false, true) => self.rate_seconds(window),
            (false, false) => scrape_seconds,
        };
        let evaluated = Window { start: (window.start + look_back).min(window.end), ..window };
        let step_seconds = scrape_seconds.max(evaluated.seconds() / MAX_STEPS);
        let found = match client.range(&filled.query, evaluated, step_seconds).await? {
            Ok(found) => found,
            Err(error) => return Ok(Err(format!("Prometheus refused the query: {error}"))),
        };

        let mut doubts: Vec<_> =
            found.warnings.iter().map(|it| format!("Prometheus warns: {it}")).collect();
        let longest = found.tracks.iter().map(|track| track.samples.len()).max().unwrap_or(0);
        if (longest as f64) < LEAST_COVERAGE * (evaluated.seconds() / step_seconds).floor() {
            doubts.push("Prometheus has data for less than half of a point".into());
        }
        if uses("scrapers") && uses("pods") && !scrapers.unscraped_pods.is_empty() {
            doubts.push(format!(
                "Prometheus missed scrapes of {}",
                scrapers.unscraped_pods.join(", ")
            ));
        }
        if scrapers.are_repeated && query.adds_scrapers_up(&filled.query) {
            doubts.push("a server is scraped more than once, so a sum needs `avg without ($scrapers) (...)` inside it".into());
        }
        Ok(Ok(Evaluated { tracks: found.tracks, doubts }))
    }
}

impl Query {
    fn figure(&self, tracks: &[Track]) -> Result<f64, String> {
        let each = tracks.iter().filter_map(|track| self.over_time.apply(values(&track.samples)));
        let each: Vec<_> = each.collect();
        if each.len() > 1 && self.over_series.is_none() {
            return Err("the query gives several series; aggregate it, or set `over_series`".into());
        }
        let figure = self.over_series.unwrap_or_default().apply(each.into_iter());
        figure.ok_or_else(|| "Prometheus has no data for a point".into())
    }

    /// Whether it sums series and shows no sign of counting each once. In a ratio or a quantile,
    /// repeats cancel out.
    fn adds_scrapers_up(&self, filled: &str) -> bool {
        let words: Vec<_> = filled.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
        let count = |word: &str| words.iter().filter(|it| **it == word).count();
        let sums = count("sum") + usize::from(matches!(self.over_series, Some(Reduce::Sum)));
        let is_ratio = sums > 1 && filled.contains('/');
        sums > 0 && !is_ratio && count("avg") + count("max") + count("histogram_quantile") == 0
    }

    /// A query that is evaluated once a point has no course to draw.
    fn series(&self, name: &str, track: Track) -> Option<Series> {
        let group = if self.query.contains("DCGM_") { Group::Gpu } else { Group::Server };
        let Track { labels, samples, .. } = track;
        (samples.len() > 1).then(|| timeline::series(name, &self.unit, group, labels, samples))
    }
}
