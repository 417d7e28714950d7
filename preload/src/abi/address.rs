//! Conversion to and from C's socket addresses. Inside the shim, an IPv4 address is never in
//! IPv4-mapped form, whatever the socket's family.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastsock_session::client::Handle;
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Interface, Protocol};
use libc::{AF_INET, AF_INET6, AF_UNSPEC, sockaddr, socklen_t};

use crate::abi::pointers::{borrow_mut, slice, slice_mut};

const V4_LEN: usize = size_of::<libc::sockaddr_in>();
const V6_LEN: usize = size_of::<libc::sockaddr_in6>();
/// The size of RFC 2133's `sockaddr_in6`, which had no scope id.
const SHORT_V6_LEN: usize = 24;

/// A `sockaddr` as the program passed it, not yet parsed.
pub(crate) struct RawAddress<'a>(&'a [u8]);

impl RawAddress<'_> {
    pub(crate) unsafe fn new(address: *const sockaddr, len: socklen_t) -> Result<Self, Errno> {
        if !(2..=size_of::<libc::sockaddr_storage>()).contains(&(len as usize)) {
            return Err(Errno::INVAL);
        }
        slice(address.cast(), len as usize).map(Self)
    }

    pub(crate) fn is_unspecified_family(&self) -> bool {
        self.family() == AF_UNSPEC
    }

    pub(crate) fn to_local(&self, socket: &Handle) -> Result<SocketAddr, Errno> {
        let address = match (socket.is_ipv6(), self.family()) {
            // Old programs leave the family of a wildcard address at zero, and Linux accepts that.
            (false, AF_UNSPEC) if self.as_v4()?.ip().is_unspecified() => self.as_v4()?,
            _ => self.in_own_family(socket)?,
        };
        let is_excluded = address.is_ipv4() && socket.options().is_on(Opt::V6Only);
        if is_excluded { Err(Errno::INVAL) } else { Ok(address) }
    }

    pub(crate) fn to_destination(&self, socket: &Handle) -> Result<SocketAddr, Errno> {
        match (socket.protocol(), self.family()) {
            (Protocol::Udp, AF_INET) => self.as_v4(),
            (Protocol::Udp, AF_UNSPEC) if !socket.is_ipv6() => self.as_v4(),
            _ => self.in_own_family(socket),
        }
    }

    /// The interface that a link-local address's scope id names.
    pub(crate) fn scope(&self) -> Interface {
        match (self.family(), self.0.first_chunk::<V6_LEN>(), self.as_v6()) {
            (AF_INET6, Some(&[.., a, b, c, d]), Ok(address)) if needs_scope(address.ip()) => {
                Interface(u32::from_ne_bytes([a, b, c, d]))
            }
            _ => Interface::ANY,
        }
    }

    /// The address, if it is of either IP family.
    pub(crate) fn to_ip(&self) -> Option<SocketAddr> {
        match self.family() {
            AF_INET => self.as_v4().ok(),
            AF_INET6 => self.as_v6().ok(),
            _ => None,
        }
    }

    fn in_own_family(&self, socket: &Handle) -> Result<SocketAddr, Errno> {
        let (address, family) =
            if socket.is_ipv6() { (self.as_v6()?, AF_INET6) } else { (self.as_v4()?, AF_INET) };
        (self.family() == family).then_some(address).ok_or(Errno::AFNOSUPPORT)
    }

    fn family(&self) -> c_int {
        u16::from_ne_bytes([self.0[0], self.0[1]]).into()
    }

    fn as_v4(&self) -> Result<SocketAddr, Errno> {
        let &[_, _, high, low, a, b, c, d, ..] =
            self.0.first_chunk::<V4_LEN>().ok_or(Errno::INVAL)?;
        Ok((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low])).into())
    }

    fn as_v6(&self) -> Result<SocketAddr, Errno> {
        let &[_, _, high, low, _, _, _, _, octets @ ..] =
            self.0.first_chunk::<SHORT_V6_LEN>().ok_or(Errno::INVAL)?;
        Ok((Ipv6Addr::from(octets).to_canonical(), u16::from_be_bytes([high, low])).into())
    }
}

/// Whether an address means something only together with an interface (RFC 4007 §6).
#[inline]
fn needs_scope(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(it) if it.is_unicast_link_local() || it.is_multicast() && it.octets()[1] & 0xf <= 2)
}

#[inline]
pub(crate) fn with_scope(mut address: SocketAddr, interface: Interface) -> SocketAddr {
    if let (true, SocketAddr::V6(address)) = (needs_scope(address.ip()), &mut address) {
        address.set_scope_id(interface.0);
    }
    address
}

/// One of the socket's two addresses, with its scope id if it needs one.
#[inline]
pub(crate) fn with_socket_scope(socket: &Handle, address: SocketAddr) -> SocketAddr {
    if !needs_scope(address.ip()) {
        return address;
    }
    let of_connection = || socket.tcp_info().map_or(Interface::ANY, |info| info.interface);
    let bound = Some(socket.options().bound_interface()).filter(|it| !it.is_any());
    with_scope(address, bound.unwrap_or_else(of_connection))
}

pub(crate) fn as_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// A `sockaddr_in` or `sockaddr_in6`.
#[repr(C, align(4))]
pub(crate) struct Encoded {
    bytes: [u8; V6_LEN],
    len: usize,
}

impl Encoded {
    pub(crate) fn new(address: SocketAddr, ipv6: bool) -> Self {
        let mut bytes = [0; V6_LEN];
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        let (family, len) = match address.ip() {
            IpAddr::V4(v4) if !ipv6 => {
                bytes[4..8].copy_from_slice(&v4.octets());
                (AF_INET, V4_LEN)
            }
            other => {
                bytes[8..24].copy_from_slice(&as_v6(other).octets());
                if let SocketAddr::V6(address) = address {
                    bytes[24..].copy_from_slice(&address.scope_id().to_ne_bytes());
                }
                (AF_INET6, V6_LEN)
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        Self { bytes, len }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Writes as much of `address` as fits in the caller's buffer, and stores its full length in `len`.
pub(crate) unsafe fn write(
    socket: &Handle,
    address: SocketAddr,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> Result<(), Errno> {
    let (encoded, len) = (Encoded::new(address, socket.is_ipv6()), borrow_mut(len)?);
    let room = usize::try_from(*len as c_int).map_err(|_| Errno::INVAL)?;
    let room = slice_mut(to.cast::<u8>(), room.min(encoded.len))?;
    room.copy_from_slice(&encoded.bytes[..room.len()]);
    *len = encoded.len as socklen_t;
    Ok(())
}
