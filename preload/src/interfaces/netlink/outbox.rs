//! Messages that wait for a program, and how they are divided into datagrams.

use std::collections::VecDeque;
use std::ffi::c_int;

use fastsock_rtnetlink::Notification;
use fastsock_rtnetlink::wire::{DONE, MULTI, Message, NOOP};
use fastsock_session::Errno;
use libc::{MSG_PEEK, MSG_TRUNC, msghdr, sockaddr_nl};

use crate::abi::iovec::IoVecs;
use crate::abi::pointers::slice;

/// The size of a datagram for a program that peeks with a small buffer to learn the size.
const PAGE: usize = 4096;

#[derive(Default)]
pub(super) struct Outbox {
    /// The group of an answer is 0.
    queue: VecDeque<Notification>,
    /// The number of messages in the next datagram, once the program has peeked at it.
    peeked: Option<usize>,
}

impl Outbox {
    pub(super) fn of_answers(messages: Vec<Message>) -> Self {
        let queue =
            messages.into_iter().map(|message| Notification { group: 0, message }).collect();
        Self { queue, peeked: None }
    }

    /// If there are none, the program gets a message to ignore. It has been told that the socket is
    /// readable, so its `recv` must not block.
    pub(super) fn of_notifications(notifications: Vec<Notification>) -> Self {
        if notifications.is_empty() {
            return Self::of_answers(vec![Message::new(NOOP, &())]);
        }
        Self { queue: notifications.into(), peeked: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Gives the program the next datagram, as `recvmsg` does. `envelope` is a copy of `message` that
    /// the kernel has filled in for a unicast datagram.
    pub(super) unsafe fn deliver(
        &mut self,
        message: &mut msghdr,
        envelope: &msghdr,
        flags: c_int,
    ) -> Result<usize, Errno> {
        let (room, is_peek) =
            (IoVecs::new(message.msg_iov, message.msg_iovlen)?.len(), flags & MSG_PEEK != 0);
        let count = self
            .peeked
            .unwrap_or_else(|| self.count_within(if is_peek { room.max(PAGE) } else { room }));
        let mut datagram = Vec::new();
        self.queue.iter().take(count).for_each(|it| it.message.append_to(&mut datagram));
        let mut rest = &datagram[..];
        for part in slice(message.msg_iov, message.msg_iovlen)?.iter().filter(|it| it.iov_len > 0) {
            let piece;
            (piece, rest) = rest.split_at(part.iov_len.min(rest.len()));
            part.iov_base.cast::<u8>().copy_from(piece.as_ptr(), piece.len());
        }
        set_group(envelope, message.msg_namelen as usize, self.queue[0].group);
        (message.msg_namelen, message.msg_controllen) =
            (envelope.msg_namelen, envelope.msg_controllen);
        message.msg_flags =
            envelope.msg_flags & !MSG_TRUNC | if rest.is_empty() { 0 } else { MSG_TRUNC };
        self.peeked = is_peek.then_some(count);
        self.queue.drain(..if is_peek { 0 } else { count });
        Ok(if flags & MSG_TRUNC == 0 { datagram.len() - rest.len() } else { datagram.len() })
    }

    /// As from the kernel, only a dump's entries share a datagram. Some programs look for
    /// `NLMSG_DONE` only at the start of one.
    fn count_within(&self, room: usize) -> usize {
        let mut size = 0;
        let fitting = self.queue.iter().take_while(|Notification { message, .. }| {
            size += message.size();
            size <= room && message.header.flags & MULTI != 0 && message.header.kind != DONE
        });
        fitting.count().max(1)
    }
}

/// Makes the sender's address and any `NETLINK_PKTINFO` name the multicast group.
unsafe fn set_group(envelope: &msghdr, name_room: usize, group: u32) {
    if group == 0 {
        return;
    }
    if !envelope.msg_name.is_null() && name_room >= size_of::<sockaddr_nl>() {
        (&raw mut (*envelope.msg_name.cast::<sockaddr_nl>()).nl_groups).write_unaligned(group);
    }
    // If the program has asked for it, it is the first control message.
    let first = libc::CMSG_FIRSTHDR(envelope);
    if envelope.msg_controllen >= libc::CMSG_LEN(4) as usize && !first.is_null() {
        let header = first.read_unaligned();
        if (header.cmsg_level, header.cmsg_type) == (libc::SOL_NETLINK, libc::NETLINK_PKTINFO) {
            libc::CMSG_DATA(first).cast::<u32>().write_unaligned(group.trailing_zeros() + 1);
        }
    }
}
