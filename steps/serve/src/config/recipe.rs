//! What `platform.bootstrap` installs, as presets describe it.

use benchloom_api::{HumanDuration, Object, Secret};
use benchloom_site::{SiteKind, digest};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// One thing to install. Its parts run in the order of these fields, and its text may hold `{namespace}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Recipe {
    /// Recipes that come first, if they are in use. Otherwise recipes run as they are written.
    pub after: Vec<String>,
    /// Run it only on this kind of site.
    pub only_on: Option<SiteKind>,
    /// It serves every platform: it is no part of the setup key, and stays when the platform changes.
    pub lasting: bool,
    /// An object (`apiVersion`, `kind`, `metadata`) whose presence shows that somebody else has
    /// installed this, so that the recipe is skipped.
    pub unless: Option<Object>,
    /// An operator to subscribe to through OLM.
    pub operator: Option<Operator>,
    /// The address of a YAML file of objects to create.
    pub url: Option<String>,
    /// A Helm chart to install.
    pub chart: Option<Chart>,
    /// Objects to create. One that exists already is left as it is.
    pub objects: Vec<Object>,
    /// Secrets to create in the site's namespace, by name.
    pub secrets: IndexMap<String, SecretRecipe>,
    /// Settings to switch on inside a ConfigMap that others share.
    pub settings: Option<SharedSettings>,
    /// What must become true before the recipe counts as installed.
    pub wait: Vec<Wait>,
    /// How long all of it may take. By default 30m.
    pub timeout: Option<HumanDuration>,
}

impl Recipe {
    /// Stands for what it installs, not for how it is waited for.
    pub(crate) fn digest(&self) -> String {
        let Self { operator, url, chart, objects, secrets, settings, .. } = self;
        digest(&json!([operator, url, chart, objects, secrets, settings]))
    }
}

/// An operator of an OLM catalogue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Operator {
    /// Its package, such as `rhods-operator`.
    pub package: String,
    /// The namespace that it runs in.
    pub namespace: String,
    /// Its catalogue in `openshift-marketplace`, such as `redhat-operators`.
    pub source: String,
    /// By default the package's.
    pub channel: Option<String>,
    /// The exact version, as its ClusterServiceVersion's name ends, such as `3.4.0` or `v25.3.0`.
    /// By default the channel's newest. It is never upgraded.
    pub version: Option<String>,
    /// It watches only its own namespace.
    #[serde(default)]
    pub own_namespace: bool,
}

/// A Helm release.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chart {
    /// The release's name.
    pub release: String,
    /// An `oci://` address, a name in `repository`, or a folder of the project.
    pub name: String,
    /// The address of a chart repository.
    pub repository: Option<String>,
    /// The chart's version.
    pub version: String,
    /// The release's namespace.
    pub namespace: String,
    /// The chart's values.
    #[serde(default)]
    pub values: Object,
}

/// A Secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretRecipe {
    /// By default `Opaque`.
    pub r#type: Option<String>,
    /// Where each key's value comes from.
    pub data: IndexMap<String, Secret>,
}

/// Top-level settings of a YAML document that is one key of a ConfigMap.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SharedSettings {
    /// The ConfigMap's name.
    pub config_map: String,
    /// Its namespace.
    pub namespace: String,
    /// The key that holds the document.
    pub key: String,
    /// The settings. Teardown puts back what they were.
    pub set: Object,
}

impl SharedSettings {
    /// Says which document they are in.
    pub(crate) fn document(&self) -> [&str; 3] {
        [&self.config_map, &self.namespace, &self.key]
    }
}

/// A state of an object. With no `condition` or `fields`, it only has to exist.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "WaitCondition")]
pub(crate) struct Wait {
    /// The object: `apiVersion`, `kind` and `metadata`.
    pub object: Object,
    /// A condition that must be true, such as `Available`.
    pub condition: Option<String>,
    /// Fields and the text that they must hold, such as `{ status.state: ready }`.
    #[serde(default)]
    pub fields: IndexMap<String, String>,
}
