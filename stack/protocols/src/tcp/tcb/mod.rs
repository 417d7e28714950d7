//! The transmission control block (TCB, RFC 9293 §3.3.1): all of a connection's state that does not
//! depend on its engine.
//!
//! - [`sequence`]: `snd_una`, `snd_nxt`, `rcv_nxt`, and the checks on an arriving segment.
//! - [`sender`] and [`congestion`]: the congestion window (`cwnd`, `ssthresh`), and recovery.
//! - [`rtt`]: `srtt`, `rttvar` and the retransmission timeout (`rto`).
//!
//! It has no buffers. Bytes stay in the session's send queue until they are acknowledged, and
//! arrive straight in its receive queue.

mod congestion;
mod delayed_ack;
mod ecn;
mod feedback;
mod input;
mod nagle_persist;
mod negotiated;
mod output;
mod receive_window;
pub(super) mod rtt;
mod scoreboard;
mod sender;
mod sequence;
mod stats;
pub(super) mod time_accounting;
pub(super) mod timestamps;

use fastsock_session::{Options, TcpInfo, TcpState};

use self::delayed_ack::AckScheduler;
use self::ecn::Ecn;
pub(super) use self::feedback::AckInfo;
use self::nagle_persist::NaglePersist;
pub(super) use self::nagle_persist::{SendOptions, Tail};
pub(super) use self::negotiated::{Negotiated, WindowOffer};
pub(super) use self::output::SendRange;
use self::receive_window::Buffers;
pub(super) use self::scoreboard::{Delivery, SentRecord, SpareLists};
pub(super) use self::sender::{AckOutcome, Sender};
use self::sequence::SequenceSpace;
pub(super) use self::sequence::{Admitted, Refusal, Wait};
use self::stats::Stats;
use self::timestamps::Timestamps;
use super::segment::{Header, TIMESTAMP_LEN};
use crate::util::time::Instant;

pub(super) struct Tcb {
    pub seq: SequenceSpace,
    pub sender: Sender,
    pub buffers: Buffers,
    pub acks: AckScheduler,
    pub nagle_persist: NaglePersist,
    pub stats: Stats,
    pub has_sack: bool,
    ecn: Option<Ecn>,
    timestamps: Option<Timestamps>,
    /// When TS.Recent was last updated.
    ts_recent_at: Instant,
    /// Bytes that are acknowledged and still in the send queue.
    unconsumed: u32,
    fin: Fin,
}

/// Whether our FIN has been sent, and if so whether before or after the peer's arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fin {
    Unsent,
    BeforePeers,
    AfterPeers,
}

impl Tcb {
    #[inline(always)]
    pub(super) fn new(now: Instant, negotiated: &Negotiated, options: &Options) -> Self {
        let seq = SequenceSpace::new(negotiated, WindowOffer::new(negotiated.receive_buffer));
        let mss = payload_size(negotiated.send_mss, negotiated.timestamps);
        Self {
            seq,
            sender: Sender::new(now, mss, negotiated.peer_syn.sack_permitted, negotiated.rtt),
            buffers: Buffers::new(now, negotiated, options),
            acks: AckScheduler::new(now, seq.rcv_nxt, negotiated.owes_ack),
            nagle_persist: NaglePersist::new(),
            stats: Stats::new(negotiated),
            has_sack: negotiated.peer_syn.sack_permitted,
            ecn: negotiated.has_ecn.then(Ecn::default),
            timestamps: negotiated.timestamps,
            ts_recent_at: now,
            unconsumed: 0,
            fin: Fin::Unsent,
        }
    }

    /// When the pacer, a delayed ACK, the cork or a window probe next wants a turn.
    #[inline]
    pub(super) fn deadline(&self) -> Instant {
        self.sender.pacing_deadline().min(self.acks.due_at).min(self.nagle_persist.deadline())
    }

    /// The connection's state (RFC 9293 §3.3.2), which follows from the two FINs.
    #[inline]
    pub(super) fn state(&self) -> TcpState {
        match (self.fin, self.seq.fin_received, self.seq.in_flight() == 0) {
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
    pub(super) fn has_sent_fin(&self) -> bool {
        self.fin != Fin::Unsent
    }

    /// Whether the connection is established, and nothing is lost, held back or timed but by the engine
    /// and the delayed ACK.
    #[inline]
    pub(super) fn is_steady(&self) -> bool {
        self.fin == Fin::Unsent
            && !self.seq.fin_received
            && self.sender.is_steady()
            && self.nagle_persist.is_steady()
            && !self.seq.is_snd_wnd_zero()
    }

    #[inline]
    pub(super) fn wait(&self) -> Wait {
        self.seq.wait(self.nagle_persist.probing_since())
    }

    /// A connection with nothing in flight holds no list of records.
    #[inline]
    pub(super) fn give_back_if_idle(&mut self, spares: &mut SpareLists) {
        if self.seq.in_flight() == 0 {
            self.sender.scoreboard.give_back(spares);
        }
    }

    pub(super) fn unconsumed(&self) -> usize {
        self.unconsumed as usize
    }

    /// The header of an ACK for the current state. Every outgoing segment starts from this.
    #[inline]
    pub(super) fn bare_ack(&self, now: Instant) -> Header {
        let timestamp = self.timestamps.map(|timestamps| timestamps.stamp(now));
        Header { timestamp, ..self.seq.bare_ack() }
    }

    /// A keepalive or zero-window probe. As in Linux it carries no data, and draws an ACK by its old
    /// sequence number.
    pub(super) fn probe(&self, now: Instant) -> Header {
        Header { seq: self.seq.snd_nxt.previous(), ..self.bare_ack(now) }
    }

    /// Lowers the MSS after the path MTU has fallen. `mss` counts payload and options together.
    pub(super) fn lower_mss(&mut self, mss: u16) {
        self.sender.lower_mss(payload_size(mss, self.timestamps));
    }

    /// `TCP_INFO`, except for the state, the RTO, the path MTU and the time under each limit.
    pub(super) fn info(&self, now: Instant) -> TcpInfo {
        let info = self.acks.describe(now, self.stats.info(now, &self.seq, &self.sender.rtt));
        self.sender.describe(
            now,
            TcpInfo {
                has_timestamps: self.timestamps.is_some().into(),
                has_ecn: self.ecn.is_some().into(),
                has_sack: self.has_sack.into(),
                ..info
            },
        )
    }
}

/// The payload of a full segment: the MSS less the TCP options (RFC 6691).
fn payload_size(mss: u16, timestamps: Option<Timestamps>) -> usize {
    usize::from(mss) - timestamps.map_or(0, |_| TIMESTAMP_LEN)
}
