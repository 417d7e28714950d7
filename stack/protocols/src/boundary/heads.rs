//! The places of a group of frames in memory, as vectors.

#![allow(unsafe_code)]

use std::hint::cold_path;
use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::{mask64x8, u32x16, u64x8};

use super::device::Frame;
pub use crate::util::simd::GROUP;

/// A mutable borrow of the bytes of up to [`GROUP`] frames. A length of 0 or above `u16::MAX` marks a
/// chain or an empty lane.
pub struct Heads<'f, S: Simd> {
    addresses: [u64x8<S>; 2],
    lengths: u32x16<S>,
    borrows: PhantomData<&'f mut [u8]>,
}

impl<'f, S: Simd> Heads<'f, S> {
    /// # Safety
    /// Where a lane's length fits 16 bits, so many bytes at its address must be initialised, writable
    /// and the caller's alone for `'f`. The addresses' provenance must be exposed.
    #[inline(always)]
    pub unsafe fn new(addresses: [u64x8<S>; 2], lengths: u32x16<S>) -> Self {
        Self { addresses, lengths, borrows: PhantomData }
    }

    #[inline(always)]
    pub fn one_by_one(simd: S, frames: &'f mut [impl Frame]) -> Self {
        let (addresses, lengths) = addresses_and_lengths(frames);
        Self {
            addresses: halves(simd, addresses),
            lengths: u32x16::load_array(simd, lengths),
            borrows: PhantomData,
        }
    }

    /// The lanes' addresses and lengths. A lane without a whole frame of `least` bytes has those of `substitute`.
    #[inline(always)]
    pub fn or_substitute(
        self,
        simd: S,
        least: u16,
        substitute: (u64, u32),
    ) -> ([u64x8<S>; 2], u32x16<S>) {
        let Self { mut addresses, lengths, .. } = self;
        let lacks = (lengths - u32::from(least)).simd_gt(u32::from(u16::MAX - least));
        // With a branch, the CPU can use the addresses before it has the lengths.
        if !lacks.any_true() {
            return (addresses, lengths);
        }
        cold_path();
        for (half, address) in addresses.iter_mut().enumerate() {
            let lacks = mask64x8::from_bitmask(simd, lacks.to_bitmask() >> (half * GROUP / 2));
            *address = lacks.select(u64x8::splat(simd, substitute.0), *address);
        }
        (addresses, lacks.select(u32x16::splat(simd, substitute.1), lengths))
    }
}

/// This is not inlined, so that its unrolled loop does not slow the callers that rarely need it.
#[inline(never)]
fn addresses_and_lengths(frames: &mut [impl Frame]) -> ([u64; GROUP], [u32; GROUP]) {
    let (mut addresses, mut lengths) = ([0; GROUP], [0; GROUP]);
    for ((frame, address), length) in frames.iter_mut().zip(&mut addresses).zip(&mut lengths) {
        if !frame.is_chain() {
            let bytes = frame.head_mut();
            *length = bytes.len().try_into().unwrap_or(0);
            *address = bytes.as_mut_ptr().expose_provenance() as u64;
        }
    }
    (addresses, lengths)
}

#[inline(always)]
fn halves<S: Simd>(simd: S, lanes: [u64; GROUP]) -> [u64x8<S>; 2] {
    let (front, back) = lanes.split_at(GROUP / 2);
    [u64x8::from_slice(simd, front), u64x8::from_slice(simd, back)]
}
