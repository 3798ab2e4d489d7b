//! Keeps compiled modules on disk, so that a later process need not wait for NVRTC.
//!
//! The cache is only a shortcut: whatever goes wrong with it, the module is compiled again.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_128;

/// Beyond this, the entries that were used longest ago go.
const MOST_BYTES: u64 = 256 << 20;

/// A folder with a file for each key. A file holds a checksum, the key and the code.
pub(super) struct Cache {
    folder: PathBuf,
    most_bytes: u64,
}

impl Cache {
    /// `None` if the folder cannot be made, or if another user could put code there.
    pub fn open(folder: PathBuf) -> Option<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        let found = fs::metadata(&folder).ok()?;
        // SAFETY: the call has no preconditions.
        let is_private = found.uid() == unsafe { libc::geteuid() } && found.mode() & 0o022 == 0;
        is_private.then_some(Self { folder, most_bytes: MOST_BYTES })
    }

    /// The code that is kept for `key`, or else what `compile` makes.
    pub fn get(&self, key: &str, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        // The length keeps a key from matching the start of a longer one.
        let key = [&key.len().to_le_bytes(), key.as_bytes()].concat();
        let path = self.folder.join(format!("{:032x}", xxh3_128(&key)));
        if let Some(code) = self.read(&path, &key) {
            return Ok(code);
        }
        let code = compile()?;
        let _ = self.write(&path, &[&key[..], &code].concat()).and_then(|()| self.trim());
        Ok(code)
    }

    fn read(&self, path: &Path, key: &[u8]) -> Option<Vec<u8>> {
        fs::metadata(path).ok().filter(|found| found.is_file() && found.len() <= self.most_bytes)?;
        let bytes = fs::read(path).ok()?;
        let (checksum, entry) = bytes.split_first_chunk()?;
        let code = entry.strip_prefix(key).filter(|_| xxh3_128(entry).to_le_bytes() == *checksum)?;
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(code.to_vec())
    }

    /// Several processes may do this at once, so a file gets its name only when it is whole.
    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(&xxh3_128(entry).to_le_bytes())?;
        file.write_all(entry)?;
        Ok(file.persist(path).map(drop)?)
    }

    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let found = entry.metadata().ok()?;
            Some((Reverse(found.modified().ok()?), found.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0u64;
        for (_, bytes, path) in files {
            total = total.saturating_add(bytes);
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use anyhow::{Context, bail};

    use super::*;

    fn compiles(cache: &Cache, key: &str) -> Result<bool> {
        let (mut has_compiled, code) = (false, key.repeat(100).into_bytes());
        let found = cache.get(key, || {
            has_compiled = true;
            Ok(code.clone())
        })?;
        assert_eq!(found, code);
        Ok(has_compiled)
    }

    fn files(cache: &Cache) -> Result<Vec<PathBuf>> {
        fs::read_dir(&cache.folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    #[test]
    fn code_is_compiled_once_and_again_after_any_damage() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache::open(root.path().join("a/b")).context("no cache")?;
        assert_eq!(fs::metadata(&cache.folder)?.mode() & 0o777, 0o700);
        assert!(cache.get("one", || bail!("no")).is_err() && files(&cache)?.is_empty());
        assert!(compiles(&cache, "one")? && !compiles(&cache, "one")?);

        let path = files(&cache)?.remove(0);
        let whole = fs::read(&path)?;
        let mut flipped = whole.clone();
        flipped[100] ^= 1;
        assert!(compiles(&cache, "two")?);
        let others = fs::read(files(&cache)?.into_iter().find(|other| *other != path).context("one file")?)?;
        for damaged in [&[][..], &whole[..whole.len() - 1], &flipped, &others] {
            fs::write(&path, damaged)?;
            assert!(compiles(&cache, "one")? && !compiles(&cache, "one")?);
        }
        Ok(())
    }

    #[test]
    fn a_folder_that_is_open_to_others_or_cannot_be_written_does_no_harm() -> Result<()> {
        let root = tempfile::tempdir()?;
        let folder = root.path().join("kernels");
        let cache = Cache::open(folder.clone()).context("no cache")?;
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o777))?;
        assert!(Cache::open(folder.clone()).is_none());
        fs::remove_dir(&folder).and_then(|()| fs::write(&folder, ""))?;
        assert!(Cache::open(folder).is_none());
        assert!(compiles(&cache, "one")? && compiles(&cache, "one")?);
        Ok(())
    }

    #[test]
    fn the_entry_that_was_used_longest_ago_goes() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache { most_bytes: 700, ..Cache::open(root.path().join("a")).context("no cache")? };
        assert!(compiles(&cache, "one")? && compiles(&cache, "two")?);
        for path in files(&cache)? {
            File::open(path)?.set_modified(SystemTime::now() - Duration::from_secs(60))?;
        }
        assert!(!compiles(&cache, "one")? && compiles(&cache, "six")?);
        assert!(files(&cache)?.len() == 2 && !compiles(&cache, "one")? && compiles(&cache, "two")?);
        Ok(())
    }
}
