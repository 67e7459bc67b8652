//! Runs the trials that a step asks for, in this process and in the folder of the step's run.

use super::{
    ledger::{Entry, Ledger},
    planning::{PlannedTrial, plan_trial},
    relay::Relay,
};
use async_trait::async_trait;
use benchloom_api::{
    Capacity, Context, OrFail, Role, RunRecord, RunState, Scope, StepError, StepRecord, StepState,
    Stop, Study, Trial, TrialEstimate, TrialRequest, Trials, UNNAMED, Via,
};
use benchloom_core::{Event, NewRun, Plan, Run, Services};
use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    runtime::Handle,
    sync::{Mutex, OwnedMutexGuard},
    task::{JoinSet, spawn_blocking},
};

const POLL: Duration = Duration::from_millis(50);
/// A server that is up for longer than this, while nothing runs, is not being released.
const LONGEST_RELEASE: Duration = Duration::from_secs(330);

pub(crate) struct TrialRunner {
    /// Those of the run that asks, without trials: a trial has none of its own.
    services: Services,
    turn: Arc<Mutex<()>>,
}

impl TrialRunner {
    pub(crate) fn new(services: Services) -> Self {
        Self { services, turn: Arc::default() }
    }
}

#[async_trait]
impl Trials for TrialRunner {
    async fn open(&self, cx: &Context) -> Result<Box<dyn Study>, StepError> {
        let turn = self.turn.clone().lock_owned().await;
        let ledger = Ledger::read(&cx.run().dir)?;
        Ok(Box::new(OpenStudy {
            services: self.services.clone(),
            cx: cx.clone(),
            ended: ledger.ended_trials()?,
            ledger,
            planned: None,
            running: JoinSet::new(),
            capacities: HashMap::new(),
            _turn: turn,
        }))
    }

    fn of_run(&self, dir: &Path) -> Result<Vec<Trial>, StepError> {
        Ledger::read(dir)?.ended_trials()
    }
}

struct OpenStudy {
    services: Services,
    cx: Context,
    ledger: Ledger,
    ended: Vec<Trial>,
    /// The last one that was estimated, which most likely is the next to be measured.
    planned: Option<PlannedTrial>,
    running: JoinSet<(Entry, Result<RunRecord, StepError>)>,
    /// By a claim's pool.
    capacities: HashMap<String, Capacity>,
    _turn: OwnedMutexGuard<()>,
}

#[async_trait]
impl Study for OpenStudy {
    fn trials(&self) -> &[Trial] {
        &self.ended
    }

    fn unfinished(&self) -> Vec<Trial> {
        self.ledger.unfinished_trials(&self.ended)
    }

    fn say(&self, text: &str) {
        self.cx.log().line(text);
        self.services.reporter.report(Event::Note(text.to_owned()));
    }

    async fn estimate(&mut self, request: &TrialRequest) -> Result<TrialEstimate, StepError> {
        let mut planned = self.plan(request).await?;
        if request.subject.is_some() {
            planned.estimate.share_of_site = self.share_of_site(&planned).await?;
        }
        Ok(self.planned.insert(planned).estimate.clone())
    }

    async fn start(&mut self, request: &TrialRequest) -> Result<(), StepError> {
        let PlannedTrial { plan, project, .. } = self.plan(request).await?;
        let alone = self.cx.halted().run_until_cancelled(wait_until_alone(&self.cx)).await;
        alone.ok_or_else(stopped)??;
        let entry = self.ledger.enter(&self.cx.run().id, project, request)?;
        let job = request.job.as_ref().filter(|job| *job != UNNAMED);
        let job = job.map(|job| format!(" of {job}")).unwrap_or_default();
        self.say(&format!("Trial {}{job}: {}", entry.number, request.label));
        let run = self.open_run(&entry, plan)?;
        let driving = self.drive(run, entry.number);
        self.running.spawn(async move { (entry, driving.await) });
        Ok(())
    }

    async fn wait(&mut self) -> Result<(), StepError> {
        let Some(joined) = self.running.join_next().await else { return Ok(()) };
        let (entry, driven) = joined.or_fail("the trial crashed")?;
        let record = driven?;
        match (record.state, record.error) {
            (RunState::Cancelled, _) => return Err(stopped()),
            (_, Some(error)) => return Err(StepError::new(error)),
            _ => {}
        }
        self.ended.push(self.ledger.ended_trial(&entry)?);
        self.ended.sort_by_key(|trial| trial.number);
        Ok(())
    }
}

