//! A run from its start to its verdict: checks, dispatch and the final sweep.

use super::{
    attempt::ask,
    dispatcher::{Dispatcher, Halt},
    events::{Event, EventLog},
    folder::requested_cancel,
    held_steps::HeldSteps,
    services::{Services, return_grant},
    state::Run,
};
use crate::plan::Sizes;
use benchloom_api::{
    Capacity, Claim, Context, Grant, Redactor, RunRecord, RunState, SecretSource, StepError,
    StepState, Stop, read_text,
};
use futures::future::BoxFuture;
use jiff::Timestamp;
use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};
use tokio_util::task::AbortOnDropHandle;

const CANCEL_POLL: Duration = Duration::from_millis(100);

impl Run {
    /// Runs what is left of the plan. With `held_steps`, held steps stay up in it for the next run.
    ///
    /// The error is one that stopped the run as a whole; steps' own failures are in the record.
    pub fn drive<'a>(
        self,
        services: &'a Services,
        held_steps: Option<&'a mut HeldSteps>,
    ) -> BoxFuture<'a, Result<RunRecord, StepError>> {
        // An unboxed future is compiled by the crate that awaits it, which may be less optimised.
        Box::pin(self.drive_to_end(services, held_steps))
    }

    async fn drive_to_end(
        mut self,
        services: &Services,
        held_steps: Option<&mut HeldSteps>,
    ) -> Result<RunRecord, StepError> {
        let stop = Stop {
            requested: services.interrupt.requested.child_token(),
            forced: services.interrupt.forced.child_token(),
        };
        let _polling = AbortOnDropHandle::new(tokio::spawn(poll_cancel(
            self.header.info.dir.clone(),
            stop.clone(),
        )));
        let events = Arc::new(EventLog::new(&self.header.info.dir, services.reporter.clone()));
        let _writing = AbortOnDropHandle::new(tokio::spawn(events.clone().write_progress()));
        let services = &Services { reporter: events.clone(), ..services.clone() };
        self.header.state = RunState::Running;
        self.header.ended_at = None;
        self.header.error = None;
        self.write_header()?;
        let outcome = self.work(services, &events, &stop, held_steps).await;
        events.end();
        let has_failure =
            self.table.records().any(|step| step.state == StepState::Failed && !step.optional);
        self.header.error = match &outcome {
            Err(error) => Some(error.message.clone()),
            Ok(Some(halt @ Halt::TimedOut(_))) => Some(halt.reason()),
            Ok(_) => None,
        };
        self.header.state = match &outcome {
            Ok(Some(Halt::Cancelled)) => RunState::Cancelled,
            _ if has_failure || self.header.error.is_some() => RunState::Failed,
            _ => RunState::Succeeded,
        };
        self.header.ended_at = Some(Timestamp::now());
        let written = self.write_header();
        outcome.and(written)?;
        Ok(RunRecord { steps: self.table.records().cloned().collect(), ..self.header })
    }

    async fn work(
        &mut self,
        services: &Services,
        events: &EventLog,
        stop: &Stop,
        mut held_steps: Option<&mut HeldSteps>,
    ) -> Result<Option<Halt>, StepError> {
        let redactor = self.known_secrets();
        if self.resumed {
            self.recover(services, &redactor).await?;
        }
        let info = self.header.info.clone();
        let prepared = stop.requested.run_until_cancelled(async {
            self.drop_outdated(services, &redactor).await?;
            self.report_start(services);
            self.prepare(services, &redactor).await
        });
        let (sizes, grant) = match prepared.await {
            Some(Ok(prepared)) => prepared,
            Some(Err(error)) => {
                self.notify_of(&error, services, &redactor).await?;
                return Err(error);
            }
            None => {
                self.table.commit(None)?;
                services.sweep(&info, &stop.forced).await?;
                return Ok(Some(Halt::Cancelled));
            }
        };
        events.end_wait(None);

        let mut dispatcher = Dispatcher::new(self, services, events, stop.clone(), redactor, sizes);
        if let Some(held_steps) = &mut held_steps {
            let changed = dispatcher.take_over(&mut held_steps.up);
            held_steps.release_changed(changed, services).await;
        }
        let halt = dispatcher.dispatch().await;
        if let Some(held_steps) = &mut held_steps {
            held_steps.up = dispatcher.hand_over();
            held_steps.add_run(info.clone());
        }
        let stored = self.table.commit(None);
        if let Some(grant) = grant {
            return_grant(&grant, &stop.forced).await;
        }
        let swept = if held_steps.is_some() {
            Ok(Vec::new())
        } else {
            services.sweep(&info, &stop.forced).await
        };
        if let Some(Halt::JournalLost(error)) = halt {
            return Err(error);
        }
        for thing in swept? {
            tracing::debug!("swept {thing}");
        }
        stored.map(|()| halt)
    }

    /// A step that an earlier process ran may have left a secret in its files, so masking does not wait for its use.
    pub(super) fn known_secrets(&self) -> Redactor {
        let redactor = Redactor::default();
        for source in self.plan.secrets() {
            let value = match source {
                SecretSource::Env(name) => std::env::var(name).ok(),
                SecretSource::File(path) => {
                    let path = self.header.info.project_dir.join(path);
                    path.is_file().then(|| read_text(&path).ok()).flatten()
                }
                SecretSource::Kubernetes(_) => None,
            };
            redactor.add(&value.unwrap_or_default());
        }
        redactor
    }

    fn report_start(&self, services: &Services) {
        let seconds =
            |index: usize| self.plan.spec(index).requirements.estimated_seconds.unwrap_or_default();
        let steps =
            self.table.records().zip(0..).map(|(record, index)| (record, seconds(index))).collect();
        services.reporter.report(Event::Began {
            run: &self.header.info,
            resumed: self.resumed,
            steps,
        });
        for warning in self.plan.warnings() {
            services.note(format!("Note: {warning}"));
        }
        for (index, reason) in &self.reasons {
            services.reporter.report(Event::Rerun { step: self.table.record(*index), reason });
        }
    }

    /// Sizes the pools, refuses a job that can never fit, and lets each site check rights and take locks.
    async fn prepare(
        &self,
        services: &Services,
        redactor: &Redactor,
    ) -> Result<(Sizes, Option<Grant>), StepError> {
        if let Some(failure) = &self.plan.failure {
            return Err(StepError::new(failure));
        }
        if !self.has_own_work() {
            self.preflight(services, redactor).await?;
        }
        let waiting = |reason: String| {
            services.reporter.report(Event::Waiting { job: None, reason: &reason });
        };
        let info = &self.header.info;
        let is_open = |index| self.is_open(index);
        let sites = self.plan.site_uses_of(is_open, services.registry, &info.project_dir);
        let grant = services.infrastructure.prepare(info, &sites, &waiting).await?;
        let sizes = self.size_pools(services).await;
        if let (Err(_), Some(grant)) = (&sizes, &grant) {
            return_grant(grant, &services.interrupt.forced).await;
        }
        Ok((sizes?, grant))
    }

    /// Lets each step that is certain to be tried check what the plan could not.
    async fn preflight(&self, services: &Services, redactor: &Redactor) -> Result<(), StepError> {
        let mut checked = HashSet::new();
        for (index, instance) in self.plan.instances.iter().enumerate() {
            let spec = self.plan.spec(index);
            let is_certain =
                self.reruns[index] && spec.is_unconditional() && !self.plan.step(index).optional;
            if !is_certain || !checked.insert(instance.spec) {
                continue;
            }
            let step_type = services.step_type(&self.plan, index)?;
            let context = Context::new(self.context_parts(
                index,
                services,
                redactor,
                &services.interrupt.forced,
            ));
            if let Err(error) = ask(&context, (step_type.preflight)(&spec.input(), &context)).await
            {
                let message = format!(
                    "the step `{}` would fail: {}",
                    self.plan.step(index).key,
                    error.message
                );
                return Err(StepError { hint: error.hint, ..StepError::new(message) });
            }
        }
        Ok(())
    }

    async fn size_pools(&self, services: &Services) -> Result<Sizes, StepError> {
        let mut sizes = Sizes::of_limits(&self.plan.limits);
        if !sizes.knows(Claim::PROCESS) {
            let cores = std::thread::available_parallelism()
                .map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
            sizes.set(Claim::PROCESS, Capacity::Units(cores));
        }
        let mut asked = HashSet::new();
        for index in (0..self.plan.instances.len()).filter(|index| self.is_open(*index)) {
            services.step_type(&self.plan, index)?;
            for claim in &self.plan.spec(index).requirements.claims {
                // Claims on one resource may differ in shape, and one shape may fit nowhere.
                if claim.pool.is_null() || !asked.insert((&claim.resource, claim.pool.to_string()))
                {
                    continue;
                }
                let capacity = services.infrastructure.capacity(&self.header.info, claim).await?;
                if !sizes.knows(&claim.resource) {
                    sizes.set(&claim.resource, capacity);
                }
            }
        }
        match self.plan.check_fit(&sizes, |index| self.is_open(index)) {
            Ok(()) => Ok(sizes),
            Err((_, why)) => Err(StepError::new(why)
                .hint("nothing was started; choose the jobs that fit with --job")),
        }
    }
}

async fn poll_cancel(run_dir: PathBuf, stop: Stop) {
    while !stop.forced.is_cancelled() {
        if let Some(force) = requested_cancel(&run_dir) {
            stop.requested.cancel();
            if force {
                stop.forced.cancel();
            }
        }
        tokio::time::sleep(CANCEL_POLL).await;
    }
}
