//! Installs the recipes that a cluster lacks, and takes recipes out again.

use super::{
    chart, objects,
    recipe::{RecipeInstaller, was_made_by},
    record::{Installed, Item, Record},
    settings,
    wanted::WantedRecipes,
};
use crate::{
    PLATFORM_LABEL,
    config::{Platform, Recipe, SharedSettings},
};
use benchloom_api::{Context, HumanDuration, StepError};
use benchloom_cluster::{Cluster, Lock, Owner, describe};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

/// Longer than any one deployment of a campaign.
const LONGEST_USE: HumanDuration = HumanDuration::from_secs(24 * 3600);
const USUAL_TIMEOUT: HumanDuration = HumanDuration::from_secs(30 * 60);

/// What was done to the cluster, and what was seen.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "ClusterChanges")]
pub(crate) struct Changes {
    /// The recipes that ran.
    pub installed: Vec<String>,
    /// The recipes that were taken out.
    pub removed: Vec<String>,
    /// How the cluster differed from its record.
    pub drift: Vec<String>,
    /// What was to be taken out and stays, with the reason. A later teardown tries again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    /// The part of `drift` that installing again does not undo.
    #[serde(skip)]
    pub unrepaired: Vec<String>,
}

/// What came of taking one item out.
pub(super) enum Removal {
    /// It has gone, or is not the recipe's to remove.
    Done,
    /// Says what stays, and why.
    Kept(String),
}

/// How the cluster differs from a recipe's record.
#[derive(Default)]
struct Drift {
    changed: Vec<String>,
    missing: Vec<String>,
}

pub(super) struct PlatformInstaller<'a> {
    pub cluster: &'a Cluster,
    pub cx: &'a Context,
    pub record: Record,
    changes: Changes,
}

/// Installs the wanted recipes, in place of those of another platform.
pub(super) async fn install(
    wanted: &WantedRecipes,
    platform: &Platform,
    cluster: &Cluster,
    cx: &Context,
) -> Result<Changes, StepError> {
    let lock = lock_installation(cluster, cx).await?;
    let outcome = async {
        let mut installer = PlatformInstaller::load(platform, cluster, cx).await?;
        installer.install(wanted, platform.fail_on_drift).await?;
        Ok(installer.changes)
    };
    let outcome = outcome.await;
    lock.unlock().await?;
    outcome
}

/// Removes the recorded recipes that `goes` picks.
pub(super) async fn remove(
    goes: impl Fn(&str, &Installed) -> bool,
    platform: &Platform,
    cluster: &Cluster,
    cx: &Context,
) -> Result<Changes, StepError> {
    let lock = lock_installation(cluster, cx).await?;
    let outcome = async {
        let mut installer = PlatformInstaller::load(platform, cluster, cx).await?;
        installer.remove_where(goes).await?;
        Ok(installer.changes)
    };
    let outcome = outcome.await;
    lock.unlock().await?;
    outcome
}

async fn lock_installation(cluster: &Cluster, cx: &Context) -> Result<Lock, StepError> {
    let owner = Owner::of(cx);
    let waiting = |why| cx.progress(format!("waiting to install: {why}"), None);
    cluster.lock("install", &owner.name("install"), &owner, &waiting).await
}

impl<'a> PlatformInstaller<'a> {
    async fn load(
        platform: &Platform,
        cluster: &'a Cluster,
        cx: &'a Context,
    ) -> Result<Self, StepError> {
        let record = Record::load(cluster, platform).await?;
        Ok(Self { cluster, cx, record, changes: Changes::default() })
    }

    async fn install(
        &mut self,
        wanted: &WantedRecipes,
        fail_on_drift: bool,
    ) -> Result<(), StepError> {
        // Only the holder of a setup key may take another platform out.
        if wanted.key.is_some() {
            let is_wanted = |name: &str, it: &Installed| {
                wanted.recipes.get(name).is_some_and(|recipe| recipe.digest() == it.digest)
            };
            self.remove_where(|name, it| !it.lasting && !it.leftover && !is_wanted(name, it))
                .await?;
        }
        for (name, recipe) in &wanted.recipes {
            if self.is_installed(name, recipe, fail_on_drift).await? {
                continue;
            }
            self.cx.progress(format!("installing {name}"), None);
            self.install_recipe(name, recipe, &wanted.namespace).await.map_err(|mut error| {
                error.message = format!("cannot install {name}: {}", error.message);
                error
            })?;
            self.changes.installed.push(name.clone());
        }
        Ok(())
    }

