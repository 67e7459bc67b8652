//! How a server is reached: at which addresses, through which proxy, and with which certificates.

use benchloom_api::{OrFail, StepError};
use benchloom_net::{Proxy, Trust};
use rustls::{ClientConfig, pki_types::ServerName};
use std::{
    net::{SocketAddr, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};
use url::{Host, Url};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A server whose name has been looked up.
pub struct Endpoint {
    /// The load is spread over these. They are the proxy's, if there is one.
    pub(super) addresses: Vec<SocketAddr>,
    /// What asks the proxy for a tunnel, before TLS begins.
    pub(super) tunnel_request: Option<Arc<str>>,
    pub(super) tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// Plain HTTP needs no tunnel: each request is addressed to this proxy.
    pub forwarding_proxy: Option<Proxy>,
    /// What a reader of the result should know about the way there.
    pub notes: Vec<String>,
}

impl Endpoint {
    /// `identity_pem` holds the client's certificate and key, or is empty.
    pub fn resolve(url: &Url, trust: &Trust, identity_pem: &str) -> Result<Self, StepError> {
        let proxy = Proxy::for_server(url);
        let next_hop = proxy.as_ref().map_or(url, |proxy| &proxy.url);
        let hop_name = next_hop.authority();
        if proxy.is_some() && next_hop.scheme() != "http" {
            let scheme = next_hop.scheme();
            return Err(StepError::new(format!("cannot send load through a {scheme}:// proxy"))
                .hint("name an http:// proxy, or list the server in NO_PROXY"));
        }
        let found =
            next_hop.socket_addrs(|| None).or_fail(format_args!("cannot reach {hop_name}"))?;
        let mut endpoint = Self::at(hop_name, found)?;
        if proxy.is_some() {
            endpoint.notes.push(format!("the load went through the proxy {hop_name}"));
        }
        if url.scheme() == "http" {
            return Ok(Self { forwarding_proxy: proxy, ..endpoint });
        }
        let name = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            _ => ServerName::try_from(url.domain().unwrap_or_default().to_owned())
                .or_fail(format_args!("cannot reach {}", url.authority()))?,
        };
        Ok(Self {
            tunnel_request: proxy.map(|proxy| tunnel_request(url, &proxy).into()),
            tls: Some((Arc::new(trust.client_config(identity_pem)?), name)),
            ..endpoint
        })
    }

    /// Plain HTTP to those of a name's addresses that answer.
    pub(super) fn at(name: &str, mut found: Vec<SocketAddr>) -> Result<Self, StepError> {
        let answering = if found.len() > 1 { answering(&found) } else { Vec::new() };
        let first = *(answering.first().or(found.first()))
            .ok_or_else(|| StepError::new(format!("cannot reach {name}: no such host")))?;
        // A server with both kinds of address would otherwise count twice.
        found.retain(|address| address.is_ipv4() == first.is_ipv4());
        found.sort();
        found.dedup();
        let addresses: Vec<_> = (found.iter().copied())
            .filter(|address| *address == first || answering.contains(address))
            .collect();
        let mut notes = Vec::new();
        if found.len() > 1 {
            notes.push(format!(
                "{name} has {} addresses, and the load was spread over the {} that answered",
                found.len(),
                addresses.len()
            ));
        }
        Ok(Self { addresses, tunnel_request: None, tls: None, forwarding_proxy: None, notes })
    }
}

fn answering(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    thread::scope(|scope| {
        let probes: Vec<_> = (addresses.iter())
            .map(|address| {
                scope.spawn(|| TcpStream::connect_timeout(address, PROBE_TIMEOUT).map(|_| *address))
            })
            .collect();
        probes.into_iter().filter_map(|probe| probe.join().ok()?.ok()).collect()
    })
}

fn tunnel_request(url: &Url, proxy: &Proxy) -> String {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    let credentials = match &proxy.authorization {
        Some(authorization) => format!("proxy-authorization: {authorization}\r\n"),
        None => String::new(),
    };
    format!("CONNECT {host}:{port} HTTP/1.1\r\nhost: {host}:{port}\r\n{credentials}\r\n")
}
