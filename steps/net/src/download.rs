//! Streams a file to disk, and checks what is known about it.

use crate::{Reply, Retry, Tls, TryError, client_builder, is_loopback};
use benchloom_api::{Log, OrFail, StepError, content_digest};
use reqwest::{Client, RequestBuilder, StatusCode, header::RANGE, redirect::Policy};
use std::{fs, path::Path};
use tokio::io::AsyncWriteExt;
use url::Url;

/// Failures in a row. A try that gets further than any before it starts the count again.
pub(crate) const RETRIES: u32 = 5;

/// Saves the file at `url` as `path`, which appears only once it is whole. Errors do not show the
/// address's query or login, since a signed address is a password.
pub async fn download(
    url: &Url,
    token: Option<&str>,
    path: &Path,
    most_bytes: u64,
    log: &Log,
) -> Result<(), StepError> {
    let what = format!("cannot write {}", path.display());
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder).or_fail(&what)?;
    let partial = tempfile::NamedTempFile::new_in(folder).or_fail(&what)?;
    let server = Server::new(url, token.map(str::to_owned))?;
    server.save(url, partial.path(), Expected::AtMost(most_bytes), log).await?;
    partial.persist(path).map(drop).or_fail(&what)
}

/// What is known of a file beforehand.
#[derive(Clone, Copy)]
pub(crate) enum Expected<'a> {
    AtMost(u64),
    /// It cannot change, so a download that was cut goes on where it stopped.
    Exactly {
        bytes: u64,
        sha256: Option<&'a str>,
    },
}

/// A server of files. The token does not follow a redirect to another host.
#[derive(Clone)]
pub(crate) struct Server {
    client: Client,
    token: Option<String>,
}

impl Server {
    pub(crate) fn new(url: &Url, token: Option<String>) -> Result<Self, StepError> {
        let mut furthest = url.clone();
        if !is_loopback(url) {
            // Plain HTTP often redirects to HTTPS, which needs the system's authorities.
            let _ = furthest.set_scheme("https");
        }
        let builder = client_builder(&furthest, &Tls::default(), Path::new("."))?;
        let client = builder.redirect(Policy::default()).build();
        Ok(Self { client: client.or_fail("cannot make an HTTP client")?, token })
    }

