//! What `oarlock launch` and the processes that it starts know of each other.

use anyhow::{Context, Result, ensure};

/// Holds the process id of the launcher.
pub const LAUNCHER_VARIABLE: &str = "OARLOCK_LAUNCHER";
/// The line on a server's standard output that tells the launcher its address.
pub const LISTENING: &str = "Listening on ";

/// Has the system kill this process when its launcher ends, however that happens. Gives the launcher's
/// process id, if there is one.
pub fn end_with_launcher() -> Result<Option<u32>> {
    let Ok(launcher) = std::env::var(LAUNCHER_VARIABLE) else { return Ok(None) };
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let launcher: u32 = launcher.parse().context(LAUNCHER_VARIABLE)?;
    ensure!(std::os::unix::process::parent_id() == launcher, "the launcher has ended");
    Ok(Some(launcher))
}
