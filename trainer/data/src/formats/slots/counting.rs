//! A pass over all the lines that only counts, which ranks can share.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::peers::{Peers, gather};
use crate::text::blocks::{self, Block, TextFile};
use crate::text::decoding::can_cut;
use crate::text::portions::{Portion, divide};

/// What `of_block` finds in all the blocks, which `join` adds up in order.
pub fn count<T: Default + Serialize + DeserializeOwned + Send + 'static>(
    files: &[TextFile],
    peers: Option<&dyn Peers>,
    of_block: impl Fn(&Block) -> Result<T> + Copy + Send + Sync + 'static,
    join: impl Fn(&mut T, T) -> Result<()>,
) -> Result<T> {
    let of_portions = |portions: &[Portion]| {
        let (mut total, work) = (T::default(), move |file, block| Ok((file, of_block(&block)?)));
        for block in blocks::map_portions(files.to_vec(), portions, work)? {
            let (file, found) = block?;
            join(&mut total, found).with_context(|| files[file].name())?;
        }
        Ok(total)
    };
    let stored: Vec<_> = files.iter().map(|file| &file.stored).collect();
    if let Some(peers) = peers
        && let Some(portions) = divide(&stored, "", can_cut, peers)?
        && let Some((_, shares)) = gather(peers, of_portions(&portions))?
    {
        let mut total = T::default();
        // The pass below names the file in which a limit is passed.
        if shares.into_iter().try_for_each(|share| join(&mut total, share)).is_ok() {
            return Ok(total);
        }
    }
    of_portions(&Portion::all(files.len()))
}
