//! The generator behind dropout's masks and a sparse table's starting rows. Any of its outputs can be
//! computed directly, so a random number does not depend on which place or thread asks for it.

/// Output number `index`, from 0, of SplitMix64 with this seed. Stored data depends on its bits.
#[inline(always)]
pub fn split_mix(seed: u64, index: u64) -> u64 {
    finalise(seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// The last stage of [`split_mix`].
#[inline(always)]
pub(crate) fn finalise(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
