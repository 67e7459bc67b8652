//! Runs a tool once for each load level, so that a resume keeps the points that were finished.

use super::{
    adapter::{Adapter, Invocation, Job, Launch, check_fields, check_target},
    files::{self, WorkDir},
    points::{self, Points},
    rows::{Measured, Outcome},
    server, usage, version,
};
use crate::{
    Input, Output,
    native::{Dataset, Demand},
    workload::{Format, Level, ResolvedLane, Shape, Workload},
};
use benchloom_api::{
    Context, InputError, OrFail, PlanContext, Requirements, StepError, TextOrSecret, write_json,
};
use benchloom_results::{Flag, Point};
use benchloom_site::{Command, Program, Site, SiteConfig, Target};
use futures::future::try_join_all;
use serde_json::Value;
use std::{
    env,
    fs::File,
    io::{BufWriter, Write},
    marker::PhantomData,
    path::{Path, PathBuf},
    time::Duration,
};
use tempfile::TempDir;

/// Lanes are separate runs of the tool. If they start further apart, each had the server to itself for a while.
const ALIGNED_WITHIN: jiff::SignedDuration = jiff::SignedDuration::from_secs(1);
const TRIES: u32 = 4;

pub(super) fn plan<A: Adapter>(
    input: &Input,
    plan: &PlanContext,
) -> Result<Requirements, InputError> {
    let requirements = input.requirements(plan)?;
    match check::<A>(input) {
        // A stand-in may be what is wrong; the real value is checked when the step starts.
        Err(error) if !plan.is_deferred(&error.path.join(".")) => Err(error),
        _ => Ok(requirements),
    }
}

/// The Job of the first point. The others differ only in their load.
pub(super) fn render<A: Adapter>(
    target: &Target,
    workload: &Workload,
    plan: &PlanContext,
) -> Result<Vec<Value>, InputError> {
    let site = SiteConfig::planned(None, plan)?;
    if !site.capabilities().containers {
        return Ok(Vec::new());
    }
    let launch = Launch::of(workload)?;
    let program = launch.program.as_deref().unwrap_or(A::TOOL.program);
    let command = Command::new("point-1", Program::Named(program.into()), plan.project_dir);
    let mut command = launch.equip(command, A::TOOL, target, &site)?;
    // A workload that another step gives has no command line yet.
    if let Some(first) = invocations::<A>(target, workload).unwrap_or_default().into_iter().next() {
        command.args = first.args;
        command.env.extend(first.env);
    }
    Ok(Site::render(&site, &command, plan))
}

fn check<A: Adapter>(Input { target, workload, .. }: &Input) -> Result<(), InputError> {
    check_fields::<A>(workload)?;
    check_target(A::TITLE, target)?;
    invocations::<A>(target, workload).map(drop)
}

/// That of each point, with stand-ins for what only the server and the data can tell.
fn invocations<A: Adapter>(
    target: &Target,
    workload: &Workload,
) -> Result<Vec<Invocation>, InputError> {
    let launch = Launch::of(workload)?;
    let mut invocations = Vec::new();
    for (ResolvedLane { workload, .. }, level) in rounds(workload)?.concat() {
        let workload = &workload;
        invocations.push(A::invocation(&Job {
            title: A::TITLE,
            version: A::TOOL.version,
            target,
            workload,
            tool_args: &launch.tool_args,
            level,
            seed: 0,
            model: "MODEL",
            tokenizer: "TOKENIZER",
            data_path: "DATA",
            block_tokens: None,
        })?);
    }
    Ok(invocations)
}

/// What runs at the same time, in order.
fn rounds(workload: &Workload) -> Result<Vec<Vec<(ResolvedLane, Level)>>, InputError> {
    let levels = |lane: ResolvedLane| {
        lane.workload.levels().into_iter().map(move |level| (lane.clone(), level))
    };
    let all = workload.lanes()?.into_iter().flat_map(levels);
    let mut rounds: Vec<Vec<_>> = match workload.shapes.is_some() && !workload.in_sequence {
        true => vec![all.collect()],
        false => all.map(|one| vec![one]).collect(),
    };
    rounds.retain(|round| {
        round.iter().any(|(lane, level)| workload.wants(lane.name.as_deref(), *level))
    });
    Ok(rounds)
}

