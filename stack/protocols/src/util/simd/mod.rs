//! Vectors with a lane for each packet of a batch.
//!
//! `dispatch!` compiles its expression once for each instruction set. That reaches only the code that is
//! inlined, so whatever takes a [`Simd`] needs `#[inline(always)]`, and so do its closures.

mod transpose;

use std::ops::{Deref, DerefMut, Range};

use fastsock_session::prefetch::{Access, prefetch_bytes};
use fearless_simd::prelude::*;
use fearless_simd::{mask32x16, u8x32, u32x8, u32x16};

pub(crate) use self::transpose::columns;
pub use self::transpose::wide_columns;
use super::range_map::BATCH;

/// The number of lanes in a vector. A batch is divided into groups of this many.
pub const GROUP: usize = 16;

pub(crate) type Words<S> = u32x16<S>;
pub(crate) type Mask<S> = mask32x16<S>;

/// A word for each packet of a batch.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Lanes(pub [u32; BATCH]);

impl Lanes {
    pub(crate) const ZERO: Self = Self([0; _]);

    #[inline(always)]
    pub(crate) fn load<S: Simd>(&self, simd: S, group: usize) -> Words<S> {
        Words::load_array_ref(simd, &self.0.as_chunks().0[group])
    }

    #[inline(always)]
    pub(crate) fn store<S: Simd>(&mut self, group: usize, words: Words<S>) {
        words.store_array(&mut self.0.as_chunks_mut().0[group]);
    }

    /// A bit for each word within `first..=last`. A list of positions would be slower, since the loads
    /// after each store to it would wait for that store's address.
    #[inline(always)]
    pub(crate) fn between(&self, simd: impl Simd, first: u32, last: u32) -> u64 {
        let mut bits = 0;
        for group in groups(BATCH) {
            let is_between = (self.load(simd, group) - first).simd_le(last - first);
            bits |= is_between.to_bitmask() << (group * GROUP);
        }
        bits
    }

    /// Prefetches `table`'s words at these places. A load that misses soon stalls the CPU, whereas a
    /// whole batch's prefetches can be under way together.
    #[inline(always)]
    pub(crate) fn prefetch(&self, count: usize, table: &[u32]) {
        for places in self.0.as_chunks::<GROUP>().0.iter().take(groups(count).end) {
            places.iter().for_each(|place| prefetch_word(table, *place));
        }
    }
}

impl Deref for Lanes {
    type Target = [u32; BATCH];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Lanes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The groups that have the first `count` lanes.
#[inline(always)]
pub(crate) fn groups(count: usize) -> Range<usize> {
    0..count.min(BATCH).div_ceil(GROUP)
}

/// A bit for each of the first `count` lanes.
#[inline(always)]
pub(crate) fn first_lanes(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

#[inline(always)]
pub(crate) fn prefetch_word(table: &[u32], place: u32) {
    prefetch_bytes(table.as_ptr().wrapping_add(place as usize).cast(), 1, Access::Read);
}

/// The entry of `table` at each place, or its last for a place beyond that.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn gather<S: Simd>(
    simd: S,
    table: &[impl Copy + Into<u32>],
    places: Words<S>,
) -> Words<S> {
    assert!(!table.is_empty());
    let places = places.min(u32::try_from(table.len() - 1).unwrap_or(u32::MAX)).to_array();
    let mut words = [0; GROUP];
    for (word, place) in words.iter_mut().zip(places) {
        // SAFETY: no place is above the table's last.
        *word = unsafe { *table.get_unchecked(place as usize) }.into();
    }
    Words::load_array(simd, words)
}

/// The 32 bytes from offset `at`, as little-endian words.
#[inline(always)]
pub(crate) fn row<S: Simd>(simd: S, bytes: &[u8], at: usize) -> u32x8<S> {
    u8x32::from_slice(simd, &bytes[at..][..32]).bitcast()
}

/// Every instruction set that this CPU has, for tests. The product uses only the widest.
pub fn levels() -> impl Iterator<Item = fearless_simd::Level> {
    let widest = fearless_simd::Level::new();
    let narrower = [widest.as_sse2().map(Simd::level), widest.as_sse4_2().map(Simd::level)];
    let wider = [widest.as_avx2().map(Simd::level), widest.as_avx512().map(Simd::level)];
    narrower.into_iter().chain(wider).flatten()
}

#[test]
fn the_tests_meet_the_wide_vectors() {
    let widest = fearless_simd::Level::new();
    assert!(
        widest.as_avx2().is_some() || std::env::var_os("CI").is_none(),
        "CI needs a CPU with AVX2"
    );
    if widest.as_avx512().is_none() {
        eprintln!("SKIPPED: the tests of vectors wider than this CPU's, which are {widest:?}");
    }
}
