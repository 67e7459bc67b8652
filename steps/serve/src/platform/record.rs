//! The cluster's record of what recipes have installed. An item is written before it is created.

use super::objects;
use crate::{
    config::{Platform, Recipe, SharedSettings},
    typed,
};
use benchloom_api::{Object, OrFail, StepError};
use benchloom_cluster::Cluster;
use indexmap::IndexMap;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAME: &str = "benchloom-platform";
const KEY: &str = "record.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Installed {
    pub digest: String,
    pub lasting: bool,
    pub complete: bool,
    /// It was removed, but for these items, which held somebody's work. A later teardown tries again.
    #[serde(default)]
    pub leftover: bool,
    /// In the order of creation.
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    /// It was there already. It is never changed or removed.
    Found(Value),
    /// Created with the recipe's label. `state` is the digest of `fields` once the recipe had finished.
    Created {
        object: Value,
        fields: Vec<String>,
        state: Option<String>,
    },
    /// Created by a controller on the recipe's behalf.
    Caused(Value),
    Release {
        name: String,
        namespace: String,
    },
    Settings {
        settings: SharedSettings,
        before: Object,
    },
}

impl Item {
    fn identity(&self) -> Value {
        match self {
            Self::Found(object) | Self::Caused(object) | Self::Created { object, .. } => {
                object.clone()
            }
            Self::Release { name, namespace } => json!([name, namespace]),
            Self::Settings { settings, .. } => json!(settings.document()),
        }
    }
}

impl Installed {
    /// Marks it as being installed. What was only found is looked for again.
    pub(super) fn begin(&mut self, recipe: &Recipe) {
        self.items.retain(|item| !matches!(item, Item::Found(_)));
        self.lasting = recipe.lasting;
        self.complete = false;
        self.leftover = false;
    }

    pub(super) fn find(&self, like: &Item) -> Option<&Item> {
        self.items.iter().find(|item| item.identity() == like.identity())
    }

    pub(super) fn put(&mut self, new: Item) {
        match self.items.iter_mut().find(|item| item.identity() == new.identity()) {
            Some(old) => *old = new,
            None => self.items.push(new),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    recipes: IndexMap<String, Installed>,
}

/// Only the holder of the installation lock may load and save it.
pub(super) struct Record {
    pub recipes: IndexMap<String, Installed>,
    cluster: Cluster,
    namespace: String,
}

impl Record {
    /// A record that cannot be read is an error, never an empty one.
    pub(super) async fn load(cluster: &Cluster, platform: &Platform) -> Result<Self, StepError> {
        let namespace =
            platform.state_namespace.clone().unwrap_or_else(|| "benchloom-system".into());
        let mut record = Self { recipes: IndexMap::new(), cluster: cluster.clone(), namespace };
        let live = cluster.get(&record.object()).await.map_err(|error| {
            error.hint(
                "if an administrator has installed the platform, add the preset `preinstalled`",
            )
        })?;
        let Some(live) = live else { return Ok(record) };
        let what = format!("cannot read the ConfigMap {}/{NAME}", record.namespace);
        let stored: Value =
            serde_json::from_str(live["data"][KEY].as_str().unwrap_or_default()).or_fail(&what)?;
        if stored["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(StepError::new(format!("{what}: a newer Benchloom wrote it"))
                .hint("upgrade Benchloom"));
        }
        record.recipes = Stored::deserialize(stored).or_fail(&what)?.recipes;
        Ok(record)
    }

    pub(super) async fn save(&self) -> Result<(), StepError> {
        let mut object = self.object();
        if self.recipes.is_empty() {
            return objects::delete(&self.cluster, &object).await;
        }
        let namespace = objects::namespace(&self.namespace);
        if self.cluster.get(&namespace).await?.is_none() {
            self.cluster.apply_lasting(&namespace).await?;
        }
        let stored = json!(Stored { version: VERSION, recipes: self.recipes.clone() });
        object["data"] = json!({ KEY: stored.to_string() });
        self.cluster.apply_lasting(&object).await.map(drop)
    }

    fn object(&self) -> Value {
        typed::reference::<ConfigMap>(Some(NAME), Some(&self.namespace))
    }
}

#[test]
fn a_stored_record_opens_with_and_without_leftovers() {
    let stored = Stored::deserialize(json!({ "version": 1, "recipes": {
        "first": { "digest": "a", "lasting": true, "complete": true, "items": [
            { "found": { "kind": "Namespace" } },
            { "created": { "object": { "kind": "Gateway" }, "fields": ["spec"], "state": "b" } },
            { "caused": { "kind": "ClusterServiceVersion" } },
            { "release": { "name": "kserve", "namespace": "kserve" } },
            { "settings": {
                "settings": { "config_map": "c", "namespace": "n", "key": "k", "set": { "on": true } },
                "before": {},
            } },
        ] },
        "later": { "digest": "c", "lasting": true, "complete": false, "leftover": true, "items": [] },
    } }));
    let recipes = stored.unwrap().recipes;
    assert_eq!((recipes["first"].items.len(), recipes["first"].leftover), (5, false));
    assert!(recipes["later"].leftover);
}
