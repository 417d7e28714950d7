//! How a host stops: it takes no new connections, sends what programs have written, and then resets
//! the remaining connections, so that no peer waits for ever.

use fastsock_session::TcpState;

use crate::boundary::sessions::Tag;
use crate::summary::Unfinished;
use crate::tcp::socket::State;
use crate::tcp::{Intent, Tcp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Serving,
    Draining,
    Resetting,
}

impl Tcp {
    pub(crate) fn enter_phase(&mut self, phase: Phase) {
        self.tables.phase = phase;
        if phase == Phase::Resetting {
            self.sockets.iter().for_each(|socket| self.tables.ready.push(socket.index));
        }
    }

    /// Counts what a stop would cut short. `queued` gives the bytes that a session has written and
    /// its peer has not acknowledged.
    pub(crate) fn unfinished(&self, mut queued: impl FnMut(Tag) -> usize) -> Unfinished {
        let mut all = Unfinished::default();
        for socket in self.sockets.iter() {
            let State::Open(_, connection) = &socket.state else { continue };
            let is_acknowledged = connection.state() == TcpState::FinWait2;
            if connection.outcome.is_some() || is_acknowledged && socket.intent >= Intent::Close {
                continue;
            }
            let bytes =
                socket.tag.map_or(0, &mut queued).saturating_sub(connection.tcb.unconsumed());
            all.connections += 1;
            all.sending += u64::from(bytes > 0 || socket.intent > Intent::Use && !is_acknowledged);
            all.bytes += bytes as u64;
        }
        all
    }
}
