//! Recognises the kernel's own addresses, which one of the stack's routes would otherwise send to a
//! gateway.
//!
//! The program asks the kernel itself, because the daemon may be in another network namespace. Each
//! cache entry is a single word, so the caches need no lock and are safe in signal handlers and
//! across forks.

use std::hash::{BuildHasher, Hash};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::Handle;
use fastsock_session::{Errno, seccomp};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::time::ClockId;

const DISCARD: u16 = 9;
const BUCKETS: usize = 4096;
/// The bits of a cached answer that hold the millisecond in which it was obtained. Bit 0 is set for
/// a local address, and the high bits come from the address's hash.
const TIME: u64 = (1 << 24) - 2;
const TAG: u64 = !(TIME | 1);

static ANSWERS: [AtomicU64; BUCKETS] = [const { AtomicU64::new(0) }; BUCKETS];
/// Hashes of the (socket, peer) pairs whose last datagram arrived through the stack.
static RECEIVED_ON_STACK: [AtomicU64; BUCKETS] = [const { AtomicU64::new(0) }; BUCKETS];

/// Whether traffic from `socket` to `remote` must go through the kernel, because `remote` is one of
/// the kernel's own addresses.
pub(crate) fn is_kernel_destination(socket: &Handle, remote: SocketAddr) -> bool {
    let (bucket, hash) = find(&RECEIVED_ON_STACK, (ptr::from_ref(socket), remote));
    // A reply must come from the address that the request was sent to.
    let is_reply = socket.kernel_half().is_set() && bucket.load(Relaxed) == hash;
    !is_reply && is_local(remote.ip())
}

/// Records which half of `socket` received the last datagram from `sender`.
pub(crate) fn note_sender(socket: &Handle, sender: SocketAddr, is_on_stack: bool) {
    let (bucket, hash) = find(&RECEIVED_ON_STACK, (ptr::from_ref(socket), sender));
    if (bucket.load(Relaxed) == hash) != is_on_stack {
        bucket.store(if is_on_stack { hash } else { 0 }, Relaxed);
    }
}

fn find(table: &[AtomicU64; BUCKETS], key: impl Hash) -> (&AtomicU64, u64) {
    let hash = foldhash::quality::FixedState::default().hash_one(key);
    (&table[hash as usize % BUCKETS], hash)
}

/// Whether the unicast `address` is one of the kernel's.
pub(crate) fn is_local(address: IpAddr) -> bool {
    cached(address, || match address {
        IpAddr::V4(address) => has_ipv4(address),
        IpAddr::V6(address) => has_ipv6(address),
    })
}

/// Whether the kernel has a route to a multicast or broadcast address. Connecting a UDP socket sends
/// nothing.
pub(crate) fn has_group_route(group: IpAddr) -> bool {
    cached(group, || {
        let probe =
            probe(if group.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
        rustix::net::sockopt::set_socket_broadcast(&probe, true)?;
        Ok(rustix::net::connect(&probe, &SocketAddr::from((group, DISCARD))).is_ok())
    })
}

/// The answer about `address` is cached for a millisecond, so that a stream of datagrams or connections
/// costs little.
fn cached(address: IpAddr, ask: impl FnOnce() -> Result<bool, Errno>) -> bool {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    let time = ((now.tv_sec * 1000 + now.tv_nsec / 1_000_000) as u64) << 1 & TIME;
    let (bucket, hash) = find(&ANSWERS, address);
    let last = Some(bucket.load(Relaxed)).filter(|answer| answer & TAG == hash & TAG);
    let was_local = last.map(|answer| answer & 1 == 1);
    // A seccomp filter may end the process for making a socket.
    if last.is_some_and(|answer| answer & TIME == time) || seccomp::has_filter() {
        return was_local == Some(true);
    }
    // The probe fails if no socket can be created, as at the limit of open files. The stack must
    // still work then.
    let is_local = ask().unwrap_or(was_local == Some(true));
    bucket.store(hash & TAG | time | u64::from(is_local), Relaxed);
    is_local
}

/// Probes with `IP_MULTICAST_IF`, which Linux accepts only for a local address. `bind` would accept
/// any address under `ip_nonlocal_bind`, and services are often denied netlink.
fn has_ipv4(address: Ipv4Addr) -> Result<bool, Errno> {
    Ok(rustix::net::sockopt::set_ip_multicast_if(probe(AddressFamily::INET)?, &address).is_ok())
}

/// RFC 6724 §5, rule 1: the source for one of a host's own addresses is that address. Connecting
/// a UDP socket sends nothing.
fn has_ipv6(address: Ipv6Addr) -> Result<bool, Errno> {
    let probe = probe(AddressFamily::INET6)?;
    Ok(rustix::net::connect(&probe, &SocketAddr::from((address, DISCARD))).is_ok()
        && SocketAddr::try_from(rustix::net::getsockname(&probe)?)?.ip() == address)
}

fn probe(family: AddressFamily) -> Result<OwnedFd, Errno> {
    rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
}
