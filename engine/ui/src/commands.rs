//! Runs the `engine` command for a request, in a process that outlives the server.

use crate::{access::TOKEN_VARIABLES, call::Call, locked, refusal::Refusal};
use axum::http::StatusCode;
use benchloom_api::{OrFail, StartedBy};
use benchloom_app::check_run_id;
use serde_json::Value;
use std::{
    fs::File,
    os::unix::fs::FileExt,
    process::ExitStatus,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(25);
/// A start may have to read a model's weights, or wait for a pod.
const START_PATIENCE: Duration = Duration::from_secs(900);
const READ_OUTPUT_BYTES: u64 = 1 << 20;
const BAD_INPUT: i32 = 2;

/// The words of a command line.
#[derive(Clone, Default)]
pub(crate) struct Command {
    pub(crate) verbs: Vec<&'static str>,
    /// Each is `--flag` or `--flag=value`.
    pub(crate) flags: Vec<String>,
    pub(crate) names: Vec<String>,
}

impl Command {
    pub(crate) fn new(verb: &'static str, names: &[&str]) -> Self {
        let names = names.iter().map(|name| (*name).to_owned()).collect();
        Self { verbs: vec![verb], flags: Vec::new(), names }
    }

    pub(crate) fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// As a person would type it.
    pub(crate) fn line(&self) -> String {
        let mut words = [&["engine"], &self.verbs[..]].concat();
        words.extend(self.names.iter().map(String::as_str));
        for flag in &self.flags {
            match flag.split_once('=').filter(|(_, value)| !value.starts_with('-')) {
                Some((name, value)) => words.extend([name, value]),
                None => words.push(flag),
            }
        }
        Vec::from_iter(words.into_iter().map(benchloom_history::shell_word)).join(" ")
    }

    /// Names come after `--`, so that none of them can pass for a flag.
    fn arguments(&self) -> Vec<String> {
        let verbs = Vec::from_iter(self.verbs.iter().map(|verb| (*verb).to_owned()));
        [&verbs, &self.flags, &vec!["--json".into(), "--".into()], &self.names]
            .map(Vec::clone)
            .concat()
    }

    /// Gives what it prints, or nothing if it is still at work when `patience` ends or `is_done` holds.
    pub(crate) fn run(
        &self,
        call: &Call,
        patience: Duration,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Value>, Refusal> {
        let what = "cannot start the engine";
        // Through a pipe, a run could die with the server.
        let stdout = tempfile::tempfile().or_fail(what)?;
        let stderr = tempfile::tempfile().or_fail(what)?;
        let mut command = call.app.spawner.command(&call.app.workspace, &self.arguments());
        command.stdout(stdout.try_clone().or_fail(what)?).stderr(stderr.try_clone().or_fail(what)?);
        command.env(StartedBy::API_VARIABLE, "1");
        command.envs(call.visitor.user.as_ref().map(|user| (StartedBy::OWNER_VARIABLE, user)));
        for name in TOKEN_VARIABLES {
            command.env_remove(name);
        }
        let mut child = command.spawn().or_fail(what)?;
        let (tell, ended) = mpsc::channel();
        std::thread::spawn(move || tell.send(child.wait()));
        let deadline = Instant::now() + patience;
        loop {
            let status = ended.recv_timeout(POLL);
            if is_done() {
                return Ok(None);
            }
            match status {
                Ok(status) => return outcome(status.or_fail(what)?, &stdout, &stderr).map(Some),
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// Gives what it prints when it has ended.
    pub(crate) fn finish(&self, call: &Call) -> Result<Value, Refusal> {
        self.run(call, START_PATIENCE, || false)?.ok_or_else(|| self.still_at_work())
    }

    /// Starts a command that makes a run, and gives the run's id once that exists.
    pub(crate) fn start_run(self, call: &Call, id: Option<String>) -> Result<String, Refusal> {
        let workspace = &call.app.workspace;
        let id = id.unwrap_or_else(|| benchloom_core::new_run_id(jiff::Timestamp::now()));
        check_run_id(&id)
            .map_err(|hint| Refusal::bad_request("that is no run id").hint(hint).field("id"))?;
        // Commands take a name for a file of the project before they take it for a run.
        let is_taken = [workspace.runs().dir(), &workspace.project_dir].map(|it| it.join(&id));
        if is_taken.iter().any(|path| path.exists())
            || !locked(&call.app.starting).insert(id.clone())
        {
            return Err(Refusal::conflict(format!("the id {id} is taken")).field("id"));
        }
        let exists = || workspace.runs().get(&id).is_some();
        let command = self.flag(format!("--id={id}"));
        let started = command.run(call, START_PATIENCE, exists);
        locked(&call.app.starting).remove(&id);
        started?;
        if exists() { Ok(id) } else { Err(command.still_at_work()) }
    }

    fn still_at_work(&self) -> Refusal {
        Refusal::conflict(format!("`{}` has not answered yet", self.line()))
            .hint("it goes on, so look at the runs before you try again")
    }
}

fn outcome(status: ExitStatus, stdout: &File, stderr: &File) -> Result<Value, Refusal> {
    let printed = serde_json::from_str::<Value>(&last_output(stdout)).ok();
    let code = match status.code() {
        Some(BAD_INPUT) => StatusCode::BAD_REQUEST,
        _ => StatusCode::CONFLICT,
    };
    match printed {
        Some(document) => match serde_json::from_value::<Refusal>(document.clone()) {
            Ok(refusal) => Err(Refusal { status: code, ..refusal }),
            Err(_) => Ok(document),
        },
        None if status.success() => Ok(Value::Null),
        None => {
            let complaint = last_output(stderr);
            let last_line = complaint.lines().last().unwrap_or_default();
            Err(Refusal::new(code, format!("the engine ended with {status}. {last_line}")))
        }
    }
}

fn last_output(file: &File) -> String {
    let size = file.metadata().map_or(0, |file| file.len());
    let mut bytes = vec![0; size.min(READ_OUTPUT_BYTES) as usize];
    match file.read_exact_at(&mut bytes, size.saturating_sub(READ_OUTPUT_BYTES)) {
        Ok(()) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => String::new(),
    }
}
