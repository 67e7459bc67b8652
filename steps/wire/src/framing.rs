//! HTTP/1.1 responses, fed in pieces of any size.

use indexmap::IndexMap;
use memchr::memchr;

const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Counted(u64),
    UntilClose,
    ChunkSize {
        size: u64,
        digits: u8,
    },
    ChunkExtension(u64),
    Chunk(u64),
    ChunkEnd,
    Trailer {
        blank: bool,
    },
    Done,
}

/// Splits one response into its head and the pieces of its body, without copying the body.
#[derive(Default)]
pub struct Framing {
    state: State,
    head: Vec<u8>,
    bodiless: bool,
    /// 0 until the head is whole.
    pub status: u16,
    pub keeps_alive: bool,
}

impl Framing {
    /// The response to a HEAD request is `bodiless`.
    pub fn new(bodiless: bool) -> Self {
        Self { bodiless, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether a closed connection is this response's proper end.
    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// By their names in lower case.
    pub fn headers(&self) -> IndexMap<String, String> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let whole = response.parse(&self.head).is_ok_and(|parsed| parsed.is_complete());
        let headers = response.headers.iter().filter(|_| whole);
        headers
            .map(|header| {
                (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into())
            })
            .collect()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.headers().swap_remove(&name.to_lowercase())
    }

    /// Consumes `input` up to the end of the next piece of the body, which it returns.
    pub fn next_piece<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, String> {
        while let Some((&byte, rest)) = input.split_first() {
            self.state = match self.state {
                State::Done => {
                    // Bytes after the end would be taken for the next response.
                    self.keeps_alive = false;
                    break;
                }
                State::Head => {
                    self.read_head(input)?;
                    continue;
                }
                State::UntilClose => return Ok(Some(std::mem::take(input))),
                State::Counted(left) | State::Chunk(left) => {
                    let (piece, rest) = input.split_at(left.min(input.len() as u64) as usize);
                    *input = rest;
                    self.state = match (self.state, left - piece.len() as u64) {
                        (State::Counted(_), 0) => State::Done,
                        (State::Counted(_), left) => State::Counted(left),
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::Chunk(left),
                    };
                    return Ok(Some(piece));
                }
                State::ChunkSize { size, digits } => match (char::from(byte).to_digit(16), byte) {
                    (Some(digit), _) if digits < 16 => {
                        State::ChunkSize { size: size << 4 | u64::from(digit), digits: digits + 1 }
                    }
                    (None, b'\r' | b';' | b' ') if digits > 0 => State::ChunkExtension(size),
                    _ => return Err("the response has a malformed chunk size".into()),
                },
                State::ChunkExtension(0) if byte == b'\n' => State::Trailer { blank: true },
                State::ChunkExtension(size) if byte == b'\n' => State::Chunk(size),
                State::ChunkExtension(size) => State::ChunkExtension(size),
                State::ChunkEnd => match byte {
                    b'\r' => State::ChunkEnd,
                    b'\n' => State::ChunkSize { size: 0, digits: 0 },
                    _ => return Err("the response has a chunk that overruns its size".into()),
                },
                State::Trailer { blank } => match byte {
                    b'\n' if blank => State::Done,
                    b'\n' => State::Trailer { blank: true },
                    _ => State::Trailer { blank: blank && byte == b'\r' },
                },
            };
            *input = rest;
        }
        Ok(None)
    }

    /// Takes one line of the head.
    fn read_head(&mut self, input: &mut &[u8]) -> Result<(), String> {
        let (line, rest) = input.split_at(memchr(b'\n', input).map_or(input.len(), |end| end + 1));
        self.head.extend_from_slice(line);
        *input = rest;
        if !self.head.starts_with(&b"HTTP/"[..self.head.len().min(5)]) {
            return Err("the reply is not HTTP; does the address need https://?".into());
        }
        if self.head.len() > MAX_HEAD_BYTES {
            return Err("the response's headers are larger than 256 KiB".into());
        }
        if self.head.ends_with(b"\n\r\n") || self.head.ends_with(b"\n\n") {
            self.parse_head()?;
        }
        Ok(())
    }

    fn parse_head(&mut self) -> Result<(), String> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        response
            .parse(&self.head)
            .map_err(|error| format!("the response is malformed: {error}"))?;
        let status = response.code.unwrap_or(0);
        if status < 200 {
            self.head.clear();
            return Ok(());
        }
        let value = |name: &str| {
            let header =
                response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            header.map(|header| String::from_utf8_lossy(header.value).trim().to_ascii_lowercase())
        };
        self.state = match value("content-length").map(|length| length.parse()) {
            _ if self.bodiless || status == 204 || status == 304 => State::Done,
            _ if value("transfer-encoding").is_some_and(|codings| codings.ends_with("chunked")) => {
                State::ChunkSize { size: 0, digits: 0 }
            }
            Some(Ok(0)) => State::Done,
            Some(Ok(length)) => State::Counted(length),
            Some(Err(_)) => return Err("the response has a malformed Content-Length".into()),
            None => State::UntilClose,
        };
        self.keeps_alive = match value("connection") {
            Some(options) if options.contains("close") => false,
            Some(options) if options.contains("keep-alive") => true,
            _ => response.version == Some(1),
        };
        self.status = status;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(parts: &[&[u8]]) -> Result<(Framing, Vec<u8>), String> {
        let (mut framing, mut body) = (Framing::default(), Vec::new());
        for mut part in parts.iter().copied() {
            while let Some(piece) = framing.next_piece(&mut part)? {
                body.extend_from_slice(piece);
            }
        }
        Ok((framing, body))
    }

    #[test]
    fn a_body_is_the_same_wherever_the_bytes_are_split() {
        for (response, done, keeps_alive) in [
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n003\r\nllo\r\n0\r\nT: 1\r\n\r\n",
                true,
                true,
            ),
            (
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello",
                true,
                true,
            ),
            ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello", true, false),
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello and more", true, false),
            ("HTTP/1.0 200 OK\n\nhello", false, false),
        ] {
            for at in 0..response.len() {
                let (first, second) = response.as_bytes().split_at(at);
                let (framing, body) = read(&[first, second]).unwrap();
                assert_eq!((framing.status, &body[..]), (200, &b"hello"[..]), "{response} at {at}");
                assert_eq!((framing.is_done(), framing.keeps_alive), (done, keeps_alive));
            }
        }
    }

    #[test]
    fn malformed_responses_are_errors() {
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        for parts in [
            ["\u{15}\u{3}\u{1}", ""],
            ["HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n", ""],
            [chunked, "zz\r\n"],
            [chunked, "1\r\nab\r\n"],
            [chunked, "fffffffffffffffff\r\n"],
        ] {
            assert!(read(&parts.map(str::as_bytes)).is_err(), "{parts:?}");
        }
    }
}
