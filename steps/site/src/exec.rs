//! The `exec` step.

use crate::{
    COPIED_DIR, Command, Exit, Program, Site, SiteConfig, host,
    script::{Script, named_scripts},
};
use async_trait::async_trait;
use benchloom_api::{
    Claim, Context, Held, InputError, Object, OrFail, PlanContext, Requirements, RunRecord,
    STEP_FACTS, Step, StepError, TextOrSecret, decode_text, write_atomically,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs, io,
    path::{Component, Path},
    sync::Arc,
};

const OUTPUT_FILE: &str = ".engine-output";
/// `$ENGINE_STEP_DIR` in a pod, within the working directory so that it comes back with it.
const POD_STEP_DIR: &str = ".engine-step";
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

pub(crate) struct Exec;

/// Runs a shell script or a program in the project directory.
///
/// Its outputs are `key=value` lines, or one JSON object, in the file named by `$ENGINE_OUTPUT`.
/// `$ENGINE_STEP_DIR` is a fresh folder for its artifacts.
/// On a cluster it runs as a Job, in a copy of the files that `inputs` names.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// A script for `sh -e`, or for the program that its `#!` line names. It is never templated: values reach it through `env`, and so stay text.
    run: Option<String>,
    /// A program and its arguments, in place of `run`.
    command: Option<Vec<String>>,
    /// Environment variables, each text or a secret.
    #[serde(default)]
    env: IndexMap<String, TextOrSecret>,
    /// Globs of files whose contents count toward the fingerprint. Scripts of the project that the step
    /// names count without this.
    #[serde(default)]
    inputs: Vec<String>,
    /// A script that undoes the step. It makes the step a held one.
    release: Option<String>,
    /// A script that succeeds while what the step holds is alive.
    check: Option<String>,
    /// Run it in a rehearsal too: on this host, with `$ENGINE_REHEARSAL` set.
    #[serde(default)]
    rehearse: bool,
    /// The container image on a cluster, by default `site.image`.
    image: Option<String>,
    /// Where it runs, in place of the config's `site`.
    site: Option<SiteConfig>,
}

impl Step for Exec {
    const NAME: &'static str = "exec";
    const VERBATIM_INPUTS: &'static [&'static str] = &["run", "release", "check"];
    type Input = Input;
    type Output = Object;

    fn plan(input: &Input, plan: &PlanContext) -> Result<Requirements, InputError> {
        match (&input.run, &input.command) {
            (None, None) => return Err(InputError::new("", "exec needs `run` or `command`")),
            (Some(_), Some(_)) => {
                return Err(InputError::new("command", "give `run` or `command`, not both"));
            }
            (_, Some(command)) if command.is_empty() && !plan.is_deferred("command") => {
                return Err(InputError::new("command", "the command is empty"));
            }
            _ => {}
        }
        if input.check.is_some() && input.release.is_none() {
            return Err(
                InputError::new("check", "only a held step has a `check`").hint("add `release`")
            );
        }
        let on_host = SiteConfig::planned(input.site.as_ref(), plan)?.capabilities().same_host;
        Ok(Requirements {
            held: input.release.is_some(),
            runs_commands: true,
            has_unlisted_effects: true,
            skipped_in_rehearsal: !input.rehearse,
            claims: on_host.then(|| Claim::new(Claim::PROCESS, 1)).into_iter().collect(),
            input_files: if plan.is_deferred("inputs") {
                Vec::new()
            } else {
                input.files(plan.project_dir)
            },
            ..Requirements::default()
        })
    }

    fn render(input: &Input, plan: &PlanContext) -> Result<Vec<Value>, InputError> {
        let site = SiteConfig::planned(input.site.as_ref(), plan)?;
        if !site.capabilities().containers {
            return Ok(Vec::new());
        }
        let step_dir = Path::new(COPIED_DIR).join(POD_STEP_DIR);
        let mut objects = Vec::new();
        for phase in [Phase::Run, Phase::Check, Phase::Release] {
            if let Some(command) = input.command(phase, plan.project_dir, &step_dir) {
                objects.extend(Site::render(&site, &command, plan));
            }
        }
        Ok(objects)
    }

    async fn run(input: Input, cx: &Context) -> Result<Object, StepError> {
        if input.release.is_some() {
            let run_mark = cx.run().mark().into();
            cx.hold(Arc::new(HeldCommand { input: input.clone(), run_mark }));
        }
        let artifacts = cx.artifacts_dir()?;
        let exit = input.execute(Phase::Run, &artifacts, cx).await?;
        let outputs = take_outputs(&artifacts.join(OUTPUT_FILE));
        exit.require_success("the command", cx.log())?;
        let mut outputs = outputs?;
        // A path into a pod's step folder now means the same file among the artifacts.
        for value in outputs.values_mut() {
            RunRecord::lift_paths(value, &Path::new(COPIED_DIR).join(POD_STEP_DIR));
            RunRecord::place_paths(value, &artifacts);
        }
        Ok(outputs)
    }

    async fn release_abandoned(input: Input, cx: &Context) -> Result<(), StepError> {
        HeldCommand { input, run_mark: cx.run().mark().into() }.release(cx).await
    }
}

