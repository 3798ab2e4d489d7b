//! Telling the tasks of `srun` from Slurm's other processes.
//!
//! A batch script and an interactive shell are told that they are task 0 of the job's many tasks,
//! just as a real task 0 is. But nobody runs their command as task 1, so they are no ranks.

use anyhow::Result;

use super::Variables;
use super::process::Process;

pub(super) const RANK: &str = "SLURM_PROCID";
pub(super) const SIZE: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
const STEP: [&str; 2] = ["SLURM_STEP_ID", "SLURM_STEPID"];
/// Slurm keeps the higher numbers for steps of its own, such as the shell of `salloc`.
const LAST_ORDINARY_STEP: u32 = 0xffff_fff0;

/// Whether this is a batch script or a shell, or was started by one without `srun`.
pub(super) fn is_lone_process(variables: Variables) -> Result<bool> {
    if variables.number(&[RANK])? != Some(0) {
        return Ok(false);
    }
    if !is_in_step(variables) {
        // With no sign of a job, the variables were set by hand.
        let is_batch = variables.text("ENVIRONMENT").as_deref() == Some("BATCH");
        return Ok(is_batch || variables.has("SLURM_JOB_ID") || variables.has("SLURM_JOBID"));
    }
    let step = STEP.iter().find_map(|name| variables.text(name));
    if step.is_some_and(|step| !step.trim().parse::<u32>().is_ok_and(|step| step <= LAST_ORDINARY_STEP)) {
        return Ok(true);
    }
    // `sbatch` and `srun` pass on the variables of a shell that calls them, its step and its
    // terminal's port included. The process that Slurm started shows whose they are.
    let has_terminal_port = variables.has("SLURM_PTY_PORT");
    Ok(match variables.number(&["SLURM_TASK_PID"])?.and_then(Process::find) {
        Some(task) if task.id == std::process::id() as usize => false,
        Some(task) if task.arguments().iter().any(|word| word.ends_with("/slurm_script")) => true,
        Some(task) => has_terminal_port && task.has_terminal,
        None => has_terminal_port,
    })
}

/// Whether a rank and size in PMI's variables are only the copy of its own that `srun --mpi` makes.
pub(super) fn has_same_place(variables: Variables, rank: &str) -> Result<bool> {
    let size = variables.number(&["PMI_SIZE"])?;
    Ok(is_in_step(variables)
        && variables.number(&[rank])? == variables.number(&[RANK])?
        && (size.is_none() || size == variables.number(SIZE)?))
}

/// The number of the step's tasks on this host.
pub(super) fn local_size(variables: Variables, size: usize) -> Result<Option<usize>> {
    if variables.number(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"])? == Some(1) {
        return Ok(Some(size));
    }
    Ok(variables.text("SLURM_GTIDS").map(|tasks| tasks.split(',').count()))
}

fn is_in_step(variables: Variables) -> bool {
    STEP.iter().any(|name| variables.has(name)) || variables.has("SLURM_STEP_NUM_TASKS")
}
