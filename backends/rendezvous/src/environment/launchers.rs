//! The names that each launcher gives its variables, and which launcher started this process.
//!
//! Launchers nest, and a process inherits the variables of them all. The innermost one counts.

use anyhow::Result;

use super::{Variables, slurm};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Torch,
    Paddle,
    Mpi,
    /// The variables of the Process Management Interface, which many launchers set beside their own.
    Pmi,
    Slurm,
}

/// Of several names for one thing, the first that is set counts.
pub(super) struct Launcher {
    pub kind: Kind,
    pub rank: &'static str,
    pub size: &'static [&'static str],
    pub local_rank: &'static [&'static str],
    pub local_size: &'static [&'static str],
    /// Together they tell this job from others.
    pub identity: &'static [&'static str],
}

const HYDRA_LOCAL_RANK: &str = "MPI_LOCALRANKID";

/// Hydra, the `mpiexec` of MPICH, Intel MPI and MVAPICH, sets the first of each list.
const PMI: Launcher = Launcher {
    kind: Kind::Pmi,
    rank: "PMI_RANK",
    size: &["PMI_SIZE", "WORLD_SIZE"],
    local_rank: &[HYDRA_LOCAL_RANK, "PMI_LOCAL_RANK"],
    local_size: &["MPI_LOCALNRANKS", "PMI_LOCAL_SIZE"],
    identity: &[],
};

/// Innermost first: `srun` may start `mpirun`, and either may start `torchrun`.
static LAUNCHERS: [Launcher; 8] = [
    Launcher {
        kind: Kind::Torch,
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_rank: &["LOCAL_RANK"],
        local_size: &["LOCAL_WORLD_SIZE"],
        identity: &["TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        kind: Kind::Paddle,
        rank: "PADDLE_TRAINER_ID",
        size: &["PADDLE_TRAINERS_NUM"],
        local_rank: &["PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"],
        local_size: &["PADDLE_LOCAL_SIZE"],
        identity: &["PADDLE_JOB_ID"],
    },
    Launcher {
        kind: Kind::Mpi,
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
        local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        identity: &["PMIX_NAMESPACE"],
    },
    Launcher {
        kind: Kind::Mpi,
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        local_rank: &["MV2_COMM_WORLD_LOCAL_RANK"],
        local_size: &["MV2_COMM_WORLD_LOCAL_SIZE"],
        identity: &[],
    },
    PMI,
    // These two keep the size out of the environment, so the user must give it. Were they not
    // listed, each of their processes would train alone.
    Launcher { rank: "PMI_ID", size: &["WORLD_SIZE"], ..PMI },
    Launcher { rank: "PMIX_RANK", size: &["WORLD_SIZE"], identity: &["PMIX_NAMESPACE"], ..PMI },
    Launcher {
        kind: Kind::Slurm,
        rank: slurm::RANK,
        size: slurm::SIZE,
        local_rank: &["SLURM_LOCALID"],
        local_size: &[],
        identity: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

pub(super) fn innermost(variables: Variables) -> Result<Option<&'static Launcher>> {
    for launcher in LAUNCHERS.iter().filter(|launcher| variables.has(launcher.rank)) {
        let applies = match launcher.kind {
            Kind::Slurm => !slurm::is_lone_process(variables)?,
            Kind::Pmi => variables.has(HYDRA_LOCAL_RANK) || !slurm::has_same_place(variables, launcher.rank)?,
            Kind::Torch | Kind::Paddle | Kind::Mpi => true,
        };
        if applies {
            return Ok(Some(launcher));
        }
    }
    Ok(None)
}
