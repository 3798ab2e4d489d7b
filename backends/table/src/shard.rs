//! A table that is spread over several servers or files gives each key to one of them.

/// The shard, of `shards`, that holds `key`: the first output of SplitMix64 seeded with the key,
/// modulo `shards`. Sequential and strided keys spread as evenly as random ones. No shards count as one.
///
/// ```
/// assert_eq!(oarlock_table::shard_of(0, 1000), (0xe220_a839_7b1d_cdaf_u64 % 1000) as usize);
/// ```
#[inline]
pub fn shard_of(key: u64, shards: usize) -> usize {
    (oarlock_ops::split_mix(key, 0) % shards.max(1) as u64) as usize
}
