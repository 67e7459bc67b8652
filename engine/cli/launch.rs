//! A run in the terminal: live progress, the closing words and the exit code.

use crate::{
    failure::{Exit, Failure, Outcome},
    session::Session,
    signals::listen_for_signals,
    terminal::{self, Display, say},
};
use benchloom_api::RunRecord;
use benchloom_app::{Ending, Opened, RunStatus, Runner, clusters, run_json};
use benchloom_core::{HeldSteps, Run};
use serde_json::{Value, json};
use std::sync::Arc;

/// A runner that reports to the terminal and obeys its signals, for any number of runs.
pub(crate) struct Launcher {
    pub(crate) runner: Runner,
    display: Arc<Display>,
}

impl Launcher {
    pub(crate) fn start() -> Result<Self, Failure> {
        let display = Arc::new(Display::new());
        Ok(Self { runner: Runner::new(display.clone(), listen_for_signals()?)?, display })
    }

    pub(crate) async fn drive(
        &self,
        run: Run,
        kept: Option<&mut HeldSteps>,
    ) -> Result<RunRecord, Failure> {
        for place in clusters(run.plan().sites()).keys() {
            say(format_args!("Cluster: {place}"));
        }
        let driven = self.runner.drive(run, kept).await;
        self.display.clear();
        Ok(driven?)
    }
}

/// Runs whatever is left of a run.
pub(crate) async fn finish(opened: Opened) -> Result<RunRecord, Failure> {
    match opened {
        Opened::Ready(run) => {
            let launcher = Launcher::start()?;
            // On a worker, the dispatcher and a step hand over to each other without waking a thread.
            let driving = tokio::spawn(async move { launcher.drive(*run, None).await });
            driving.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
        }
        Opened::Complete(run) => {
            say("Nothing is left to do.");
            Ok(*run)
        }
    }
}

/// Prints how the run ended, and gives its exit code.
pub(crate) fn conclude(run: &RunRecord, session: &Session) -> Outcome {
    conclude_with(run, json!({}), session)
}

/// As [`conclude`], with the fields of `more` added to the JSON.
pub(crate) fn conclude_with(run: &RunRecord, more: Value, session: &Session) -> Outcome {
    let printed = if session.json {
        // A list of trials that cannot be read must not cost the run its document.
        let mut document =
            RunStatus::of(run.clone()).map_or_else(|_| run_json(run), |status| status.to_json());
        for (key, value) in more.as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
        session.print_json(&document)
    } else {
        session.print(terminal::closing_words(run, session))
    };
    match Exit::from(Ending::of(run)) {
        Exit::Success => printed.map(|()| Exit::Success),
        // Why the run did not succeed matters more than a terminal that has gone.
        exit => Ok(exit),
    }
}
