//! Giving the child of a fork its identity. The parent does this beforehand, because the child may
//! drop its privileges, and does not wait for the daemon.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use super::{Attachment, Handle};
use crate::Errno;
use crate::control::{self, FullTable, Request, RequestKind};
use crate::shared::{Holds, Mapping, Owner};

/// A fork that is in progress. The child calls [`Self::become_child`], and the parent drops it.
pub struct PendingFork {
    attachment: &'static Attachment,
    child: Result<Child, Errno>,
}

struct Child {
    owner: Owner,
    holds: Mapping<Holds>,
    control: OwnedFd,
}

impl Attachment {
    /// Adds a process that holds the sessions in `kept`, none of which may close meanwhile.
    pub fn prepare_fork(&'static self, kept: impl Iterator<Item = &'static Handle>) -> PendingFork {
        let child = self.add_child(kept.filter(|it| std::ptr::eq(it.attachment(), self)));
        self.reconnect.has_uncounted_holders.fetch_or(child.is_err(), Relaxed);
        PendingFork { attachment: self, child }
    }

    fn add_child(&self, kept: impl Iterator<Item = &'static Handle>) -> Result<Child, Errno> {
        if self.has_died() {
            return Err(Errno::NETDOWN);
        }
        let (control, daemons_end) = control::pair()?;
        let Some(owner) = self.segment.add_process(self.me()) else {
            self.report_full(FullTable::Processes);
            return Err(Errno::USERS);
        };
        let mut request = Request::new(RequestKind::Fork);
        request.slot = owner.0;
        let announced = self.segment.map_holds(owner).and_then(|holds| {
            // The holds must be complete before the daemon hears of them, since it may refuse the child.
            for id in kept.map(Handle::id) {
                self.segment.tally(id).inspect(|tally| holds.add(owner, id, tally));
            }
            self.control.tell(&request, &[daemons_end.as_fd()]).inspect_err(|_| {
                holds.for_each(|id| {
                    _ = self.segment.tally(id).map(|it| holds.remove(owner, id, it))
                });
            })?;
            Ok(Child { owner, holds, control })
        });
        announced.inspect_err(|_| {
            self.segment.mark_dead(owner);
            self.segment.process_claims.release(owner.index());
        })
    }
}

impl PendingFork {
    /// Why the child will lose its connections on the stack, although the daemon is running.
    pub fn refusal(&self) -> Option<Errno> {
        self.child.as_ref().err().copied().filter(|_| !self.attachment.is_dead())
    }

    /// Switches the attachment to the child's identity and control connection.
    ///
    /// Threads that did not survive the fork may have held sockets, so the reference counts are
    /// rebuilt from `kept`, which must name each remaining [`Socket`](super::Socket) once.
    pub fn become_child(self, kept: impl Iterator<Item = &'static Handle>) {
        let attachment = self.attachment;
        attachment.waiters.forget_all();
        attachment.control.close();
        attachment.handles.recount(attachment, kept);
        let switched = self.child.and_then(|Child { owner, holds, control }| {
            attachment.control.open(control)?;
            attachment.handles.become_process(owner, holds);
            Ok(attachment.next_lcore.each_ref().map(|next| next.fetch_add(owner.0, Relaxed)))
        });
        if switched.is_err() {
            attachment.mark_dead();
        }
    }
}