    /// Whether the record has this very recipe and nothing of it is missing. It reports any drift.
    async fn is_installed(
        &mut self,
        name: &str,
        recipe: &Recipe,
        fail_on_drift: bool,
    ) -> Result<bool, StepError> {
        let recorded = self.record.recipes.get(name);
        let Some(recorded) = recorded.filter(|it| it.complete && it.digest == recipe.digest())
        else {
            return Ok(false);
        };
        let Drift { changed, missing } = self.drift(recorded).await?;
        let all = [&changed[..], &missing].concat();
        for difference in &all {
            self.cx.log().line(&format!("drift in {name}: {difference}"));
            self.changes.drift.push(format!("{name}: {difference}"));
        }
        if fail_on_drift && !all.is_empty() {
            return Err(StepError::new(format!("{name} has drifted: {}", all.join("; ")))
                .hint("undo the change, or run the pipeline `teardown`"));
        }
        self.changes.unrepaired.extend(changed.iter().map(|it| format!("{name}: {it}")));
        Ok(missing.is_empty())
    }

    async fn drift(&self, recorded: &Installed) -> Result<Drift, StepError> {
        let mut drift = Drift::default();
        for item in &recorded.items {
            match item {
                Item::Found(object) | Item::Caused(object) | Item::Created { object, .. } => {
                    let Some(live) = self.cluster.get(object).await? else {
                        drift.missing.push(format!("{} is missing", describe(object)));
                        continue;
                    };
                    if let Item::Created { fields, state: Some(state), .. } = item
                        && *state != objects::state(&live, fields)
                    {
                        drift.changed.push(format!("{} was changed", describe(object)));
                    }
                }
                Item::Release { name, namespace } => {
                    if !chart::exists(self, name, namespace).await? {
                        drift.missing.push(format!("release {name} is missing"));
                    }
                }
                Item::Settings { settings, .. } => {
                    if !settings::are_set(self.cluster, settings).await? {
                        let name = &settings.config_map;
                        drift.missing.push(format!("a setting in ConfigMap {name} is missing"));
                    }
                }
            }
        }
        Ok(drift)
    }

    async fn install_recipe(
        &mut self,
        name: &str,
        recipe: &Recipe,
        namespace: &str,
    ) -> Result<(), StepError> {
        let recorded = self.record.recipes.entry(name.into()).or_default();
        let is_redefined = recorded.digest != recipe.digest();
        recorded.begin(recipe);
        // What an earlier try of ours has left must not pass for another's installation.
        let is_first_try = recorded.items.is_empty();
        self.restore_abandoned_settings(name, recipe).await?;
        let theirs = if is_first_try { self.installed_by_others(recipe).await? } else { None };

        let deadline = Instant::now() + recipe.timeout.unwrap_or(USUAL_TIMEOUT).0;
        let cx = self.cx;
        let mut installer = RecipeInstaller { platform: self, name, is_redefined, deadline };
        match theirs {
            Some(theirs) => {
                cx.log().line(&format!("{name}: skipped, since {} exists", describe(&theirs)));
                installer.accept(&theirs).await?;
            }
            None => installer.install(recipe, namespace).await?,
        }
        self.finish(name, recipe).await
    }

    /// The object that shows it, if somebody else has installed what the recipe would.
    async fn installed_by_others(&self, recipe: &Recipe) -> Result<Option<Value>, StepError> {
        let Some(sign) = recipe.unless.clone().map(Value::from) else { return Ok(None) };
        Ok(self.cluster.get(&sign).await?.map(|_| sign))
    }

    /// Undoes what an earlier version of the recipe set in a document that this one leaves alone.
    async fn restore_abandoned_settings(
        &mut self,
        name: &str,
        recipe: &Recipe,
    ) -> Result<(), StepError> {
        let is_abandoned = |old: &SharedSettings| {
            recipe.settings.as_ref().is_none_or(|new| new.document() != old.document())
        };
        let items = &mut self.record.recipes[name].items;
        for item in items.iter() {
            if let Item::Settings { settings, before } = item
                && is_abandoned(settings)
            {
                settings::restore(self.cluster, settings, before).await?;
            }
        }
        items.retain(|it| !matches!(it, Item::Settings { settings, .. } if is_abandoned(settings)));
        Ok(())
    }

