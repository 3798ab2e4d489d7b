/// The shard, of `shards`, that holds `key`: the first output of SplitMix64 seeded with the key,
/// modulo `shards`. Sequential and strided keys spread as evenly as random ones. No shards count as one.
///
/// ```
/// assert_eq!(oarlock_table::shard_of(0, 1000), (0xe220_a839_7b1d_cdaf_u64 % 1000) as usize);
/// ```
#[inline]
pub fn shard_of(key: u64, shards: usize) -> usize {
    let mixed = key.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((mixed ^ (mixed >> 31)) % shards.max(1) as u64) as usize
}
