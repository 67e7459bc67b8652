//! Keeps a run with the context and namespace that were current when it first used a site, since
//! `kubectl config use-context` may change them at any time.

use super::{digest, ledger};
use benchloom_api::{OrFail, RunInfo, StepError, read_json, write_json};
use benchloom_site::SiteConfig;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    version: u32,
    pub(super) context: Option<String>,
    pub(super) namespace: String,
    #[serde(default)]
    server: Option<String>,
}

fn path(site: &SiteConfig, run: &RunInfo) -> PathBuf {
    let names = json!([site.context, site.kubeconfig, site.kubeconfig_secret]);
    run.dir.join(ledger::FOLDER).join("pins").join(format!("{}.json", digest(&names)))
}

impl Pin {
    pub(super) fn read(site: &SiteConfig, run: &RunInfo) -> Result<Option<Self>, StepError> {
        let path = path(site, run);
        path.exists()
            .then(|| read_json(&path))
            .transpose()
            .or_fail(format_args!("cannot read {}", path.display()))
    }

    pub(super) fn new(context: Option<String>, namespace: &str, server: &str) -> Self {
        Self { version: 1, context, namespace: namespace.into(), server: Some(server.into()) }
    }

    pub(super) fn write(&self, site: &SiteConfig, run: &RunInfo) -> Result<(), StepError> {
        let path = path(site, run);
        write_json(&path, self).or_fail(format_args!("cannot write {}", path.display()))
    }

    /// Two kubeconfigs may well have a context of one name.
    pub(super) fn require_server(&self, now: &str) -> Result<(), StepError> {
        self.server.as_deref().map_or(Ok(()), |then| require_same_server(then, now))
    }
}

pub(super) fn require_same_server(then: &str, now: &str) -> Result<(), StepError> {
    if then == now {
        return Ok(());
    }
    Err(StepError::new(format!("the run used {then}, but its context leads to {now}"))
        .hint("set KUBECONFIG as it was for the run, then run `engine resume` or `engine clean`"))
}

#[test]
fn a_stored_pin_opens_with_and_without_its_server() {
    let read = |text| serde_json::from_str::<Pin>(text).unwrap();
    let first = read(r#"{ "version": 1, "context": "hera", "namespace": "bench" }"#);
    assert!(first.namespace == "bench" && first.require_server("https://a").is_ok());
    let later =
        read(r#"{ "version": 1, "context": null, "namespace": "b", "server": "https://a" }"#);
    assert!(
        later.require_server("https://a").is_ok() && later.require_server("https://b").is_err()
    );
}
