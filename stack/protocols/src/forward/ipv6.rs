//! The loops for IPv6 packets. Extension headers are not a router's business (RFC 8200 §4).

use super::{BATCH, Pass, UNDECIDED, whole};
use crate::boundary::device::Device;
use crate::net::ip::IPV6_HEADER;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV6};
use crate::route::TargetId;

const HEADERS: usize = ETHERNET_HEADER + IPV6_HEADER;
/// From the start of the frame.
const HOP_LIMIT: usize = 21;

impl<D: Device> Pass<'_, '_, D> {
    /// Decides some of the exits that are not yet.
    #[inline(never)]
    pub(super) fn forward_ipv6(&mut self, frames: &mut [D::Frame], exits: &mut [u16]) {
        let (mut destinations, mut indexes, mut count) = ([0; BATCH], [0u8; BATCH], 0);
        let own_mac = self.own_mac();
        for (index, frame) in frames.iter_mut().enumerate() {
            if exits[index] == UNDECIDED
                && let Some(destination) = whole(frame).and_then(|it| self.ordinary(it, own_mac))
            {
                (destinations[count], indexes[count]) = (destination, index as u8);
                count += 1;
            }
        }
        let mut targets = [0; BATCH];
        self.io.net.routes.fib.ipv6.get_all(&destinations[..count], &mut targets);
        for (index, target) in indexes[..count].iter().map(|it| usize::from(*it)).zip(targets) {
            if let Some(frame) = whole(&mut frames[index])
                && let Some(port) = self.adjacencies.address(self.io, target as TargetId, frame)
            {
                frame[HOP_LIMIT] -= 1;
                exits[index] = port;
            }
        }
    }

    /// The destination of a frame that is sent to us and may go on.
    #[inline(always)]
    fn ordinary(&self, frame: &[u8], own_mac: [u8; 6]) -> Option<u128> {
        let (headers, payload) = frame.split_first_chunk::<HEADERS>()?;
        let (source, destination) = (headers[22..].first_chunk()?, headers.last_chunk()?);
        let is_ordinary = headers[12..14] == ETHERTYPE_IPV6.to_be_bytes()
            && headers[..6] == own_mac
            && headers[14] >> 4 == 6
            && usize::from(u16::from_be_bytes([headers[18], headers[19]])) <= payload.len()
            && headers[HOP_LIMIT] > 1
            && !self.suspects.has_ipv6(source, destination);
        is_ordinary.then(|| u128::from_be_bytes(*destination))
    }
}
