//! An rtnetlink(7) socket: its requests, and the framing of what it receives.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    DoneBuffer, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE,
    NLMSG_ERROR, NetlinkBuffer, NetlinkHeader,
};
use netlink_packet_route::link::{LinkAttribute, LinkMessage};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

/// The kernel allows twice this, which holds about 80,000 notifications. It takes the memory only
/// while they wait.
const RECEIVE_BUFFER: usize = 32 << 20;
/// A dump comes in datagrams of 32 KiB at most.
const MAX_DATAGRAM: usize = 64 << 10;

pub(super) type Message<'b> = NetlinkBuffer<&'b [u8]>;

pub(super) struct Socket {
    fd: OwnedFd,
    buffer: Box<[u8]>,
    sequence: u32,
}

impl Socket {
    pub(super) fn new() -> io::Result<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let fd = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        Ok(Self { fd, buffer: vec![0; MAX_DATAGRAM].into(), sequence: 0 })
    }

    /// A socket that gets the notifications of these `RTNLGRP_` groups, which are from 1 to 32.
    pub(super) fn subscribed(groups: &[u32]) -> io::Result<Self> {
        let socket = Self::new()?;
        // In a user namespace, `net.core.rmem_max` is the limit. Overruns are then more frequent.
        sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER))?;
        let mask = groups.iter().fold(0, |mask, group| mask | 1 << (group - 1));
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, mask))?;
        Ok(socket)
    }

    /// The messages of the next datagram. The error is `AGAIN` if there is none and `flags` say not
    /// to wait, and `NOBUFS` if messages have been lost.
    pub(super) fn receive(
        &mut self,
        flags: RecvFlags,
    ) -> Result<impl Iterator<Item = Message<'_>>, Errno> {
        let flags = flags | RecvFlags::TRUNC;
        let (kept, length, sender) = rustix::io::retry_on_intr(|| {
            rustix::net::recvfrom(&self.fd, &mut self.buffer[..], flags)
        })?;
        if length > kept {
            return Err(Errno::NOBUFS);
        }
        // A privileged process may send to this socket too, but only the kernel speaks for its table.
        let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
        let is_kernel = sender.is_some_and(|sender| sender.pid() == 0);
        let mut rest = &self.buffer[..if is_kernel { length } else { 0 }];
        Ok(std::iter::from_fn(move || {
            let message = NetlinkBuffer::new_checked(rest).ok()?;
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            Some(message)
        }))
    }

    /// Asks for every object of a kind. `header` is the request's fixed part. Returns whether the
    /// kernel says that the objects changed meanwhile, so that some may be missing.
    pub(super) fn dump(
        &mut self,
        kind: u16,
        header: &[u8],
        mut each: impl FnMut(&Message),
    ) -> io::Result<bool> {
        let mut is_interrupted = false;
        self.request(kind, NLM_F_DUMP, header, |message| {
            is_interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
            each(message);
        })?;
        Ok(is_interrupted)
    }

    pub(super) fn set_carrier(&mut self, interface: u32, has_carrier: bool) -> io::Result<()> {
        let carrier = vec![LinkAttribute::Carrier(has_carrier.into())];
        self.link_request(libc::RTM_SETLINK, interface, carrier)?;
        // The kernel may put off acting on a lost carrier for a second. Since Linux 6.8, asking
        // about the link has it act at once.
        self.link_request(libc::RTM_GETLINK, interface, Vec::new())
    }

    /// Waits until the kernel has finished any change that it has announced. It announces the loss
    /// of a link or an address before it removes the routes, but holds a lock throughout, which a
    /// request to change nothing about `interface` must take too.
    pub(super) fn await_changes(&mut self, interface: u32) {
        _ = self.link_request(libc::RTM_SETLINK, interface, Vec::new());
    }

    fn link_request(
        &mut self,
        kind: u16,
        interface: u32,
        attributes: Vec<LinkAttribute>,
    ) -> io::Result<()> {
        let mut link = LinkMessage::default();
        (link.header.index, link.attributes) = (interface, attributes);
        let mut body = vec![0; link.buffer_len()];
        link.emit(&mut body);
        self.request(kind, NLM_F_ACK, &body, |_| ())
    }

    /// Sends a request, and passes each message of the answer to `each`.
    fn request(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut each: impl FnMut(&Message),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let (mut header, sequence) = (NetlinkHeader::default(), self.sequence);
        let mut request = [&vec![0; header.buffer_len()], body].concat();
        (header.length, header.sequence_number) = (request.len() as u32, sequence);
        (header.message_type, header.flags) = (kind, NLM_F_REQUEST | flags);
        header.emit(&mut request);
        rustix::net::send(&self.fd, &request, SendFlags::empty())?;
        loop {
            // The kernel has queued each datagram before the call that precedes its reading returns.
            let messages = self.receive(RecvFlags::DONTWAIT)?;
            for message in messages.filter(|message| message.sequence_number() == sequence) {
                each(&message);
                // Both kinds of last message begin with zero or a negated error number.
                if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    return match DoneBuffer::new_checked(message.payload()).map(|it| it.code()) {
                        Ok(code @ ..0) => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                        _ => Ok(()),
                    };
                }
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
