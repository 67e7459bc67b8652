//! Converts the `llm_d` project of Forge.
//!
//! Deployment profiles and benchmarks become presets. So does each of Forge's presets, and one that
//! chooses a benchmark also becomes a pipeline, whose axes are the lists that it gives.

mod deployment;
mod settings;
mod workload;

use super::{
    entry::Entry,
    source::{Named, Source, names, pairs},
};
use crate::{Imported, REFUSED_KEY, Rank};
use benchloom_api::Object;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap, HashSet};

const BASE: &str = "forge";
const MODEL: &str = "runtime.model_name";
const DEPLOYMENT: &str = "runtime.deployment_profile";
const WORKLOAD: &str = "runtime.benchmark_key";

pub(super) fn convert(source: &Source, taken: HashSet<String>, out: Imported) -> Imported {
    let mut project = Project { source, out, taken, names: HashMap::new(), reset: BTreeSet::new() };
    project.taken.insert(BASE.into());
    // Results carry a workload's name and commands a preset's, so those come first.
    let workloads =
        Vec::from_iter(pairs(source.base("workloads.benchmarks")).map(|it| it.0.clone()));
    let deployments = deployment::all_names(source);
    project.name_all(Thing::Workload, &workloads);
    project
        .name_all(Thing::Preset, &Vec::from_iter(source.presets.iter().map(|it| it.name.clone())));
    project.name_all(Thing::Deployment, &deployments);

    project.catalogue(Thing::Deployment, &deployments, deployment::convert);
    project.catalogue(Thing::Workload, &workloads, workload::convert);
    project.base();
    source.presets.iter().for_each(|preset| project.preset(preset));
    let mut out = project.out;
    out.next_steps = [
        "Set `site.image` in presets.d/base.yaml to where you pushed the engine's image.",
        "Set `serve.image` there to measure OpenShift AI's own vLLM, and `site.context` in each cluster's preset.",
        "Nothing is published until you set mlflow.enabled to true.",
        "Then, in that folder: engine list, and engine plan PIPELINE CLUSTER",
    ]
    .map(str::to_owned)
    .into();
    out
}

/// Forge has separate names for these, and all become presets.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Thing {
    Workload,
    Preset,
    Deployment,
}

impl Thing {
    fn word(self) -> &'static str {
        match self {
            Self::Workload => "workload",
            Self::Preset => "preset",
            Self::Deployment => "deployment",
        }
    }
}

struct Project<'a> {
    source: &'a Source,
    out: Imported,
    /// A bundled preset or pipeline must not be shadowed.
    taken: HashSet<String>,
    names: HashMap<(Thing, String), String>,
    /// The keys that choosing a deployment or a workload sets afresh.
    reset: BTreeSet<String>,
}

