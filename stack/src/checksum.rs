//! The Internet checksum (RFC 1071), alone or in the same pass as a copy.

use std::net::IpAddr;
use std::ops::Add;

/// A one's complement sum of 16-bit words. They are read little-endian, which only swaps the
/// bytes of the result (RFC 1071 §2).
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(sum) = avx2::sum::<false>(&mut [], bytes) {
            return sum;
        }
        Self::portable(bytes)
    }

    /// Copies `from` to `into`, which is as long.
    #[inline]
    pub fn copying(into: &mut [u8], from: &[u8]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(sum) = avx2::sum::<true>(into, from) {
            return sum;
        }
        into.copy_from_slice(from);
        Self::portable(from)
    }

    /// The sum of a big-endian field of 16 or 32 bits.
    #[inline]
    pub fn field(value: u32) -> Self {
        Self(value.swap_bytes().into())
    }

    /// The pseudo-header of either IP version, less its length.
    #[inline]
    pub fn pseudo_header(source: IpAddr, destination: IpAddr, protocol: u8) -> Self {
        let address = |address| match address {
            IpAddr::V4(address) => Self::field(address.to_bits()),
            IpAddr::V6(address) => Self::portable(&address.octets()),
        };
        address(source) + address(destination) + Self::field(protocol.into())
    }

    /// The sum that the same bytes have when they start at `offset`.
    #[inline]
    pub fn at(self, offset: usize) -> Self {
        if offset.is_multiple_of(2) { self } else { Self(self.fold().swap_bytes().into()) }
    }

    /// What a port that finishes the checksum wants in its field.
    #[inline]
    pub fn unfinished(self) -> [u8; 2] {
        self.fold().to_le_bytes()
    }

    #[inline]
    pub fn checksum(self) -> [u8; 2] {
        (!self.fold()).to_le_bytes()
    }

    /// Whether the summed bytes, their checksum among them, are intact.
    #[inline]
    pub fn is_valid(self) -> bool {
        self.fold() == u16::MAX
    }

    #[inline]
    fn fold(self) -> u16 {
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
    }

    #[inline]
    fn portable(bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<4>();
        let words: u64 = words.iter().map(|word| u64::from(u32::from_le_bytes(*word))).sum();
        Self(words + rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)))
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2 {
    use std::arch::x86_64::*;

    use super::Sum;

    const WIDTH: usize = 32;
    /// Up to this length, the lanes and their total fit 32 bits.
    const LONGEST: usize = 1 << 17;
    /// A vector read at offset `n` keeps the last `n` bytes of another.
    static KEEP_LAST: [[u8; WIDTH]; 2] = [[0; WIDTH], [0xff; WIDTH]];

    /// `None` if the CPU or the length does not suit.
    #[inline(always)]
    pub fn sum<const COPY: bool>(into: &mut [u8], from: &[u8]) -> Option<Sum> {
        let suits = (WIDTH..=LONGEST).contains(&from.len()) && is_x86_feature_detected!("avx2");
        // SAFETY: the CPU has AVX2, as just checked.
        suits.then(|| unsafe { sum_vectors::<COPY>(into, from) })
    }

    #[target_feature(enable = "avx2")]
    fn sum_vectors<const COPY: bool>(into: &mut [u8], from: &[u8]) -> Sum {
        assert!(!COPY || into.len() == from.len());
        // Whole lanes may wrap: the low words' sum is recovered from that of the high ones.
        let (mut lanes, mut high) = (_mm256_setzero_si256(), _mm256_setzero_si256());
        let mut add = |vector| {
            lanes = _mm256_add_epi32(lanes, vector);
            high = _mm256_add_epi32(high, _mm256_srli_epi32::<16>(vector));
        };
        let vectors = from.as_chunks::<WIDTH>().0;
        if COPY {
            for (into, from) in into.as_chunks_mut::<WIDTH>().0.iter_mut().zip(vectors) {
                let vector = load(from);
                store(into, vector);
                add(vector);
            }
            store(&mut into[from.len() - WIDTH..], load(&from[from.len() - WIDTH..]));
        } else {
            vectors.iter().for_each(|vector| add(load(vector)));
        }
        let even = from.len() & !1;
        let unseen = load(&KEEP_LAST.as_flattened()[even % WIDTH..]);
        add(_mm256_and_si256(load(&from[even - WIDTH..]), unseen));

        let low = _mm256_sub_epi32(lanes, _mm256_slli_epi32::<16>(high));
        let mut totals = [0; WIDTH];
        store(&mut totals, _mm256_add_epi32(low, high));
        let totals = totals.as_chunks::<4>().0.iter().map(|lane| u32::from_le_bytes(*lane));
        let odd_byte = from.get(even).copied().unwrap_or(0);
        Sum(u64::from(totals.sum::<u32>()) + u64::from(odd_byte))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(bytes: &[u8]) -> __m256i {
        // SAFETY: the slicing proves that the 32 bytes are there; no alignment is needed.
        unsafe { _mm256_loadu_si256(bytes[..WIDTH].as_ptr().cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn store(bytes: &mut [u8], vector: __m256i) {
        // SAFETY: as in `load`, and the bytes are borrowed mutably.
        unsafe { _mm256_storeu_si256(bytes[..WIDTH].as_mut_ptr().cast(), vector) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_the_book(bytes: &[u8]) -> [u8; 2] {
        let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
        let mut sum: u64 = bytes.chunks(2).map(word).sum();
        while sum > 0xffff {
            sum = (sum & 0xffff) + (sum >> 16);
        }
        (!(sum as u16)).to_be_bytes()
    }

    #[test]
    fn every_path_agrees_with_the_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..300).chain([1460, 9001, 65535, 1 << 17, 200_001]) {
            let noise = std::iter::repeat_with(|| random.u8(..)).take(length).collect();
            for bytes in [noise, vec![0xff; length]] {
                let (expected, mut copy) = (by_the_book(&bytes), vec![0; length]);
                assert_eq!(Sum::of(&bytes).checksum(), expected, "{length}");
                assert_eq!(Sum::portable(&bytes).checksum(), expected, "{length}");
                assert_eq!(Sum::copying(&mut copy, &bytes).checksum(), expected, "{length}");
                assert_eq!(copy, bytes);
                let (front, back) = bytes.split_at(random.usize(..=length));
                assert_eq!((Sum::of(front) + Sum::of(back).at(front.len())).checksum(), expected);
            }
        }
    }
}
