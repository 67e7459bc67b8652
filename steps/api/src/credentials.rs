//! Finds credentials that were typed as text where a secret's reference belongs.
//!
//! A plan refuses what surely is one. What merely may be one is masked wherever a config is shown.

use crate::Secret;
use serde::Deserialize;
use serde_json::Value;
use url::{Position, Url};

pub const MASK: &str = "***";
/// A setting with one of these as a word of its name may hold a credential.
const SENSITIVE_WORDS: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "key",
    "apikey",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "webhook",
    "signature",
    "sig",
];

/// Before `token`, these mean a model's token.
const MODEL_TOKEN_WORDS: &[&str] = &[
    "per", "first", "next", "last", "eos", "bos", "eot", "pad", "unk", "sep", "cls", "mask",
    "stop", "start", "end", "special", "image", "video", "audio", "think", "by", "to", "inter",
];
/// Before `key` or `secret`, these mean the credential itself, and not the name of a field or of a Secret.
const CREDENTIAL_KINDS: &[&str] = &[
    "api",
    "access",
    "secret",
    "private",
    "client",
    "app",
    "auth",
    "account",
    "subscription",
    "signing",
    "encryption",
    "master",
    "license",
    "licence",
    "shared",
    "jwt",
    "webhook",
];
/// What people give a server that wants a key and checks none.
const PLACEHOLDERS: &[&str] =
    &["empty", "none", "null", "dummy", "unused", "fake", "not-needed", "true", "false"];
/// How well-known services' credentials start, and how many more characters they have at least.
const KNOWN_SHAPES: &[(&str, usize)] = &[
    ("hf_", 30),
    ("sk-", 32),
    ("ghp_", 30),
    ("github_pat_", 30),
    ("glpat-", 20),
    ("xoxb-", 24),
    ("xoxp-", 24),
    ("nvapi-", 32),
];

/// Whether `text`, as the value of the setting `name`, surely is a credential or holds one.
pub fn is_credential(name: &str, text: &str) -> bool {
    if names_credential(name) && is_literal(text) {
        return true;
    }
    if let Some((flag, value)) =
        text.split_once('=').filter(|_| !text.contains(char::is_whitespace))
        && flag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && names_credential(flag)
        && is_literal(value)
    {
        return true;
    }
    if text.starts_with('{')
        && let Ok(json) = serde_json::from_str(text)
    {
        return holds_credential("", &json);
    }
    let has_password = |url: Url| url.password().is_some_and(is_literal);
    Url::parse(text).is_ok_and(has_password)
        || text.contains("PRIVATE KEY-----")
        || text
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
            .any(has_known_shape)
}

/// Such as a presigned address of S3, Google Cloud Storage or Azure.
pub fn is_signed_address(text: &str) -> bool {
    let is_signature = |name: &str| name == "sig" || words(name).ends_with(&["signature".into()]);
    Url::parse(text).is_ok_and(|url| url.query_pairs().any(|(name, _)| is_signature(&name)))
}

fn holds_credential(name: &str, value: &Value) -> bool {
    match value {
        Value::Object(map) => map.iter().any(|(key, item)| holds_credential(key, item)),
        Value::Array(items) => items.iter().any(|item| holds_credential(name, item)),
        Value::String(text) => is_credential(name, text),
        _ => false,
    }
}

fn names_credential(name: &str) -> bool {
    let words = words(name);
    let is_variable = !name.contains(char::is_lowercase);
    match Vec::from_iter(words.iter().map(String::as_str)).as_slice() {
        [
            ..,
            "password" | "passwd" | "passphrase" | "apikey" | "authorization" | "cookie"
            | "webhook",
        ] => true,
        [.., "webhook", "url"] => true,
        [.., before, "token"] => !MODEL_TOKEN_WORDS.contains(before),
        ["token"] => true,
        [.., kind, "key" | "secret"] if CREDENTIAL_KINDS.contains(kind) => true,
        [.., "secret"] => is_variable,
        _ => false,
    }
}

/// It is no placeholder, path, template or variable, and long enough to be secret.
fn is_literal(text: &str) -> bool {
    let text = text.trim().trim_start_matches("Bearer ");
    text.len() > MASK.len()
        && !PLACEHOLDERS.contains(&text.to_lowercase().as_str())
        && !["/", "./", "../", "~/", "$", "<"].iter().any(|start| text.starts_with(start))
        && ![".pem", ".key"].iter().any(|end| text.ends_with(end))
        && !text.contains("{{")
}

fn has_known_shape(word: &str) -> bool {
    KNOWN_SHAPES.iter().any(|(start, length)| {
        word.strip_prefix(start)
            .is_some_and(|rest| rest.len() >= *length && rest.contains(char::is_uppercase))
    })
}

