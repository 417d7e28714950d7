//! Listing TCP's sockets, a page at a time.

use fastsock_session::{Interface, Protocol, TcpState};

use super::Tcp;
use super::socket::{Socket, State};
use crate::net::Net;
use crate::summary::{SocketBrief, SocketSummary};

impl Tcp {
    /// The sockets of one page that `keep` accepts, or `None` after the last page.
    pub(crate) fn summaries(
        &self,
        net: &Net,
        page: usize,
        mut keep: impl FnMut(&SocketBrief) -> bool,
    ) -> Option<Vec<SocketSummary>> {
        let kept = self.sockets.page(page)?.filter(|socket| keep(&self.brief(net, socket)));
        Some(kept.map(|socket| socket.summary(self.now)).collect())
    }

    /// The number of connections that this lcore has put in an accept queue.
    pub(crate) fn accepts(&self) -> u64 {
        self.tables.accepts
    }

    fn brief(&self, net: &Net, socket: &Socket) -> SocketBrief {
        let (state, flow, is_half_open) = match &socket.state {
            State::Idle | State::Addressed(_) => (TcpState::Closed, None, false),
            State::Listening => (TcpState::Listen, None, false),
            State::Opening(flow, it) => (it.state(), Some(flow), it.is_passive),
            State::Open(flow, it) => (it.state(), Some(flow), false),
        };
        let key = flow.map(|flow| &flow.key);
        let listener = flow.filter(|_| is_half_open).and_then(|flow| {
            // A handshake does not record its listener, which is chosen when it completes.
            self.tables.bindings.listener(net, &flow.key, Interface::of(flow.path.port))
        });
        SocketBrief {
            protocol: Protocol::Tcp,
            state,
            local_port: key.map(|key| key.local_port).or_else(|| Some(socket.claim?.port)),
            remote_port: key.map(|key| key.remote().port()),
            tag: socket.tag,
            half_open_for: listener.map(|listener| listener.tag),
        }
    }
}
