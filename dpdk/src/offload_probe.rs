//! Finding out which transmit offloads a driver accepts, by offering it a frame of each kind.
//!
//! A capability flag says too little. ENA sets one if either IP version has the offload, and i40e
//! segments only above some size. The frames are prepared, and never sent.

#![allow(unsafe_code)]

use dpdk_sys as sys;
use fastsock_protocols::boundary::device::{Offloads, PortOffloads, TransmitOffload};
use fastsock_protocols::net::ETHERNET_HEADER;
use fastsock_session::Protocol;

use crate::Pool;
use crate::mbuf::{TCP, UDP};

/// The largest segment size that is tried. It fits in the MTU of every IPv6 link.
const LARGEST_SEGMENT: u16 = 1220;

/// The port must have started with `settings`, and its queues must not be in use yet.
pub(crate) fn probe(port: u16, pool: Pool, settings: &sys::fs_port_setup) -> PortOffloads {
    let of_version = |ipv6| {
        let accepts = |protocol, segment_size| accepts(port, pool, ipv6, protocol, segment_size);
        let tcp_checksum = settings.tx_checksum && accepts(Protocol::Tcp, None);
        let segments = |size| accepts(Protocol::Tcp, Some(size));
        let tcp_segmentation = settings.tso && tcp_checksum && segments(LARGEST_SEGMENT);
        let sizes: Vec<_> = (0..LARGEST_SEGMENT).filter(|_| tcp_segmentation).collect();
        Offloads {
            tcp_checksum,
            udp_checksum: settings.tx_checksum && accepts(Protocol::Udp, None),
            tcp_segmentation,
            min_segment_size: sizes.partition_point(|&size| size == 0 || !segments(size)) as u16,
        }
    };
    PortOffloads { ipv4: of_version(false), ipv6: of_version(true) }
}

fn accepts(
    port: u16,
    pool: Pool,
    ipv6: bool,
    protocol: Protocol,
    segment_size: Option<u16>,
) -> bool {
    let (number, transport_header_len) =
        if protocol == Protocol::Tcp { (TCP, 20) } else { (UDP, 8) };
    let ip_header_len = if ipv6 { 40 } else { 20 };
    // The payload is longer than a segment, as it is whenever TSO is asked for.
    let transport = u16::from(transport_header_len) + segment_size.unwrap_or(0) + 32;
    let mut frames = Vec::new();
    pool.make(&mut frames, 1, |buffer| {
        let length = ETHERNET_HEADER + usize::from(ip_header_len) + usize::from(transport);
        buffer[..length].fill(0);
        let (ethernet, ip) = buffer.split_at_mut(ETHERNET_HEADER);
        if ipv6 {
            ethernet[12..].copy_from_slice(&[0x86, 0xdd]);
            (ip[0], ip[6]) = (0x60, number);
            ip[4..6].copy_from_slice(&transport.to_be_bytes());
        } else {
            ethernet[12] = 0x08;
            (ip[0], ip[6], ip[9]) = (0x45, 0x40, number);
            ip[2..4].copy_from_slice(&(20 + transport).to_be_bytes());
        }
        // TCP's data offset. For UDP this is payload.
        ip[usize::from(ip_header_len) + 12] = 5 << 4;
        length
    });
    let Some(frame) = frames.first_mut() else { return false };
    frame.request(TransmitOffload {
        protocol,
        ipv6,
        ip_header_len,
        transport_header_len,
        segment_size,
    });
    // SAFETY: nothing else uses the queue yet. `Mbuf` is a transparent pointer, and stays ours.
    unsafe { sys::fs_tx_prepare(port, 0, frames.as_mut_ptr().cast(), 1) == 1 }
}
