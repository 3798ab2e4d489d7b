//! How much memory this process may use.

use sysinfo::{MemoryRefreshKind, System};

use super::cgroups::GroupLimit;

/// An amount of memory, and the number of ranks that must fit in it.
pub struct Limit {
    pub bytes: f64,
    pub ranks: usize,
    /// Whether a control group sets it, and not the host's hardware.
    pub is_of_group: bool,
}

impl Limit {
    /// The limit that leaves least for each of the `local_ranks` on this host, where the system tells.
    pub fn tightest(local_ranks: usize) -> Option<Self> {
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0);
        let groups =
            GroupLimit::all().into_iter().filter(|group| installed.is_none_or(|all| group.bytes < all));
        let groups = groups.map(|group| Self {
            bytes: group.bytes as f64,
            ranks: if local_ranks > 1 { group.sharers().clamp(1, local_ranks) } else { 1 },
            is_of_group: true,
        });
        let host = installed.map(|bytes| Self {
            bytes: bytes as f64,
            ranks: local_ranks.max(1),
            is_of_group: false,
        });
        groups.chain(host).min_by(|first, second| first.share().total_cmp(&second.share()))
    }

    pub fn share(&self) -> f64 {
        self.bytes / self.ranks as f64
    }
}

/// Bytes of main memory, or the limit of this process's control groups if that is less.
pub fn installed_memory() -> Option<f64> {
    Limit::tightest(1).map(|limit| limit.bytes)
}
