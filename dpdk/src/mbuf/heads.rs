//! Finding the data of several mbufs with one load of each, in place of one for each field.

use fastsock_protocols::boundary::device::{GROUP, Heads};
use fastsock_protocols::util::simd::wide_columns;
use fearless_simd::prelude::*;
use fearless_simd::{u32x16, u64x8};

use super::{BUF_ADDR, DATA_LEN, DATA_OFF, Field, Mbuf, NB_SEGS};

const _: () = assert!(
    BUF_ADDR.0 < 64 && DATA_OFF.0 < 64 && DATA_LEN.0 < 64 && NB_SEGS.0 < 64,
    "the fields are in the first cache line"
);

/// The first cache lines of eight mbufs, transposed: each vector has the same eight bytes of all.
type Columns<S> = [u64x8<S>; 8];

impl Mbuf {
    #[inline(always)]
    pub(crate) fn heads_of<S: Simd>(simd: S, mbufs: &mut [Self; GROUP]) -> Heads<'_, S> {
        // Narrower vectors would need more instructions than the fields do.
        if S::u64s::LEN < 4 {
            return Heads::one_by_one(simd, mbufs);
        }
        let (front, back) = (columns(simd, &mbufs[..8]), columns(simd, &mbufs[8..]));
        let addresses = [address(&front), address(&back)];
        // A chain's length comes out above `u16::MAX`, which is how `Heads` marks one.
        let (segments, length) =
            (half_words(&front, &back, NB_SEGS), half_words(&front, &back, DATA_LEN));
        let lengths = (length & 0xffff) | (segments - 1) << 16;
        // SAFETY: these are the bytes that `head_mut` gives, and the mbufs are borrowed for as long. C has
        // made the buffers, so their provenance is exposed.
        unsafe { Heads::new(addresses, lengths) }
    }
}

#[inline(always)]
fn columns<S: Simd>(simd: S, mbufs: &[Mbuf]) -> Columns<S> {
    wide_columns(
        #[inline(always)]
        // SAFETY: the mbuf is live and has two cache lines, all of which its pool has initialised.
        |nth| u32x16::load_array_ref(simd, unsafe { mbufs[nth].0.cast().as_ref() }),
    )
}

#[inline(always)]
fn address<S: Simd>(columns: &Columns<S>) -> u64x8<S> {
    get(columns, BUF_ADDR) + get(columns, DATA_OFF)
}

/// A field of all the mbufs, in the low halves of words whose high halves mean nothing.
#[inline(always)]
fn half_words<S: Simd>(
    front: &Columns<S>,
    back: &Columns<S>,
    Field(offset, _): Field<u16>,
) -> u32x16<S> {
    let column = offset as usize / 8;
    let (low, high) =
        front[column].bitcast::<u32x16<S>>().deinterleave(back[column].bitcast::<u32x16<S>>());
    (if offset % 8 < 4 { low } else { high }) >> (offset % 4 * 8)
}

#[inline(always)]
fn get<S: Simd, T>(columns: &Columns<S>, Field(offset, _): Field<T>) -> u64x8<S> {
    (columns[offset as usize / 8] >> (offset % 8 * 8)) & (u64::MAX >> (64 - 8 * size_of::<T>()))
}
