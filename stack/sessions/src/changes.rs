//! An lcore's part in the changes that the control server reports: processes that end, wake sockets
//! and tokens.

use fastsock_protocols::boundary::sessions::Sockets;
use fastsock_session::Errno;
use fastsock_session::shared::{CHUNK_SIZE, SlotId};

use crate::application::Application;
use crate::lcore_shard::MIN_LINGERING_BYTES;
use crate::message::{Answer, Change};
use crate::session::Phase;

impl Application {
    pub(crate) fn apply(&mut self, change: Change, host: &mut impl Sockets) -> Answer {
        match change {
            Change::WakeSocket(waiter, socket) => self.add_wake_socket(waiter, socket),
            Change::ProcessExit(waiters) => {
                waiters.iter().for_each(|waiter| _ = self.wake_sockets.remove(waiter));
            }
            Change::AddToken(owner, id) => {
                let is_gone = self.session(id).phase.is_gone(id);
                if is_gone || !self.segment.holds(owner.index()).contains(id) {
                    return Err(Errno::BADF);
                }
                self.set_phase(id, Phase::Open);
                self.session(id).tokens += 1;
                self.session(id).has_had_token = true;
            }
            Change::RemoveToken(id) => {
                self.session(id).tokens = self.session(id).tokens.saturating_sub(1);
                self.serve_session(id, true, host);
            }
            Change::RawWrite(id) if self.session(id).is_udp => {}
            Change::RawWrite(id) => self.reset(id, host),
            Change::End => self.end(host),
        }
        Ok(())
    }

    /// Ends the application. No holder is left, so a socket that is still open was asked for by a
    /// corrupt slot.
    fn end(&mut self, host: &mut impl Sockets) {
        if !std::mem::replace(&mut self.has_ended, true) {
            let chunks = self.receive_pool().resident() + self.send_pool().resident();
            self.lingering_bytes = MIN_LINGERING_BYTES.max(chunks * CHUNK_SIZE) as i64;
            self.shard.lingering_bytes.add(self.lingering_bytes);
        }
        for id in (0..self.sessions.len()).map(SlotId::new) {
            if self.sessions[id.index()].socket.is_some() {
                self.close(id, host);
            }
        }
    }
}
