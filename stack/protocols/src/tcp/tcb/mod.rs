//! The transmission control block (RFC 9293 §3.3.1): all of a connection that does not depend on
//! its engine. It has no buffers. Bytes stay in the session's send queue until they are
//! acknowledged, and arrive straight in its receive queue.

mod acks;
mod congestion;
mod ecn;
mod feedback;
mod input;
pub mod limitation;
mod nagle_persist;
mod negotiated;
mod output;
pub mod rtt;
mod scoreboard;
mod sender;
mod sequence;
mod stats;
pub mod timestamps;
mod window;

use fastsock_session::{Options, TcpInfo, TcpState};

use self::acks::Acks;
use self::ecn::Ecn;
pub use self::feedback::Feedback;
use self::nagle_persist::NaglePersist;
pub use self::nagle_persist::SendOptions;
pub use self::negotiated::{Negotiated, WindowOffer};
pub use self::output::Piece;
pub use self::scoreboard::{Delivery, Record, Spares};
pub use self::sender::{Ack, Sender};
use self::sequence::SequenceSpace;
pub use self::sequence::{Admitted, Refusal, Wait};
use self::stats::Stats;
use self::timestamps::Timestamps;
use self::window::Buffers;
use super::segment::{Header, TIMESTAMP_LEN};
use crate::util::time::Instant;

pub struct Tcb {
    pub seq: SequenceSpace,
    pub sender: Sender,
    pub buffers: Buffers,
    pub acks: Acks,
    pub nagle_persist: NaglePersist,
    pub stats: Stats,
    pub has_sack: bool,
    ecn: Option<Ecn>,
    timestamps: Option<Timestamps>,
    /// When TS.Recent was last taken.
    ts_recent_at: Instant,
    /// Bytes that are acknowledged and still in the send queue.
    unconsumed: u32,
    fin: Fin,
}

/// Whether ours has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fin {
    Unsent,
    BeforePeers,
    AfterPeers,
}

impl Tcb {
    #[inline]
    pub fn new(now: Instant, terms: &Negotiated, options: &Options) -> Self {
        let seq = SequenceSpace::new(terms, WindowOffer::new(terms.receive_buffer));
        let mss = payload_size(terms.send_mss, terms.timestamps);
        Self {
            seq,
            sender: Sender::new(now, mss, terms.peer.sack_permitted, terms.rtt),
            buffers: Buffers::new(now, terms, options),
            acks: Acks::new(now, seq.rcv_nxt, terms.owes_ack),
            nagle_persist: NaglePersist::new(),
            stats: Stats::default(),
            has_sack: terms.peer.sack_permitted,
            ecn: terms.has_ecn.then(Ecn::default),
            timestamps: terms.timestamps,
            ts_recent_at: now,
            unconsumed: 0,
            fin: Fin::Unsent,
        }
    }

    /// When the pacer, a delayed ACK, the cork or a window probe next wants a turn.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.sender.pacing_deadline().min(self.acks.due_at).min(self.nagle_persist.deadline())
    }

    /// RFC 9293 §3.3.2.
    #[inline]
    pub fn state(&self) -> TcpState {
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
    pub fn wait(&self) -> Wait {
        self.seq.wait(self.nagle_persist.probing_since())
    }

    pub fn unconsumed(&self) -> usize {
        self.unconsumed as usize
    }

    /// An ACK of the present state, from which every segment is made.
    #[inline]
    pub fn bare_ack(&self, now: Instant) -> Header {
        let timestamp = self.timestamps.map(|timestamps| timestamps.stamp(now));
        Header { timestamp, ..self.seq.bare_ack() }
    }

    /// The path takes no more than `mss`, of payload and options together.
    pub fn lower_mss(&mut self, mss: u16) {
        self.sender.lower_mss(payload_size(mss, self.timestamps));
    }

    /// All but the state, the timeout, the path's MTU and the times under each limit.
    pub fn info(&self) -> TcpInfo {
        self.sender.describe(TcpInfo {
            has_timestamps: self.timestamps.is_some().into(),
            has_ecn: self.ecn.is_some().into(),
            has_sack: self.has_sack.into(),
            ..self.stats.info(&self.seq, &self.sender.rtt)
        })
    }
}

/// RFC 6691: options come out of the MSS.
fn payload_size(mss: u16, timestamps: Option<Timestamps>) -> usize {
    usize::from(mss) - timestamps.map_or(0, |_| TIMESTAMP_LEN)
}