/// Which of the step's scripts runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Run,
    Check,
    Release,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Check => "check",
            Self::Release => "release",
        }
    }

    fn script_file(self) -> String {
        format!(".engine-{}", self.name())
    }
}

impl Input {
    /// Globs of `inputs`, and of the project's scripts that the step names.
    fn files(&self, project: &Path) -> Vec<String> {
        let texts = [&self.run, &self.check, &self.release].into_iter().flatten();
        let texts = texts.chain(self.command.iter().flatten());
        let named: BTreeSet<_> = texts.flat_map(|text| named_scripts(text, project)).collect();
        self.inputs.iter().cloned().chain(named.into_iter().map(glob::Pattern::escape)).collect()
    }

    fn script(&self, phase: Phase) -> Option<Script<'_>> {
        let text = match phase {
            Phase::Run => &self.run,
            Phase::Check => &self.check,
            Phase::Release => &self.release,
        };
        text.as_deref().map(Script::new)
    }

    /// `None` if the step has nothing to run in this phase. `step_dir` is as the command sees it.
    fn command(&self, phase: Phase, dir: &Path, step_dir: &Path) -> Option<Command> {
        let argv = match self.script(phase) {
            Some(script) => script.argv(&step_dir.join(phase.script_file())),
            None => self.command.clone().filter(|_| phase == Phase::Run)?,
        };
        let (program, args) = argv.split_first()?;
        let mut command = Command::new(phase.name(), Program::Named(program.clone()), dir);
        command.env.clone_from(&self.env);
        command.image.clone_from(&self.image);
        command.inherits_secrets = true;
        command.keeps_children = phase == Phase::Run && self.release.is_some();
        let command = command
            .args(args)
            .env("ENGINE_OUTPUT", step_dir.join(OUTPUT_FILE).to_string_lossy())
            .env("ENGINE_STEP_DIR", step_dir.to_string_lossy());
        Some(command)
    }

    async fn execute(
        &self,
        phase: Phase,
        artifacts: &Path,
        cx: &Context,
    ) -> Result<Exit, StepError> {
        let site = Site::open(self.site.as_ref(), cx).await?;
        let project = &cx.run().project_dir;
        cx.never_keep(artifacts.join(OUTPUT_FILE));
        if let Some(text) = self.script(phase).and_then(|script| script.file_contents()) {
            let file = artifacts.join(phase.script_file());
            write_atomically(&file, text.as_bytes()).or_fail("cannot write the script")?;
            cx.never_keep(file);
        }
        let empty = || StepError::new("the command is empty");
        let staged;
        let mut command = if site.capabilities().shared_files {
            self.command(phase, project, artifacts).ok_or_else(empty)?
        } else {
            let what = "cannot gather the files for the pod";
            staged = tempfile::tempdir_in(cx.state_dir()?).or_fail(what)?;
            let link = staged.path().join(POD_STEP_DIR);
            std::os::unix::fs::symlink(artifacts, link).or_fail(what)?;
            link_files(&self.files(project), project, staged.path())?;
            let step_dir = Path::new(COPIED_DIR).join(POD_STEP_DIR);
            let mut command = self.command(phase, staged.path(), &step_dir).ok_or_else(empty)?;
            command.returns = Some((POD_STEP_DIR.into(), artifacts.to_owned()));
            command
        };
        if cx.run().rehearsal {
            command = command.env("ENGINE_REHEARSAL", "1");
        }
        if phase == Phase::Release {
            // Giving something up must not wait for a lock that has lapsed.
            let allocation = site.allocate(&command.resources, cx).await?;
            return site.connection.run(&command, &allocation, cx).await;
        }
        site.run(&command, cx).await
    }

    async fn run_script(&self, phase: Phase, cx: &Context) -> Result<(), StepError> {
        if self.script(phase).is_none() {
            return Ok(());
        }
        let exit = self.execute(phase, &cx.artifacts_dir()?, cx).await?;
        exit.require_success(&format!("the `{}` script", phase.name()), cx.log())
    }
}