impl Project<'_> {
    fn name_all(&mut self, thing: Thing, names: &[String]) {
        for name in names {
            let mut own = name.replace(['/', '\\'], "-");
            while !self.taken.insert(own.clone()) {
                own = format!("{own}-{}", thing.word());
            }
            self.names.insert((thing, name.clone()), own);
        }
    }

    fn name(&self, thing: Thing, name: &str) -> Option<String> {
        self.names.get(&(thing, name.to_owned())).cloned()
    }

    /// Each entry extends a blank one, since in Forge a later choice replaces an earlier one.
    fn catalogue(
        &mut self,
        thing: Thing,
        names: &[String],
        convert: fn(&Source, &str, &mut Entry),
    ) {
        let (section, blank) = (format!("{}s", thing.word()), format!("blank-{}", thing.word()));
        let mut presets = Object::new();
        let mut all_keys = BTreeSet::new();
        for name in names {
            let mut entry =
                Entry::new(self.source.file_of(&section), format!("{name}: "), &mut self.out);
            entry.put("extends", [blank.as_str()]);
            convert(self.source, name, &mut entry);
            let keys = entry.keys;
            all_keys.extend(keys.keys().filter(|key| key.contains('.')).cloned());
            presets.extend(self.name(thing, name).map(|name| (name, keys.into())));
        }
        let description =
            format!("Keeps the settings of an earlier {} out of a later one.", thing.word());
        let mut file = json!({ "__multiple": true, blank: { "__description": description, "__unset": all_keys } });
        presets.into_iter().for_each(|(name, keys)| file[name] = keys);
        self.out.add(format!("presets.d/{section}.yaml"), &file);
        self.reset.extend(all_keys);
    }

    fn base(&mut self) {
        let source = self.source;
        let mut keys = json!({
            "__description": "Forge's base configuration.",
            "extends": ["openshift", "rhoai", "vllm"],
            // These would add flags that Forge does not pass.
            "__unset": ["serve.engine.args", "serve.engine.settings.gpu_memory_fraction.default"],
            "site.image": "localhost/benchloom",
            "workload.tool": "guidellm",
            "mlflow.enabled": false,
        });
        for (section, value) in pairs(&source.config) {
            let mut entry = Entry::new(source.file_of(section), String::new(), &mut self.out);
            settings::base(source, section, value, &mut entry);
            entry.keys.into_iter().for_each(|(key, value)| keys[key] = value);
        }
        if let [model] = names(source.base(MODEL)).as_slice() {
            keys["serve.fallback_model.id"] = model.trim_start_matches("hf://").into();
        }
        self.out.has_runnable = keys.get(REFUSED_KEY).is_none();
        self.out.add("presets.d/base.yaml", &json!({ "__multiple": true, BASE: keys }));
        let description = "The bundled benchmark, with the settings of the imported project.";
        let presets = [BASE.to_owned()].into_iter().chain(self.default_deployment());
        let presets = Vec::from_iter(presets);
        let pipeline =
            json!({ "description": description, "extends": "benchmark", "presets": presets });
        self.out.add("pipelines/benchmark.yaml", &pipeline);
    }

    fn default_deployment(&self) -> Option<String> {
        self.name(Thing::Deployment, self.source.base(DEPLOYMENT).as_str()?)
    }

    fn preset(&mut self, preset: &Named) {
        let Some(name) = self.name(Thing::Preset, &preset.name) else { return };
        let mut extends = Vec::new();
        let mut unknown = Vec::new();
        let chosen = [
            (Thing::Preset, "extends"),
            (Thing::Deployment, DEPLOYMENT),
            (Thing::Workload, WORKLOAD),
        ];
        for (thing, key) in chosen {
            let given = preset.keys.get(key).map(names).unwrap_or_default();
            for one in &given {
                match self.name(thing, one) {
                    Some(own) if thing == Thing::Preset || given.len() == 1 => extends.push(own),
                    Some(_) => {}
                    None => unknown.push((key, format!("there is no {} `{one}`", thing.word()))),
                }
            }
        }
        let mut entry = Entry::new(&preset.file, format!("{}: ", preset.name), &mut self.out);
        if !extends.is_empty() {
            entry.put("extends", extends);
        }
        unknown.into_iter().for_each(|(key, why)| entry.refuse(key, why));
        let has_pipeline =
            self.source.chosen(&preset.name, WORKLOAD).is_some_and(|it| !it.is_null());
        let extends_it = |other: &Named| {
            other.keys.get("extends").is_some_and(|it| names(it).contains(&preset.name))
        };
        // Only a pipeline can hold a list: its own, or that of a preset that extends it.
        let loses_lists = !has_pipeline && !self.source.presets.iter().any(extends_it);
        for key in [MODEL, DEPLOYMENT].into_iter().filter(|_| loses_lists) {
            if preset.keys.get(key).is_some_and(|given| names(given).len() > 1) {
                entry.refuse(key, "a preset holds one value: give the list to `-m` instead");
            }
        }
        if name != preset.name {
            entry.omit(Rank::Harmless, "", format!("its name is taken, so it is now `{name}`"));
        }
        if preset.name.starts_with("cluster_") {
            entry.put("site.needs_context", true);
        }
        for (key, value) in preset.keys.iter().filter(|(key, _)| *key != "extends") {
            settings::assign(self.source, key, value, &mut entry);
        }
        // Its queue's name may come after the switch.
        if self.source.chosen(&preset.name, "runtime.kueue.enabled") == Some(&json!(false)) {
            entry.put("site.queue", Value::Null);
        }
        if let Some(key) = entry.keys.keys().find(|key| self.reset.contains(*key)).cloned() {
            entry.refuse(&key, "a deployment or a workload sets it too, and would undo it");
        }
        let keys = entry.keys;
        let file =
            self.out.files.entry(preset.file.clone()).or_insert(json!({ "__multiple": true }));
        file[&name] = keys.into();
        if has_pipeline {
            self.pipeline(preset, &name);
        }
    }

    /// Forge deploys afresh for each model, deployment and benchmark, so all three are axes of jobs.
    fn pipeline(&mut self, preset: &Named, name: &str) {
        let chosen =
            |key| names(self.source.chosen(&preset.name, key).unwrap_or(self.source.base(key)));
        let mut jobs = Object::new();
        if let models @ [_, _, ..] = chosen(MODEL).as_slice() {
            jobs.insert(
                "model.id".into(),
                models.iter().map(|id| id.trim_start_matches("hf://")).collect(),
            );
        }
        for (thing, key) in [(Thing::Deployment, DEPLOYMENT), (Thing::Workload, WORKLOAD)] {
            let presets =
                Vec::from_iter(chosen(key).iter().filter_map(|one| self.name(thing, one)));
            if presets.len() > 1 {
                jobs.insert(thing.word().into(), json!({ "presets": presets }));
            }
        }
        let mut pipeline = json!({
            "description": format!("Forge's preset {}.", preset.name),
            "extends": "benchmark",
            "presets": [name],
        });
        if !jobs.is_empty() {
            pipeline["matrix"] = json!({ "jobs": jobs });
        }
        self.out.add(format!("pipelines/{name}.yaml"), &pipeline);
    }
}
