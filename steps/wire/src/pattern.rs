//! The short cut past parsing: nearly every event of a stream differs from the one before only in its
//! text, and is then understood by two comparisons.

use super::event::Payload;
use std::borrow::Cow;

/// The bytes around the text of an event that was parsed.
#[derive(Default)]
pub(super) struct EventPattern {
    around: Vec<u8>,
    text_at: usize,
    kind: TextKind,
}

#[derive(Clone, Copy, Default)]
enum TextKind {
    #[default]
    Answer,
    Reasoning,
    ToolCall,
}

impl EventPattern {
    /// Learns from an event whose payload is one of its strings.
    pub(super) fn learn(&mut self, event: &[u8], payload: &Payload) {
        let (text, kind) = match payload {
            Payload::Answer(Cow::Borrowed(text)) => (*text, TextKind::Answer),
            Payload::Reasoning(text) => (*text, TextKind::Reasoning),
            Payload::ToolCall(Cow::Borrowed(text)) => (*text, TextKind::ToolCall),
            _ => return,
        };
        let Some(text_at) = text.as_bytes().first().and_then(|first| event.element_offset(first))
        else {
            return;
        };
        if !event[..text_at].ends_with(b"\"") {
            return;
        }
        self.text_at = text_at;
        self.kind = kind;
        self.around.clear();
        self.around.extend_from_slice(&event[..self.text_at]);
        self.around.extend_from_slice(&event[self.text_at + text.len()..]);
    }

    /// The payload of an event that differs from the learnt one only within its string.
    pub(super) fn read<'a>(&self, event: &'a [u8]) -> Option<Payload<'a>> {
        if self.around.is_empty() {
            return None;
        }
        let (before, after) = self.around.split_at(self.text_at);
        let text = event.strip_prefix(before)?.strip_suffix(after)?;
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => return None,
                b'\\' => _ = bytes.next()?,
                _ => {}
            }
        }
        let text = str::from_utf8(text).ok().filter(|text| !text.is_empty())?;
        Some(match self.kind {
            TextKind::Answer => Payload::Answer(text.into()),
            TextKind::Reasoning => Payload::Reasoning(text),
            TextKind::ToolCall => Payload::ToolCall(text.into()),
        })
    }
}
