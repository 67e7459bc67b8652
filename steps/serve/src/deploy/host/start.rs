//! Starts the processes of a deployment, each on its share of the GPUs.

use super::servers::{Server, Servers};
use crate::deploy::{endpoint::Endpoint, readiness::Deadline};
use benchloom_api::{Context, OrFail, StepError, TextOrSecret, write_json};
use benchloom_launch::{
    Launch, Listener, Peers, Placement, Role, RouterLaunch, Topology, host_path,
};
use benchloom_site::{Allocation, Command, Member, Program, Reach, Resources, Site, Target};
use serde_json::Value;
use std::{path::PathBuf, sync::Arc};

pub(super) struct Starter<'a> {
    topology: &'a Topology,
    site: &'a Site,
    target: &'a mut Target,
    cx: &'a Context,
    /// The GPUs of all servers. Each keeps them from other runs until it has ended.
    whole: Arc<Allocation>,
    servers: Arc<Servers>,
    listeners: Vec<Listener>,
}

impl<'a> Starter<'a> {
    /// Waits for the GPUs. Each process that is started becomes a member of `target`.
    pub(super) async fn new(
        topology: &'a Topology,
        site: &'a Site,
        target: &'a mut Target,
        cx: &'a Context,
    ) -> Result<Self, StepError> {
        let launch = &topology.entry().launch;
        let needs =
            if launch.engine.simulated { Resources::default() } else { super::needs(topology) };
        let whole = Arc::new(site.allocate(&needs, cx).await?);
        if whole.has_gpus && whole.gpu_ids.is_empty() && topology.replicas() > 1 {
            return Err(StepError::new(super::UNLISTED_GPUS).hint("add the preset `kubernetes`"));
        }
        describe_allocation(target, launch, &whole);
        let servers = Arc::new(Servers::default());
        cx.hold(servers.clone());
        Ok(Self { topology, site, target, cx, whole, servers, listeners: Vec::new() })
    }

    pub(super) async fn start_server(
        &mut self,
        role: &Role,
        index: u32,
        program: &Program,
    ) -> Result<Arc<Server>, StepError> {
        let launch = &role.launch;
        let weights = find_weights(launch, self.cx)?;
        let (allocation, own) = self.allocate(role.name, launch.gpus()).await?;
        let placement = Placement {
            host: &own.host,
            port: own.port,
            weights: weights.as_deref(),
            config_file: &self.write_config(role.name, launch.config.as_ref())?,
            peers: Peers { address: &own.host, side_port: own.side_port, leader_and_rank: None },
        };
        let mut command = self.command(role.name, index, program.clone())?;
        command.args = launch.argv(&placement);
        command.env.clone_from(&launch.env);
        let placed = launch.placed_env(&placement).into_iter();
        command.env.extend(placed.map(|(name, text)| (name, TextOrSecret::Text(text))));
        if !launch.engine.simulated {
            command.resources = launch.needs();
        }
        self.log_command(&command, &launch.argv_for_log(&placement));

        let metrics_path = launch.engine.metrics_path.as_ref();
        let member = Member {
            role: role.name.into(),
            metrics_url: metrics_path.map(|path| format!("{}{path}", own.url())),
            gpus: if launch.engine.simulated || allocation.has_gpus { launch.ranks } else { 0 },
            gpu_devices: allocation.gpu_ids.clone(),
            ..Member::default()
        };
        let title = match self.topology.is_plain() {
            true => launch.engine.name.clone(),
            false => format!("{} ({} {index})", launch.engine.name, role.name),
        };
        self.listeners.push(own);
        self.start(&command, allocation, member, title, launch.engine.health_path()).await
    }

    /// Puts it before all servers that have been started.
    pub(super) async fn start_router(
        mut self,
        router: &RouterLaunch,
        program: Program,
    ) -> Result<Arc<Server>, StepError> {
        let role = RouterLaunch::ROLE;
        let (allocation, own) = self.allocate(role, 0).await?;
        let config_file = self.write_config(role, router.config(&own, &self.listeners).as_ref())?;
        let mut command = self.command(role, 0, program)?;
        command.args = router.argv(&own, &self.listeners, &config_file);
        command.env.clone_from(&router.settings.env);
        self.log_command(&command, &command.args);
        let member = Member { role: role.into(), ..Member::default() };
        let title = router.settings.name.clone();
        self.start(&command, allocation, member, title, router.health_path()).await
    }