impl OpenStudy {
    async fn plan(&mut self, request: &TrialRequest) -> Result<PlannedTrial, StepError> {
        if let Some(planned) = self.planned.take().filter(|planned| planned.request == *request) {
            return Ok(planned);
        }
        let owner = self.cx.run().clone();
        let request = request.clone();
        let planning = spawn_blocking(move || plan_trial(&owner, request).map_err(StepError::from));
        planning.await.or_fail("cannot plan the trial")?
    }

    /// It fails for a trial that could never fit.
    async fn share_of_site(&mut self, planned: &PlannedTrial) -> Result<Option<f64>, StepError> {
        let work = planned.plan.work();
        let claims = work.iter().flat_map(|step| &step.requirements.claims);
        let gpus = planned.estimate.gpus;
        let mut share = None;
        for claim in claims.filter(|claim| !claim.pool.is_null()) {
            let pool = claim.pool.to_string();
            let capacity = match self.capacities.get(&pool) {
                Some(capacity) => *capacity,
                None => self.services.infrastructure.capacity(self.cx.run(), claim).await?,
            };
            self.capacities.insert(pool, capacity);
            let of_pool = match capacity {
                Capacity::Units(units) if claim.amount > units => {
                    let message = format!("it needs {} GPUs, of {units} at its site", claim.amount);
                    return Err(StepError::new(message));
                }
                Capacity::Units(units) if gpus > 0 => f64::from(gpus) / f64::from(units),
                // Servers on a processor would slow each other down.
                _ => 1.0,
            };
            share = Some(of_pool.min(1.0).max(share.unwrap_or_default()));
        }
        // Without a claim, two benchmarks may well load one server.
        Ok(share.or(work.iter().any(|step| step.role == Role::Benchmark).then_some(1.0)))
    }

    fn open_run(&self, entry: &Entry, plan: Plan) -> Result<Run, StepError> {
        let dir = self.ledger.run_dir(entry);
        let project_dir = self.ledger.project_dir(&entry.project);
        if dir.join(RunRecord::HEADER_FILE).exists() {
            return Run::open(&dir, &project_dir);
        }
        let new = NewRun {
            id: entry.id.clone(),
            runs_dir: self.ledger.dir().to_owned(),
            project_dir,
            parent: Some(self.cx.run().id.clone()),
            via: Via::Study,
            ..NewRun::default()
        };
        Run::create(plan, new)
    }

    /// The trial outlives a step that is dropped, so that it releases what it has up.
    fn drive(
        &self,
        run: Run,
        number: usize,
    ) -> impl Future<Output = Result<RunRecord, StepError>> + use<> {
        let stop = Stop {
            requested: self.cx.stop().requested.child_token(),
            forced: self.cx.stop().forced.clone(),
        };
        let services = Services {
            reporter: Arc::new(Relay::new(self.cx.clone(), format!("trial {number}"))),
            interrupt: stop.clone(),
            ..self.services.clone()
        };
        // Driving waits for the disk, so it has a thread of its own.
        let runtime = Handle::current();
        let driver = spawn_blocking(move || runtime.block_on(run.drive(&services, None)));
        let mut driving = self.cx.spawn_cleanup(driver);
        let halted = self.cx.halted().clone();
        // A study that ends in an error must not leave its other trials running.
        let stop_on_drop = stop.requested.drop_guard();
        async move {
            let driven = tokio::select! {
                driven = &mut driving => driven,
                () = halted.cancelled() => {
                    drop(stop_on_drop);
                    driving.await
                }
            };
            driven.flatten().or_fail("the trial crashed")?
        }
    }
}

fn stopped() -> StepError {
    StepError::new("the run was stopped")
}

/// Waits until the run's other steps have left the GPUs, and can no longer disturb a measurement.
async fn wait_until_alone(cx: &Context) -> Result<(), StepError> {
    let mut last_busy = Instant::now();
    loop {
        let steps = cx.all_steps();
        let keeps_gpus = |step: &&Arc<StepRecord>| step.scope == Scope::Run && step.gpus > 0;
        if let Some(step) = steps.iter().find(keeps_gpus) {
            return Err(StepError::new(format!(
                "the GPUs of {} are reserved until the run ends",
                step.id
            )));
        }
        let is_working =
            |step: &&Arc<StepRecord>| step.state == StepState::Running && !step.role.is_consumer();
        let is_up = |step: &&Arc<StepRecord>| {
            step.state == StepState::Held && (step.role == Role::Server || step.gpus > 0)
        };
        if let Some(step) = steps.iter().find(is_working) {
            last_busy = Instant::now();
            cx.progress(format!("waits for {} to end", step.id), None);
        } else if let Some(step) = steps.iter().find(is_up) {
            if last_busy.elapsed() > LONGEST_RELEASE {
                return Err(StepError::new(format!("{} stays up for a later step", step.id)));
            }
            cx.progress(format!("waits for {} to be released", step.id), None);
        } else {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
