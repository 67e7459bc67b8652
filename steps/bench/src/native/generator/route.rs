//! Where a lane's requests go: to its server, and on to wherever that redirects them.

use super::lane::Ticket;
use crate::native::{
    job::{LaneJob, Secrets},
    traffic::Request,
};
use crate::tools::server::keeps_credentials;
use benchloom_api::{OrFail, StepError};
use benchloom_net::{Proxy, parse_http_url};
use benchloom_wire::{Endpoint, Framing, Pool};
use indexmap::{IndexMap, IndexSet};
use url::{Origin, Url};

const MAX_REDIRECTS: u8 = 5;
const MAX_SERVERS: usize = 64;

/// A server that the pool knows.
pub(super) struct Server {
    pub(super) endpoint: usize,
    proxy: Option<Proxy>,
}

pub(super) struct Routes<'a> {
    job: &'a LaneJob,
    pub(super) base: Url,
    identity_pem: String,
    servers: IndexMap<Origin, Server>,
    /// What a reader of the result should know about the way that the load took.
    pub(super) notes: IndexSet<String>,
}

impl<'a> Routes<'a> {
    pub(super) fn new(job: &'a LaneJob, secrets: &Secrets) -> Result<Self, StepError> {
        let identity = job.address.identity.iter().map(|file| secrets.value(file) + "\n");
        Ok(Self {
            job,
            base: parse_http_url(&job.address.url).map_err(StepError::new)?,
            identity_pem: identity.collect(),
            servers: IndexMap::new(),
            notes: IndexSet::new(),
        })
    }

    /// Looks the server up, the first time that it is needed.
    pub(super) fn server(
        &mut self,
        url: &Url,
        pool: &mut Pool<Ticket>,
    ) -> Result<&Server, StepError> {
        let origin = url.origin();
        if !self.servers.contains_key(&origin) {
            let mut endpoint = Endpoint::resolve(url, &self.job.address.trust, &self.identity_pem)?;
            self.notes.extend(endpoint.notes.drain(..));
            let proxy = endpoint.forwarding_proxy.take();
            self.servers
                .insert(origin.clone(), Server { endpoint: pool.add_endpoint(endpoint), proxy });
        }
        Ok(&self.servers[&origin])
    }

    /// The endpoint and the bytes of a request to the lane's own server, which must have been looked up.
    pub(super) fn encode(&self, request: &Request) -> (usize, Vec<u8>) {
        let server = &self.servers[0];
        (server.endpoint, request.encode(&self.base, server.proxy.as_ref()))
    }

    /// The same for the request that a redirect asks for. `ticket` then describes that one.
    pub(super) fn follow(
        &mut self,
        location: &str,
        redirects: u8,
        ticket: &mut Ticket,
        sent: &[u8],
        pool: &mut Pool<Ticket>,
    ) -> Result<(usize, Vec<u8>), StepError> {
        let base = ticket.redirected_to.as_deref().unwrap_or(&self.base);
        let from = base.join(&ticket.head.target(base)).or_fail("cannot follow a redirect")?;
        let to = from.join(location).or_fail("cannot follow a redirect")?;
        let to = parse_http_url(to.as_str()).map_err(StepError::new)?;
        let is_new_server = !self.servers.contains_key(&to.origin());
        if redirects >= MAX_REDIRECTS || (is_new_server && self.servers.len() >= MAX_SERVERS) {
            return Err(StepError::new("there are too many redirects"));
        }
        if from.scheme() == "https" && to.scheme() == "http" {
            return Err(StepError::new("a redirect leads from https:// to plain http://"));
        }
        if !keeps_credentials(&from, &to) {
            ticket.head.headers.retain(|name, _| !self.job.is_credential(name));
        }
        ticket.head.path.clear();
        let body = String::from_utf8_lossy(&sent[sent.len() - ticket.body_bytes..]).into_owned();
        let request = Request { body, ..ticket.head.clone() };
        let server = self.server(&to, pool)?;
        let encoded = (server.endpoint, request.encode(&to, server.proxy.as_ref()));
        self.notes.insert(format!(
            "requests were redirected to {}, and their times include that detour",
            to.origin().ascii_serialization()
        ));
        ticket.redirected_to = Some(Box::new(to));
        Ok(encoded)
    }
}

/// Where a response says that the same request should go.
pub(super) fn redirect_of(framing: &Framing) -> Option<String> {
    matches!(framing.status, 301 | 302 | 307 | 308).then(|| framing.header("location"))?
}
