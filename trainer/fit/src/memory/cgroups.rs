//! The memory limits of Linux's control groups, which containers, systemd and Slurm set.
//!
//! A process is in one group, and is bound by the limit of that group and of each above it. `sysinfo`
//! reads only the topmost one in sight, which misses the limit of a Slurm job or a systemd service.

use std::fs;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    One,
    Two,
}

impl Version {
    fn of_mount(kind: &str, options: &str) -> Option<Self> {
        match kind {
            "cgroup2" => Some(Self::Two),
            "cgroup" => names_memory(options).then_some(Self::One),
            _ => None,
        }
    }

    /// A process's group, from the lines of its `cgroup` file, which are `ID:CONTROLLERS:PATH`.
    fn group(self, memberships: &str) -> Option<&Path> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_ours = if self == Self::Two { controllers.is_empty() } else { names_memory(controllers) };
            is_ours.then(|| Path::new(path))
        })
    }

    /// With no limit, version 2 says `max`, and version 1 gives a huge number.
    fn limit(self, folder: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        read(if self == Self::Two { "memory.max" } else { "memory.limit_in_bytes" }).trim().parse().ok()
    }
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// Where a group, and those below it, appear as folders.
struct Mount {
    version: Version,
    top: PathBuf,
    folder: PathBuf,
}

impl Mount {
    /// Reads a line of `mountinfo`: `ID PARENT DEVICE TOP FOLDER ... - KIND SOURCE OPTIONS`.
    fn parse(line: &str) -> Option<Self> {
        let (place, system) = line.split_once(" - ")?;
        let [place, system] = [place, system].map(|part| part.split(' ').collect::<Vec<_>>());
        let version = Version::of_mount(system.first()?, system.get(2)?)?;
        let path = |field: &str| PathBuf::from(field.replace("\\040", " ").replace("\\134", "\\"));
        Some(Self { version, top: path(place.get(3)?), folder: path(place.get(4)?) })
    }

    /// Some sandboxes list no mounts.
    fn usual() -> [Self; 2] {
        [(Version::One, "/sys/fs/cgroup/memory"), (Version::Two, "/sys/fs/cgroup")]
            .map(|(version, folder)| Self { version, top: "/".into(), folder: folder.into() })
    }

    fn limits(&self, memberships: &str) -> Vec<GroupLimit> {
        let own = self.version.group(memberships).and_then(|group| group.strip_prefix(&self.top).ok());
        // A path that climbs leads to a group that is out of sight.
        let Some(own) = own.filter(|own| !own.components().any(|part| part == Component::ParentDir)) else {
            return Vec::new();
        };
        let at =
            |group: &Path, bytes| GroupLimit { bytes, version: self.version, group: self.top.join(group) };
        let limit = |group: &Path| Some(at(group, self.version.limit(&self.folder.join(group))?));
        // Version 1 also tells the least limit of the groups above, though they may be out of sight.
        let statistics = fs::read_to_string(self.folder.join("memory.stat")).unwrap_or_default();
        let above =
            statistics.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok());
        own.ancestors().filter_map(limit).chain(above.map(|bytes| at(Path::new(""), bytes))).collect()
    }
}

pub struct GroupLimit {
    pub bytes: u64,
    version: Version,
    group: PathBuf,
}

impl GroupLimit {
    /// Every limit that binds this process.
    pub fn all() -> Vec<Self> {
        let read = |name| String::from_utf8_lossy(&fs::read(name).unwrap_or_default()).into_owned();
        let (mounts, memberships) = (read("/proc/self/mountinfo"), read("/proc/self/cgroup"));
        let mounts = mounts.lines().filter_map(Mount::parse).chain(Mount::usual());
        mounts.flat_map(|mount| mount.limits(&memberships)).collect()
    }

    /// How many processes of this program the limit binds. Ranks that each have a container count one.
    pub fn sharers(&self) -> usize {
        let program = fs::read_link("/proc/self/exe").ok();
        let is_bound = |process: &Path| {
            let memberships = fs::read_to_string(process.join("cgroup")).unwrap_or_default();
            self.version.group(&memberships).is_some_and(|group| group.starts_with(&self.group))
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes = entries.filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok());
        processes
            .map(|entry| entry.path())
            .filter(|process| fs::read_link(process.join("exe")).ok() == program && is_bound(process))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits in a tree of `files`, for a mount of the group `top`.
    fn limits(system: &str, top: &str, memberships: &str, files: &[(&str, &str)]) -> Vec<(u64, PathBuf)> {
        let tree = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = tree.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let line = format!("40 36 0:36 {top} {} rw shared:9 - {system}", tree.path().display());
        let limits = Mount::parse(&line).map(|mount| mount.limits(memberships)).unwrap_or_default();
        limits.into_iter().map(|limit| (limit.bytes, limit.group)).collect()
    }

    #[test]
    fn version_2_limits_bind_from_every_group_above() {
        let files = [
            ("job/step/task/memory.max", "max\n"),
            ("job/step/memory.max", "900\n"),
            ("job/memory.max", "700\n"),
            ("other/memory.max", "5\n"),
        ];
        let found = |memberships| limits("cgroup2 cgroup2 rw", "/", memberships, &files);
        assert_eq!(
            found("1:cpu:/other\n0::/job/step/task\n"),
            [(900, "/job/step".into()), (700, "/job".into())]
        );
        assert_eq!(found("0::/../job\n"), []);
    }

    #[test]
    fn version_1_limits_are_found_in_a_container_s_part_of_the_tree() {
        let files = [
            ("inner/memory.limit_in_bytes", "300\n"),
            ("memory.stat", "cache 0\nhierarchical_memory_limit 200\n"),
        ];
        let found = |system| limits(system, "/docker/a", "4:cpu,memory:/docker/a/inner\n0::/\n", &files);
        assert_eq!(
            found("cgroup cgroup rw,cpu,memory"),
            [(300, "/docker/a/inner".into()), (200, "/docker/a".into())]
        );
        assert_eq!(found("cgroup cgroup rw,pids"), []);
    }
}
