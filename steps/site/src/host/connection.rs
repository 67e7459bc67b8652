//! Commands and services as processes of this host.

use super::{Devices, HostLock, Port, Process, devices::DEFAULT_BUSY_MIB, process};
use crate::{
    Allocation, Command, Connection, Exit, Guard, Reach, Replicas, Resources, ServerFile, Service,
    SiteConfig, Target,
};
use async_trait::async_trait;
use benchloom_api::{Context, OrFail, RunInfo, StepError};
use indexmap::IndexMap;
use jiff::Timestamp;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};
use url::Url;

const LOOPBACK: &str = "127.0.0.1";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct OpenHost {
    project_dir: PathBuf,
    busy_gpu_mib: u64,
}

impl OpenHost {
    pub(super) fn new(site: &SiteConfig, run: &RunInfo) -> Self {
        let busy_gpu_mib = site.busy_gpu_mib.unwrap_or(DEFAULT_BUSY_MIB);
        Self { project_dir: run.project_dir.clone(), busy_gpu_mib }
    }
}

#[async_trait]
impl Connection for OpenHost {
    async fn allocate(&self, resources: &Resources, cx: &Context) -> Result<Allocation, StepError> {
        let devices = match &resources.gpus {
            Some(gpus) => Devices::reserve(gpus.count, self.busy_gpu_mib, cx).await?,
            None => Devices::default(),
        };
        let port = resources.listens.then(Port::reserve).transpose()?;
        let mut labels = IndexMap::new();
        if let Some(name) = sysinfo::System::host_name() {
            labels.insert("nodes".to_owned(), name);
        }
        if !devices.uuids.is_empty() {
            labels.insert("gpu_ids".to_owned(), devices.uuids.join(","));
        }
        Ok(Allocation {
            bind_address: LOOPBACK,
            port: port.as_ref().map_or(0, |port| port.number),
            gpu_ids: devices.ids.clone(),
            gpu_product: devices.product.clone(),
            has_gpus: !devices.is_empty(),
            labels,
            guard: Box::new((devices, port)),
        })
    }

    async fn run(
        &self,
        command: &Command,
        allocation: &Allocation,
        cx: &Context,
    ) -> Result<Exit, StepError> {
        process::run(&with_devices(command, allocation), cx).await
    }

    async fn start(
        &self,
        command: &Command,
        allocation: Allocation,
        cx: &Context,
    ) -> Result<Arc<dyn Service>, StepError> {
        Ok(Arc::new(Server {
            process: Process::start(&with_devices(command, &allocation), cx).await?,
            url: format!("http://{LOOPBACK}:{}", allocation.port),
            allocation: Mutex::new(Some(allocation)),
        }))
    }

    async fn reach(&self, url: &str) -> Result<Reach, StepError> {
        Ok(Reach::direct(url))
    }

    async fn lock_server(&self, origin: &str, cx: &Context) -> Result<Guard, StepError> {
        Ok(Box::new(HostLock::share(&format!("the server at {origin}"), cx).await?))
    }

    async fn require_same_server(
        &self,
        target: &Target,
        _measured_from: Option<Timestamp>,
    ) -> Result<(), StepError> {
        let has_ended = |id: u32| kill(Pid::from_raw(id.cast_signed()), None) == Err(Errno::ESRCH);
        let members = target.members.iter().filter_map(|member| member.process_group);
        if target.process_group.into_iter().chain(members).any(has_ended) {
            return Err(StepError::new("the server's process ended during the measurement")
                .hint("`engine resume` starts it again and repeats what was not finished"));
        }
        Ok(())
    }

    async fn reach_on_nodes_of(&self, _url: &str, _: &Target) -> Result<Vec<Reach>, StepError> {
        Ok(Vec::new())
    }

    async fn replicas(&self, target: &Target) -> Result<Replicas, StepError> {
        Ok(Replicas::fixed(target))
    }

    async fn server_files(
        &self,
        _target: &Target,
        folder: &str,
    ) -> Result<Vec<ServerFile>, StepError> {
        let folder = self.project_dir.join(folder);
        let file = |entry: walkdir::DirEntry| {
            let bytes = entry.metadata().ok().filter(fs::Metadata::is_file)?.len();
            let name = entry.path().strip_prefix(&folder).ok()?.to_str()?.to_owned();
            Some(ServerFile { replica: String::new(), name, bytes })
        };
        Ok(walkdir::WalkDir::new(&folder).into_iter().flatten().filter_map(file).collect())
    }

    async fn copy_server_file(
        &self,
        folder: &str,
        file: &ServerFile,
        to: &Path,
    ) -> Result<(), StepError> {
        let from = self.project_dir.join(folder).join(&file.name);
        fs::copy(&from, to).map(drop).or_fail(format_args!("cannot copy {}", from.display()))
    }
}

/// The command, able to see only the GPUs that are its own.
fn with_devices(command: &Command, allocation: &Allocation) -> Command {
    let mut command = command.clone();
    let wants_none = command.resources.gpus.as_ref().is_some_and(|gpus| gpus.count == 0);
    if wants_none || !allocation.gpu_ids.is_empty() {
        command = command.env("CUDA_VISIBLE_DEVICES", allocation.gpu_ids.join(","));
        // Without this, CUDA may number the devices differently from nvidia-smi and DCGM.
        if std::env::var_os("CUDA_DEVICE_ORDER").is_none() {
            command = command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
    }
    command
}

/// The host and port of a server, alike for the usual ways to write them.
pub(crate) async fn origin(address: &str) -> String {
    let Ok(url) = Url::parse(address) else { return address.to_owned() };
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let port = url.port_or_known_default().unwrap_or_default();
    let origin = format!("{host}:{port}");
    let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(origin.clone()));
    let is_this_host = benchloom_net::is_loopback(&url)
        || match lookup.await {
            // Only an address of this host can be bound.
            Ok(Ok(mut found)) => found.any(|it| std::net::UdpSocket::bind((it.ip(), 0)).is_ok()),
            _ => false,
        };
    if is_this_host { format!("{LOOPBACK}:{port}") } else { origin }
}

struct Server {
    process: Process,
    url: String,
    allocation: Mutex<Option<Allocation>>,
}

#[async_trait]
impl Service for Server {
    fn url(&self) -> &str {
        &self.url
    }

    fn process_group(&self) -> Option<u32> {
        Some(self.process.id())
    }

    fn pods(&self) -> Vec<String> {
        Vec::new()
    }

    async fn ended(&self) -> Exit {
        self.process.wait().await
    }

    async fn end(&self, cx: &Context) -> Result<(), StepError> {
        self.process.end(cx.stop()).await;
        self.allocation.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(())
    }
}

#[tokio::test]
async fn one_server_has_one_origin_however_it_is_written() {
    for url in ["http://localhost:80/v1", "http://[::1]", "http://key@0.0.0.0/v1/?a=1"] {
        assert_eq!(origin(url).await, "127.0.0.1:80", "{url}");
    }
    assert_eq!(origin("https://192.0.2.1/v1").await, "192.0.2.1:443");
}
