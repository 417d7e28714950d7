//! What the maps' batch lookups share. A lane is one address's position in a batch.

use fastsock_session::prefetch::{Access, prefetch_bytes};

use super::BATCH;

/// A bit for each of the first `count` words whose top byte is wanted. A list of positions would
/// be slower, since the loads after each store to it would wait for that store's address.
#[inline(always)]
pub(super) fn lanes_with(
    words: &[u32; BATCH],
    count: usize,
    is_wanted: impl Fn(u8) -> bool,
) -> u64 {
    let bytes = words.map(|word| u8::from(is_wanted((word >> 24) as u8)));
    // The product gathers the low bits of eight bytes in its top byte.
    let gather = |eight: [u8; 8]| {
        (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    };
    let lanes = u64::from_le_bytes(std::array::from_fn(|at| gather(bytes.as_chunks().0[at])));
    lanes & u64::MAX.unbounded_shr((BATCH - count) as u32)
}

/// Prefetches the word at `place`, and returns `place`. A load that misses soon stalls the CPU, whereas
/// a whole batch's prefetches can be under way together.
#[inline(always)]
pub(super) fn prefetched(nodes: &[u32], place: u32) -> u32 {
    prefetch_bytes(nodes.as_ptr().wrapping_add(place as usize).cast(), 1, Access::Read);
    place
}