/// The words of the last part of a dotted name, in lower case, however they are joined.
fn words(path: &str) -> Vec<String> {
    let name = path.rsplit('.').next().unwrap_or_default();
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_lowercase();
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The value of the setting `name`, fit to leave this host.
pub fn mask_credentials(name: &str, value: &Value) -> Value {
    match value {
        Value::Object(_) if Secret::deserialize(value).is_ok() => value.clone(),
        Value::Object(map) => Value::from_iter(map.iter().map(|(key, item)| {
            // Kubernetes writes a variable as `{ name, value }`.
            let named = map.get("name").and_then(Value::as_str).filter(|_| key == "value");
            (key, mask_credentials(named.unwrap_or(key), item))
        })),
        Value::Array(items) => items.iter().map(|item| mask_credentials(name, item)).collect(),
        Value::String(_) if is_sensitive(name) => MASK.into(),
        Value::String(text) => match mask_url(text) {
            Some(masked) => masked.into(),
            None if is_credential(name, text) => MASK.into(),
            None => value.clone(),
        },
        _ => value.clone(),
    }
}

fn is_sensitive(path: &str) -> bool {
    let words = words(path);
    let is_model_token = |position: usize| {
        let is_among = |other: Option<&String>, list: &[&str]| {
            other.is_some_and(|word| list.contains(&word.as_str()))
        };
        is_among(words[..position].last(), MODEL_TOKEN_WORDS)
            || is_among(
                words.get(position + 1),
                &["budget", "count", "id", "ids", "limit", "length"],
            )
    };
    words.iter().enumerate().any(|(position, word)| {
        SENSITIVE_WORDS.contains(&word.as_str()) && !(word == "token" && is_model_token(position))
    })
}

/// Nothing, unless it is a URL with a user or a sensitive parameter.
fn mask_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(Url::has_authority)?;
    let has_user = url.authority().contains('@');
    let is_signed = url.query_pairs().any(|(name, _)| is_sensitive(&name));
    let user = if has_user { "***@" } else { "" };
    let rest = if is_signed { "?***" } else { &url[Position::AfterPath..] };
    let place = &url[Position::BeforeHost..Position::AfterPath];
    (has_user || is_signed).then(|| format!("{}://{user}{place}{rest}", url.scheme()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn typed_credentials_are_masked_and_references_stay() {
        let config = |token: &str, user: &str, query: &str| {
            json!({
                "env": { "HF_TOKEN": token, "TOKENIZERS_PARALLELISM": "1", "API_KEY": { "secret": { "env": "KEY" } } },
                "container": [{ "name": "HF_TOKEN", "value": token }, { "name": "MODE", "value": "x" }],
                "api-key": [token], "accessToken": token, "prefill-per-token": "10us",
                "hub": { "secret": { "kubernetes": { "name": "hub", "key": "token" } } },
                "prompt_tokens": "5",
                "urls": [format!("http://{user}@h/?page=1"), format!("https://h/a?{query}"), "http://h?page=1"],
            })
        };
        assert_eq!(
            mask_credentials("", &config("hf_x", "u:p", "X-Amz-Signature=s")),
            config(MASK, MASK, MASK)
        );
    }

    #[test]
    fn a_credential_is_told_by_its_name_or_its_shape() {
        let hub_token = format!("hf_{}", "aB".repeat(17));
        for (name, text) in [
            ("HF_TOKEN", "abcd"),
            ("accessToken", "abcd"),
            ("s3_secret_access_key", "abcd"),
            ("Authorization", "Bearer abcd"),
            ("x-api-key", "abcd"),
            ("MY_SECRET", "abcd"),
            ("webhook", "https://hooks.example/a/b"),
            ("args", "--api-key=abcd"),
            ("extra", r#"{"a": [{"password": "abcd"}]}"#),
            ("url", "https://me:abcd@host/"),
            ("run", &format!("curl -H 'Authorization: Bearer {hub_token}' x")),
        ] {
            assert!(is_credential(name, text), "{name}");
        }
        for (name, text) in [
            ("max-num-batched-tokens", "8192"),
            ("prefill-per-token", "10us"),
            ("eos_token", "endoftext"),
            ("tokenizer", "org/model"),
            ("key", "nvidia.com/gpu"),
            ("topologyKey", "kubernetes.io/hostname"),
            ("image_pull_secret", "registry-login"),
            ("existingSecret", "registry-login"),
            ("api_key", "EMPTY"),
            ("api_key", "{{ key }}"),
            ("client_key", "/etc/tls/key.pem"),
            ("Authorization", "Bearer $TOKEN"),
            ("url", "https://me@host/"),
            ("id", "sk-telecom/a-model-with-a-very-long-name-indeed"),
        ] {
            assert!(!is_credential(name, text), "{name}");
        }
    }
}
