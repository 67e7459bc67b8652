//! A step's log file.

use crate::Redactor;
use std::{
    collections::VecDeque,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Past this, a log keeps only its last lines, so that one step cannot fill the disk.
const MAX_LOG_BYTES: u64 = 256 << 20;
/// A longer line is split, which bounds memory.
const MAX_LINE_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 40;
const TAIL_LINE_BYTES: usize = 1000;

/// Appends redacted lines to a file, which is created with the first. Clones share the file.
#[derive(Clone)]
pub struct Log {
    path: Arc<Path>,
    redactor: Redactor,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    file: Option<File>,
    written_bytes: u64,
    tail: VecDeque<String>,
}

impl Log {
    pub fn new(path: PathBuf, redactor: Redactor) -> Self {
        Self { path: path.into(), redactor, state: Arc::default() }
    }

    /// For a command whose own output is its log.
    pub fn stderr() -> Self {
        let log = Self::new("/dev/stderr".into(), Redactor::default());
        log.state().file = io::stderr().as_fd().try_clone_to_owned().ok().map(File::from);
        log
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends one or more lines. A log that cannot be written never stops the work it describes.
    pub fn line(&self, text: &str) {
        let text = self.redactor.redact(text);
        let mut state = self.state();
        let last: Vec<_> = text.lines().rev().take(TAIL_LINES).collect();
        for line in last.into_iter().rev() {
            if state.tail.len() == TAIL_LINES {
                state.tail.pop_front();
            }
            state.tail.push_back(line[..line.floor_char_boundary(TAIL_LINE_BYTES)].to_owned());
        }
        if state.written_bytes < MAX_LOG_BYTES {
            state.written_bytes += text.len() as u64 + 1;
            let cut = if state.written_bytes < MAX_LOG_BYTES {
                ""
            } else {
                "[the log has reached 256 MiB; further lines are dropped]\n"
            };
            let _ = self.append(&mut state, &format!("{text}\n{cut}"));
        }
    }

    /// Logs all that `source` yields, until it ends. Bytes that are not UTF-8 are replaced.
    pub async fn follow(&self, source: impl AsyncRead + Unpin) {
        let mut source = BufReader::new(source);
        let mut lines = Vec::new();
        while let Ok(1..) = (&mut source).take(MAX_LINE_BYTES).read_until(b'\n', &mut lines).await {
            // Whole lines that have already arrived go out in the same write.
            if let Some(last) = source.buffer().iter().rposition(|byte| *byte == b'\n') {
                lines.extend_from_slice(&source.buffer()[..=last]);
                source.consume(last + 1);
            }
            self.line(&String::from_utf8_lossy(lines.strip_suffix(b"\n").unwrap_or(&lines)));
            lines.clear();
        }
    }

    /// The last `count` lines that were logged, at most 40.
    pub fn tail(&self, count: usize) -> String {
        let state = self.state();
        let lines = state.tail.iter().skip(state.tail.len().saturating_sub(count));
        lines.map(String::as_str).collect::<Vec<_>>().join("\n")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn append(&self, state: &mut State, text: &str) -> io::Result<()> {
        let file = match &mut state.file {
            Some(file) => file,
            None => {
                self.path.parent().map(fs::create_dir_all).transpose()?;
                state.file.insert(OpenOptions::new().create(true).append(true).open(&self.path)?)
            }
        };
        file.write_all(text.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_split_across_reads_is_masked_and_bad_bytes_survive() {
        let folder = tempfile::tempdir().unwrap();
        let redactor = Redactor::default();
        redactor.add("hunter22");
        let log = Log::new(folder.path().join("a/log"), redactor);
        log.follow(b"one\nkey hun".chain(&b"ter22\n\xff"[..])).await;
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "one\nkey ***\n\u{fffd}\n");
        assert_eq!(log.tail(2), "key ***\n\u{fffd}");
    }
}
