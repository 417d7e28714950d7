//! The forwarding fast path for IPv6. A router need not examine extension headers (RFC 8200 §4).

use super::{BATCH, FastPath, UNDECIDED, contiguous};
use crate::boundary::device::Device;
use crate::net::ip::IPV6_HEADER;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV6};
use crate::route::TargetId;

const HEADERS: usize = ETHERNET_HEADER + IPV6_HEADER;
/// The offset of the hop limit from the start of the frame.
const HOP_LIMIT: usize = 21;

impl<D: Device> FastPath<'_, '_, D> {
    /// Sets the egress port of each `UNDECIDED` frame that the IPv6 fast path can forward.
    #[inline(never)]
    pub(super) fn forward_ipv6(&mut self, frames: &mut [D::Frame], egress_ports: &mut [u16]) {
        let (mut destinations, mut indexes, mut count) = ([0; BATCH], [0u8; BATCH], 0);
        let own_mac = self.own_mac();
        for (index, frame) in frames.iter_mut().enumerate() {
            if egress_ports[index] == UNDECIDED
                && let Some(destination) =
                    contiguous(frame).and_then(|it| self.forwardable_destination(it, own_mac))
            {
                (destinations[count], indexes[count]) = (destination, index as u8);
                count += 1;
            }
        }
        let mut targets = [0; BATCH];
        self.io.net.routes.fib.ipv6.get_all(&destinations[..count], &mut targets);
        for (index, target) in indexes[..count].iter().map(|it| usize::from(*it)).zip(targets) {
            if let Some(frame) = contiguous(&mut frames[index])
                && let Some(port) = self.adjacencies.rewrite(self.io, target as TargetId, frame)
            {
                frame[HOP_LIMIT] -= 1;
                egress_ports[index] = port;
            }
        }
    }

    /// The frame's IPv6 destination, if the frame is valid, is addressed to our MAC and may be
    /// forwarded.
    #[inline(always)]
    fn forwardable_destination(&self, frame: &[u8], own_mac: [u8; 6]) -> Option<u128> {
        let (headers, payload) = frame.split_first_chunk::<HEADERS>()?;
        let (source, destination) = (headers[22..].first_chunk()?, headers.last_chunk()?);
        let is_forwardable = headers[12..14] == ETHERTYPE_IPV6.to_be_bytes()
            && headers[..6] == own_mac
            && headers[14] >> 4 == 6
            && usize::from(u16::from_be_bytes([headers[18], headers[19]])) <= payload.len()
            && headers[HOP_LIMIT] > 1
            && !self.martians.matches_ipv6(source, destination);
        is_forwardable.then(|| u128::from_be_bytes(*destination))
    }
}
