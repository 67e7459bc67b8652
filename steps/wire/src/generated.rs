//! The text of SGLang's `/generate`. Each event holds the whole text so far, or with
//! `--incremental-streaming-output` only what is new, and no event says which.

/// So many events in a row that each extend the last are no coincidence.
const GROWTHS_THAT_PROVE: u32 = 3;

#[derive(Default)]
pub(super) struct GeneratedText {
    text: String,
    is_incremental: bool,
    growths: u32,
    /// Of each event so far, while all of them were starts of `text`.
    lengths: Vec<usize>,
}

impl GeneratedText {
    pub(super) fn push(&mut self, piece: &str) {
        if piece.is_empty() {
            return;
        }
        let extends = piece.starts_with(&self.text);
        // The last event may lack a stop word that the one before still had.
        let is_trimmed = self.growths > 0 && self.text.starts_with(piece);
        if !self.is_incremental && (extends || is_trimmed || self.growths >= GROWTHS_THAT_PROVE) {
            self.growths += u32::from(!self.text.is_empty() && piece.len() > self.text.len());
            if self.growths < GROWTHS_THAT_PROVE {
                self.lengths.push(piece.len());
            }
            piece.clone_into(&mut self.text);
        } else {
            self.join_pieces();
            self.text.push_str(piece);
        }
    }

    pub(super) fn size(&self) -> usize {
        self.text.len() + size_of_val(self.lengths.as_slice())
    }

    pub(super) fn finish(mut self) -> String {
        // One token over and over, as a model gives past its end of text.
        if self.growths == 0 && self.lengths.len() > 2 {
            self.join_pieces();
        }
        self.text
    }

    fn join_pieces(&mut self) {
        if !self.is_incremental {
            self.is_incremental = true;
            let pieces = self.lengths.drain(..).filter_map(|length| self.text.get(..length));
            self.text = pieces.collect();
        }
    }
}
