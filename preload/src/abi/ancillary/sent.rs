//! The control messages that a program sends with a datagram.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};

use fastsock_session::{DatagramInfo, Errno, Interface};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP, SOL_SOCKET};
use zerocopy::FromBytes;

use super::{PacketInfo, PacketInfo6, messages};

/// Applies the messages to `info`. After an error the others are still applied, since the datagram may
/// turn out to go through the kernel, which knows more kinds.
pub(crate) fn apply(control: &[u8], info: &mut DatagramInfo) -> Result<(), Errno> {
    let mut outcome = Ok(());
    for message in messages(control) {
        let (level, kind, data) = message?;
        outcome = outcome.and(apply_one(level, kind, &control[data], info));
    }
    outcome
}

fn exactly<T: FromBytes>(data: &[u8]) -> Result<T, Errno> {
    T::read_from_bytes(data).map_err(|_| Errno::INVAL)
}

fn apply_one(level: c_int, kind: c_int, data: &[u8], info: &mut DatagramInfo) -> Result<(), Errno> {
    let octet = |least: c_int| match exactly(data)? {
        value if (least..=255).contains(&value) => Ok(value as u8),
        _ => Err(Errno::INVAL),
    };
    let own_level = if info.remote.is_ipv4() { IPPROTO_IP } else { IPPROTO_IPV6 };
    // RFC 2292's numbers mean the same as RFC 3542's.
    let kind = match (level, kind) {
        (IPPROTO_IPV6, libc::IPV6_2292PKTINFO) => libc::IPV6_PKTINFO,
        (IPPROTO_IPV6, libc::IPV6_2292HOPLIMIT) => libc::IPV6_HOPLIMIT,
        _ => kind,
    };
    match (level, kind) {
        (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
            let PacketInfo6 { interface, address } =
                PacketInfo6::read_from_prefix(data).map_err(|_| Errno::INVAL)?.0;
            info.local = Ipv6Addr::from(address).to_canonical();
            info.interface = Interface(interface).or(info.interface);
        }
        // A dual-stack socket's messages for the other family are ignored.
        (IPPROTO_IP | IPPROTO_IPV6, _) if level != own_level => {}
        (IPPROTO_IP, libc::IP_PKTINFO) => {
            let PacketInfo { interface, local, .. } = exactly(data)?;
            info.local = Ipv4Addr::from(local).into();
            info.interface = Interface(interface).or(info.interface);
        }
        (IPPROTO_IPV6, libc::IPV6_HOPLIMIT | libc::IPV6_TCLASS)
            if exactly(data) == Ok(-1 as c_int) => {}
        (IPPROTO_IP, libc::IP_TTL) => info.hop_limit = octet(1)?,
        (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
            info.hop_limit = octet(0)?.max((!info.remote.ip().is_multicast()).into())
        }
        (IPPROTO_IP, libc::IP_TOS) if data.len() == 1 => info.traffic_class = data[0],
        (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
            info.traffic_class = octet(0)?
        }
        (IPPROTO_IPV6, libc::IPV6_DONTFRAG) => match octet(0)? {
            0 => {}
            1 => info.rules.discovery = info.rules.discovery.without_fragments(),
            _ => return Err(Errno::INVAL),
        },
        (IPPROTO_UDP, libc::UDP_SEGMENT) => info.rules.segment_size = exactly(data)?,
        (SOL_SOCKET, libc::SO_TIMESTAMPING) => info.rules.ask_for_timestamps(exactly(data)?),
        // Linux ignores the first two on an IP socket. The others are hints.
        (
            SOL_SOCKET,
            libc::SCM_RIGHTS | libc::SCM_CREDENTIALS | libc::SO_MARK | libc::SO_PRIORITY,
        ) => {}
        (IPPROTO_IPV6, libc::IPV6_FLOWINFO) => {}
        (SOL_SOCKET | IPPROTO_IP | IPPROTO_IPV6 | IPPROTO_UDP, _) => return Err(Errno::INVAL),
        _ => {}
    }
    Ok(())
}
