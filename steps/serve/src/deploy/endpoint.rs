//! Asks a server what it is, and whether it works.

use benchloom_api::{Context, OrFail, StepError};
use benchloom_net::{ApiAddress, Reply, TryError, send};
use benchloom_site::{Reach, Target};
use reqwest::{
    Client, RequestBuilder, StatusCode,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION},
};
use serde_json::{Value, json};
use std::time::Duration;
use url::Url;

pub(super) const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
/// A first completion may compile kernels.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(3600);
const MOST_REDIRECTS: usize = 5;

/// A server's HTTP side.
pub(super) struct Endpoint {
    client: Client,
    address: ApiAddress,
    /// Sent only to the host that the user named.
    credentials: HeaderMap,
    _reach: Reach,
}

impl Endpoint {
    /// `reach` leads to the target's address.
    pub(super) async fn new(
        reach: Reach,
        target: &Target,
        cx: &Context,
    ) -> Result<Self, StepError> {
        let builder = reach.client_builder(&target.tls, &cx.run().project_dir)?;
        let builder = builder.read_timeout(COMPLETION_TIMEOUT).pool_max_idle_per_host(0);
        let mut credentials = HeaderMap::new();
        if let Some(secret) = &target.api_key {
            let token = format!("Bearer {}", cx.secret(secret).await?);
            let token = HeaderValue::try_from(token).or_fail("serve.api_key cannot be sent")?;
            credentials.insert(AUTHORIZATION, token);
        }
        for (name, value) in &target.headers {
            let what = format!("serve.headers.{name} cannot be sent");
            let value = HeaderValue::try_from(cx.text(value).await?).or_fail(&what)?;
            credentials.insert(HeaderName::try_from(name).or_fail(&what)?, value);
        }
        Ok(Self {
            client: builder.build().or_fail("cannot make an HTTP client")?,
            address: ApiAddress::parse(reach.url()).map_err(StepError::new)?,
            credentials,
            _reach: reach,
        })
    }

    /// Fails if no connection can be made: nothing listens, the name is unknown, or TLS fails.
    pub(super) async fn require_connection(&self) -> Result<(), StepError> {
        let request = self.client.get(self.address.route("/models"));
        match request.headers(self.credentials.clone()).timeout(QUESTION_TIMEOUT).send().await {
            Err(error) if error.is_connect() => {
                let server = self.address.route("").origin().ascii_serialization();
                let what = format!("cannot connect to serve.url, {server}");
                Err(StepError::caused_by(what, &error.without_url()))
            }
            _ => Ok(()),
        }
    }

    /// A page of the server itself, such as `/health`. Any answer but success is an error.
    pub(super) async fn page(&self, path: &str) -> Result<Reply, TryError> {
        let reply = self.ask(self.address.server_route(path), None).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        // A server that is starting may refuse in any way.
        Err(TryError::Unavailable { error: refusal(&reply, path), retry_after: None })
    }

    /// The answer of `/models`, whatever its status.
    pub(super) async fn list_models(&self) -> Result<Reply, TryError> {
        self.ask(self.address.route("/models"), None).await
    }

    pub(super) async fn version(&self, path: &str) -> Option<String> {
        let about = json_of(&self.page(path).await.ok()?);
        about["version"].as_str().or(about["build_info"].as_str()).map(str::to_owned)
    }

    /// Has the model generate a token, since a server can be healthy and yet unable to.
    pub(super) async fn complete(&self, model: &str) -> Result<(), TryError> {
        let chat = |limit: &str| json!({ "model": model, "messages": [{ "role": "user", "content": "Hello" }], limit: 16 });
        // Some servers and models only chat, and chat has two names for the limit.
        let ways = [
            ("/completions", json!({ "model": model, "prompt": "Hello", "max_tokens": 2 })),
            ("/chat/completions", chat("max_completion_tokens")),
            ("/chat/completions", chat("max_tokens")),
        ];
        let mut refusals = Vec::new();
        for (route, body) in ways {
            let url = self.address.route(route);
            let path = url.path().to_owned();
            let reply = self.ask(url, Some(&body)).await?;
            if reply.status.is_success() && json_of(&reply)["choices"][0].is_object() {
                return Ok(());
            }
            let is_absent = matches!(reply.status.as_u16(), 404 | 405 | 501);
            refusals.push((is_absent, refusal(&reply, &format!("no completion from {path}"))));
        }
        // A route that exists says more than one that does not.
        let telling = refusals.into_iter().min_by_key(|(is_absent, _)| *is_absent);
        Err(telling.unwrap_or_default().1.into())
    }

    /// Follows redirects with the same method and body, which a client by itself would turn into a GET.
    async fn ask(&self, first: Url, body: Option<&Value>) -> Result<Reply, TryError> {
        let what = first.path().to_owned();
        let mut url = first.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.request(&url, body);
            let is_upgrade = url.host() == first.host() && url.scheme() == "https";
            if url.origin() == first.origin() || is_upgrade {
                request = request.headers(self.credentials.clone());
            }
            let reply = send(request, &what).await?;
            let location =
                reply.headers.get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            match location.filter(|_| matches!(reply.status.as_u16(), 301 | 302 | 307 | 308)) {
                Some(next) => url = next,
                None => return Ok(reply),
            }
        }
        Err(StepError::new(format!("{what} redirects more than {MOST_REDIRECTS} times")).into())
    }

    fn request(&self, url: &Url, body: Option<&Value>) -> RequestBuilder {
        match body {
            Some(body) => self.client.post(url.clone()).json(body),
            None => self.client.get(url.clone()).timeout(QUESTION_TIMEOUT),
        }
    }
}

/// Null if it is not JSON.
pub(super) fn json_of(reply: &Reply) -> Value {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

pub(super) fn refusal(reply: &Reply, what: &str) -> StepError {
    match reply.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => reply.refusal(what).hint(
            "give its key as serve.api_key: { secret: { env: NAME } }, or in serve.headers if it is no bearer token",
        ),
        _ => reply.refusal(what),
    }
}

/// One entry of `/models`.
#[derive(Default)]
pub(super) struct ServedModel {
    pub id: String,
    /// What vLLM loaded, when `id` is an alias.
    pub root: Option<String>,
    pub owner: Option<String>,
    pub context_length: Option<u64>,
}

impl ServedModel {
    /// Some providers give a bare list.
    pub(super) fn all_in(reply: &Reply) -> Vec<Self> {
        let list = json_of(reply);
        let entries = list["data"].as_array().or(list.as_array());
        entries.into_iter().flatten().filter_map(Self::read).collect()
    }

    fn read(entry: &Value) -> Option<Self> {
        let text = |key: &str| entry[key].as_str().map(str::to_owned);
        Some(Self {
            id: text("id")?,
            root: text("root"),
            owner: text("owned_by"),
            context_length: entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64()),
        })
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.owner.as_deref() == Some("benchloom-sim")
    }
}
