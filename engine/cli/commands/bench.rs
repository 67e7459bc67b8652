//! `engine bench`: one native benchmark, with no files needed.

use crate::{
    failure::{Exit, Failure, Outcome},
    session::Session,
    signals::listen_for_signals,
    terminal::say,
};
use benchloom_api::{
    Context, ContextParts, HumanDuration, InputError, Observer, OrFail, PlanContext, Progress,
    RunInfo, Secret, Step, StepError,
};
use benchloom_bench::{
    Input, Native,
    workload::{Count, Length, Rate, Thresholds, Workload},
};
use benchloom_history::{Summary, read_result};
use benchloom_results::BenchResult;
use benchloom_site::{Target, Tls};
use serde_json::{Value, json};
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Measure a running server with the native load generator
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server, such as http://127.0.0.1:8000
    url: String,
    /// The model name that requests carry [default: the only one that the server lists]
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// The load, such as closed:1,8,32, 100, poisson:8 or ramp:10..500:30s [default: closed:1]
    #[arg(long, value_name = "SPEC")]
    rate: Vec<String>,
    /// Streams that each wait for their reply, such as 1,8,32; short for --rate closed:N
    #[arg(long, value_name = "N", conflicts_with = "rate")]
    concurrency: Option<String>,
    /// The longest that each point sends requests [default: 30s, if nothing else ends it]
    #[arg(long, value_name = "D")]
    duration: Option<HumanDuration>,
    /// The most requests of each point, such as 100 or 10*concurrency
    #[arg(long, value_name = "N")]
    requests: Option<Count>,
    /// Tokens in each prompt, or a range such as 500..1500 [default: 256]
    #[arg(long, value_name = "N")]
    prompt_tokens: Option<Length>,
    /// Tokens to generate, or a range [default: 128]
    #[arg(long, value_name = "N")]
    output_tokens: Option<Length>,
    /// The most requests in flight at a set rate
    #[arg(long, value_name = "N")]
    max_in_flight: Option<u32>,
    /// Prompts or a trace, in place of synthetic prompts
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// A Hugging Face id, a folder or a tokenizer.json, for prompts of exact lengths
    #[arg(long, value_name = "T")]
    tokenizer: Option<String>,
    /// Set any other field of the workload, such as slo.ttft_ms=200
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The variable that holds the server's API key
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// A PEM file of authorities to trust besides the system's, or of the server's self-signed certificate
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A PEM file with the certificate to show to a server that asks for one
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's private key, unless --cert-file holds it too
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// Keep the result and each request's record in this new or empty folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) async fn run(args: Args, session: &Session) -> Outcome {
    let target = Target {
        url: args.url.clone(),
        model: args.model.clone(),
        api_key: args.api_key_env.clone().map(Secret::env),
        tls: Tls {
            ca_file: args.ca_file.clone(),
            insecure: args.insecure,
            cert_file: args.cert_file.clone(),
            key_file: args.key_file.clone(),
        },
        ..Target::default()
    };
    let input = Input { target, workload: workload(&args)?, gate: Thresholds::default() };
    let project_dir = &session.workspace.project_dir;
    Native::plan(
        &input,
        &PlanContext {
            project_dir,
            site: &Value::Null,
            rehearsal: false,
            will_run: true,
            runs_here: true,
            runs_dir: None,
            step_id: "bench",
            axes: &[],
            deferred: &[],
        },
    )?;

    let out = args.out.map(|out| project_dir.join(out));
    let scratch = scratch(out.as_deref()).map_err(Failure::bad_input)?;
    let mut parts = ContextParts::standalone(scratch.path());
    parts.run =
        Arc::new(RunInfo { project_dir: project_dir.clone(), ..RunInfo::clone(&parts.run) });
    parts.observer = Arc::new(ProgressPrinter);
    parts.stop = listen_for_signals()?;
    let cx = Context::new(parts);
    let measured = cx.stop().requested.run_until_cancelled(Native::run(input, &cx)).await;
    let outcome = measured.map_or(Ok(Exit::Cancelled), |measured| measured.map(|_| Exit::Success));
    cx.cleaned_up().await;
    let outcome = outcome.map_err(|error| {
        Failure::from(StepError { message: cx.redactor().redact(&error.message).into(), ..error })
    });

    // The points that were finished are shown however the benchmark ended.
    let artifacts = cx.artifacts_dir()?;
    let result = read_result(&artifacts.join(BenchResult::FILE));
    match (&result, session.json) {
        (Ok(result), true) => {
            tell_failures(result);
            session.print_json(result)?
        }
        (Ok(result), false) => session.print(benchloom_report::summary_table(
            &Summary::of_result(args.url, result.clone()),
        ))?,
        (Err(_), true) if outcome.is_ok() => {
            session.print_json(&json!({ "errors": [{ "message": "cancelled" }] }))?
        }
        (Err(_), _) => {}
    }
    if let Some(out) = out {
        keep(&artifacts, &out).or_fail(format_args!("cannot write to {}", out.display()))?;
    }
    match outcome {
        Err(failure) if result.is_ok() => Ok(failure.report(false)),
        outcome => outcome,
    }
}

