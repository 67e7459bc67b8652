//! Files from the Hugging Face hub or another server, downloaded once for a run, and whether
//! the data that no plan can read has changed since.

use super::files::MAX_FILE_BYTES;
use crate::{
    native::traffic::Random,
    workload::{Data, Workload},
};
use benchloom_api::{Context, OrFail, StepError, content_digest};
use benchloom_net::hub::Hub;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};
use url::Url;

/// A shorter query is no signature, and masking it would damage other text.
const SHORTEST_SIGNATURE: usize = 16;
const MEDIA_NOTE: &str = "media";

/// The data as a file or folder of this host.
pub(crate) async fn local_data(data: &Data, cx: &Context) -> Result<PathBuf, StepError> {
    if !data.is_remote() {
        return Ok(cx.run().project_dir.join(&data.path));
    }
    let path = download_data(data, cx).await?;
    cx.remember(&digest_note(data), &digest(&path).await?)?;
    Ok(path)
}

/// Notes what these files hold, for [`changed_data`].
pub(crate) async fn remember_media(
    files: &BTreeSet<PathBuf>,
    cx: &Context,
) -> Result<(), StepError> {
    if files.is_empty() {
        return Ok(());
    }
    let mut digests: BTreeMap<PathBuf, String> = cx.recall(MEDIA_NOTE)?.unwrap_or_default();
    for file in files {
        let name = file.strip_prefix(&cx.run().project_dir).unwrap_or(file);
        digests.insert(name.to_owned(), digest(file).await?);
    }
    cx.remember(MEDIA_NOTE, &digests)
}

/// Why a result cannot be reused, if its data's address or a media file now gives other contents.
pub(crate) async fn changed_data(
    workload: &Workload,
    cx: &Context,
) -> Result<Option<String>, StepError> {
    let media: BTreeMap<PathBuf, String> = cx.recall(MEDIA_NOTE)?.unwrap_or_default();
    for (name, measured) in media {
        if digest(&cx.run().project_dir.join(&name)).await? != measured {
            return Ok(Some(format!("{} has changed", name.display())));
        }
    }
    let lanes = workload.lanes().unwrap_or_default();
    for data in lanes.iter().filter_map(|lane| lane.workload.data.as_ref()) {
        if let Some(measured) = cx.recall::<String>(&digest_note(data))?
            && measured != digest(&download_data(data, cx).await?).await?
        {
            return Ok(Some("the data at its address has changed".into()));
        }
    }
    Ok(None)
}

fn digest_note(data: &Data) -> String {
    format!("data-{:016x}", Random::key_of_text(&data.path))
}

async fn digest(path: &Path) -> Result<String, StepError> {
    let what = &format!("cannot read {}", path.display());
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || content_digest(&path)).await.or_fail(what)?.or_fail(what)
}

async fn download_data(data: &Data, cx: &Context) -> Result<PathBuf, StepError> {
    let token = match &data.token {
        Some(token) => Some(cx.secret(token).await?),
        None => None,
    };
    let Some(on_hub) = data.path.strip_prefix("hf://") else {
        let mut url = Url::parse(&data.path).or_fail("`data.path` is not an address")?;
        if let Some(query) = &data.query {
            let secret = cx.secret(query).await?;
            let parts = url.query().into_iter().chain([secret.trim_start_matches('?')]);
            url.set_query(Some(&Vec::from_iter(parts).join("&")));
        }
        if let Some(query) = url.query().filter(|query| query.len() >= SHORTEST_SIGNATURE) {
            cx.redactor().add(query);
        }
        return download(&url, token.as_deref(), cx).await;
    };
    if data.query.is_some() {
        return Err(StepError::new("the hub takes no `data.query`").hint("give `data.token`"));
    }
    let parts: Vec<_> = on_hub.trim_start_matches("datasets/").splitn(3, '/').collect();
    let [owner, name, file] = parts[..] else {
        let message = format!("`{}` is not hf://OWNER/DATASET[@REVISION]/FILE", data.path);
        return Err(StepError::new(message));
    };
    let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
    let hub = Hub::from_env();
    let url = hub.dataset(&format!("{owner}/{name}"))?.file_url(revision, file);
    download(&url, token.or(hub.token).as_deref(), cx).await
}

pub(super) async fn download(
    url: &Url,
    token: Option<&str>,
    cx: &Context,
) -> Result<PathBuf, StepError> {
    if let Some(token) = token {
        cx.redactor().add(token);
    }
    let name =
        url.path_segments().and_then(|mut segments| segments.next_back()).unwrap_or_default();
    let file = format!("{:016x}-{name}", Random::key_of_text(url.as_str()));
    let path = cx.run().dir.join("downloads").join(file);
    if !path.exists() {
        cx.progress(format!("downloading {name}"), None);
        benchloom_net::download(url, token, &path, MAX_FILE_BYTES, cx.log()).await?;
    }
    Ok(path)
}
