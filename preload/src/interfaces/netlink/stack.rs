//! What the editing of an answer learns from the daemon.

use fastsock_rtnetlink::{RouteQuery, Stack};
use fastsock_session::network::{Network, Port, Route};

use crate::interfaces::explain_refused_change;
use crate::interfaces::network::{Cache, Snapshot};
use crate::kernel::{fallback, own_address};
use crate::settings;

static NO_NETWORK: Network =
    Network { ports: Vec::new(), addresses: Vec::new(), routes: Vec::new() };

/// It asks on first need, so a program that deals only with the kernel's interfaces never attaches.
pub(super) struct LiveStack<'a> {
    cache: &'a mut Cache,
    snapshot: Option<Option<Snapshot>>,
}

impl<'a> LiveStack<'a> {
    pub(super) fn new(cache: &'a mut Cache) -> Self {
        Self { cache, snapshot: None }
    }

    fn snapshot(&mut self) -> Option<&Snapshot> {
        self.snapshot.get_or_insert_with(|| self.cache.current()).as_ref()
    }
}

impl Stack for LiveStack<'_> {
    fn network(&mut self) -> &Network {
        self.snapshot().map_or(&NO_NETWORK, |it| &it.network)
    }

    /// This follows the choice that [`fallback`] makes for a socket.
    fn route(&mut self, query: &RouteQuery) -> Option<Vec<Route>> {
        let (Snapshot { attachment, network, .. }, to) = (self.snapshot()?, query.to);
        let is_stacks = match (query.index, query.from) {
            (Some(index), _) => network.port_at(index).is_some(),
            _ if to.is_loopback() || to.is_unspecified() || to.is_multicast() => false,
            (None, Some(from)) => attachment.owns(from),
            (None, None) if !fallback::is_allowed() => true,
            (None, None) => {
                attachment.routes(to) && (attachment.is_on_link(to) || !own_address::is_local(to))
            }
        };
        is_stacks.then(|| attachment.route_to(to).ok()).flatten()
    }

    fn note_refused_change(&mut self, port: &Port) {
        explain_refused_change(port);
    }

    fn note_flush(&mut self) {
        settings::warn(
            "a flush leaves the stack's addresses and routes: remove those with `fastsock set interface` \
             or `fastsock route`",
        );
    }
}