    /// Two ports, and the next `gpus` of the deployment's GPUs.
    async fn allocate(
        &self,
        role: &'static str,
        gpus: u32,
    ) -> Result<(Allocation, Listener), StepError> {
        let ports = Resources::port();
        let main = self.site.allocate(&ports, self.cx).await?;
        let side = self.site.allocate(&ports, self.cx).await?;
        let host = main.bind_address.to_owned();
        let listener = Listener { role, host, port: main.port, side_port: side.port };
        let unused = self.whole.gpu_ids.iter().skip(self.target.gpu_devices.len());
        let allocation = Allocation {
            gpu_ids: unused.take(gpus as usize).cloned().collect(),
            has_gpus: self.whole.has_gpus && gpus > 0,
            guard: Box::new((main.guard, side.guard, self.whole.clone())),
            ..main
        };
        Ok((allocation, listener))
    }

    /// A lone server writes to the step's log, and each of several to `ROLE/N.log`.
    fn command(&self, role: &str, index: u32, program: Program) -> Result<Command, StepError> {
        let mut command = Command::new(role, program, &self.cx.run().project_dir);
        if !self.topology.is_plain() {
            command.name = format!("{role}-{index}");
            command.log_file = Some(self.folder(role)?.join(format!("{index}.log")));
        }
        Ok(command)
    }

    fn folder(&self, role: &str) -> Result<PathBuf, StepError> {
        let artifacts = self.cx.artifacts_dir()?;
        Ok(if self.topology.is_plain() { artifacts } else { artifacts.join(role) })
    }

    /// Gives the file's path. JSON is YAML, with no doubt about what `on` means.
    fn write_config(&self, role: &str, config: Option<&Value>) -> Result<String, StepError> {
        let file = self.folder(role)?.join("config.yaml");
        if let Some(config) = config {
            write_json(&file, config).or_fail("cannot write the server's config file")?;
        }
        Ok(file.to_string_lossy().into_owned())
    }

    fn log_command(&self, command: &Command, shown_args: &[String]) {
        let name = if let Program::Named(name) = &command.program { name } else { "engine" };
        let output = command.log_file.as_ref().map(|file| format!(" > {}", file.display()));
        let line = format!("$ {name} {}{}", shown_args.join(" "), output.unwrap_or_default());
        self.cx.log().line(&line);
    }

    async fn start(
        &mut self,
        command: &Command,
        allocation: Allocation,
        member: Member,
        title: String,
        health_path: &str,
    ) -> Result<Arc<Server>, StepError> {
        let url = format!("http://{}:{}", allocation.bind_address, allocation.port);
        let endpoint = Endpoint::new(Reach::direct(&url), self.target, self.cx).await?;
        self.cx.progress(format!("starting {title}"), None);
        let server = self.servers.add(Server {
            title,
            health_path: health_path.to_owned(),
            deadline: Deadline::after(self.topology.entry().launch.serve.ready_timeout()),
            endpoint,
            service: self.site.start(command, allocation, self.cx).await?,
            log: command.log(self.cx),
        });
        self.target.add_member(Member { process_group: server.service.process_group(), ..member });
        Ok(server)
    }
}

fn find_weights(launch: &Launch, cx: &Context) -> Result<Option<String>, StepError> {
    let Some(path) = launch.model.path.as_ref().filter(|_| !launch.engine.simulated) else {
        return Ok(None);
    };
    let path = host_path(path, &cx.run().project_dir);
    path.metadata().or_fail(format_args!("cannot read model.path {}", path.display()))?;
    Ok(Some(path.to_string_lossy().into_owned()))
}

fn describe_allocation(target: &mut Target, launch: &Launch, allocation: &Allocation) {
    let accelerator = if launch.engine.simulated {
        Some("simulated".to_owned())
    } else if allocation.has_gpus {
        allocation.gpu_product.clone().or_else(|| launch.accelerator.product.clone())
    } else {
        // A host without listed GPUs may still have some other accelerator.
        launch.accelerator.resource.is_none().then(|| launch.accelerator.vendor.clone())
    };
    if let Some(accelerator) = accelerator {
        target.labels.insert("accelerator".into(), accelerator);
    }
    target.labels.extend(allocation.labels.clone());
}
