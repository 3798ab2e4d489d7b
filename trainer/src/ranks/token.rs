//! The secret that admits a process to a job.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub const TOKEN_VARIABLE: &str = "OARLOCK_TOKEN";
/// More than any token, so that a wrong file is refused without being read whole.
const FILE_BYTES: u64 = 4096;

pub fn read(path: &Path) -> Result<String> {
    let mut token = String::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_string(&mut token));
    read.with_context(|| format!("cannot read the token in {}", path.display()))?;
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "the token file {} is empty", path.display());
    Ok(token.to_owned())
}

pub fn random() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut bytes))
        .context("cannot make a token")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The token in `file`, else in the environment, else the user's own, whose file is given too.
/// Servers never go without one.
pub fn for_servers(file: Option<&Path>) -> Result<(String, Option<PathBuf>)> {
    if let Some(path) = file {
        return Ok((read(path)?, None));
    }
    if let Some(token) = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()) {
        return Ok((token, None));
    }
    let path = create_own().with_context(|| format!("pass --token-file, or set {TOKEN_VARIABLE}"))?;
    Ok((read(&path)?, Some(path)))
}

/// Makes the user's token, which only they can read, unless it exists.
fn create_own() -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let folder = state.context("there is no home folder to keep a token in")?.join("oarlock");
    let path = folder.join("token");
    let create = || {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        writeln!(file, "{}", random()?)?;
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
