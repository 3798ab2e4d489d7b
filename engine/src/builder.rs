//! A runtime is put together here from its places, communicator, ops and threads.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::internal::claim_accelerator;
use oarlock_backend::{Communicator, DeviceContext, Devices, Kernels, ParameterClient};
use oarlock_cpu::{CpuContext, InProcessCommunicator};
use oarlock_ir::Place;

use crate::Runtime;
use crate::executor::Executor;
use crate::plan::{HostSide, Planner};
use crate::registry::Registry;

const MAX_THREADS: usize = 1024;

/// The settings of a [`Runtime`].
#[derive(Clone, Default)]
#[must_use]
pub struct RuntimeBuilder {
    /// `None` stands for a CPU place.
    places: Vec<Option<Arc<dyn DeviceContext>>>,
    asked_for_places: Option<usize>,
    communicator: Option<Arc<dyn Communicator>>,
    servers: Option<Arc<dyn ParameterClient>>,
    registry: Option<Registry>,
    device_kernels: Kernels,
    threads: Option<usize>,
    seed: u64,
    keeps_temporaries_apart: bool,
    keeps_ops_apart: bool,
    always_parallel: bool,
}

impl Runtime {
    /// Starts to set a runtime up.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }
}

impl RuntimeBuilder {
    /// Adds `count` places on the CPU. A runtime that is given no places has one of these.
    pub fn cpu_places(mut self, count: usize) -> Self {
        self.places.resize(self.places.len().saturating_add(count).min(Place::LIMIT), None);
        self.asked_for_places = Some(self.asked_for_places.unwrap_or(0).saturating_add(count));
        self
    }

    /// Adds a place with a context of its own.
    pub fn place(mut self, context: Arc<dyn DeviceContext>) -> Self {
        self.places.push(Some(context));
        self.asked_for_places = Some(self.asked_for_places.unwrap_or(0).saturating_add(1));
        self
    }

    /// Adds a backend's places, such as GPUs, with its communicator and kernels.
    pub fn devices(mut self, devices: Devices) -> Self {
        self.device_kernels.fill_from(&devices.kernels);
        devices.contexts.into_iter().fold(self, Self::place).communicator(devices.communicator)
    }

    /// Sets what carries out collectives. Default: the one for places in host memory.
    pub fn communicator(self, communicator: Arc<dyn Communicator>) -> Self {
        Self { communicator: Some(communicator), ..self }
    }

    /// Has these servers hold the parameters that train, and update them. They also carry the
    /// collectives between ranks, in place of a communicator. The places may be on the CPU, or be
    /// [`devices`](Self::devices) on GPUs that were opened for this process alone.
    ///
    /// A step's first run gives them rank 0's parameters. One that is set later must be set on every
    /// rank. The servers hold one [`TrainStep`](crate::TrainStep) at a time.
    pub fn parameter_servers(self, client: Arc<dyn ParameterClient>) -> Self {
        Self { servers: Some(client), ..self }
    }

    /// Sets the ops and kernels. Default: the standard ones.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Sets the number of workers, the calling thread included. Default: one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the seed of the parameters' starting values. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether temporaries take over the memory of those that are no longer needed, in place or
    /// later. That makes some independent ops wait for each other. Default: true.
    pub fn reuse_memory(self, reuse: bool) -> Self {
        Self { keeps_temporaries_apart: !reuse, ..self }
    }

    /// Whether the ops of compiled programs are fused. On CPU places that changes no bit of any result, and on
    /// GPUs only its rounding. Default: true.
    pub fn fuse_ops(self, fuse: bool) -> Self {
        Self { keeps_ops_apart: !fuse, ..self }
    }

    /// Whether to use the workers even for a graph whose ops turn out cheaper than handing them
    /// over, as a test of ordering wants. Default: false.
    pub fn always_parallel(self, always_parallel: bool) -> Self {
        Self { always_parallel, ..self }
    }

    /// Makes the runtime. Its threads start when a run first needs them.
    pub fn build(mut self) -> Result<Runtime> {
        let places = self.asked_for_places.unwrap_or(1);
        ensure!(
            (1..=Place::LIMIT).contains(&places),
            "a runtime has 1 to {} places, not {places}",
            Place::LIMIT
        );
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let threads = self.threads.unwrap_or_else(cores);
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "a runtime has 1 to {MAX_THREADS} threads, not {threads}"
        );
        self.places.resize(places, None);
        let contexts: Vec<_> = self
            .places
            .into_iter()
            .map(|place| place.unwrap_or_else(|| Arc::new(CpuContext::default())))
            .collect();
        claim_accelerator(&contexts)?;
        let mut registry = self.registry.unwrap_or_default();
        registry.kernels_mut().fill_from(&self.device_kernels);
        let (server_kernels, mut host_side) = (oarlock_cpu::server_kernels(self.servers.as_ref())?, None);
        registry.kernels_mut().fill_from(&server_kernels);
        if let Some(client) = &self.servers {
            let own = self.communicator.replace(client.clone());
            if contexts[0].accelerator().is_some() {
                let own = own.unwrap_or_else(|| Arc::new(InProcessCommunicator::default()));
                ensure!(
                    own.world().size() == 1,
                    "parameter servers connect the ranks: open the devices for this process alone"
                );
                host_side = Some(HostSide::new(places, own, &server_kernels));
            } else {
                ensure!(
                    contexts.iter().all(|context| context.memory().is_host()),
                    "parameter servers work only with places in host memory or on GPUs"
                );
                ensure!(own.is_none(), "a runtime has parameter servers or a communicator, not both");
            }
        }
        let planner = Planner {
            registry,
            has_own_communicator: self.communicator.is_none(),
            host_side,
            threads,
            fuses_ops: !self.keeps_ops_apart,
            communicator: self.communicator.unwrap_or_else(|| Arc::new(InProcessCommunicator::default())),
            reuses_memory: !self.keeps_temporaries_apart,
        };
        let mut runtime =
            Runtime::new(contexts, planner, Executor::new(threads, self.always_parallel), self.seed);
        runtime.servers = self.servers.map(|client| (client, Arc::default()));
        Ok(runtime)
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RuntimeBuilder");
        fields.field("places", &self.asked_for_places).field("threads", &self.threads).finish_non_exhaustive()
    }
}
