//! Software checksums for a copy of a frame whose original leaves them to the port's offload.

use super::ip::{self, IPV4_HEADER};
use super::transit::Transit;
use super::{ETHERNET_HEADER, VLAN_TAG};
use crate::util::checksum::Sum;

const ETHERTYPE_VLAN: u16 = 0x8100;

/// Fills in the checksums of a complete TCP or UDP frame that we built. A TSO frame is not
/// segmented.
pub fn finish_checksums(frame: &mut [u8]) -> Option<()> {
    let is_tagged = frame.get(12..ETHERNET_HEADER)? == ETHERTYPE_VLAN.to_be_bytes();
    let packet =
        frame.get_mut(ETHERNET_HEADER + usize::from(if is_tagged { VLAN_TAG } else { 0 })..)?;
    let Transit { source, destination, protocol, transport, .. } = Transit::parse(packet)?;
    let length = transport?.len();
    let (header, transport) = packet.split_at_mut(ip::header_len(source));
    if header.len() == IPV4_HEADER {
        write_checksum(header, 10, Sum::default())?;
    }
    let pseudo = Sum::pseudo_header(source, destination, protocol) + Sum::field(length as u32);
    let at = if protocol == ip::TCP { 16 } else { 6 };
    let field = write_checksum(transport.get_mut(..length)?, at, pseudo)?;
    if protocol == ip::UDP && field == [0, 0] {
        // RFC 768: zero would mean that there is no checksum.
        field.fill(0xff);
    }
    Some(())
}

/// Writes the checksum of `bytes` into its field at `at`, and returns that field.
fn write_checksum(bytes: &mut [u8], at: usize, initial: Sum) -> Option<&mut [u8]> {
    bytes.get_mut(at..at + 2)?.fill(0);
    let checksum = (initial + Sum::of(bytes)).checksum();
    let field = &mut bytes[at..at + 2];
    field.copy_from_slice(&checksum);
    Some(field)
}
