//! Addresses in VCL's form. Callers leave the fields that a call does not need uninitialised, so
//! an endpoint is read field by field.

use std::net::{IpAddr, SocketAddr};

use fastsock_session::Errno;

use crate::abi::{VCL_IP_PKTINFO, VCL_UDP_SEGMENT, vppcom_endpt_t, vppcom_endpt_tlv_t};

/// The largest TLV length that is believed, which is room for each kind several times over. VCL
/// never reads the length, so callers may leave junk in it.
const MAX_TLV_BYTES: usize = 64;

pub(crate) unsafe fn read(endpoint: *const vppcom_endpt_t) -> Result<SocketAddr, Errno> {
    if endpoint.is_null() || (*endpoint).ip.is_null() {
        return Err(Errno::INVAL);
    }
    let address: IpAddr = match (*endpoint).is_ip4 {
        0 => (*endpoint).ip.cast::<[u8; 16]>().read().into(),
        _ => (*endpoint).ip.cast::<[u8; 4]>().read().into(),
    };
    Ok(SocketAddr::new(address.to_canonical(), u16::from_be((*endpoint).port)))
}

/// Writes `address` to `endpoint`. Nothing is written through a null `endpoint` or a null `ip`.
pub(crate) unsafe fn write(endpoint: *mut vppcom_endpt_t, address: SocketAddr) {
    if endpoint.is_null() {
        return;
    }
    (*endpoint).is_ip4 = address.is_ipv4().into();
    (*endpoint).port = address.port().to_be();
    match ((*endpoint).ip, address.ip()) {
        (room, _) if room.is_null() => {}
        (room, IpAddr::V4(v4)) => room.cast::<[u8; 4]>().write(v4.octets()),
        (room, IpAddr::V6(v6)) => room.cast::<[u8; 16]>().write(v6.octets()),
    }
}

/// The destination of a send, with the options from its TLVs.
pub(crate) struct Destination {
    pub remote: SocketAddr,
    pub source: Option<IpAddr>,
    /// The size of the datagrams into which the buffer is cut, or 0 to send it as one.
    pub segment_size: u16,
}

impl Destination {
    pub(crate) fn plain(remote: SocketAddr) -> Self {
        Self { remote, source: None, segment_size: 0 }
    }

    pub(crate) unsafe fn read(endpoint: *const vppcom_endpt_t) -> Result<Self, Errno> {
        const HEADER: usize = size_of::<vppcom_endpt_tlv_t>();
        let (mut destination, first) = (Self::plain(read(endpoint)?), (*endpoint).app_tlvs);
        if first.is_null() {
            return Ok(destination);
        }
        let len = Some((*endpoint).app_tlv_len as usize).filter(|&len| len <= MAX_TLV_BYTES);
        let mut offset = 0;
        while offset == 0 || offset + HEADER <= len.unwrap_or(0) {
            let (tlv, data) =
                (first.byte_add(offset).read_unaligned(), first.byte_add(offset + HEADER));
            match (tlv.data_type, tlv.data_len) {
                (VCL_UDP_SEGMENT, 2..) => {
                    destination.segment_size = data.cast::<u16>().read_unaligned();
                }
                (VCL_IP_PKTINFO, 4..) => {
                    destination.source = Some(data.cast::<[u8; 4]>().read().into());
                }
                (VCL_UDP_SEGMENT | VCL_IP_PKTINFO, _) => return Err(Errno::INVAL),
                // As in VCL, unknown TLVs are ignored.
                _ => {}
            }
            offset += HEADER + tlv.data_len as usize;
        }
        Ok(destination)
    }
}
