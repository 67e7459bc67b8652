//! What one step does with one config. Instances that read the same values share a spec.

use super::{
    Request,
    blueprint::{Blueprint, reads_step},
    checks::SITE,
    conform::{Findings, conform},
    form::Form,
    schema::Schema,
    texts::Texts,
};
use crate::{
    Problem, Problems,
    files::{Digests, InputFiles},
    limits,
    project::Layer,
    suggest,
    template::{Template, Variable, is_true},
    tree::{Kind, Node},
};
use benchloom_api::{
    Claim, InputError, Object, PlanContext, Registry, Rehearsal, Requirements, Role, STEP_FACTS,
    StepType,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use std::{collections::BTreeMap, path::Path, sync::Arc};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    pub(crate) uses: String,
    pub(crate) role: Role,
    /// Why it will not run, where the plan already knows.
    pub(crate) skip: Option<String>,
    /// An `if` that reads other steps.
    pub(super) condition: Option<Binding>,
    /// Compact, since a large matrix has many. It has a stand-in at the place of each binding.
    pub(super) input: Box<RawValue>,
    pub(super) bindings: Vec<Binding>,
    pub(crate) site: usize,
    /// The `site` in its own input, where that is known and is not the config's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) own_site: Option<Value>,
    /// The step's own `claims`, which `requirements` also holds.
    pub(super) own_claims: Vec<Claim>,
    pub(crate) requirements: Requirements,
    pub(crate) lasting_outputs: Vec<String>,
    pub(super) files: Vec<Arc<Digests>>,
    /// Of the software in its requirements, if the plan is to be run.
    #[serde(skip_serializing_if = "Digests::is_empty")]
    pub(super) software: Digests,
}

/// A template that reads other steps, with the config values that it also reads.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Binding {
    pub(super) path: Vec<String>,
    pub(super) template: String,
    pub(super) values: Object,
}

/// A step that the one being specified needs.
pub(super) struct Upstream<'a> {
    pub(super) key: &'a str,
    /// Unknown if it has an error, or differs among the instances that are gathered.
    pub(super) step_type: Option<&'a StepType>,
    pub(super) gathered: bool,
}

/// All that a spec is made from.
pub(super) struct Materials<'a> {
    pub(super) registry: &'a Registry,
    pub(super) project_dir: &'a Path,
    pub(super) limits: &'a BTreeMap<String, u32>,
    pub(super) request: &'a Request,
    pub(super) all_presets: &'a [(String, Arc<Layer>)],
    pub(super) blueprint: &'a Blueprint,
    /// The names that templates can read.
    pub(super) scope: &'a Node,
    pub(super) site: (usize, &'a Value),
    pub(super) step_id: &'a str,
    pub(super) axes: &'a [&'a str],
    pub(super) upstream: &'a [Upstream<'a>],
}

/// What making specs reads from the disk and finds out, for the whole plan.
pub(super) struct Gathered {
    pub(super) files: InputFiles,
    pub(super) texts: Texts,
}

/// The place at `path`, if it exists.
pub(super) fn place_mut<'a>(value: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        value => value.get_mut(key),
    })
}

/// Adds the step's own claims to its type's. Of two on one resource, the larger stands.
pub(super) fn add_claims(requirements: &mut Requirements, own: &[Claim]) {
    for claim in own {
        match requirements.claims.iter_mut().find(|other| other.resource == claim.resource) {
            Some(other) => other.amount = other.amount.max(claim.amount),
            None => requirements.claims.push(claim.clone()),
        }
    }
}

impl Spec {
    pub(super) fn deferred_paths(&self) -> Vec<String> {
        self.bindings.iter().map(|binding| binding.path.join(".")).collect()
    }

    /// Whether neither the plan nor an `if` that reads other steps can skip it.
    pub(crate) fn is_unconditional(&self) -> bool {
        self.skip.is_none() && self.condition.is_none()
    }

    pub(crate) fn input(&self) -> Value {
        serde_json::from_str(self.input.get()).unwrap_or_default()
    }
}

