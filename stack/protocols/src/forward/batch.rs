//! The headers of a batch of frames, from their checks to their rewriting.

#![allow(unsafe_code)]

use std::hint::cold_path;
use std::marker::PhantomData;
use std::ptr;

use fearless_simd::prelude::*;

use super::adjacency::{Adjacency, Hop};
use super::field;
use crate::boundary::device::{Frame, Heads};
use crate::util::range_map::BATCH;
use crate::util::simd::{GROUP, Lanes, Words, columns, first_lanes, groups, row};

/// The length of a frame that has failed the checks. No adjacency has room for it.
pub(super) const REFUSED: u32 = u32::MAX;
/// The egress port of a frame that the fast path has not forwarded.
pub(super) const UNDECIDED: u16 = u16::MAX;

/// Where the frames of a batch go.
#[derive(Clone, Copy)]
pub(super) struct Egress {
    pub ports: [u16; BATCH],
    /// The total length of the frames that have passed the checks.
    pub bytes: u32,
}

impl Egress {
    pub(super) const NONE: Self = Self { ports: [UNDECIDED; _], bytes: 0 };
}

/// The frames that [`Batch::rewrite`] has left as they were, with a bit for each.
pub(super) struct Untouched {
    pub refused: u64,
    /// The frames that have passed the checks, but have no cached adjacency that they fit.
    pub uncached: u64,
}

#[repr(align(64))]
struct Addresses([u64; BATCH]);

/// `HEADERS` covers the Ethernet and IP headers.
pub(super) struct Batch<'f, const HEADERS: usize> {
    /// The address of each frame. Chains, runts and the lanes beyond the last frame all have that of one
    /// spare, so that no loop has to test for them.
    addresses: Addresses,
    spare: u64,
    /// Each frame's length, or [`REFUSED`].
    pub lengths: Lanes,
    pub count: usize,
    borrows: PhantomData<&'f mut [u8]>,
}

impl<'f, const HEADERS: usize> Batch<'f, HEADERS> {
    #[inline(always)]
    pub(super) fn new(spare: &'f mut [u8; HEADERS]) -> Self {
        let spare = spare.as_mut_ptr().expose_provenance() as u64;
        let (addresses, lengths) = (Addresses([spare; _]), Lanes([REFUSED; _]));
        Self { addresses, spare, lengths, count: 0, borrows: PhantomData }
    }

    /// This is apart from `new`, since a batch is too large to move.
    #[inline(always)]
    pub(super) fn fill<S: Simd, F: Frame>(&mut self, simd: S, frames: &'f mut [F]) {
        self.count = frames.len();
        let (whole_groups, rest) = frames.as_chunks_mut();
        let last = whole_groups.len();
        for (group, frames) in groups(BATCH).zip(whole_groups) {
            self.put(simd, group, F::heads(simd, frames));
        }
        if !rest.is_empty() {
            self.put(simd, last, Heads::one_by_one(simd, rest));
        }
    }

    #[inline(always)]
    fn put<S: Simd>(&mut self, simd: S, group: usize, heads: Heads<'f, S>) {
        let ([front, back], lengths) =
            heads.or_substitute(simd, HEADERS as u16, (self.spare, REFUSED));
        let halves = self.addresses.0.as_chunks_mut().0;
        front.store_array(&mut halves[2 * group]);
        back.store_array(&mut halves[2 * group + 1]);
        self.lengths.store(group, lengths);
    }

    /// Transposes the 32 bytes from offset `at` of a group's frames.
    #[inline(always)]
    pub(super) fn columns<S: Simd>(&self, simd: S, group: usize, at: usize) -> [Words<S>; 8] {
        columns(
            #[inline(always)]
            |lane| row(simd, self.headers(group * GROUP + lane), at),
        )
    }

    /// The first four bytes of a group's frames. [`Self::columns`] from offset 2 aligns the IP header and
    /// takes in all of IPv4's, but misses the first two.
    #[inline(always)]
    pub(super) fn fronts<S: Simd>(&self, simd: S, group: usize) -> Words<S> {
        let mut words = [0; GROUP];
        for (lane, word) in words.iter_mut().enumerate() {
            *word = u32::from_le_bytes(field(self.headers(group * GROUP + lane), 0));
        }
        Words::load_array(simd, words)
    }

    #[inline(always)]
    fn headers(&self, lane: usize) -> &[u8; HEADERS] {
        // SAFETY: the batch has borrowed these, and is itself borrowed for as long.
        unsafe { &*ptr::with_exposed_provenance(self.addresses.0[lane] as usize) }
    }

    /// Readies each frame for the next hop of its target, and sets its egress port. The loops call
    /// nothing, so that all that they need stays in registers.
    #[inline(always)]
    pub(super) fn rewrite<S: Simd>(
        &mut self,
        simd: S,
        adjacencies: &[Adjacency],
        targets: &Lanes,
        hop: &Hop,
        egress: &mut Egress,
    ) -> Untouched {
        let (mut untouched, mut bytes) = (0u64, Words::splat(simd, 0));
        for group in groups(self.count) {
            let (lanes, lengths) =
                (group * GROUP..(group + 1) * GROUP, self.lengths.load(simd, group));
            bytes += lengths.simd_eq(REFUSED).select(Words::splat(simd, 0), lengths);
            // Frames that arrive together often go the same way, and then need one test for all.
            let first = targets[lanes.start];
            if let Some(&adjacency) = adjacencies.get(first as usize)
                && (targets.load(simd, group).simd_eq(first)
                    & lengths.simd_le(u32::from(adjacency.max_frame_len)))
                .all_true()
            {
                for lane in lanes.clone() {
                    adjacency.rewrite(simd, self.headers_mut(lane), hop);
                }
                egress.ports[lanes].fill(adjacency.port);
                continue;
            }
            for lane in lanes {
                if let Some(adjacency) = adjacencies.get(targets[lane] as usize)
                    && adjacency.fits(self.lengths[lane])
                {
                    egress.ports[lane] = adjacency.rewrite(simd, self.headers_mut(lane), hop);
                } else {
                    cold_path();
                    untouched |= 1 << lane;
                }
            }
        }
        egress.bytes += bytes.reduce_sum();
        let untouched = untouched & first_lanes(self.count);
        let refused = if untouched == 0 { 0 } else { self.lengths.between(simd, REFUSED, REFUSED) };
        Untouched { refused: untouched & refused, uncached: untouched & !refused }
    }

    #[inline(always)]
    fn headers_mut(&mut self, lane: usize) -> &mut [u8; HEADERS] {
        // SAFETY: the batch has borrowed these mutably, and is itself borrowed for as long.
        unsafe { &mut *ptr::with_exposed_provenance_mut(self.addresses.0[lane] as usize) }
    }
}