pub(super) async fn run<A: Adapter>(input: Input, cx: &Context) -> Result<Output, StepError> {
    check::<A>(&input)?;
    if cx.run().rehearsal {
        return rehearse::<A>(input, cx).await;
    }
    let sweep = Sweep::<A>::prepare(&input, cx).await?;
    let mut result = input.empty_result(A::TOOL.name, cx);
    result.labels.extend(sweep.version.clone().map(|version| (version::LABEL.into(), version)));
    result.notes.extend(sweep.data.iter().flat_map(|data| data.notes.clone()));
    result.simulated |= sweep.is_simulated;
    result.labels.entry("model".into()).or_insert_with(|| sweep.model.clone());
    let rounds = rounds(&input.workload)?;
    let mut points = Points::new(result, cx).of_servers(&[&input.target], &sweep.site).await?;
    for (index, round) in rounds.iter().enumerate() {
        let name = format!("point-{}", index + 1);
        if points.resume(&name)? {
            continue;
        }
        let remaining =
            rounds[index..].iter().map(|round| round[0].1.seconds()).sum::<Option<f64>>();
        cx.progress(
            format!(
                "{}, {} ({} of {})",
                A::TITLE,
                round[0].1.shape.load(),
                index + 1,
                rounds.len()
            ),
            remaining.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        );
        let (mut measured, verdicts): (Vec<_>, Vec<_>) = loop {
            let began = jiff::Timestamp::now();
            let runs = round.iter().zip(1..).map(|((lane, level), number)| {
                let name =
                    if round.len() > 1 { format!("{name}-lane-{number}") } else { name.clone() };
                sweep.measure(name, lane, *level)
            });
            let measured = try_join_all(runs).await?;
            if points.was_alone_since(began).await? {
                break measured.into_iter().unzip();
            }
        };
        let first = measured.iter().map(|point| point.started_at).min().unwrap_or_default();
        if measured.iter().any(|point| point.started_at.duration_since(first) > ALIGNED_WITHIN) {
            measured.iter_mut().for_each(|point| point.flag(Flag::LanesStartedApart));
        }
        points.add(&name, measured, verdicts.into_iter().collect())?;
    }
    points.finish(|_| None)
}

/// The tool may not be installed where a rehearsal runs, so the native generator takes its place.
async fn rehearse<A: Adapter>(input: Input, cx: &Context) -> Result<Output, StepError> {
    let mut output = crate::native::run(input, cx).await?;
    output.result.notes.push(format!("the native generator stood in for {}", A::TITLE));
    crate::save_result(&output.result, cx)?;
    Ok(output)
}

/// The workload's data, in a form that the tool reads.
struct ToolData {
    path: PathBuf,
    block_tokens: Option<u32>,
    notes: Vec<String>,
    /// Holds a trace that was converted.
    _folder: Option<TempDir>,
}

impl ToolData {
    async fn prepare(workload: &Workload, cx: &Context) -> Result<Option<Self>, StepError> {
        let Some(data) = workload.data.clone() else { return Ok(None) };
        let source = crate::native::local_data(&data, cx).await?;
        if data.format != Some(Format::Mooncake) {
            return Ok(Some(Self {
                path: source,
                block_tokens: None,
                notes: Vec::new(),
                _folder: None,
            }));
        }
        let workload = workload.clone();
        let project_dir = cx.run().project_dir.clone();
        let folder = files::scratch(false, cx)?;
        let convert = move || {
            let what = "cannot pass on the data";
            let path = folder.path().join("rows.jsonl");
            let dataset = Dataset {
                path: &source,
                data: &data,
                workload: &workload,
                tokenizer: None,
                project_dir: &project_dir,
                demand: Demand::of(&workload.lanes()?),
            };
            let mut file = BufWriter::new(File::create(&path).or_fail(what)?);
            let exported = dataset.export_trace(&mut file)?;
            file.flush().or_fail(what)?;
            let block_tokens = exported.block_tokens.or(data.block_tokens);
            Ok(Some(Self { path, block_tokens, notes: exported.notes, _folder: Some(folder) }))
        };
        tokio::task::spawn_blocking(convert).await.or_fail("cannot read the data")?
    }
}

struct Sweep<'a, A> {
    input: &'a Input,
    cx: &'a Context,
    site: Site,
    launch: Launch,
    program: String,
    /// None if the program would not tell.
    version: Option<String>,
    model: String,
    is_simulated: bool,
    data: Option<ToolData>,
    has_secrets: bool,
    adapter: PhantomData<fn() -> A>,
}

