//! The secrets that admit a process when its user has given none.
//!
//! Each is a file that only the user can read, made at first use. Hosts that share the user's home
//! folder therefore have the same one, and nobody else has.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

/// A new token of 128 bits.
pub fn random() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut bytes))
        .context("cannot make a token")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The user's token file of this name, which is made unless it exists.
pub fn own_file(name: &str) -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let folder = state.context("there is no home folder to keep a token in")?.join("oarlock");
    let path = folder.join(name);
    let create = || {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        writeln!(file, "{}", random()?)?;
        // Another host may read the file as soon as it has its name.
        file.as_file().sync_data()?;
        match file.persist_noclobber(&path) {
            // Processes that start together all take the first one's.
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
            _ => anyhow::Ok(()),
        }
    };
    if !path.exists() {
        create().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
