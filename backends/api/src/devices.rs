//! A backend hands a runtime its places, their communicator and its kernels together. An embedder may take
//! them apart and put them together again, so the runtime checks what it is given.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::communicator::Communicator;
use crate::context::DeviceContext;
use crate::kernel::Kernels;

/// All that a backend brings to a runtime: its places, their communicator and its kernels.
#[derive(Clone)]
#[non_exhaustive]
pub struct Devices {
    /// A context for each place.
    pub contexts: Vec<Arc<dyn DeviceContext>>,
    /// What carries out collectives between these places.
    pub communicator: Arc<dyn Communicator>,
    /// The kernels for the contexts' device kind.
    pub kernels: Kernels,
}

impl Devices {
    /// Puts a backend's parts together.
    pub fn new(
        contexts: Vec<Arc<dyn DeviceContext>>,
        communicator: Arc<dyn Communicator>,
        kernels: Kernels,
    ) -> Self {
        Self { contexts, communicator, kernels }
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.contexts.iter().map(|context| context.device())).finish()
    }
}

/// If any of a new runtime's places has an accelerator, gives that to the runtime for good.
pub fn claim_accelerator(contexts: &[Arc<dyn DeviceContext>]) -> Result<()> {
    let Some(first) = contexts.iter().find_map(|context| context.accelerator()) else { return Ok(()) };
    let shares_first = |context: &Arc<dyn DeviceContext>| {
        context.accelerator().is_some_and(|other| Arc::ptr_eq(&first.0, &other.0))
    };
    ensure!(
        contexts.iter().all(shares_first),
        "places on an accelerator cannot share a runtime with others: open them all together"
    );
    first.0.claim(&contexts.iter().map(|context| context.memory()).collect::<Vec<_>>())
}
