//! How the daemon makes a program's netlink socket readable.
//!
//! Sending to another netlink socket takes `CAP_NET_ADMIN`. So the daemon uses the program's own
//! socket to send the kernel an empty request, which the kernel acknowledges to that socket. The
//! shim recognises the acknowledgement, and gives the program the stack's changes in its place.

use std::os::fd::AsFd;

use rustix::net::SendFlags;
use rustix::net::netlink::SocketAddrNetlink;
use zerocopy::IntoBytes;

const HEADER_LEN: u32 = 16;
const TYPE_AND_FLAGS: [u16; 2] = [libc::NLMSG_NOOP as u16, libc::NLM_F_ACK as u16];
const SEQUENCE_AND_PORT: &[u8; 8] = b"fastsock";

fn request() -> Vec<u8> {
    [HEADER_LEN.as_bytes(), TYPE_AND_FLAGS.as_bytes(), SEQUENCE_AND_PORT].concat()
}

/// It never blocks. If the socket's queue is full, the program gets `ENOBUFS`, as it does when it
/// misses the kernel's notifications.
pub fn send(netlink: impl AsFd) {
    let kernel = SocketAddrNetlink::new(0, 0);
    let _ = rustix::net::sendto(netlink, &request(), SendFlags::DONTWAIT, &kernel);
}

/// Whether a datagram from the kernel acknowledges [`send`]: a header, an errno and the request.
pub fn is_signal(datagram: &[u8]) -> bool {
    datagram.get(HEADER_LEN as usize + size_of::<i32>()..) == Some(&request())
}
