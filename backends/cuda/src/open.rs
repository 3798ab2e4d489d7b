//! Opening GPUs turns settings into what a runtime needs: a context for each place, a communicator
//! and the kernels.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use oarlock_backend::internal::AcceleratorHandle;
use oarlock_backend::{Communicator, Devices, Memory};
use oarlock_rendezvous::Job;

use crate::accelerator::CudaAccelerator;
use crate::collectives::{Agreement, CudaCommunicator, RankCommunicator, join};
use crate::context::CudaContext;
use crate::driver::Driver;
use crate::gpus::Gpus;
use crate::memory::CudaMemory;
use crate::settings::Cuda;
use crate::{nvidia, ops};

impl Cuda {
    /// Loads the libraries, compiles the kernels and makes the places, for one runtime.
    pub fn open(self) -> Result<Devices> {
        self.open_on(nvidia::driver()?)
    }

    /// Like [`open`](Self::open), for a runtime whose collectives span the ranks of a job. Every rank
    /// must have as many places, and no two places on a host may share a GPU.
    pub fn open_in_job(self, job: impl Into<Arc<Job>>) -> Result<Devices> {
        open_in_job(self, job.into(), nvidia::driver()?)
    }

    /// [`open`](Self::open) on any driver, for tests on simulated GPUs.
    #[doc(hidden)]
    pub fn open_on(self, driver: Arc<dyn Driver>) -> Result<Devices> {
        let gpus = Arc::new(Gpus::open(driver, self)?);
        devices(&gpus, Arc::new(CudaCommunicator { gpus: Arc::clone(&gpus) }), None)
    }
}

/// [`Cuda::open_in_job`], on any driver.
pub fn open_in_job(cuda: Cuda, job: Arc<Job>, driver: Arc<dyn Driver>) -> Result<Devices> {
    let (places, timeout) = (cuda.ordinals.len(), cuda.timeout.min(job.patience()));
    let mut gpus = Gpus::open(driver, cuda.nccl(places > 1).timeout(timeout))?;
    job.agree(&[("the number of CUDA places", places.to_string())])?;
    let (control, data) = (join(&mut gpus, &job, 1)?[0], join(&mut gpus, &job, places)?);
    let gpus = Arc::new(gpus);
    let communicator = RankCommunicator::new(&gpus, job, control, data)?;
    let ranks = Arc::clone(&communicator.agreement);
    devices(&gpus, Arc::new(communicator), Some(ranks))
}

fn devices(
    gpus: &Arc<Gpus>,
    communicator: Arc<dyn Communicator>,
    ranks: Option<Arc<Mutex<Agreement>>>,
) -> Result<Devices> {
    let memory = |place| Arc::new(CudaMemory::new(gpus, place)) as Arc<dyn Memory>;
    let memories: Vec<_> = (0..gpus.places.len()).map(memory).collect();
    let accelerator = AcceleratorHandle::new(CudaAccelerator::new(gpus, memories.clone(), ranks));
    let context = |(place, memory)| Arc::new(CudaContext::new(gpus, place, memory, accelerator.clone())) as _;
    Ok(Devices::new(memories.into_iter().enumerate().map(context).collect(), communicator, ops::kernels()?))
}
