//! Keeps secrets out of the text and files that leave a run's folder.

use benchloom_api::{Redactor, StepRecord, mask_credentials};
use benchloom_history::{Cell, Status, Summary};
use regex::bytes::{Captures, Regex, RegexBuilder};
use serde_json::Value;
use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeSet,
    io::{self, Read, Write},
};

const MASK: &str = "***";
/// A shorter value that is only suspected of being a secret is more likely an ordinary word, and a
/// shorter secret turns up in binary data by chance.
const DISTINCTIVE_BYTES: usize = 8;
/// An address, up to a space, a quote, an angle bracket or a backslash.
const ADDRESS: &str = r#"(?-u)[a-z][a-z0-9+]{1,15}://[!-~&&[^"'<>\\]]+"#;
const CHUNK_BYTES: u64 = 1 << 20;
/// No secret or address is longer, so one that starts this far before a chunk's end is whole.
const LONGEST_MATCH_BYTES: usize = 32 << 10;

/// Knows the secrets that a run has read, the credentials in this process's environment and those
/// typed into a config, and masks the user and signature of any address.
#[derive(Clone)]
pub struct Masker {
    /// The longest first, since one secret may contain another.
    secrets: Vec<String>,
    /// Matches any of them, and any address.
    pattern: Regex,
}

impl Masker {
    pub fn new(redactor: &Redactor, cells: &[Cell]) -> Self {
        let mut suspects = BTreeSet::new();
        for (name, value) in std::env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
                let value = Value::from(value);
                add_masked(&value, &mask_credentials(name, &value), &mut suspects);
            }
        }
        for cell in cells {
            add_masked(&cell.config, &mask_credentials("", &cell.config), &mut suspects);
        }
        // The redactor knows each way to spell a value.
        let suspected = Redactor::default();
        for value in &suspects {
            suspected.add(value);
        }
        let mut secrets = suspected.values();
        secrets.retain(|value| value.len() >= DISTINCTIVE_BYTES);
        secrets.extend(redactor.values());
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let mut alternatives: Vec<String> =
            secrets.iter().map(|secret| regex::escape(secret)).collect();
        alternatives.push(format!("(?:{ADDRESS})"));
        let pattern = RegexBuilder::new(&alternatives.join("|")).size_limit(usize::MAX).build();
        Self { secrets, pattern: pattern.expect("escaped text is a valid pattern") }
    }

    pub fn mask_text(&self, text: &mut String) {
        if self.pattern.is_match(text.as_bytes()) {
            let masked = self.pattern.replace_all(text.as_bytes(), |found: &Captures| {
                self.replacement(&found[0], false).into_owned()
            });
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// Masks all that it quotes from logs and errors.
    pub fn mask_summary(&self, summary: &mut Summary) {
        let mut texts: Vec<&mut String> = vec![&mut summary.verdict.headline];
        texts.extend(&mut summary.warnings);
        for cell in &mut summary.cells {
            if let Status::Partial(cause) | Status::Error(cause) = &mut cell.status {
                texts.push(&mut cause.line);
                texts.extend(&mut cause.hint);
            }
            if let Some(result) = &mut cell.result {
                texts.extend(&mut result.notes);
                let failures = result.points.iter_mut().flat_map(|point| &mut point.failures);
                texts.extend(failures.map(|failure| &mut failure.message));
            }
        }
        for gate in &mut summary.verdict.gates {
            texts.push(&mut gate.report.headline);
            texts.extend(&mut gate.report.findings);
        }
        let mut steps: Vec<&mut StepRecord> = summary.verdict.failed_steps.iter_mut().collect();
        if let Some(run) = &mut summary.run {
            texts.extend(&mut run.error);
            steps.extend(&mut run.steps);
        }
        for step in steps {
            texts.extend(&mut step.error);
            texts.extend(&mut step.hint);
        }
        for text in texts {
            self.mask_text(text);
        }
    }

    /// Copies a file of any size and kind, masked. True if anything was.
    pub fn copy_masked(&self, mut from: impl Read, mut to: impl Write) -> io::Result<bool> {
        let mut pending = Vec::new();
        let mut has_masked = false;
        loop {
            let is_last = from.by_ref().take(CHUNK_BYTES).read_to_end(&mut pending)? == 0;
            let is_binary = pending.contains(&0);
            let held_back = if is_last { 0 } else { LONGEST_MATCH_BYTES };
            let settled = pending.len().saturating_sub(held_back);
            let mut written = 0;
            for found in
                self.pattern.find_iter(&pending).take_while(|found| found.start() < settled)
            {
                let replacement = self.replacement(found.as_bytes(), is_binary);
                has_masked |= *replacement != *found.as_bytes();
                to.write_all(&pending[written..found.start()])?;
                to.write_all(&replacement)?;
                written = found.end();
            }
            let end = settled.max(written);
            to.write_all(&pending[written..end])?;
            pending.drain(..end);
            if is_last {
                return Ok(has_masked);
            }
        }
    }

    /// For a secret, or for an address, which may hold one or need no mask at all.
    fn replacement<'a>(&self, found: &'a [u8], is_binary: bool) -> Cow<'a, [u8]> {
        if is_binary && found.len() < DISTINCTIVE_BYTES {
            return Cow::Borrowed(found);
        }
        let mut text = String::from_utf8_lossy(found).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, MASK);
        }
        // What closes a sentence or a bracket is not part of the address.
        let address = text.trim_end_matches([')', ']', '}', '.', ',', ':', ';']);
        let masked = mask_credentials("", &Value::from(address));
        let masked = format!("{}{}", masked.as_str().unwrap_or(MASK), &text[address.len()..]);
        Cow::Owned(masked.into_bytes())
    }
}

