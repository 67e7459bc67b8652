//! A child in its own process group, with its output in the step's log.

use super::{environment, orphans};
use crate::{Command, Exit, Program};
use benchloom_api::{Context, OrFail, StepError, Stop};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use std::{io, os::unix::process::ExitStatusExt, path::PathBuf, process::Stdio, time::Duration};
use tokio::{net::unix::pipe, sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// How long the last output may take, when a background child keeps the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

/// A running child. Dropping this leaves it running; [`Process::end`] stops it.
pub(super) struct Process {
    group: Pid,
    exit: watch::Receiver<Option<Exit>>,
    /// Raised when no process writes to the log any more.
    silent: CancellationToken,
}

impl Process {
    /// Starts a server on this host.
    pub(super) async fn start(command: &Command, cx: &Context) -> Result<Self, StepError> {
        Self::spawn(command, environment::withheld_from_server(cx), cx).await
    }

    async fn spawn(
        command: &Command,
        withheld: Vec<String>,
        cx: &Context,
    ) -> Result<Self, StepError> {
        let program = match &command.program {
            Program::Engine => own_program().or_fail("cannot find the engine's own file")?,
            Program::Named(name) if name.contains('/') => command.dir.join(name),
            Program::Named(name) => name.into(),
        };
        let what = format!("cannot start {}", program.display());
        let mut child = tokio::process::Command::new(&program);
        for name in withheld {
            child.env_remove(name);
        }
        for (name, value) in &command.env {
            child.env(name, cx.text(value).await?);
        }
        // One pipe for both streams keeps their lines in order.
        let (output, input) = io::pipe().or_fail(&what)?;
        let output = pipe::Receiver::from_owned_fd(output.into()).or_fail(&what)?;
        child.args(&command.args).envs(orphans::process_marks(cx)).current_dir(&command.dir);
        child.stdin(Stdio::null()).stdout(input.try_clone().or_fail(&what)?).stderr(input);
        let mut started = child.process_group(0).spawn().or_fail(&what)?;
        drop(child);
        let id = started.id().ok_or_else(|| StepError::new(what))?;

        let (log, silent) = (command.log(cx), CancellationToken::new());
        let at_end = silent.clone().drop_guard();
        let logging = async move {
            log.follow(output).await;
            drop(at_end);
        };
        let (exited, exit) = watch::channel(None);
        let output_ended = silent.clone();
        let waiting = async move {
            let status = started.wait().await.ok();
            let _ = timeout(LAST_OUTPUT, output_ended.cancelled()).await;
            let signal = status.and_then(|status| Signal::try_from(status.signal()?).ok());
            let code = status.and_then(|status| status.code());
            exited
                .send_replace(Some(Exit { code, cause: signal.map(|signal| signal.to_string()) }));
        };
        tokio::spawn(async move { tokio::join!(logging, waiting) });
        Ok(Self { group: Pid::from_raw(id.cast_signed()), exit, silent })
    }

    /// The id of the process and of its group.
    pub(super) fn id(&self) -> u32 {
        self.group.as_raw().cast_unsigned()
    }

    pub(super) async fn wait(&self) -> Exit {
        let mut exit = self.exit.clone();
        let ended = exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        ended.unwrap_or(Exit { code: None, cause: None })
    }

    /// Ends the whole group: SIGTERM, a grace period, then SIGKILL.
    pub(super) async fn end(&self, stop: &Stop) -> Exit {
        // An error means that the group has gone.
        if killpg(self.group, Signal::SIGTERM).is_ok() {
            // A shell dies at once, and the programs that it started still need their time.
            let all_ended = async { tokio::join!(self.wait(), self.silent.cancelled()) };
            tokio::select! {
                _ = timeout(GRACE, all_ended) => {}
                () = stop.forced.cancelled() => {}
            }
            let _ = killpg(self.group, Signal::SIGKILL);
        }
        self.wait().await
    }
}

/// A path that starts this very program, even after an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    // Linux appends " (deleted)" to the path of a replaced file, which it still has open.
    Ok(if path.exists() { path } else { format!("/proc/{}/exe", std::process::id()).into() })
}

/// Runs a command to its end, or until the step is stopped or this future is dropped.
pub(super) async fn run(command: &Command, cx: &Context) -> Result<Exit, StepError> {
    let withheld =
        if command.inherits_secrets { Vec::new() } else { environment::withheld_from_tool() };
    let process = Process::spawn(command, withheld, cx).await?;
    let keeps_children = command.keeps_children;
    let stop = cx.stop().clone();
    let abandoned = stop.requested.child_token();
    let _on_drop = abandoned.clone().drop_guard();
    cx.spawn_cleanup(async move {
        match abandoned.run_until_cancelled(process.wait()).await {
            Some(exit) if exit.succeeded() && keeps_children => exit,
            _ => process.end(&stop).await,
        }
    })
    .await
    .or_fail("lost track of the command")
}

#[cfg(test)]
mod tests {
    use super::*;
    use benchloom_api::ContextParts;

    #[tokio::test]
    async fn a_shells_child_gets_time_to_end_by_itself() {
        let folder = tempfile::tempdir().unwrap();
        let cx = Context::new(ContextParts::standalone(folder.path()));
        let child =
            "trap 'sleep 0.5; echo saved; exit' TERM; echo up; while :; do sleep 0.05; done";
        let command = Command::new("test", Program::Named("sh".into()), folder.path());
        let command = command.args(["-c", r#"sh -c "$0"; true"#, child]);
        let process = Process::start(&command, &cx).await.unwrap();
        while cx.log().tail(1).is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(process.end(cx.stop()).await.cause.unwrap(), "SIGTERM");
        assert_eq!(cx.log().tail(1), "saved");
    }
}
