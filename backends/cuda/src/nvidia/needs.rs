//! Which releases of CUDA suit a machine's driver and GPUs, and which wheels hold them.

use std::fmt;

use anyhow::{Result, ensure};

/// Volta. The kernels take their parameters as `__grid_constant__`, which older GPUs lack.
const OLDEST_GPU: u32 = 70;
/// Turing.
const OLDEST_GPU_OF_CUDA_13: u32 = 75;
/// NVRTC 12.0 crashes on the kernels: it overflows even a stack of 64 MiB.
const OLDEST_RELEASE: Release = Release(12, 1);
const NEWEST_MAJOR: i32 = 13;

/// A major and a minor version of CUDA.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(pub i32, pub i32);

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Refuses a compute capability that no supported release can serve.
pub(crate) fn check_gpu(name: &str, capability: u32) -> Result<()> {
    ensure!(
        capability >= OLDEST_GPU,
        "{name} (sm_{capability}) is too old: sm_{OLDEST_GPU} (Volta) or later is needed"
    );
    Ok(())
}

/// The first supported release whose NVRTC lists a compute capability. For GPUs to come it is a lower bound.
fn first_release(capability: u32) -> Release {
    match capability {
        ..=87 | 89 | 90 => OLDEST_RELEASE,
        100 | 101 | 120 => Release(12, 8),
        103 | 121 => Release(12, 9),
        _ => Release(13, 0),
    }
}

/// What the libraries must suit. A process loads each once, so it must suit all GPUs that it sees.
#[derive(Default)]
pub(super) struct Needs {
    driver: Option<Release>,
    capabilities: Vec<u32>,
}

impl Needs {
    /// GPUs that no library could serve are left out, so that the others can be used.
    pub fn new(driver: Release, capabilities: impl Iterator<Item = u32>) -> Self {
        Self { driver: Some(driver), capabilities: capabilities.filter(|&gpu| gpu >= OLDEST_GPU).collect() }
    }

    pub fn capabilities(&self) -> &[u32] {
        &self.capabilities
    }

    /// Says why a library of this release does not suit. A driver runs the machine code of any
    /// release of its own major version, or an earlier one.
    pub fn check(&self, release: Release) -> Result<()> {
        ensure!(
            release >= OLDEST_RELEASE,
            "it is for CUDA {release}, and {OLDEST_RELEASE} or later is needed"
        );
        if let Some(driver) = self.driver {
            ensure!(release.0 <= driver.0, "it is for CUDA {release}, and the driver only for {driver}");
        }
        for &gpu in &self.capabilities {
            let first = first_release(gpu);
            ensure!(release >= first, "it is for CUDA {release}, and sm_{gpu} needs {first} or later");
            ensure!(
                release.0 < 13 || gpu >= OLDEST_GPU_OF_CUDA_13,
                "it is for CUDA {release}, and sm_{gpu} needs CUDA 12"
            );
        }
        Ok(())
    }

    /// How to get a library that suits.
    pub fn advice(&self, wheel: Wheel) -> String {
        let install = |first, last| format!("`pip install '{}'`", wheel.requirement(first, last));
        let Some(driver) = self.driver else {
            return format!(
                "In an active virtual environment, run {} if the driver is for CUDA 13 and the GPUs are \
                 sm_{OLDEST_GPU_OF_CUDA_13} or later, and otherwise {}",
                install(Release(13, 0), None),
                install(OLDEST_RELEASE, None)
            );
        };
        let has_old_gpu = self.capabilities.iter().any(|&gpu| gpu < OLDEST_GPU_OF_CUDA_13);
        let major = if has_old_gpu { 12 } else { driver.0.min(NEWEST_MAJOR) };
        let firsts = self.capabilities.iter().map(|&gpu| first_release(gpu));
        let first = firsts.fold(Release(major, 0).max(OLDEST_RELEASE), Release::max);
        if first.0 > driver.0 {
            return format!("Update the NVIDIA driver: it is for CUDA {driver}, and the GPUs need {first}");
        }
        if first.0 > major {
            return "No release of CUDA serves all of these GPUs: choose some with CUDA_VISIBLE_DEVICES"
                .into();
        }
        // A later minor version should work too, but the driver's own is the safest.
        let last = (driver.0 == major).then(|| driver.max(first));
        format!("Run {} in an active virtual environment", install(first, last))
    }
}

/// The name of a library's wheel, without the suffix that says which CUDA it is for.
#[derive(Clone, Copy)]
pub(super) enum Wheel {
    /// It has CUDA's version numbers, and since CUDA 13 no suffix.
    OfToolkit(&'static str),
    /// It has version numbers of its own.
    Separate(&'static str),
}

impl Wheel {
    /// What to ask pip for. Without `last`, any later minor version will do.
    fn requirement(self, first: Release, last: Option<Release>) -> String {
        let end = last.map_or(Release(first.0 + 1, 0), |last| Release(last.0, last.1 + 1));
        match self {
            Self::OfToolkit(name) if first.0 == 12 => format!("{name}-cu12>={first},<{end}"),
            Self::OfToolkit(name) => format!("{name}>={first},<{end}"),
            Self::Separate(name) => format!("{name}-cu{}", first.0),
        }
    }
}