/// Collects the texts of `real` that are wholly masked in `masked`.
fn add_masked(real: &Value, masked: &Value, found: &mut BTreeSet<String>) {
    match real {
        Value::String(text) if masked == MASK => {
            found.insert(text.clone());
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_masked(item, &masked[index], found);
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                add_masked(item, &masked[key], found);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use benchloom_history::fixture::result;

    fn masker() -> Masker {
        let redactor = Redactor::default();
        redactor.add("sesame-open");
        redactor.add("pin1");
        let mut summary = Summary::of_result("r".into(), result(0, 1, 0));
        summary.cells[0].config =
            serde_json::json!({ "env": { "HF_TOKEN": "hf_typed_in" } }).into();
        Masker::new(&redactor, &summary.cells)
    }

    #[test]
    fn secrets_and_signatures_are_masked_and_other_addresses_stay() {
        let mut text = "pin1 hf_typed_in (https://b/d?X-Amz-Signature=abc): http://h/sesame-open http://h/?page=1.".to_owned();
        masker().mask_text(&mut text);
        assert_eq!(text, "*** *** (https://b/d?***): http://h/*** http://h/?page=1.");
    }

    #[test]
    fn a_secret_is_found_wherever_a_chunk_ends() {
        let masker = masker();
        for edge in [CHUNK_BYTES as usize, CHUNK_BYTES as usize - LONGEST_MATCH_BYTES] {
            for before in [0, 1, 10, 11] {
                let file = format!("{}sesame-open ", " ".repeat(edge - before));
                let mut copy = Vec::new();
                assert!(masker.copy_masked(file.as_bytes(), &mut copy).unwrap());
                assert!(copy == file.replace("sesame-open", MASK).as_bytes(), "{edge} {before}");
            }
        }
    }

    #[test]
    fn binary_data_that_resembles_a_short_secret_stays_whole() {
        let mut copy = Vec::new();
        assert!(!masker().copy_masked(&b"\0\xffpin1\xfe"[..], &mut copy).unwrap());
        assert_eq!(copy, b"\0\xffpin1\xfe");
    }
}