impl<'a> Materials<'a> {
    pub(super) fn specify(&self, gathered: &mut Gathered) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        let (uses, _) = self.fill(&self.blueprint.uses, &mut problems);
        problems.clone().or(())?;
        let name = uses.text()?;
        let names = self.registry.iter().map(|step_type| step_type.name);
        let unknown = || {
            Problem::unknown(uses.origin(), "step type", &name, names)
                .or_hint("`engine list steps` shows them")
        };
        let step_type = self.registry.get(&name).ok_or_else(unknown)?;
        let mut spec =
            Spec { uses: name, role: step_type.role, site: self.site.0, ..Spec::default() };
        if self.request.trial && step_type.role.is_consumer() {
            spec.skip = Some("this is a trial".into());
            return Ok(spec);
        }
        if let Some(condition) = &self.blueprint.condition {
            let (value, mut deferred) = self.fill(condition, &mut problems);
            spec.condition = deferred.pop().map(|(binding, _)| binding);
            if spec.condition.is_none() && !is_true(&value) {
                spec.skip = Some(benchloom_api::StepRecord::SWITCHED_OFF.into());
            }
        }
        if spec.skip.is_none() {
            let definition = &self.blueprint.definition;
            if spec.role == Role::Notifier && definition.scope != benchloom_api::Scope::Run {
                let problem =
                    Problem::at(definition.origin.as_ref(), "a notification sums up a whole run");
                problems.add(problem.hint("give the step `scope: run`"));
            }
            spec.own_claims = self.claims(&mut problems);
            problems.keep(self.check_input(step_type, &mut spec, gathered));
        } else {
            for slip in self.slips(step_type) {
                problems.add(slip);
            }
        }
        let is_for_real =
            step_type.rehearsal == Rehearsal::Skip || spec.requirements.skipped_in_rehearsal;
        if self.request.rehearsal && is_for_real {
            spec.skip.get_or_insert_with(|| "this is a rehearsal".into());
            spec.requirements = Requirements::default();
        }
        problems.or(spec)
    }

    fn check_input(
        &self,
        step_type: &'a StepType,
        spec: &mut Spec,
        gathered: &mut Gathered,
    ) -> Result<(), Problems> {
        let mut findings = Findings::default();
        let (with, deferred) = self.fill(&self.blueprint.with, &mut findings.problems);
        findings.problems.clone().or(())?;
        if with.json_bytes() > limits::STEP_INPUT_BYTES {
            let message =
                format!("this step's input is larger than {} MiB", limits::STEP_INPUT_BYTES >> 20);
            let problem = Problem::at(self.blueprint.definition.origin.as_ref(), message);
            return Err(problem.hint("put large data in a file, and pass its path").into());
        }
        for template in self.blueprint.with.templates() {
            for value in template.spelled_out(self.scope) {
                gathered.texts.add(value);
            }
        }
        let with =
            conform(&with, Schema::new(&step_type.input_schema), &mut Vec::new(), &mut findings);
        gathered.texts.extend(findings.texts);
        let mut input = with.to_json();
        for (number, expected) in findings.expected {
            let (binding, template) = &deferred[number];
            let stand_in = findings.problems.keep(self.stand_in(template, expected));
            if let Some((place, stand_in)) = place_mut(&mut input, &binding.path).zip(stand_in) {
                *place = stand_in;
            }
        }
        findings.problems.or(())?;
        spec.bindings = deferred.into_iter().map(|(binding, _)| binding).collect();
        spec.input = serde_json::value::to_raw_value(&input).unwrap_or_default();

        let deferred = spec.deferred_paths();
        let context = PlanContext {
            project_dir: self.project_dir,
            site: self.site.1,
            runs_dir: self.request.runs_dir.as_deref(),
            rehearsal: self.request.rehearsal,
            will_run: self.request.will_run,
            runs_here: self.request.will_run
                && !self.request.rehearsal
                && !self.request.runs_elsewhere,
            step_id: self.step_id,
            axes: self.axes,
            deferred: &deferred,
        };
        let is_known =
            !spec.bindings.iter().any(|binding| binding.path.first().is_none_or(|key| key == SITE));
        spec.own_site = input.get(SITE).filter(|own| is_known && *own != self.site.1).cloned();
        spec.requirements = match step_type.plan(&input, &context) {
            // A stand-in was refused. The real value is checked when the step starts.
            Err(error)
                if spec.bindings.iter().any(|binding| error.path.starts_with(&binding.path)) =>
            {
                Requirements::default()
            }
            planned => planned.map_err(|error| {
                let mut problem = self.locate(error, &with);
                problem.is_malformed = step_type.is_malformed(&input);
                problem
            })?,
        };
        add_claims(&mut spec.requirements, &spec.own_claims);
        spec.lasting_outputs =
            step_type.lasting_outputs.iter().map(|name| (*name).to_owned()).collect();
        self.read_files(spec, &mut gathered.files)
    }

    fn read_files(&self, spec: &mut Spec, files: &mut InputFiles) -> Result<(), Problems> {
        let origin = self.blueprint.definition.origin.as_ref();
        for glob in &spec.requirements.input_files {
            let digests = files
                .digests(glob)
                .map_err(|why| Problem::at(origin, format!("the input `{glob}`: {why}")))?;
            spec.files.push(digests);
        }
        if self.request.will_run && !self.request.runs_elsewhere {
            spec.software = files
                .software(&spec.requirements.software)
                .map_err(|why| Problem::at(origin, why))?;
        }
        Ok(())
    }

    /// A step that is switched off may lack its settings, but `enable` for `enabled` may be why it is.
    /// A gate that is off by mistake lets everything pass, so none of its settings may be malformed.
    fn slips(&self, step_type: &StepType) -> impl Iterator<Item = Problem> + use<> {
        let mut findings = Findings::default();
        let mut unfilled = Problems::default();
        let (mut with, _) = self.fill(&self.blueprint.with, &mut unfilled);
        let schema = Schema::new(&step_type.input_schema);
        // A value such as `false` may be the very switch, whatever type its key takes.
        let is_switch =
            |value: &Node| value.spelling().is_some() && !value.is_null() && !is_true(value);
        let switches =
            with.entries().filter(|(key, value)| is_switch(value) && schema.entry(key).is_some());
        for key in Vec::from_iter(switches.map(|(key, _)| key.to_owned())) {
            with.remove(&[key]);
        }
        let is_strict = step_type.role == Role::Gate && unfilled.is_empty() && !is_switch(&with);
        conform(&with, schema, &mut Vec::new(), &mut findings);
        findings
            .problems
            .into_iter()
            .filter(move |problem| problem.is_slip || is_strict && problem.is_malformed)
    }

    /// Renders what the config decides, and defers each template that reads a step.
    fn fill<'f>(
        &self,
        form: &'f Form,
        problems: &mut Problems,
    ) -> (Node, Vec<(Binding, &'f Template)>) {
        let mut deferred = Vec::new();
        let filled = form.fill(&mut Vec::new(), &mut |template, path, node| {
            if !template.variables().iter().any(reads_step) {
                return problems.keep(template.render(self.scope)).unwrap_or_else(|| node.clone());
            }
            for variable in template.variables().iter().filter(|variable| reads_step(variable)) {
                problems.keep(self.output(template, variable));
            }
            let values = problems
                .keep(template.select(self.scope, |variable| !reads_step(variable)))
                .unwrap_or_default();
            deferred.push((
                Binding { path: path.to_vec(), template: template.source().to_owned(), values },
                template,
            ));
            node.with_kind(Kind::Deferred(deferred.len() - 1))
        });
        (filled, deferred)
    }

    /// The schema of the output that a variable reads, if it is known, and whether it is gathered.
    fn output(
        &self,
        template: &Template,
        variable: &Variable,
    ) -> Result<Option<(Schema<'a>, bool)>, Problem> {
        let [_, key, output, rest @ ..] = variable.path.as_slice() else { return Ok(None) };
        let upstream = self.upstream.iter().find(|upstream| upstream.key == key);
        let Some(upstream) = upstream.filter(|_| !STEP_FACTS.contains(&output.as_str())) else {
            return Ok(None);
        };
        if upstream.gathered && rest.first().is_some_and(|field| field.parse::<usize>().is_err()) {
            let problem = Problem::at(
                template.origin(),
                format!("`steps.{key}.{output}` is a list here, with an item per instance"),
            );
            return Err(problem
                .hint(format!("write `steps.{key}.{output} | pluck(path='{}')`", rest.join("."))));
        }
        let Some(step_type) = upstream.step_type else { return Ok(None) };
        let mut schema = Schema::new(&step_type.output_schema);
        let checked_fields = if upstream.gathered { 1 } else { usize::MAX };
        for (depth, field) in variable.path.iter().enumerate().skip(2).take(checked_fields) {
            let Some((form, fields)) =
                schema.alternatives().into_iter().find_map(|form| Some((form, form.properties()?)))
            else {
                return Ok(None);
            };
            match form.entry(field).filter(|_| fields.contains_key(field)) {
                Some(entry) => schema = entry,
                None if variable.guarded => return Ok(None),
                None => {
                    let problem =
                        Problem::unknown(template.origin(), "output", field, fields.keys());
                    return Err(
                        problem.within(format_args!("`{}`", variable.path[..depth].join(".")))
                    );
                }
            }
        }
        Ok(Some((schema, upstream.gathered && rest.is_empty())))
    }

    /// What takes a deferred value's place in the plan. A bare reference must have the right type.
    fn stand_in(&self, template: &Template, expected: Schema) -> Result<Value, Problem> {
        let Some(variable) = template.bare_variable() else { return Ok(expected.stand_in()) };
        let is_list = variable.path.len() == 3
            && self.upstream.iter().any(|step| step.gathered && step.key == variable.path[1]);
        let untyped = is_list.then_some((Schema::new(&Value::Null), true));
        let Some((given, gathered)) = self.output(template, variable)?.or(untyped) else {
            return Ok(expected.stand_in());
        };
        let fits = if gathered { given.fits_gathered(expected) } else { given.fits(expected) };
        if fits {
            return Ok(given
                .example()
                .filter(|_| !gathered)
                .cloned()
                .unwrap_or_else(|| expected.stand_in()));
        }
        let wanted = expected.describe();
        let found = if gathered { "a list".into() } else { given.describe() };
        let found = if found == wanted { "one of another kind".into() } else { found };
        Err(Problem::at(
            template.origin(),
            format!("expected {wanted}, but `{}` is {found}", variable.path.join(".")),
        ))
    }

    fn claims(&self, problems: &mut Problems) -> Vec<Claim> {
        let (claims, _) = self.fill(&self.blueprint.claims, problems);
        let claim = |(resource, amount): (&str, &Node)| {
            if resource != Claim::PROCESS && !self.limits.contains_key(resource) {
                let hint = suggest(resource, self.limits.keys()).unwrap_or_else(|| {
                    format!("add `limits: {{ {resource}: 1 }}` to the pipeline")
                });
                return Err(Problem::at(
                    amount.key_origin(),
                    format!("`{resource}` is not among the pipeline's `limits`"),
                )
                .hint(hint));
            }
            Ok(Claim::new(resource, amount.count()?))
        };
        claims.entries().filter_map(|entry| problems.keep(claim(entry))).collect()
    }

    /// Points at the line that set the value, in whichever preset that is.
    fn locate(&self, error: InputError, with: &Node) -> Problem {
        let in_config =
            error.path.first().is_some_and(|key| key == SITE && with.get(SITE).is_none());
        let (node, depth) = if in_config { self.scope } else { with }.deepest(&error.path);
        let definition = &self.blueprint.definition;
        let origin = node.origin().filter(|_| depth > 0).or(definition.origin.as_ref());
        let is_unset = depth < error.path.len() || node.as_map().is_some_and(|map| map.is_empty());
        let choices = if is_unset { self.presets_setting(&error.path) } else { None };
        let error = benchloom_api::StepError::from(error);
        let problem = Problem::at(origin, format!("step `{}`: {}", definition.key, error.message));
        match (error.hint, choices) {
            (Some(hint), Some(choices)) => problem.hint(format!("{hint}\n{choices}")),
            (Some(hint), None) | (None, Some(hint)) => problem.hint(hint),
            (None, None) => problem,
        }
    }

    /// Lists the presets that give `path` a value, if any do.
    fn presets_setting(&self, path: &[String]) -> Option<String> {
        let mut names = Vec::new();
        for (name, layer) in self.all_presets.iter().filter(|_| !path.is_empty()) {
            let value = layer.value_at(path).filter(|value| !value.is_null());
            if value.is_some_and(|value| value.as_map().is_none_or(|map| !map.is_empty())) {
                names.push(name.as_str());
            }
        }
        (!names.is_empty())
            .then(|| format!("these presets set `{}`: {}", path.join("."), names.join(", ")))
    }
}
