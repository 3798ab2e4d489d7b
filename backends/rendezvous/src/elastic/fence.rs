//! A path that can be taken away from a process.
//!
//! A process may freeze between any check and the write that it guards. So the writer of a folder reaches it only
//! through a link in the store. Its successor puts a plain file in the link's place, and from then on the system
//! refuses every path that leads through it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

fn link(store: &Path, ticket: usize) -> PathBuf {
    store.join(format!("writer-{ticket}.link"))
}

/// Once the ticket has been shut out, the path that this gives leads nowhere.
pub(super) fn open(store: &Path, ticket: usize, folder: &Path) -> io::Result<PathBuf> {
    let link = link(store, ticket);
    match std::os::unix::fs::symlink(std::path::absolute(folder)?, &link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(link),
    }
}

pub(super) fn shut_out(store: &Path, ticket: usize) -> io::Result<()> {
    tempfile::NamedTempFile::new_in(store)?.persist(link(store, ticket)).map(drop).map_err(|it| it.error)
}
