//! `/proc/net/if_inet6`, from which Java and ifconfig read the IPv6 addresses.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, IntoRawFd};

use fastsock_session::seccomp;
use libc::FILE;
use rustix::fs::MemfdFlags;

use super::network;
use crate::abi::errno::SavedErrno;
use crate::abi::real::{self, CStrPtr};
use crate::fd::table::note_kernel_descriptor;

const PATH: &str = "/proc/net/if_inet6";
/// The kernel's `IPV6_ADDR_LINKLOCAL`.
const LINK_SCOPE: u8 = 0x20;

/// If `path` is that file, opens a copy that has the stack's lines too.
#[inline]
pub(crate) unsafe fn open(path: CStrPtr, mode: CStrPtr) -> Option<*mut FILE> {
    let is_meant = !path.is_null() && CStr::from_ptr(path).to_bytes() == PATH.as_bytes();
    is_meant.then(|| open_copy(mode)).flatten()
}

#[cold]
unsafe fn open_copy(mode: CStrPtr) -> Option<*mut FILE> {
    let (_errno, lines) = (SavedErrno::now(), stack_lines());
    let letters = CStr::from_ptr(mode).to_bytes();
    let is_for_reading = letters.starts_with(b"r") && !letters.contains(&b'+');
    if lines.is_empty() || !is_for_reading || seccomp::has_filter() {
        return None;
    }
    let kernel_lines = std::fs::read(PATH).ok()?;
    let mut copy = File::from(rustix::fs::memfd_create("if_inet6", MemfdFlags::CLOEXEC).ok()?);
    note_kernel_descriptor(copy.as_raw_fd());
    copy.write_all(&[&kernel_lines, lines.as_bytes()].concat())
        .and_then(|()| copy.rewind())
        .ok()?;
    let stream = real::fdopen(copy.as_raw_fd(), mode);
    (!stream.is_null()).then(|| copy.into_raw_fd()).map(|_| stream)
}

fn stack_lines() -> String {
    let network = network::current();
    let lines = network.addresses_with_ports().filter_map(|(address, port)| {
        let IpAddr::V6(ip) = address.ip.get() else { return None };
        Some(format!(
            "{:032x} {:02x} {:02x} {:02x} {:02x} {:>8}\n",
            ip.to_bits(),
            port.index(),
            address.length,
            if address.is_link_local() { LINK_SCOPE } else { 0 },
            libc::IFA_F_PERMANENT,
            String::from_utf8_lossy(port.name())
        ))
    });
    lines.collect()
}
