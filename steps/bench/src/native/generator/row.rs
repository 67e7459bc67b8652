//! The lines of `requests.jsonl` and `recording.jsonl`.

use super::lane::Finished;
use crate::native::{job::LaneJob, traffic::Request};
use benchloom_api::Redactor;
use benchloom_wire::{Micros, millis, seconds};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    #[default]
    Ok,
    Failed,
    CutOff,
}

/// One request. Times count from the start of the point, warm-up included.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lane: Option<String>,
    pub(crate) index: u64,
    pub(crate) turn: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<u64>,
    pub(crate) outcome: Outcome,
    status: Option<u16>,
    due_s: f64,
    sent_s: f64,
    ttft_ms: Option<f64>,
    first_answer_ms: Option<f64>,
    tpot_ms: Option<f64>,
    e2e_ms: f64,
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    expected_cached_tokens: Option<u64>,
    pub(crate) finish_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    values: IndexMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reference: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) leads_up: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) text: Option<String>,
}

impl Row {
    pub(super) fn of(
        finished: &Finished,
        job: &LaneJob,
        with_text: bool,
        redactor: &Redactor,
    ) -> Self {
        let Finished { facts, reply, sent_at, .. } = finished;
        let since_sent = |at: Micros| millis(at - sent_at);
        let mut values = finished.values.clone();
        for value in values.values_mut() {
            redactor.redact_value(value);
        }
        Self {
            lane: job.name.clone(),
            index: facts.index,
            turn: facts.turn,
            line: facts.line,
            outcome: match reply.error {
                _ if finished.cut_off => Outcome::CutOff,
                Some(_) => Outcome::Failed,
                None => Outcome::Ok,
            },
            status: Some(finished.status).filter(|status| *status > 0),
            due_s: seconds(facts.due_at),
            sent_s: seconds(*sent_at),
            ttft_ms: reply.first_token_at.map(since_sent),
            first_answer_ms: reply.first_answer_at.map(since_sent),
            tpot_ms: reply.time_per_token().map(|span| span.round() / 1e3),
            e2e_ms: since_sent(finished.ended_at),
            prompt_tokens: reply.prompt_tokens,
            output_tokens: reply.tokens(),
            cached_tokens: reply.cached_tokens,
            expected_cached_tokens: facts.cached_tokens,
            finish_reason: reply.finish_reason.clone(),
            error: reply.error.as_ref().map(|failure| failure.message.clone()),
            values,
            question: facts.question.clone(),
            reference: facts.reference.clone(),
            leads_up: facts.leads_up,
            text: with_text.then(|| redactor.redact(&reply.plain_text()).into()),
        }
    }
}

/// A request to replay. Its headers may hold secrets, so they are left out.
pub(super) fn recorded(request: &Request, due_at: Micros, redactor: &Redactor) -> Value {
    let mut row =
        json!({ "t_rel": seconds(due_at), "method": request.method, "path": request.path });
    match serde_json::from_str(&request.body) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => row["json"] = json,
        _ if request.body.is_empty() => {}
        _ => row["body"] = request.body.as_str().into(),
    }
    redactor.redact_value(&mut row);
    row
}