/// Links the project's files that the globs match into `staged`, at the same relative paths.
pub fn link_files(globs: &[String], project: &Path, staged: &Path) -> Result<(), StepError> {
    let root = glob::Pattern::escape(&project.to_string_lossy());
    for pattern in globs {
        let what = format!("cannot send `{pattern}` to the pod");
        let within = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(pattern).components().all(within) {
            return Err(StepError::new(format!("{what}: it is outside the project")));
        }
        for path in glob::glob(&format!("{root}/{pattern}")).or_fail(&what)? {
            let path = path.or_fail(&what)?;
            let link = staged.join(path.strip_prefix(project).or_fail(&what)?);
            if !link.exists() {
                link.parent().map(fs::create_dir_all).transpose().or_fail(&what)?;
                std::os::unix::fs::symlink(&path, link).or_fail(&what)?;
            }
        }
    }
    Ok(())
}

struct HeldCommand {
    input: Input,
    /// The run that started it, which under `watch` is not always the one that releases it.
    run_mark: String,
}

#[async_trait]
impl Held for HeldCommand {
    async fn check(&self, cx: &Context) -> Result<(), StepError> {
        self.input.run_script(Phase::Check, cx).await
    }

    async fn release(&self, cx: &Context) -> Result<(), StepError> {
        let released = self.input.run_script(Phase::Release, cx).await;
        host::end_processes_of_step(&self.run_mark, &cx.step().id).await;
        released
    }
}

/// Reads the output file and removes it, since it may hold a secret that the outputs mask.
fn take_outputs(path: &Path) -> Result<Object, StepError> {
    let bytes = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Object::new()),
        Ok(file) if file.len() > MAX_OUTPUT_BYTES => {
            Err(StepError::new("$ENGINE_OUTPUT is larger than 4 MiB")
                .hint("write large data to $ENGINE_STEP_DIR, and output its path"))
        }
        _ => fs::read(path).or_fail("cannot read $ENGINE_OUTPUT"),
    };
    fs::remove_file(path).or_fail("cannot remove $ENGINE_OUTPUT")?;
    let outputs = parse_outputs(&bytes?)?;
    match STEP_FACTS.iter().find(|name| outputs.contains_key(**name)) {
        Some(name) => Err(StepError::new(format!("an output cannot be named `{name}`"))
            .hint(format!("rename it: `steps.KEY.{name}` tells of the step itself"))),
        None => Ok(outputs),
    }
}

fn parse_outputs(bytes: &[u8]) -> Result<Object, StepError> {
    let text = decode_text(bytes).or_fail("$ENGINE_OUTPUT is not UTF-8")?;
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(&text).or_fail("$ENGINE_OUTPUT is not a valid JSON object");
    }
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    lines
        .map(|(line, number)| match line.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => {
                Ok((key.trim().to_owned(), value.into()))
            }
            _ => Err(StepError::new(format!("line {number} of $ENGINE_OUTPUT is not `key=value`"))
                .hint("write a JSON object for values with several lines")),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn outputs_are_lines_or_json() {
        let parsed = |text: &str| Value::from(parse_outputs(text.as_bytes()).unwrap());
        assert_eq!(parsed("\u{feff}a=1\r\n\r\nb=x=y\r\n"), json!({ "a": "1", "b": "x=y" }));
        assert_eq!(parsed(" {\"a\": [1]}"), json!({ "a": [1] }));
        assert!(parse_outputs(b"a=1\nb").unwrap_err().message.contains("line 2"));
    }
}