    /// Records the state from which the recipe's objects may later drift.
    async fn finish(&mut self, name: &str, recipe: &Recipe) -> Result<(), StepError> {
        let recorded = &mut self.record.recipes[name];
        for item in &mut recorded.items {
            if let Item::Created { object, fields, state: state @ None } = item {
                *state = self.cluster.get(object).await?.map(|live| objects::state(&live, fields));
            }
        }
        recorded.digest = recipe.digest();
        recorded.complete = true;
        self.record.save().await
    }

    async fn remove_where(
        &mut self,
        goes: impl Fn(&str, &Installed) -> bool,
    ) -> Result<(), StepError> {
        for (name, installed) in self.record.recipes.clone().iter().rev() {
            if goes(name, installed) {
                self.remove_recipe(name, installed).await?;
            }
        }
        Ok(())
    }

    async fn remove_recipe(&mut self, name: &str, installed: &Installed) -> Result<(), StepError> {
        self.wait_for_servers(name, installed).await?;
        self.cx.progress(format!("removing {name}"), None);
        self.record.recipes[name].complete = false;
        self.record.save().await?;
        let mut kept = Vec::new();
        for item in installed.items.iter().rev() {
            if let Removal::Kept(what) = self.remove_item(name, item).await? {
                self.cx.log().line(&format!("{name}: kept {what}"));
                self.changes.kept.push(format!("{name}: {what}"));
                kept.insert(0, item.clone());
            }
        }
        if kept.is_empty() {
            self.record.recipes.shift_remove(name);
            self.changes.removed.push(name.to_owned());
        } else {
            let recorded = &mut self.record.recipes[name];
            recorded.items = kept;
            recorded.leftover = true;
        }
        self.record.save().await
    }

    /// Jobs that install nothing hold no setup key, and may still rely on what is there.
    async fn wait_for_servers(&self, recipe: &str, installed: &Installed) -> Result<(), StepError> {
        let users = if installed.lasting {
            PLATFORM_LABEL.into()
        } else {
            format!("{PLATFORM_LABEL},{PLATFORM_LABEL}!=plain")
        };
        let mut user = String::new();
        let mut since = Instant::now();
        while let Some(pod) = self.cluster.pod_of_another_run(&users, &Owner::of(self.cx)).await? {
            if pod != user {
                user = pod;
                since = Instant::now();
            } else if since.elapsed() > LONGEST_USE.0 {
                let message =
                    format!("the server {user} has kept {recipe} in use for {LONGEST_USE}");
                return Err(StepError::new(message).hint("`engine doctor` says whose it is"));
            }
            self.cx.progress(
                format!("waiting to remove {recipe}: the server {user} may use it"),
                None,
            );
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        Ok(())
    }

    async fn remove_item(&self, recipe: &str, item: &Item) -> Result<Removal, StepError> {
        let object = match item {
            Item::Found(_) => return Ok(Removal::Done),
            Item::Release { name, namespace } => {
                return chart::uninstall(self, name, namespace).await;
            }
            Item::Settings { settings, before } => {
                settings::restore(self.cluster, settings, before).await?;
                return Ok(Removal::Done);
            }
            Item::Caused(object) | Item::Created { object, .. } => object,
        };
        let Some(live) = self.cluster.get(object).await? else { return Ok(Removal::Done) };
        let name = describe(object);
        if matches!(item, Item::Created { .. }) && !was_made_by(&live, recipe) {
            self.cx
                .log()
                .line(&format!("{recipe}: kept {name}, since somebody else has made it anew"));
            return Ok(Removal::Done);
        }
        if let Some(content) = objects::foreign_content(self.cluster, &live).await? {
            return Ok(Removal::Kept(format!("{name}, since it holds {content}")));
        }
        self.cx.log().line(&format!("{recipe}: deleting {name}"));
        objects::delete(self.cluster, object).await?;
        Ok(Removal::Done)
    }
}
