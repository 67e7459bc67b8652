//! A workload's `checks` and `extract`.

use crate::{
    native::traffic::text_of,
    workload::{Api, Check, HookEvent, Workload},
};
use benchloom_api::InputError;
use benchloom_wire::{Framing, Keep, Reply};
use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

/// A part of a reply.
enum Probe {
    Text,
    Header(String),
    Json(String),
    Regex(Regex),
}

impl Probe {
    fn parse(text: &str, at: &str) -> Result<Self, InputError> {
        match text.split_once(':') {
            Some(("header", name)) => Ok(Self::Header(name.trim().into())),
            Some(("json", pointer)) if pointer.starts_with('/') => Ok(Self::Json(pointer.into())),
            Some(("regex", pattern)) => compile(pattern, at).map(Self::Regex),
            _ => Err(InputError::new(
                at,
                format!("`{text}` is not header:NAME, json:/POINTER or regex:PATTERN"),
            )),
        }
    }

    fn read(&self, framing: &Framing, reply: &Reply) -> Option<Value> {
        match self {
            Self::Text => Some(reply.plain_text().into()),
            Self::Header(name) => framing.header(name).map(Value::from),
            Self::Json(pointer) => reply.json_at(pointer),
            Self::Regex(pattern) => first_capture(pattern, &reply.plain_text()).map(Value::from),
        }
    }
}

pub(crate) fn compile(pattern: &str, at: &str) -> Result<Regex, InputError> {
    Regex::new(pattern).map_err(|error| InputError::new(at, error.to_string()))
}

/// The first group of the first match, or all of that match.
pub(crate) fn first_capture<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    let found = pattern.captures(text)?;
    found.get(1).or(found.get(0)).map(|part| part.as_str())
}

pub(crate) struct Checks<'a> {
    workload: &'a Workload,
    checks: Vec<(&'a Check, Probe, Option<Regex>)>,
    extracts: Vec<(&'a String, Probe)>,
}

impl<'a> Checks<'a> {
    pub(crate) fn new(workload: &'a Workload) -> Result<Self, InputError> {
        let check = |(index, check): (usize, &'a Check)| {
            let at = format!("workload.checks.{index}");
            let probe =
                check.value.as_deref().map(|text| Probe::parse(text, &format!("{at}.value")));
            let pattern =
                check.matches.as_deref().map(|pattern| compile(pattern, &format!("{at}.matches")));
            Ok((check, probe.transpose()?.unwrap_or(Probe::Text), pattern.transpose()?))
        };
        let extract = |(name, text): (&'a String, &String)| {
            Ok((name, Probe::parse(text, &format!("workload.extract.{name}"))?))
        };
        Ok(Self {
            workload,
            checks: workload
                .checks
                .iter()
                .enumerate()
                .map(check)
                .collect::<Result<_, InputError>>()?,
            extracts: workload.extract.iter().map(extract).collect::<Result<_, InputError>>()?,
        })
    }

    /// What must be kept of each reply, for these checks, hooks and the grader.
    pub(super) fn keep(&self) -> Keep {
        let Workload { api, hooks, grade, record, .. } = self.workload;
        let mut probes = self
            .checks
            .iter()
            .map(|check| &check.1)
            .chain(self.extracts.iter().map(|extract| &extract.1));
        let is_hooked = hooks.iter().any(|hook| hook.events.contains(&HookEvent::Response));
        let text = is_hooked || grade.is_some() || *record || probes.clone().next().is_some();
        Keep {
            text,
            body: (text && *api == Api::Http)
                || probes.any(|probe| matches!(probe, Probe::Json(_))),
        }
    }

    /// Fails a reply that breaks a rule, and gives the values of one that does not.
    pub(super) fn apply(&self, framing: &Framing, reply: &mut Reply) -> IndexMap<String, Value> {
        let mut stated = self
            .workload
            .checks
            .iter()
            .map(|check| &check.status)
            .filter(|codes| !codes.is_empty())
            .peekable();
        let is_accepted = match stated.peek() {
            Some(_) => stated.all(|codes| codes.contains(&framing.status)),
            None => framing.status < if self.workload.api == Api::Http { 400 } else { 300 },
        };
        if framing.status > 0 && !is_accepted {
            reply.fail_by_status(framing.status);
        }
        if reply.error.is_some() {
            return IndexMap::new();
        }
        for (index, (check, probe, pattern)) in self.checks.iter().enumerate() {
            let holds = probe.read(framing, reply).as_ref().map(text_of).is_some_and(|text| {
                check.equals.as_ref().is_none_or(|expected| text == *expected)
                    && check.contains.as_ref().is_none_or(|part| text.contains(part))
                    && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text))
            });
            if !holds {
                reply.fail(&format!("the reply fails check {}", index + 1));
            }
        }
        let extract =
            |(name, probe): &(&String, Probe)| Some(((*name).clone(), probe.read(framing, reply)?));
        self.extracts.iter().filter_map(extract).collect()
    }
}