    pub(crate) fn get(&self, url: &Url) -> RequestBuilder {
        let request = self.client.get(url.clone());
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub(crate) async fn save(
        &self,
        url: &Url,
        path: &Path,
        expected: Expected<'_>,
        log: &Log,
    ) -> Result<(), StepError> {
        let mut furthest = size(path);
        loop {
            let attempt = || async move {
                match self.try_to_save(url, path, expected).await {
                    Ok(()) => Ok(Saved::Whole),
                    Err(TryError::Uncertain(error))
                        if matches!(expected, Expected::Exactly { .. })
                            && size(path) > furthest =>
                    {
                        log.line(&format!("{}; going on from there", error.message));
                        Ok(Saved::More)
                    }
                    Err(failure) => Err(failure),
                }
            };
            match Retry::times(RETRIES).run(log, attempt).await? {
                Saved::Whole => return Ok(()),
                Saved::More => furthest = size(path),
            }
        }
    }

    async fn try_to_save(
        &self,
        url: &Url,
        path: &Path,
        expected: Expected<'_>,
    ) -> Result<(), TryError> {
        let what = format!("cannot download {}", public(url));
        let (bytes, sha256) = match expected {
            Expected::AtMost(most) => return self.receive(url, path, 0, most, &what).await,
            Expected::Exactly { bytes, sha256 } => (bytes, sha256),
        };
        if size(path) < bytes || !path.exists() {
            self.receive(url, path, size(path), bytes, &what).await?;
        }
        let fault = |why: &str| TryError::Uncertain(StepError::new(format!("{what}: {why}")));
        if size(path) < bytes {
            return Err(fault(&format!("it ended at byte {} of {bytes}", size(path))));
        }
        let mut is_right = size(path) == bytes;
        if let Some(sha256) = sha256.filter(|_| is_right) {
            let file = path.to_owned();
            let digest = tokio::task::spawn_blocking(move || content_digest(&file)).await;
            is_right = digest.or_fail(&what)?.or_fail(&what)? == sha256;
        }
        if !is_right {
            fs::remove_file(path).or_fail(&what)?;
            return Err(fault("it does not match its checksum"));
        }
        Ok(())
    }

    /// Appends the file from byte `from` on, or replaces it if the server sends all of it.
    async fn receive(
        &self,
        url: &Url,
        path: &Path,
        from: u64,
        most_bytes: u64,
        what: &str,
    ) -> Result<(), TryError> {
        let mut request = self.get(url);
        if from > 0 {
            request = request.header(RANGE, format!("bytes={from}-"));
        }
        let mut response =
            request.send().await.map_err(|error| TryError::of_request(error, what))?;
        let status = response.status();
        if !status.is_success() {
            let reply = Reply { status, headers: response.headers().clone(), body: Vec::new() };
            return Err(refusal(&reply.unless_temporary(what)?, what).into());
        }
        let mut length = if status == StatusCode::PARTIAL_CONTENT { from } else { 0 };
        let too_large = || StepError::new(format!("{what}: it is over {most_bytes} bytes"));
        if length.saturating_add(response.content_length().unwrap_or(0)) > most_bytes {
            return Err(too_large().into());
        }
        let writing = format!("cannot write {}", path.display());
        let file = tokio::fs::File::options().create(true).append(true).open(path).await;
        let mut file = file.or_fail(&writing)?;
        file.set_len(length).await.or_fail(&writing)?;
        loop {
            let chunk = response.chunk().await;
            // The next try reads the file's size, so no write may still be under way then.
            file.flush().await.or_fail(&writing)?;
            let Some(chunk) = chunk.map_err(|error| TryError::of_request(error, what))? else {
                return Ok(file.sync_all().await.or_fail(&writing)?);
            };
            length += chunk.len() as u64;
            if length > most_bytes {
                return Err(too_large().into());
            }
            file.write_all(&chunk).await.or_fail(&writing)?;
        }
    }
}

enum Saved {
    Whole,
    More,
}

/// The error of an answer that will not change.
pub(crate) fn refusal(reply: &Reply, what: &str) -> StepError {
    let error = reply.refusal(what);
    match reply.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => error.hint(
            "check the name; for a gated repository, accept its licence and export that account's HF_TOKEN",
        ),
        StatusCode::NOT_FOUND => error.hint("check the address, or the repository's name and revision"),
        _ => error,
    }
}

fn public(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::{Router, response::IntoResponse, routing::get};
    use std::sync::atomic::{AtomicBool, Ordering};

    #[tokio::test]
    async fn a_rate_limit_is_waited_out_and_a_refusal_leaves_no_file_and_shows_no_signature() {
        static WAS_LIMITED: AtomicBool = AtomicBool::new(false);
        let limited = async || match WAS_LIMITED.swap(true, Ordering::Relaxed) {
            false => {
                (StatusCode::TOO_MANY_REQUESTS, [("ratelimit", r#""api";r=0;t=1"#)]).into_response()
            }
            true => "rows".into_response(),
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            axum::serve(listener, Router::new().route("/a", get(limited))).await
        });
        let folder = tempfile::tempdir().unwrap();
        let log = Log::new(folder.path().join("log"), Default::default());
        let path = folder.path().join("files/a");
        let fetch = async |route: &str, most_bytes| {
            let url = format!("{base}{route}?sig=hidden").parse().unwrap();
            download(&url, None, &path, most_bytes, &log).await
        };

        assert!(fetch("/a", 3).await.unwrap_err().message.ends_with("/a: it is over 3 bytes"));
        assert!(log.tail(1).ends_with("trying again in 1.0s"), "{}", log.tail(1));
        assert!(fetch("/b", 4).await.unwrap_err().message.contains("/b: it answered 404"));
        assert_eq!(fs::read_dir(folder.path().join("files")).unwrap().count(), 0);
        fetch("/a", 4).await.unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "rows");
    }
}
