//! The hash by which stacks, communicators and the like are named.

/// Mixes `word` into `sum`, so that different lists of words all but never end in the same.
#[inline(always)]
pub fn digest(sum: u64, word: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (sum.rotate_left(23).wrapping_mul(ODD) ^ word).wrapping_add(1).wrapping_mul(ODD);
    mixed ^ mixed >> 32
}