/// For the person who watches a script, since the table is not printed.
fn tell_failures(result: &BenchResult) {
    for point in &result.points {
        for failure in &point.failures {
            say(format!("{}: {} failed: {}", point.name(), failure.count, failure.message));
        }
    }
}

fn workload(args: &Args) -> Result<Workload, Failure> {
    let mut specs = args.rate.clone();
    specs.extend(args.concurrency.iter().map(|streams| format!("closed:{streams}")));
    let rate = (!specs.is_empty()).then(|| Rate::parse_all(&specs)).transpose();
    let mut fields = json!({
        "rate": rate.map_err(|why| InputError::new("", why))?,
        "duration": args.duration,
        "requests": args.requests,
        "prompt_tokens": args.prompt_tokens,
        "output_tokens": args.output_tokens,
        "max_in_flight": args.max_in_flight,
        "tokenizer": args.tokenizer,
        "data": args.data.as_ref().map(|path| json!({ "path": path })),
    });
    for setting in &args.set {
        let refuse = |why: &str| InputError::new("", format!("`--set {setting}` {why}"));
        let (key, text) = setting.split_once('=').ok_or_else(|| refuse("is not KEY=VALUE"))?;
        let mut field = &mut fields;
        for name in key.trim().trim_start_matches("workload.").split('.') {
            if !(field.is_object() || field.is_null()) {
                return Err(refuse("goes into a value that is no map").into());
            }
            field = &mut field[name];
        }
        *field = benchloom_core::read_value(text)?;
    }
    Workload::from_fields(fields).map_err(|error| error.below(&["workload"]).into())
}

/// Within `out`, so that the files move there without a copy.
fn scratch(out: Option<&Path>) -> Result<tempfile::TempDir, StepError> {
    let Some(out) = out else { return tempfile::tempdir().or_fail("cannot create a folder") };
    let what = format!("cannot use {}", out.display());
    if fs::create_dir_all(out).and_then(|()| fs::read_dir(out)).or_fail(&what)?.next().is_some() {
        return Err(StepError::new(format!("{what}: it is not empty")).hint("name a new folder"));
    }
    tempfile::tempdir_in(out).or_fail(what)
}

fn keep(artifacts: &Path, out: &Path) -> io::Result<()> {
    for entry in fs::read_dir(artifacts)? {
        let entry = entry?;
        fs::rename(entry.path(), out.join(entry.file_name()))?;
    }
    Ok(())
}

struct ProgressPrinter;

impl Observer for ProgressPrinter {
    fn progress(&self, Progress { message, remaining }: Progress) {
        let left = remaining.map(|left| {
            format!(", at most {} to go", benchloom_results::text::duration(left.as_secs_f64()))
        });
        say(message + &left.unwrap_or_default());
    }
}