impl<'a, A: Adapter> Sweep<'a, A> {
    async fn prepare(input: &'a Input, cx: &'a Context) -> Result<Self, StepError> {
        let site = Site::open(None, cx).await?;
        let launch = Launch::of(&input.workload)?;
        let program = match &launch.program {
            Some(name) if site.capabilities().containers || !name.contains('/') => name.clone(),
            Some(path) => cx.run().project_dir.join(path).to_string_lossy().into_owned(),
            None if site.capabilities().containers => A::TOOL.program.to_owned(),
            None => A::find()?.to_string_lossy().into_owned(),
        };
        let (model, is_simulated) = server::identify(&input.target, &site, cx).await?;
        let own_env = launch.env()?;
        let mut given = own_env.values().chain(input.target.hub_env.values());
        let has_secret_env = given.any(|value| matches!(value, TextOrSecret::Secret(_)));
        let mut sweep = Self {
            data: ToolData::prepare(&input.workload, cx).await?,
            has_secrets: has_secret_env || input.target.api_key.is_some(),
            version: Some(A::TOOL.version.to_owned()),
            adapter: PhantomData,
            input,
            cx,
            site,
            launch,
            program,
            model,
            is_simulated,
        };
        sweep.tokenizer()?;
        let is_pinned = sweep.site.capabilities().containers && sweep.launch.image.is_none();
        if !is_pinned {
            sweep.version = match sweep.installed_version().await {
                Ok(version) => Some(version),
                Err(error) if A::NEEDS_VERSION => return Err(error),
                Err(error) => {
                    cx.log().line(&error.message);
                    None
                }
            };
        }
        Ok(sweep)
    }

    fn tokenizer(&self) -> Result<&str, StepError> {
        let is_hub_id =
            self.model.split('/').count() == 2 && self.input.workload.tokenizer.is_none();
        let named = self.input.workload.tokenizer_for(&self.input.target);
        named.or(is_hub_id.then_some(self.model.as_str())).ok_or_else(|| {
            StepError::new(format!("{} needs the tokenizer of `{}`", A::TITLE, self.model))
                .hint("set `workload.tokenizer` to a Hugging Face id or a folder")
        })
    }

    async fn installed_version(&self) -> Result<String, StepError> {
        let shell = self.command("version", "sh", &version::folder(self.cx)?)?;
        version::ask(&self.program, A::PRINT_VERSION, shell, &self.site, self.cx).await
    }

