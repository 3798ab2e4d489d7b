//! The other processes that open the same data, and so can each read a share of it.

use std::fmt::Debug;

use anyhow::Result;
use oarlock_messages::Cancelled;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The ranks of a job, as one of them reaches the others while they read.
pub trait Peers: Debug + Send + Sync {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// The longest value that [`all_gather`](Self::all_gather) takes.
    fn most_bytes(&self) -> usize;

    /// Every rank's value, in rank order. A rank that reads alone gives an empty one.
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Called after each block. Shares may differ in size, and the others wait for as long as a rank gets on.
    fn report_progress(&self) -> Result<()>;
}

/// This rank's finding, and that of every rank.
///
/// All ranks get `None` if one has failed or has too much to tell. They then read alone, which also shows each of them
/// the data's first fault.
pub fn gather<T: Serialize + DeserializeOwned>(
    peers: &dyn Peers,
    own: Result<T>,
) -> Result<Option<(T, Vec<T>)>> {
    let own = match own {
        Err(error) if error.is::<Cancelled>() => return Err(error),
        own => own.ok(),
    };
    let message = own.as_ref().map(serde_json::to_vec).transpose()?;
    let all = peers.all_gather(&message.filter(|it| it.len() <= peers.most_bytes()).unwrap_or_default())?;
    Ok(own.zip(all.iter().map(|message| serde_json::from_slice(message).ok()).collect()))
}
