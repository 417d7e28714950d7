//! Transposing rows into vectors that each have the same field of every row.
//!
//! On a Zen 5, a shuffle within 16-byte blocks takes about half the time of one that crosses them, so few
//! here cross. The vectors that a caller ignores cost nothing.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, kernel, u32x4, u32x8, u64x2, u64x8};

use super::Words;

/// Transposes a group's rows of eight words.
#[inline(always)]
pub(crate) fn columns<S: Simd>(row: impl Fn(usize) -> u32x8<S>) -> [Words<S>; 8] {
    // `array::from_fn` would not be inlined.
    let [a, b, c, d] = transpose_each_block([
        row(0).combine(row(4)),
        row(1).combine(row(5)),
        row(2).combine(row(6)),
        row(3).combine(row(7)),
    ]);
    let [e, f, g, h] = transpose_each_block([
        row(8).combine(row(12)),
        row(9).combine(row(13)),
        row(10).combine(row(14)),
        row(11).combine(row(15)),
    ]);
    let ([a, e], [b, f]) = (unzip_blocks(a, e), unzip_blocks(b, f));
    let ([c, g], [d, h]) = (unzip_blocks(c, g), unzip_blocks(d, h));
    [a, b, c, d, e, f, g, h]
}

/// Transposes eight rows of eight 64-bit lanes.
#[inline(always)]
pub fn wide_columns<S: Simd>(row: impl Fn(usize) -> Words<S>) -> [u64x8<S>; 8] {
    let (ab, cd) = (zip_pairs(row(0), row(1)), zip_pairs(row(2), row(3)));
    let (ef, gh) = (zip_pairs(row(4), row(5)), zip_pairs(row(6), row(7)));
    let [a, c, e, g] = transpose_blocks([ab[0], cd[0], ef[0], gh[0]]);
    let [b, d, f, h] = transpose_blocks([ab[1], cd[1], ef[1], gh[1]]);
    [
        a.bitcast(),
        b.bitcast(),
        c.bitcast(),
        d.bitcast(),
        e.bitcast(),
        f.bitcast(),
        g.bitcast(),
        h.bitcast(),
    ]
}

/// Transposes four rows of four blocks.
#[inline(always)]
fn transpose_blocks<S: Simd>([a, b, c, d]: [Words<S>; 4]) -> [Words<S>; 4] {
    let (ab, cd) = (unzip_blocks(a, b), unzip_blocks(c, d));
    let ([a, c], [b, d]) = (unzip_blocks(ab[0], cd[0]), unzip_blocks(ab[1], cd[1]));
    [a, b, c, d]
}

/// Transposes four rows of four words in each block.
#[inline(always)]
fn transpose_each_block<S: Simd>([a, b, c, d]: [Words<S>; 4]) -> [Words<S>; 4] {
    let (ab, cd) = (zip_words(a, b), zip_words(c, d));
    let ([a, b], [c, d]) = (zip_pairs(ab[0], cd[0]), zip_pairs(ab[1], cd[1]));
    [a, b, c, d]
}

/// The even blocks of both vectors, and the odd ones.
#[inline(always)]
fn unzip_blocks<S: Simd>(a: Words<S>, b: Words<S>) -> [Words<S>; 2] {
    kernel!(
        #[inline(always)]
        fn whole(simd: Avx512, a: Words<Avx512>, b: Words<Avx512>) -> [Words<Avx512>; 2] {
            let evens = _mm512_shuffle_i32x4::<0x88>(a.into(), b.into());
            let odds = _mm512_shuffle_i32x4::<0xdd>(a.into(), b.into());
            [evens.simd_into(simd), odds.simd_into(simd)]
        }
    );
    let simd = a.simd;
    if let Some(avx512) = simd.level().as_avx512() {
        let [a, b] = with_token(avx512, [a, b]);
        return with_token(simd, whole(avx512, a, b));
    }
    let (a, b) = (blocks(a), blocks(b));
    [joined([a[0], a[2], b[0], b[2]]), joined([a[1], a[3], b[1], b[3]])]
}

/// Defines a function that interleaves the lanes of each block with those of the other vector's. Without the
/// intrinsics, the compiler would do it a block at a time.
macro_rules! zip_in_blocks {
    ($name:ident, $block:ident, [$low256:ident, $high256:ident], [$low512:ident, $high512:ident]) => {
        #[inline(always)]
        fn $name<S: Simd>(a: Words<S>, b: Words<S>) -> [Words<S>; 2] {
            kernel!(
                #[inline(always)]
                fn whole(simd: Avx512, a: Words<Avx512>, b: Words<Avx512>) -> [Words<Avx512>; 2] {
                    let (a, b) = (a.into(), b.into());
                    [$low512(a, b).simd_into(simd), $high512(a, b).simd_into(simd)]
                }
            );
            kernel!(
                #[inline(always)]
                fn half(simd: Avx2, a: u32x8<Avx2>, b: u32x8<Avx2>) -> [u32x8<Avx2>; 2] {
                    let (a, b) = (a.into(), b.into());
                    [$low256(a, b).simd_into(simd), $high256(a, b).simd_into(simd)]
                }
            );
            #[inline(always)]
            fn quarter<S: Simd>(a: u32x4<S>, b: u32x4<S>) -> [u32x4<S>; 2] {
                let (low, high) = a.bitcast::<$block<S>>().interleave(b.bitcast::<$block<S>>());
                [low.bitcast(), high.bitcast()]
            }
            let simd = a.simd;
            if let Some(avx512) = simd.level().as_avx512() {
                let [a, b] = with_token(avx512, [a, b]);
                return with_token(simd, whole(avx512, a, b));
            }
            if let Some(avx2) = simd.level().as_avx2() {
                let [a, b] = with_token(avx2, [a, b]);
                let (a, b) = (a.split(), b.split());
                let (front, back) = (half(avx2, a.0, b.0), half(avx2, a.1, b.1));
                return with_token(simd, [front[0].combine(back[0]), front[1].combine(back[1])]);
            }
            let ([a, b, c, d], [e, f, g, h]) = (blocks(a), blocks(b));
            let [a, b, c, d] = [quarter(a, e), quarter(b, f), quarter(c, g), quarter(d, h)];
            [joined([a[0], b[0], c[0], d[0]]), joined([a[1], b[1], c[1], d[1]])]
        }
    };
}

zip_in_blocks!(
    zip_words,
    u32x4,
    [_mm256_unpacklo_epi32, _mm256_unpackhi_epi32],
    [_mm512_unpacklo_epi32, _mm512_unpackhi_epi32]
);
zip_in_blocks!(
    zip_pairs,
    u64x2,
    [_mm256_unpacklo_epi64, _mm256_unpackhi_epi64],
    [_mm512_unpacklo_epi64, _mm512_unpackhi_epi64]
);

/// The same vectors, typed for another instruction set.
#[inline(always)]
fn with_token<S: Simd>(simd: S, [a, b]: [Words<impl Simd>; 2]) -> [Words<S>; 2] {
    [Words::load_array(simd, a.to_array()), Words::load_array(simd, b.to_array())]
}

#[inline(always)]
fn blocks<S: Simd>(words: Words<S>) -> [u32x4<S>; 4] {
    let (front, back) = words.split();
    let ((a, b), (c, d)) = (front.split(), back.split());
    [a, b, c, d]
}

#[inline(always)]
fn joined<S: Simd>([a, b, c, d]: [u32x4<S>; 4]) -> Words<S> {
    a.combine(b).combine(c.combine(d))
}
