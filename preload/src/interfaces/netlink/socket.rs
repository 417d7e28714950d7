//! The state of one netlink socket, and receiving from it.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use fastsock_rtnetlink::{GROUPS, Pending};
use fastsock_session::{Errno, netlink_signal};
use libc::msghdr;
use rustix::net::RecvFlags;
use rustix::net::netlink::SocketAddrNetlink;

use super::outbox::Outbox;
use super::stack::LiveStack;
use super::subscription::Subscription;
use crate::abi::raw_syscall::system_call;
use crate::interfaces::network::Cache;

#[derive(Default)]
pub(crate) struct Netlink {
    pub(super) pending: Pending,
    /// What takes the place of the datagram at the head of the kernel's queue.
    outbox: Outbox,
    subscription: Option<Subscription>,
}

impl Netlink {
    pub(super) fn is_subscribed(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn follow_groups(
        &mut self,
        fd: BorrowedFd,
        address: SocketAddrNetlink,
        cache: &mut Cache,
    ) {
        // The daemon's signal would bind an unbound socket, and the program's `bind` would then fail.
        if address.pid() == 0 || address.groups() & GROUPS == 0 {
            self.subscription = None;
            return;
        }
        let subscription = self.subscription.get_or_insert_with(|| Subscription::new(cache));
        subscription.groups = address.groups();
        subscription.renew(fd);
    }

    pub(super) fn subscribe_child(&mut self, fd: BorrowedFd) {
        self.subscription.iter_mut().for_each(|subscription| subscription.repeat(fd));
    }

    /// Receives one datagram without waiting.
    pub(super) unsafe fn receive(
        &mut self,
        fd: BorrowedFd,
        message: &mut msghdr,
        flags: c_int,
        cache: &mut Cache,
    ) -> Result<usize, Errno> {
        if self.outbox.is_empty() && !self.edit_head(fd, cache)? {
            return receive_from_kernel(fd, message, flags);
        }
        let is_dropped = self.outbox.is_empty();
        let outcome = if is_dropped { Err(Errno::AGAIN) } else { self.deliver(fd, message, flags) };
        // An overrun is reported ahead of the datagram, and must not leave it to be edited again.
        while self.outbox.is_empty()
            && rustix::net::recv(fd, &mut [0u8; 0], RecvFlags::DONTWAIT) == Err(Errno::NOBUFS)
        {
        }
        outcome
    }

    /// Fills the outbox if the datagram at the head of the kernel's queue concerns the stack, and
    /// returns whether it does.
    fn edit_head(&mut self, fd: BorrowedFd, cache: &mut Cache) -> Result<bool, Errno> {
        if self.pending.is_empty() && !self.is_subscribed() {
            return Ok(false);
        }
        // The kernel makes a dump's datagrams as large as the largest buffer that it has been given,
        // so this one must be no larger than it needs to be.
        let peek = RecvFlags::PEEK | RecvFlags::TRUNC | RecvFlags::DONTWAIT;
        let mut datagram = vec![0; rustix::net::recv(fd, &mut [0u8; 0], peek)?.1];
        let (_, _, sender) = rustix::net::recvfrom(fd, &mut datagram[..], peek)?;
        let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
        if sender != Some(SocketAddrNetlink::new(0, 0)) {
            return Ok(false);
        }
        self.outbox = match &mut self.subscription {
            Some(subscription) if netlink_signal::is_signal(&datagram) => {
                Outbox::of_notifications(subscription.take_news(cache))
            }
            _ => match self.pending.edit(&datagram, &mut LiveStack::new(cache)) {
                Some(messages) => Outbox::of_answers(messages),
                None => return Ok(false),
            },
        };
        Ok(true)
    }

    unsafe fn deliver(
        &mut self,
        fd: BorrowedFd,
        message: &mut msghdr,
        flags: c_int,
    ) -> Result<usize, Errno> {
        // The kernel fills in the sender and the control messages that the program has asked for.
        let mut envelope = msghdr { msg_iov: ptr::null_mut(), msg_iovlen: 0, ..*message };
        match receive_from_kernel(fd, &mut envelope, libc::MSG_PEEK) {
            // Another process has taken the datagram.
            Err(Errno::AGAIN) => {
                self.outbox = Outbox::default();
                Err(Errno::AGAIN)
            }
            peeked => peeked.and_then(|_| self.outbox.deliver(message, &envelope, flags)),
        }
    }
}

unsafe fn receive_from_kernel(
    fd: BorrowedFd,
    message: &mut msghdr,
    flags: c_int,
) -> Result<usize, Errno> {
    let flags = (flags | libc::MSG_DONTWAIT) as usize;
    system_call(
        libc::SYS_recvmsg,
        [fd.as_raw_fd() as usize, ptr::from_mut(message) as usize, flags],
    )
}
