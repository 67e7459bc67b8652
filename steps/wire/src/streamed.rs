//! How much text a stream has held, and how many tokens that can be.

/// Of one kind of text, such as reasoning.
#[derive(Clone, Copy, Default)]
pub(super) struct Streamed {
    pub(super) chunks: u64,
    bytes: u64,
    /// Digits, spaces and punctuation, which may each be a token.
    marks: u64,
    first_chunk_bytes: u64,
}

impl Streamed {
    pub(super) fn add(&mut self, chunk: &str) {
        if self.chunks == 0 {
            self.first_chunk_bytes = chunk.len() as u64;
        }
        self.chunks += 1;
        self.bytes += chunk.len() as u64;
        let is_mark = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphabetic();
        self.marks += chunk.bytes().filter(is_mark).count() as u64;
    }

    pub(super) fn followed_by(self, later: Self) -> Self {
        let first = if self.chunks > 0 { self } else { later };
        Self {
            chunks: self.chunks + later.chunks,
            bytes: self.bytes + later.bytes,
            marks: self.marks + later.marks,
            first_chunk_bytes: first.first_chunk_bytes,
        }
    }

    /// Words of any language have two bytes or more to a token.
    pub(super) fn most_tokens(self) -> u64 {
        (self.bytes / 2).max(self.marks).max(self.chunks)
    }

    /// The first chunk's part of so many tokens, by its share of the text.
    pub(super) fn in_first_chunk(self, tokens: u64) -> u64 {
        let share = self.first_chunk_bytes as f64 / self.bytes.max(1) as f64;
        let left_by_later_chunks = tokens.saturating_sub(self.chunks.saturating_sub(1));
        ((share * tokens as f64).round() as u64).min(left_by_later_chunks).max(1)
    }
}
