//! The secret that admits a process to a job.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_rendezvous::token::own_file;
pub use oarlock_rendezvous::token::random;

/// The environment variable that may hold the secret of a job with servers.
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

/// The token in `file`, else in the environment, else the user's own, whose file is given too.
/// Servers never go without one.
pub fn for_servers(file: Option<&Path>) -> Result<(String, Option<PathBuf>)> {
    if let Some(path) = file {
        return Ok((read(path)?, None));
    }
    if let Some(token) = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()) {
        return Ok((token, None));
    }
    let path = own_file("token").with_context(|| format!("pass --token-file, or set {TOKEN_VARIABLE}"))?;
    Ok((read(&path)?, Some(path)))
}
