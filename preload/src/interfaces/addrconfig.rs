//! `AI_ADDRCONFIG`. glibc counts only the kernel's addresses, and asks for them by calls that the
//! shim cannot see.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ptr;

use libc::{AF_INET, AF_INET6, AF_UNSPEC, AI_ADDRCONFIG, addrinfo, ifaddrs};

use super::network;
use crate::abi::errno::SavedErrno;
use crate::abi::real;

/// Hints that have the effect of `AI_ADDRCONFIG` without the flag, or `None` if glibc's own answer
/// is right.
pub(crate) unsafe fn resolve(hints: Option<&addrinfo>) -> Option<addrinfo> {
    // getaddrinfo(3) gives these as the meaning of null hints.
    let defaults = addrinfo { ai_flags: libc::AI_V4MAPPED | AI_ADDRCONFIG, ..std::mem::zeroed() };
    let hints = Some(*hints.unwrap_or(&defaults)).filter(|it| it.ai_flags & AI_ADDRCONFIG != 0)?;
    let network = network::current();
    // Every port has a link-local address, which reaches nothing that a name stands for.
    let stack_has = |family| {
        let mut routable = network.addresses.iter().filter(|it| !it.is_link_local());
        routable.any(|it| family == if it.ip.is_ipv6() { AF_INET6 } else { AF_INET })
    };
    let ai_family = match (hints.ai_family, stack_has(AF_INET), stack_has(AF_INET6)) {
        (AF_UNSPEC, false, false) => return None,
        (AF_UNSPEC, true, false) if !kernel_has(AF_INET6) => AF_INET,
        (AF_UNSPEC, false, true) if !kernel_has(AF_INET) => AF_INET6,
        (AF_UNSPEC, ..) => AF_UNSPEC,
        (family, ..) => Some(family).filter(|&family| stack_has(family))?,
    };
    Some(addrinfo { ai_family, ai_flags: hints.ai_flags & !AI_ADDRCONFIG, ..hints })
}

/// glibc's rule: any address but the loopback address counts, and so does a failure to find out.
unsafe fn kernel_has(family: c_int) -> bool {
    let (_errno, mut list) = (SavedErrno::now(), ptr::null_mut::<ifaddrs>());
    if real::getifaddrs(&raw mut list) != 0 {
        return true;
    }
    let counts = |entry: &ifaddrs| match entry.ifa_addr.as_ref().map(|it| c_int::from(it.sa_family))
    {
        found if found != Some(family) => false,
        Some(AF_INET) => {
            let address = (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
            address.to_ne_bytes() != Ipv4Addr::LOCALHOST.octets()
        }
        _ => {
            (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr
                != Ipv6Addr::LOCALHOST.octets()
        }
    };
    let has_one = std::iter::successors(list.as_ref(), |it| it.ifa_next.as_ref()).any(counts);
    real::freeifaddrs(list);
    has_one
}
