//! Joining and leaving multicast groups, in the forms of ip(7), ipv6(7) and RFC 3678.
//!
//! A request that names an interface goes to the side that has it. One that names none goes to both, and
//! succeeds if either does.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;

use fastsock_session::client::Socket;
use fastsock_session::{Errno, Interface, Membership, Protocol, Sources};
use libc::{IPPROTO_IP, IPPROTO_IPV6};

use super::device;
use crate::abi::option_values::front;
use crate::kernel::{fallback, half};

#[derive(Clone, Copy)]
pub(super) struct Request {
    level: c_int,
    name: c_int,
    is_join: bool,
    /// What the request's source means, if it has one.
    sources: Option<fn(IpAddr) -> Sources>,
}

/// How a request names its interface.
enum Named {
    Index(u32),
    Address(Ipv4Addr),
}

impl Request {
    pub(super) fn find(level: c_int, name: c_int) -> Option<Self> {
        const ONLY: Option<fn(IpAddr) -> Sources> = Some(Sources::Only);
        const EXCEPT: Option<fn(IpAddr) -> Sources> = Some(Sources::Except);
        let (is_join, sources) =
            match (level, name) {
                (IPPROTO_IP, libc::IP_ADD_MEMBERSHIP)
                | (IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP) => (true, None),
                (IPPROTO_IP, libc::IP_DROP_MEMBERSHIP)
                | (IPPROTO_IPV6, libc::IPV6_DROP_MEMBERSHIP) => (false, None),
                (IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP) => (true, ONLY),
                (IPPROTO_IP, libc::IP_DROP_SOURCE_MEMBERSHIP) => (false, ONLY),
                (IPPROTO_IP, libc::IP_BLOCK_SOURCE) => (true, EXCEPT),
                (IPPROTO_IP, libc::IP_UNBLOCK_SOURCE) => (false, EXCEPT),
                (IPPROTO_IP | IPPROTO_IPV6, _) => match name {
                    libc::MCAST_JOIN_GROUP => (true, None),
                    libc::MCAST_LEAVE_GROUP => (false, None),
                    libc::MCAST_JOIN_SOURCE_GROUP => (true, ONLY),
                    libc::MCAST_LEAVE_SOURCE_GROUP => (false, ONLY),
                    libc::MCAST_BLOCK_SOURCE => (true, EXCEPT),
                    libc::MCAST_UNBLOCK_SOURCE => (false, EXCEPT),
                    _ => return None,
                },
                _ => return None,
            };
        Some(Self { level, name, is_join, sources })
    }

    pub(super) fn apply(self, socket: &Socket, bytes: &[u8]) -> Result<(), Errno> {
        if socket.protocol() == Protocol::Tcp {
            return Err(Errno::PROTO);
        }
        let (named, group, source) = self.parse(bytes)?;
        if self.is_join && !group.is_multicast() {
            return Err(Errno::INVAL);
        }
        let interface = match named {
            Named::Index(index) => Some(Interface(index)),
            Named::Address(address) if address.is_unspecified() => Some(Interface::ANY),
            Named::Address(address) => device::interface_with(address),
        };
        let sources = self.sources.zip(source).map_or(Sources::Any, |(kind, source)| kind(source));
        let on_stack = |interface| {
            let membership = Membership { interface, group, sources };
            if self.is_join { socket.join(membership) } else { socket.leave(membership) }
        };
        match interface {
            Some(interface) if !fallback::is_allowed() || interface.port().is_some() => {
                on_stack(interface)
            }
            None if !fallback::is_allowed() => {
                Err(if self.is_join { Errno::NODEV } else { Errno::ADDRNOTAVAIL })
            }
            Some(Interface::ANY) => match (on_stack(Interface::ANY), self.in_kernel(socket, bytes))
            {
                (Err(Errno::NODEV), in_kernel) => in_kernel,
                (on_stack, _) => on_stack,
            },
            // A socket that is on the stack alone has the stack's loopback.
            Some(Interface::LOOPBACK) if socket.is_named() && !socket.kernel_half().is_set() => {
                on_stack(Interface::LOOPBACK)
            }
            _ => self.in_kernel(socket, bytes),
        }
    }

    fn in_kernel(self, socket: &Socket, bytes: &[u8]) -> Result<(), Errno> {
        if self.is_join {
            half::ensure_half_to_join(socket)?;
        }
        let half = socket.kernel_half().get().ok_or(Errno::ADDRNOTAVAIL)?;
        fallback::set_option(half.as_fd(), self.level, self.name, bytes)
    }

    fn parse(self, bytes: &[u8]) -> Result<(Named, IpAddr, Option<IpAddr>), Errno> {
        if (libc::MCAST_JOIN_GROUP..=libc::MCAST_LEAVE_SOURCE_GROUP).contains(&self.name) {
            // `group_req` and `group_source_req`: an index, and one or two `sockaddr_storage`.
            let address =
                |nth: usize| self.stored_address(bytes.get(8 + nth * 128..).unwrap_or_default());
            let source = self.sources.map(|_| address(1)).transpose()?;
            return Ok((Named::Index(front(bytes)?), address(0)?, source));
        }
        if self.level == IPPROTO_IPV6 {
            let (group, index) = (front::<[u8; 16]>(bytes)?, front::<[u32; 5]>(bytes)?[4]);
            return Ok((Named::Index(index), Ipv6Addr::from(group).into(), None));
        }
        let [group, own] = front::<[[u8; 4]; 2]>(bytes)?.map(Ipv4Addr::from);
        // The third word is the source in an `ip_mreq_source`, and the index in an `ip_mreqn`.
        let third = front::<[[u8; 4]; 3]>(bytes).map(|words| words[2]);
        Ok(match (self.sources, third.map(u32::from_ne_bytes)) {
            (Some(_), _) => (Named::Address(own), group.into(), Some(third?.into())),
            (None, Ok(index @ 1..)) => (Named::Index(index), group.into(), None),
            (None, _) => (Named::Address(own), group.into(), None),
        })
    }

    fn stored_address(self, bytes: &[u8]) -> Result<IpAddr, Errno> {
        let storage = front::<[u8; 128]>(bytes)?;
        match (front::<u16>(&storage)?.into(), self.level) {
            (libc::AF_INET, IPPROTO_IP) => front::<[u8; 4]>(&storage[4..]).map(IpAddr::from),
            (libc::AF_INET6, IPPROTO_IPV6) => front::<[u8; 16]>(&storage[8..]).map(IpAddr::from),
            _ => Err(Errno::ADDRNOTAVAIL),
        }
    }
}
