//! Finding the data of several mbufs with one load of each, in place of one for each field.

use fastsock_protocols::boundary::device::{GROUP, Heads};
use fastsock_protocols::util::simd::transpose;
use fearless_simd::prelude::*;
use fearless_simd::u64x8;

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
        let (mut addresses, mut lengths) = ([u64x8::splat(simd, 0); 2], [u64x8::splat(simd, 0); 2]);
        for (half, mbufs) in mbufs.as_chunks().0.iter().enumerate() {
            let columns = columns(simd, mbufs);
            let is_chain = get(&columns, NB_SEGS).simd_gt(1);
            addresses[half] = get(&columns, BUF_ADDR) + get(&columns, DATA_OFF);
            lengths[half] = is_chain.select(u64x8::splat(simd, 0), get(&columns, DATA_LEN));
        }
        // SAFETY: these are the bytes that `head_mut` gives, and the mbufs are borrowed for as long. C has
        // made the buffers, so their provenance is exposed.
        unsafe { Heads::new(addresses, lengths) }
    }
}

#[inline(always)]
fn columns<S: Simd>(simd: S, mbufs: &[Mbuf; 8]) -> Columns<S> {
    let mut rows = [u64x8::splat(simd, 0); 8];
    for (row, mbuf) in rows.iter_mut().zip(mbufs) {
        // SAFETY: the mbuf is live and has two cache lines, all of which its pool has initialised.
        *row = u64x8::load_array_ref(simd, unsafe { mbuf.0.cast().as_ref() });
    }
    transpose(rows)
}

#[inline(always)]
fn get<S: Simd, T>(columns: &Columns<S>, Field(offset, _): Field<T>) -> u64x8<S> {
    (columns[offset as usize / 8] >> (offset % 8 * 8)) & (u64::MAX >> (64 - 8 * size_of::<T>()))
}
