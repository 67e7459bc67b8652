//! What a command needs, and what a site gives it.

use crate::Guard;
use indexmap::IndexMap;

/// What a command or service needs of its site.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Absent for a program that runs no model. A count of 0 is for one that runs it on the CPU.
    pub gpus: Option<Gpus>,
    /// Whole cores.
    pub cpus: Option<u32>,
    pub memory_mib: Option<u64>,
    /// It needs a port.
    pub listens: bool,
}

impl Resources {
    pub fn port() -> Self {
        Self { listens: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub count: u32,
    /// What a scheduler calls them, such as `nvidia.com/gpu`.
    pub resource: String,
}

/// Resources that no other run gets while this value lives.
pub struct Allocation {
    /// Where a service must listen.
    pub bind_address: &'static str,
    /// Only set aside for one that `listens`.
    pub port: u16,
    /// As `CUDA_VISIBLE_DEVICES` names them. Empty unless NVIDIA GPUs were chosen before the start.
    pub gpu_ids: Vec<String>,
    pub gpu_product: Option<String>,
    /// Whether it includes GPUs, listed or not.
    pub has_gpus: bool,
    /// Says where it is, for a result's labels: `cluster`, `nodes` and `gpu_ids`, where known.
    pub labels: IndexMap<String, String>,
    /// The back end's hold on all this.
    pub guard: Guard,
}
