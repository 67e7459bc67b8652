//! What the engine itself asks a server, around a program that drives it.

use crate::measure::{KEY_HINT, wants_a_key};
use benchloom_api::{Context, OrFail, StepError, TextOrSecret};
use benchloom_net::{ApiAddress, Reply, Retry, parse_http_url};
use benchloom_site::{Site, Target};
use indexmap::IndexMap;
use reqwest::{header::LOCATION, redirect::Policy};
use serde_json::Value;
use std::time::Duration;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A sandbox may work for long before it answers, so each of its requests sets its own limit.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);
const MAX_REDIRECTS: usize = 5;
const MOST_SHOWN_MODELS: usize = 20;

type Headers = IndexMap<String, TextOrSecret>;

/// A model that a server serves.
pub(crate) struct Served {
    /// The name that requests should carry.
    pub(crate) model: String,
    /// Its `owned_by`, in which most engines name themselves.
    pub(crate) owner: Option<String>,
}

/// The model that requests should name, and whether the server is the simulator.
pub(crate) async fn identify(
    target: &Target,
    site: &Site,
    cx: &Context,
) -> Result<(String, bool), StepError> {
    let Served { model, owner } = describe(target, &Headers::new(), site, cx).await?;
    Ok((model, target.simulated || owner.as_deref() == Some("benchloom-sim")))
}

/// The target's model, or else the only one that its server lists. A server need not list a named one.
pub(crate) async fn describe(
    target: &Target,
    headers: &Headers,
    site: &Site,
    cx: &Context,
) -> Result<Served, StepError> {
    let url = ApiAddress::parse(&target.url).map_err(StepError::new)?.route("/models");
    let hint = "name the model in `target.model`, or with `--model`";
    let listing = match fetch(url.as_str(), target, headers, site, cx).await {
        Ok(text) => serde_json::from_str(&text).unwrap_or_default(),
        Err(_) if target.model.is_some() => Value::Null,
        Err(error) if wants_a_key(&error.message) => return Err(error.hint(KEY_HINT)),
        Err(error) if error.message.contains("cannot connect") => {
            return Err(error.hint(
                "check that the server is up, and its port, and whether it speaks http or https",
            ));
        }
        Err(error) => return Err(error.hint(format!("if the server lists no models, {hint}"))),
    };
    // Together AI gives the bare list.
    let listed = listing.get("data").unwrap_or(&listing).as_array().map_or(&[][..], Vec::as_slice);
    let names: Vec<_> = listed.iter().filter_map(|model| model["id"].as_str()).collect();
    let model = match (&target.model, names.as_slice()) {
        (Some(model), _) => model.clone(),
        (None, [only]) => (*only).to_owned(),
        (None, []) => return Err(StepError::new("the server lists no model").hint(hint)),
        (None, several) => {
            let shown = several[..several.len().min(MOST_SHOWN_MODELS)].join(", ");
            let message = format!("the server lists {} models: {shown}", several.len());
            return Err(StepError::new(message).hint(hint));
        }
    };
    let entry = listed.iter().find(|entry| entry["id"] == *model).or(listed.first());
    Ok(Served { model, owner: entry.and_then(|entry| entry["owned_by"].as_str()).map(Into::into) })
}

pub(super) async fn get(
    url: &str,
    target: &Target,
    site: &Site,
    cx: &Context,
) -> Result<String, StepError> {
    fetch(url, target, &Headers::new(), site, cx).await
}

async fn fetch(
    url: &str,
    target: &Target,
    headers: &Headers,
    site: &Site,
    cx: &Context,
) -> Result<String, StepError> {
    let what = format!("cannot read {url}");
    let mut sent = IndexMap::new();
    if let Some(key) = &target.api_key {
        sent.insert("authorization".to_owned(), format!("Bearer {}", cx.secret(key).await?));
    }
    for (name, value) in target.headers.iter().chain(headers) {
        // A placeholder stands for a part of one request of the load.
        if !matches!(value, TextOrSecret::Text(text) if text.contains("${")) {
            sent.insert(name.to_lowercase(), cx.text(value).await?);
        }
    }
    let mut url = parse_http_url(url).map_err(StepError::new)?;
    for _ in 0..=MAX_REDIRECTS {
        let reach = site.reach(url.as_str()).await?;
        let builder = reach.client_builder(&target.tls, &cx.run().project_dir)?;
        let client = builder.build().or_fail(&what)?;
        let attempt = || {
            let mut request = client.get(reach.url()).timeout(TIMEOUT);
            for (name, value) in &sent {
                request = request.header(name, value);
            }
            benchloom_net::send(request, &what)
        };
        let reply = Retry::times(1).run(cx.log(), attempt).await?;
        if reply.status.is_success() {
            return Ok(String::from_utf8_lossy(&reply.body).into_owned());
        }
        let next = redirect_of(&reply, &url).ok_or_else(|| reply.refusal(&what))?;
        if !keeps_credentials(&url, &next) {
            sent.clear();
        }
        url = next;
    }
    Err(StepError::new(format!("{what}: there are too many redirects")))
}

fn redirect_of(reply: &Reply, from: &Url) -> Option<Url> {
    let location = reply.headers.get(LOCATION).filter(|_| reply.status.is_redirection())?;
    from.join(location.to_str().ok()?).ok()
}

/// Whether a redirect stays with the server for which a key is meant.
pub(crate) fn keeps_credentials(from: &Url, to: &Url) -> bool {
    let is_upgrade = from.host() == to.host() && (from.scheme(), to.scheme()) == ("http", "https");
    from.origin() == to.origin() || is_upgrade
}

pub(crate) fn client(target: &Target, cx: &Context) -> Result<reqwest::Client, StepError> {
    let url = parse_http_url(&target.url).map_err(StepError::new)?;
    let builder = benchloom_net::client_builder(&url, &target.tls, &cx.run().project_dir)?;
    let builder = builder.redirect(Policy::limited(MAX_REDIRECTS)).read_timeout(LONGEST_SILENCE);
    builder.build().or_fail("cannot make an HTTP client")
}
