//! Sends a request once, and reads its whole reply.

use crate::TryError;
use benchloom_api::StepError;
use reqwest::{
    RequestBuilder, StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use std::{error::Error, time::Duration};

/// Far above any API's answer. Files are streamed to disk instead.
const MAX_REPLY_BYTES: usize = 256 << 20;
const QUOTED_REPLY_BYTES: usize = 400;

/// A whole response.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// The error of a request whose answer was no.
    pub fn refusal(&self, what: &str) -> StepError {
        let text = String::from_utf8_lossy(&self.body);
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let quoted = &text[..text.floor_char_boundary(QUOTED_REPLY_BYTES)];
        let message = format!("{what}: it answered {}: {quoted}", self.status);
        StepError::new(message.trim_end_matches([' ', ':']))
    }

    /// An error if its status says that another try might work.
    pub(crate) fn unless_temporary(self, what: &str) -> Result<Self, TryError> {
        match self.status.as_u16() {
            408 | 429 | 503 => Err(TryError::Unavailable {
                error: self.refusal(what),
                retry_after: self.retry_after(),
            }),
            500 | 502 | 504 => Err(TryError::Uncertain(self.refusal(what))),
            _ => Ok(self),
        }
    }

    /// Hugging Face says it as `RateLimit: "api";r=0;t=55`.
    fn retry_after(&self) -> Option<Duration> {
        let header = |name: &str| self.headers.get(name)?.to_str().ok();
        let until_reset =
            || header("ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
        header(RETRY_AFTER.as_str()).or_else(until_reset)?.parse().ok().map(Duration::from_secs)
    }
}

/// A reply that trying again would not change is `Ok`, whatever its status. Errors start with `what`.
pub async fn send(request: RequestBuilder, what: &str) -> Result<Reply, TryError> {
    let mut response = request.send().await.map_err(|error| TryError::of_request(error, what))?;
    let mut reply =
        Reply { status: response.status(), headers: response.headers().clone(), body: Vec::new() };
    while let Some(chunk) =
        response.chunk().await.map_err(|error| TryError::of_request(error, what))?
    {
        if reply.body.len() + chunk.len() > MAX_REPLY_BYTES {
            let limit_mib = MAX_REPLY_BYTES >> 20;
            return Err(StepError::new(format!("{what}: its reply is over {limit_mib} MiB")).into());
        }
        reply.body.extend_from_slice(&chunk);
    }
    reply.unless_temporary(what)
}

impl TryError {
    /// Judges a request that got no whole reply. The address is left out, since that of a webhook or
    /// a signed download is its password.
    pub fn of_request(error: reqwest::Error, what: &str) -> Self {
        let is_malformed = error.is_builder();
        let was_never_sent = error.is_connect();
        let error = error.without_url();
        // The layers above the first cause of a failed connection only repeat that it failed.
        let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        let error = match causes.last().filter(|_| was_never_sent) {
            Some(first_cause) => StepError::new(format!("{what}: cannot connect: {first_cause}")),
            None => StepError::caused_by(what, &error),
        };
        if is_malformed {
            Self::Permanent(error)
        } else if was_never_sent {
            Self::Unavailable { error, retry_after: None }
        } else {
            Self::Uncertain(error)
        }
    }
}
