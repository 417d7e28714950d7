//! Control messages: cmsg(3).

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use fastsock_session::client::Handle;
use fastsock_session::shared::Opt;
use fastsock_session::{DatagramInfo, Errno};
use libc::{IPPROTO_IP, IPPROTO_IPV6};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::address::as_v6;
use crate::abi::ifindex;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: usize,
    level: c_int,
    kind: c_int,
}

const HEADER_LEN: usize = size_of::<Header>();

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PacketInfo {
    interface: u32,
    local: [u8; 4],
    destination: [u8; 4],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PacketInfo6 {
    address: [u8; 16],
    interface: u32,
}

/// Yields each message's level, its type and the range of its data. The iterator ends after an
/// error.
fn messages(control: &[u8]) -> impl Iterator<Item = Result<(c_int, c_int, Range<usize>), Errno>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = std::mem::replace(&mut next, usize::MAX);
        let (header, rest) = Header::read_from_prefix(control.get(start..)?).ok()?;
        if !(HEADER_LEN..=HEADER_LEN + rest.len()).contains(&header.len) {
            return Some(Err(Errno::INVAL));
        }
        next = start + header.len.next_multiple_of(size_of::<usize>());
        Some(Ok((header.level, header.kind, start + HEADER_LEN..start + header.len)))
    })
}

/// The descriptors in `SCM_RIGHTS` messages, each with its offset.
pub(crate) fn rights(control: &[u8]) -> impl Iterator<Item = (usize, c_int)> {
    messages(control)
        .flatten()
        .filter(|&(level, kind, _)| (level, kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
        .flat_map(|(_, _, data)| data.step_by(size_of::<c_int>()))
        .filter_map(|offset| Some((offset, c_int::read_from_prefix(&control[offset..]).ok()?.0)))
}

/// Applies the control messages of an outgoing datagram to `info`.
pub(crate) fn apply(socket: &Handle, control: &[u8], info: &mut DatagramInfo) -> Result<(), Errno> {
    fn exactly<T: FromBytes>(data: &[u8]) -> Result<T, Errno> {
        T::read_from_bytes(data).map_err(|_| Errno::INVAL)
    }
    let octet = |data: &[u8], least: c_int| match exactly(data)? {
        value if (least..=255).contains(&value) => Ok(value as u8),
        _ => Err(Errno::INVAL),
    };
    let is_default = |data: &[u8]| exactly(data) == Ok(-1 as c_int);
    for message in messages(control) {
        let (level, kind, data) = message?;
        let data = &control[data];
        match (level, kind) {
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                let PacketInfo { interface, local, .. } = exactly(data)?;
                ifindex::check_index(socket, interface)?;
                info.local = Ipv4Addr::from(local).into();
            }
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                let PacketInfo6 { interface, address } = exactly(data)?;
                ifindex::check_index(socket, interface)?;
                info.local = Ipv6Addr::from(address).to_canonical();
            }
            (IPPROTO_IPV6, libc::IPV6_HOPLIMIT | libc::IPV6_TCLASS) if is_default(data) => {}
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                info.hop_limit = octet(data, 1)?;
            }
            (IPPROTO_IP, libc::IP_TOS) if data.len() == 1 => info.traffic_class = data[0],
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                info.traffic_class = octet(data, 0)?;
            }
            // Linux ignores these on an IP socket, and levels that it does not know.
            (libc::SOL_SOCKET, libc::SCM_RIGHTS | libc::SCM_CREDENTIALS) => {}
            (libc::SOL_SOCKET | IPPROTO_IP | IPPROTO_IPV6 | libc::IPPROTO_UDP, _) => {
                return Err(Errno::INVAL);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Fills a program's buffer with the messages for a received datagram.
pub(crate) struct Writer<'a> {
    room: &'a mut [u8],
    pub used: usize,
    pub is_truncated: bool,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(room: &'a mut [u8]) -> Self {
        Self { room, used: 0, is_truncated: false }
    }

    pub(crate) fn describe(&mut self, socket: &Handle, info: &DatagramInfo) {
        let interface = ifindex::index_of(info.port);
        let wants = |option| socket.options().is_on(option);
        let (hops, class) = (c_int::from(info.hop_limit), c_int::from(info.traffic_class));
        if wants(Opt::PacketInfo6) {
            let address = as_v6(info.local).octets();
            self.put(
                IPPROTO_IPV6,
                libc::IPV6_PKTINFO,
                PacketInfo6 { address, interface }.as_bytes(),
            );
        }
        let mut put_if = |option, level, kind, data: &[u8]| {
            if wants(option) {
                self.put(level, kind, data);
            }
        };
        if let IpAddr::V4(destination) = info.local {
            let (local, destination) = (destination.octets(), destination.octets());
            let packet = PacketInfo { interface, local, destination };
            put_if(Opt::PacketInfo, IPPROTO_IP, libc::IP_PKTINFO, packet.as_bytes());
            put_if(Opt::ReceiveTtl, IPPROTO_IP, libc::IP_TTL, hops.as_bytes());
            put_if(Opt::ReceiveTos, IPPROTO_IP, libc::IP_TOS, &[info.traffic_class]);
        } else {
            put_if(Opt::ReceiveHopLimit, IPPROTO_IPV6, libc::IPV6_HOPLIMIT, hops.as_bytes());
            put_if(Opt::ReceiveTrafficClass, IPPROTO_IPV6, libc::IPV6_TCLASS, class.as_bytes());
        }
    }

    /// As on Linux, a message is cut short if its header fits and its data does not.
    fn put(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        let room = &mut self.room[self.used..];
        let len = (HEADER_LEN + data.len()).min(room.len());
        self.is_truncated |= len < HEADER_LEN + data.len();
        if (Header { len, level, kind }).write_to_prefix(room).is_ok() {
            room[HEADER_LEN..len].copy_from_slice(&data[..len - HEADER_LEN]);
            self.used += len.next_multiple_of(size_of::<usize>()).min(room.len());
        }
    }
}
