//! The signals on which a run is saved.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Ctrl-C, SIGTERM, and the SIGHUP of a closing terminal unless the process was told to ignore that, as
/// `nohup` does.
pub fn saving_signals() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // Where the system does not tell, SIGHUP is left as it is.
    let hears_hangup = ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0);
    [SIGINT, SIGTERM].into_iter().chain(hears_hangup.then_some(SIGHUP)).collect()
}