    /// AIPerf takes any value of these, also `0`, for a yes.
    fn is_offline(&self) -> Result<bool, StepError> {
        let own_env = self.launch.env()?;
        let inherits = !self.site.capabilities().containers;
        let is_set = |name: &str| {
            own_env.contains_key(name)
                || inherits && env::var_os(name).is_some_and(|it| !it.is_empty())
        };
        Ok(is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE"))
    }

    fn command(&self, name: &str, program: &str, dir: &Path) -> Result<Command, StepError> {
        let Self { launch, input, site, .. } = self;
        let command = Command::new(name, Program::Named(program.into()), dir);
        Ok(launch.equip(command, A::TOOL, &input.target, site.config())?)
    }

    /// A point, and whether its requests succeeded often enough to go on.
    async fn measure(
        &self,
        name: String,
        ResolvedLane { name: lane, workload, .. }: &ResolvedLane,
        level: Level,
    ) -> Result<(Point, Result<(), StepError>), StepError> {
        if let Some(level) = workload.warmup_before(level) {
            self.invoke(&format!("{name}-warmup"), workload, level, 1).await?;
        }
        for tries in 1..=TRIES {
            let measured = self.invoke(&name, workload, level, tries).await?.bounded_by(level);
            let mut point =
                Point { lane: lane.clone(), ..measured.point(level.shape.load(), workload)? };
            let counted =
                level.requests.filter(|_| level.duration.is_none() && workload.data.is_none());
            let counted = measured.planned.or(counted);
            match counted.map_or(0, |asked| asked.saturating_sub(measured.rows.len() as u64)) {
                0 => {}
                // GuideLLM can stop between counting its last request and recording it.
                1 if tries < TRIES => {
                    self.cx.log().line("the tool lost its last request; this run is dropped");
                    continue;
                }
                _ => point.flag(Flag::RequestsUnreported),
            }
            if let (Shape::Concurrency(streams), Some(requests)) = (level.shape, level.requests)
                && requests < streams.into()
            {
                point.flag(Flag::StreamsUnfilled);
            }
            self.site.require_same_server(&self.input.target, Some(point.started_at)).await?;
            if measured.flooded_until_unix_s < Some(point.started_at.as_duration().as_secs_f64()) {
                let verdict =
                    points::verdict(&point, &measured, "requests", workload.max_error_rate);
                return Ok((point, verdict));
            }
            self.cx
                .log()
                .line("the tool began with a flood of unscheduled requests; this run is dropped");
        }
        Err(StepError::new(format!(
            "{} began with a flood of unscheduled requests {TRIES} times",
            A::TITLE
        ))
        .hint("add a `warmup` that outlasts it, or use `workload.tool: native`"))
    }

    async fn invoke(
        &self,
        name: &str,
        workload: &Workload,
        level: Level,
        tries: u32,
    ) -> Result<Measured, StepError> {
        let (cx, target) = (self.cx, &self.input.target);
        let scratch = files::scratch(self.has_secrets, cx)?;
        let dir =
            WorkDir { path: scratch.path(), is_remote: !self.site.capabilities().shared_files, cx };
        let data_path = self.data.as_ref().map(|data| dir.data(&data.path)).transpose()?;
        let job = Job {
            title: A::TITLE,
            version: self.version.as_deref().unwrap_or(A::TOOL.version),
            target,
            workload,
            tool_args: &self.launch.tool_args,
            level,
            // The server has cached the prompts of a run that was dropped.
            seed: self.seed(&name.repeat(tries as usize)),
            model: &self.model,
            tokenizer: &dir.tokenizer(
                self.tokenizer()?,
                A::MAY_NEED_HUB_CACHE && (workload.data.is_some() || self.is_offline()?),
            )?,
            data_path: data_path.as_deref().unwrap_or_default(),
            block_tokens: self.data.as_ref().and_then(|data| data.block_tokens),
        };
        let mut invocation = A::invocation(&job)?;
        if job.tokenizer == files::CACHED_TOKENIZER {
            invocation.set_env("HF_HUB_CACHE", files::HUB_CACHE);
            invocation.set_env("HF_HUB_OFFLINE", "1");
        }
        if let Some((file, config)) = &invocation.config {
            write_json(&dir.path.join(file), config)
                .or_fail(format_args!("cannot write {file}"))?;
        }
        cx.log().line(&format!("{} {}", self.program, invocation.args.join(" ")));
        let command = match invocation.launcher {
            Some(script) => {
                self.command(name, "sh", dir.path)?.args(["-ec", script, &self.program])
            }
            None => self.command(name, &self.program, dir.path)?,
        };
        let mut command = command.args(invocation.args);
        command.reused_files.extend(data_path.iter().filter(|_| dir.is_remote).map(Into::into));
        for (name, value) in invocation.env {
            command.env.entry(name).or_insert(value);
        }
        if let Some(ca_file) = &target.tls.ca_file {
            command = command.env("SSL_CERT_FILE", dir.authorities(ca_file)?);
        }
        let longest = job.longest_run().unwrap_or(Duration::MAX);
        let exit =
            tokio::time::timeout(longest, self.site.run(&command, cx)).await.map_err(|_| {
                StepError::new(format!(
                    "{} was still running an hour after its load had to end",
                    A::TITLE
                ))
            })??;
        // Before the masking, which could damage a report if the key is a common word.
        let measured =
            exit.require_success(A::TITLE, cx.log()).and_then(|()| A::read(dir.path, &job));
        dir.keep(&cx.state_dir()?.join(name), self.has_secrets.then(|| cx.redactor()))?;
        files::publish(name, cx)?;
        if measured.is_err() {
            // A server that has gone explains more than the tool's own error.
            self.site.require_same_server(target, None).await?;
        }
        let mut measured = measured?;
        usage::fail_broken_off(&mut measured, workload);
        // GuideLLM's limit is on each read, and vLLM's client has none.
        let timeout = workload.request_timeout();
        for row in &mut measured.rows {
            if row.outcome == Outcome::Ok && row.e2e_ms > timeout.as_secs_f64() * 1e3 {
                row.outcome =
                    Outcome::Failed(format!("it took longer than the timeout of {timeout:?}"));
            }
        }
        Ok(measured)
    }

    /// A tool has one seed for text, lengths and arrivals. It differs for each point, so that no
    /// point finds an earlier one's prompts in the server's cache.
    fn seed(&self, name: &str) -> u32 {
        let workload = &self.input.workload;
        let is_fixed = workload.same_text || workload.seed != 0;
        let start = if is_fixed { workload.seed } else { rand::random() };
        let bytes = workload.name.iter().flat_map(|name| name.bytes()).chain(name.bytes());
        let mix = |hash: u64, byte| {
            (hash.rotate_left(29) ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        (bytes.fold(start, mix) >> 33) as u32
    }
}
