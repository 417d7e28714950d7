//! An embedded application: a program that runs on the lcore itself, beside the sessions of
//! attached programs.

use std::net::SocketAddr;

use fastsock_dpdk::Mbuf;
use fastsock_protocols::boundary::sessions::{Event, OneOf, Sessions, SocketId, Stream, Tag};
use fastsock_session::{DatagramInfo, QueuedError};
use fastsock_session_server::Apps;

use super::device::DpdkDevice;

/// This bit is set in the tags of an embedded application's sockets, and in no others.
pub const EMBEDDED_TAG: u64 = 1 << 31;

pub trait EmbeddedApp {
    /// The application's sessions, or `None` if it has no sockets.
    fn sessions(&mut self) -> Option<&mut impl Sessions>;

    /// Whether the application has events to act on, so that the lcore must not idle.
    fn has_news(&self) -> bool;

    /// Sees each batch that a port has received, before the host does, and may take frames out. Returns
    /// the total length of those.
    #[inline]
    fn screen(&mut self, _host: usize, _port: u16, _: &mut Vec<Mbuf>, _: &mut [DpdkDevice]) -> u64 {
        0
    }
}

/// No embedded application, as on the daemon's lcores. The checks for one compile to nothing.
impl EmbeddedApp for () {
    #[inline(always)]
    fn sessions(&mut self) -> Option<&mut impl Sessions> {
        None::<&mut Apps>
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        false
    }
}

/// All of an lcore's sessions. It routes each call to the attached programs or the embedded
/// application.
pub(crate) struct SessionMux<'a, E> {
    pub apps: &'a mut Apps,
    pub embedded: &'a mut E,
}

/// Forwards a call to the sessions that own the tag.
macro_rules! on_owner {
    ($self:ident.$method:ident($tag:ident $(, $argument:ident)*)) => {
        match $self.embedded.sessions().filter(|_| $tag.0 & EMBEDDED_TAG != 0) {
            Some(embedded) => embedded.$method($tag $(, $argument)*),
            None => $self.apps.$method($tag $(, $argument)*),
        }
    };
}

impl<E: EmbeddedApp> Sessions for SessionMux<'_, E> {
    #[inline(always)]
    fn stream(&mut self, tag: Tag) -> impl Stream {
        match self.embedded.sessions().filter(|_| tag.0 & EMBEDDED_TAG != 0) {
            Some(embedded) => OneOf::Second(embedded.stream(tag)),
            None => OneOf::First(self.apps.stream(tag)),
        }
    }

    #[inline]
    fn prefetch(&mut self, tag: Tag) {
        on_owner!(self.prefetch(tag));
    }

    fn can_accept(&mut self, tag: Tag) -> bool {
        on_owner!(self.can_accept(tag))
    }

    fn accepted(
        &mut self,
        tag: Tag,
        id: SocketId,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Option<Tag> {
        on_owner!(self.accepted(tag, id, local, peer))
    }

    fn event(&mut self, tag: Tag, event: Event) {
        on_owner!(self.event(tag, event));
    }

    #[inline]
    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool {
        on_owner!(self.deliver_datagram(tag, info, payload))
    }

    fn deliver_error(&mut self, tag: Tag, entry: &QueuedError, payload: &[u8]) -> bool {
        on_owner!(self.deliver_error(tag, entry, payload))
    }

    #[inline]
    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        on_owner!(self.next_datagram(tag, payload))
    }
}
