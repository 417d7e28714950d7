//! Our own engine (RFC 9293). It has no buffers: it sends from the session's queue, which keeps
//! bytes until they are acknowledged, and receives straight into the other.

mod congestion;
mod control;
mod cubic;
mod ecn;
mod feedback;
mod hystart;
mod input;
mod output;
mod pacer;
mod probe;
mod prr;
mod rack;
mod reassembly;
mod recovery;
mod scoreboard;
mod timeout;
mod undo;
mod window;

use fastsock_session::{Limit, Options, TcpInfo, TcpState};

use super::acks::Acks;
use super::engine::{
    Agreement, Engine, Landing, Limitation, Offer, Output, Segment, Verdict, Wait, Wishes,
};
use super::holding::Holding;
use super::ledger::Ledger;
use super::segment::{Header, MAX_SCALE, Seq, TIMESTAMP_LEN};
use super::tally::Tally;
use super::timestamps::Timestamps;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;
use control::Control;
use ecn::Ecn;
use reassembly::Reassembly;
use scoreboard::Spares;
use window::Buffers;

pub struct NativeEngine {
    ledger: Ledger,
    control: Control,
    reassembly: Reassembly,
    buffers: Buffers,
    acks: Acks,
    holding: Holding,
    tally: Tally,
    limit: Limit,
    ecn: Option<Ecn>,
    timestamps: Option<Timestamps>,
    /// When the peer's timestamp was last taken.
    stamped_at: Instant,
    /// Bytes that are acknowledged and still in the send queue.
    unconsumed: u32,
    fin: Fin,
    /// Data came after the program had closed.
    has_refused_data: bool,
}

/// Whether ours has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fin {
    Unsent,
    BeforePeers,
    AfterPeers,
}

impl Engine for NativeEngine {
    type Shared = Spares;

    /// It is what the queues may grow to.
    const DEFAULT_BUFFER: u32 = 16 << 20;

    fn offer(receive_buffer: u32) -> Offer {
        let scale = (receive_buffer.max(1).ilog2() + 1).saturating_sub(16) as u8;
        let window = receive_buffer.min(u16::MAX.into()) as u16;
        Offer { window, scale: scale.min(MAX_SCALE), timestamps: true, ecn: true }
    }

    fn start(_: &mut Spares, now: Instant, terms: &Agreement, options: &Options) -> Self {
        let offer = Self::offer(terms.receive_buffer);
        let ledger = Ledger::new(terms, offer.window, offer.scale);
        let mss = payload_size(terms.send_mss, terms.timestamps);
        Self {
            ledger,
            control: Control::new(now, mss, terms.peer.sack_permitted, terms.rtt),
            reassembly: Reassembly::default(),
            buffers: Buffers::new(now, terms, options),
            acks: Acks::new(now, ledger.receive_next, terms.owes_ack),
            holding: Holding::new(),
            tally: Tally::default(),
            limit: Limit::Application,
            ecn: terms.has_ecn.then(Ecn::default),
            timestamps: terms.timestamps,
            stamped_at: now,
            unconsumed: 0,
            fin: Fin::Unsent,
            has_refused_data: false,
        }
    }

    fn retire(mut self, spares: &mut Spares) {
        self.control.board.give_back(spares);
    }

    #[inline]
    fn landing(&self, seq: Seq) -> Landing {
        self.find_landing(seq)
    }

    #[inline]
    fn receive(
        &mut self,
        _: &mut Spares,
        now: Instant,
        segment: Segment,
        stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        self.take_segment(now, segment, stream, output)
    }

    #[inline]
    fn has_undelivered(&self) -> bool {
        self.has_refused_data
    }

    fn deliver(&mut self, _: &mut impl Stream) {}

    #[inline]
    fn transmit(
        &mut self,
        spares: &mut Spares,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        self.take_turn(spares, now, wishes, stream, output)
    }

    #[inline]
    fn deadline(&self) -> Instant {
        self.control.deadline().min(self.acks.due_at).min(self.holding.deadline())
    }

    /// RFC 9293 §3.3.2.
    #[inline]
    fn state(&self) -> TcpState {
        match (self.fin, self.ledger.peer_finished, self.ledger.in_flight() == 0) {
            (Fin::Unsent, false, _) => TcpState::Established,
            (Fin::Unsent, true, _) => TcpState::CloseWait,
            (Fin::AfterPeers, _, false) => TcpState::LastAck,
            (Fin::AfterPeers, _, true) => TcpState::Closed,
            (Fin::BeforePeers, false, false) => TcpState::FinWait1,
            (Fin::BeforePeers, false, true) => TcpState::FinWait2,
            (Fin::BeforePeers, true, false) => TcpState::Closing,
            (Fin::BeforePeers, true, true) => TcpState::TimeWait,
        }
    }

    #[inline]
    fn wait(&self) -> Wait {
        self.ledger.wait(self.holding.probing_since())
    }

    #[inline]
    fn limitation(&self) -> Limitation {
        Limitation::new(self.limit, &self.ledger, &self.control.rtt)
    }

    #[inline]
    fn bare_ack(&self, now: Instant) -> Header {
        let timestamp = self.timestamps.map(|timestamps| timestamps.stamp(now));
        Header { timestamp, ..self.ledger.bare_ack() }
    }

    fn is_in_flight(&self, seq: Seq) -> bool {
        self.ledger.is_in_flight(seq)
    }

    fn lower_mss(&mut self, mss: u16) {
        self.control.lower_mss(payload_size(mss, self.timestamps));
    }

    fn info(&self) -> TcpInfo {
        self.control.describe(TcpInfo {
            state: self.state() as u32,
            has_timestamps: self.timestamps.is_some().into(),
            has_ecn: self.ecn.is_some().into(),
            ..self.tally.info(&self.ledger, &self.control.rtt)
        })
    }
}

/// RFC 6691: options come out of the MSS.
fn payload_size(mss: u16, timestamps: Option<Timestamps>) -> usize {
    usize::from(mss) - timestamps.map_or(0, |_| TIMESTAMP_LEN)
}
