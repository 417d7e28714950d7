//! An mbuf as a frame that the protocols read and write.

use fastsock_protocols::boundary::device::{Frame, GROUP, Heads, TransmitOffload, Verified};
use fearless_simd::Simd;

use crate::Mbuf;

impl Frame for Mbuf {
    #[inline]
    fn head(&self) -> &[u8] {
        Mbuf::head(self)
    }

    #[inline]
    fn head_mut(&mut self) -> &mut [u8] {
        Mbuf::head_mut(self)
    }

    #[inline]
    fn tail(&self) -> impl Iterator<Item = &[u8]> {
        Mbuf::tail(self)
    }

    #[inline]
    fn is_chain(&self) -> bool {
        Mbuf::is_chain(self)
    }

    #[inline]
    fn total_len(&self) -> usize {
        self.packet_len()
    }

    #[inline(always)]
    fn heads<S: Simd>(simd: S, frames: &mut [Self; GROUP]) -> Heads<'_, S> {
        Mbuf::heads_of(simd, frames)
    }

    #[inline]
    fn verified(&self) -> Verified {
        Verified { ipv4_header: self.ip_checksum_good(), transport: self.transport_checksum_good() }
    }

    fn request(&mut self, offload: TransmitOffload) {
        Mbuf::request(self, offload);
    }
}
