//! `tests/lab/sse-mock.c`, which knows what it really sent.

use crate::support::{Background, Finished, Project, free_port, wait_until};
use serde_json::Value;
use std::{
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::Command,
};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/sse-mock.c");
const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -subj /CN=mock -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
    -keyout key.pem -out cert.pem";

pub(crate) struct Mock {
    port: u16,
    tls_port: u16,
    _process: Background,
    folder: Project,
}

impl Mock {
    /// `gap_ms` is the time between a reply's tokens.
    pub(crate) fn start(gap_ms: u32) -> Self {
        let folder = Project::new();
        let run = |program: &str, args: &[&str]| {
            Finished::run(Command::new(program).args(args).current_dir(folder.dir())).exits(0);
        };
        run("cc", &["-O2", SOURCE, "-o", "sse-mock", "-lssl"]);
        run("openssl", &Vec::from_iter(NEW_CERTIFICATE.split_whitespace()));
        let (port, tls_port) = (free_port(), free_port());
        let args = format!("{port} {gap_ms} {tls_port} cert.pem key.pem");
        let mut command = Command::new(folder.dir().join("sse-mock"));
        let process = Background::start(command.args(args.split(' ')).current_dir(folder.dir()));
        wait_until("the mock listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, tls_port, _process: process, folder }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn tls_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.tls_port)
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.folder.dir().join("cert.pem")
    }

    /// What it has sent since it was last asked.
    pub(crate) fn stats(&self) -> Value {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.write_all(b"GET /stats HTTP/1.1\r\n\r\n").unwrap();
        let mut reply = [0; 1024];
        let length = stream.read(&mut reply).unwrap();
        let (_, body) = str::from_utf8(&reply[..length]).unwrap().split_once("\r\n\r\n").unwrap();
        serde_json::from_str(body).unwrap()
    }
}
