//! The places of a group of frames in memory, as vectors.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::{u32x16, u64x8};

use super::device::Frame;
pub use crate::util::simd::GROUP;

/// A mutable borrow of the bytes of up to [`GROUP`] frames. A chain has a length of 0, and so has a lane
/// with no frame.
pub struct Heads<'f, S: Simd> {
    addresses: [u64x8<S>; 2],
    lengths: [u64x8<S>; 2],
    borrows: PhantomData<&'f mut [u8]>,
}

impl<'f, S: Simd> Heads<'f, S> {
    /// # Safety
    /// Each lane's length must fit 32 bits, and so many bytes at its address must be initialised, writable
    /// and the caller's alone for `'f`. The addresses' provenance must be exposed.
    #[inline(always)]
    pub unsafe fn new(addresses: [u64x8<S>; 2], lengths: [u64x8<S>; 2]) -> Self {
        Self { addresses, lengths, borrows: PhantomData }
    }

    #[inline(always)]
    pub fn one_by_one(simd: S, frames: &'f mut [impl Frame]) -> Self {
        let [addresses, lengths] = addresses_and_lengths(frames);
        Self {
            addresses: halves(simd, addresses),
            lengths: halves(simd, lengths),
            borrows: PhantomData,
        }
    }

    /// The lanes' addresses and lengths. A lane that is shorter than `least` has those of `substitute`.
    #[inline(always)]
    pub fn or_substitute(
        self,
        simd: S,
        least: u32,
        substitute: (u64, u32),
    ) -> ([u64x8<S>; 2], u32x16<S>) {
        let Self { mut addresses, mut lengths, .. } = self;
        for (address, length) in addresses.iter_mut().zip(&mut lengths) {
            let is_short = length.simd_lt(u64::from(least));
            *address = is_short.select(u64x8::splat(simd, substitute.0), *address);
            *length = is_short.select(u64x8::splat(simd, substitute.1.into()), *length);
        }
        (addresses, lengths[0].bitcast::<u32x16<S>>().unzip_low(lengths[1].bitcast::<u32x16<S>>()))
    }
}

/// This is not inlined, so that its unrolled loop does not slow the callers that rarely need it.
#[inline(never)]
fn addresses_and_lengths(frames: &mut [impl Frame]) -> [[u64; GROUP]; 2] {
    let (mut addresses, mut lengths) = ([0; GROUP], [0; GROUP]);
    for ((frame, address), length) in frames.iter_mut().zip(&mut addresses).zip(&mut lengths) {
        if !frame.is_chain() {
            let bytes = frame.head_mut();
            *length = (bytes.len() as u32).into();
            *address = bytes.as_mut_ptr().expose_provenance() as u64;
        }
    }
    [addresses, lengths]
}

#[inline(always)]
fn halves<S: Simd>(simd: S, lanes: [u64; GROUP]) -> [u64x8<S>; 2] {
    let (front, back) = lanes.split_at(GROUP / 2);
    [u64x8::from_slice(simd, front), u64x8::from_slice(simd, back)]
}
