//! The window that we offer (RFC 9293 §3.8.6.2.2), and the growth of both queues.

use fastsock_session::Options;

use super::negotiated::Negotiated;
use super::rtt::MILLISECOND;
use super::sequence::SequenceSpace;
use crate::boundary::sessions::{Queue, Stream};
use crate::util::time::Instant;

/// The receive queue holds so many round trips of what the program reads: the sender may double
/// its rate in the next, and a loss takes one more to repair.
const RECEIVE_ROUND_TRIPS: u64 = 4;
/// The send queue holds so many congestion windows: one in flight, one to send while that is being
/// repaired, and the third that must be free before a writer is woken.
const SEND_WINDOWS: usize = 3;
/// For a connection that has yet to measure its own.
const ASSUMED_RTT: u64 = 100 * MILLISECOND;

pub struct Buffers {
    /// The most that may be in flight each way, and that the queues grow to.
    pub send_ceiling: u32,
    receive_ceiling: u32,
    send_grown_to: u32,
    /// The last window offered was cut to half or less by what the program has not read.
    is_pinched: bool,
    /// As of the last look.
    unread: u32,
    measuring_since: Instant,
    read_before: u64,
}

/// What the receive queue could take.
struct Room {
    free: usize,
    most: usize,
}

impl Buffers {
    pub fn new(now: Instant, terms: &Negotiated, options: &Options) -> Self {
        // A size that the program has chosen is its queue's, and it may choose again.
        let ceiling = |chosen: u32, size: u32| if chosen > 0 { u32::MAX } else { size };
        Self {
            send_ceiling: ceiling(options.send_buffer, terms.send_buffer),
            receive_ceiling: ceiling(options.receive_buffer, terms.receive_buffer),
            send_grown_to: 0,
            is_pinched: false,
            unread: 0,
            measuring_since: now,
            read_before: 0,
        }
    }

    /// Keeps each direction's flight within that many bytes, whatever its queue holds.
    pub fn limit_to(&mut self, sending: usize, receiving: usize) {
        self.send_ceiling = self.send_ceiling.min(sending as u32);
        self.receive_ceiling = self.receive_ceiling.min(receiving as u32);
    }

    /// Moves the window's edge on, unless only by a sliver. A segment must follow.
    #[inline]
    pub fn open(&mut self, seq: &mut SequenceSpace, mss: usize, stream: &mut impl Stream) {
        if seq.fin_received {
            self.is_pinched = false;
            return;
        }
        let Room { free, most } = self.room(seq, stream);
        if free >= seq.rcv_wnd() + mss.min(most / 2) {
            seq.rcv_wnd_end = seq.rcv_nxt + free;
        }
        self.is_pinched = self.unread > 0 && seq.rcv_wnd() <= most / 2;
    }

    /// Whether the program has read so much that a peer that was held up should be told.
    #[inline]
    pub fn wants_update(
        &mut self,
        seq: &SequenceSpace,
        mss: usize,
        stream: &mut impl Stream,
    ) -> bool {
        self.is_pinched && {
            let (Room { free, most }, window) = (self.room(seq, stream), seq.rcv_wnd());
            self.is_pinched = self.unread > 0 && !seq.fin_received;
            !seq.fin_received && free >= window + window.max(mss.min(most / 2)).max(1)
        }
    }

    /// To be called at the end of each turn.
    #[inline]
    pub fn watch_reader(&self, stream: &mut impl Stream) {
        if self.is_pinched {
            stream.await_reader(self.unread as usize);
        }
    }

    /// Sizes the receive queue by what the program reads in a round trip.
    #[inline]
    pub fn tune_receiving(
        &mut self,
        now: Instant,
        received: u64,
        rtt: u64,
        stream: &mut impl Stream,
    ) {
        let rtt = if rtt == 0 { ASSUMED_RTT } else { rtt };
        let elapsed = now.nanos_since(self.measuring_since);
        if elapsed < rtt.max(MILLISECOND) {
            return;
        }
        let read = received.saturating_sub(stream.unread() as u64);
        let per_round_trip = read.saturating_sub(self.read_before).saturating_mul(rtt) / elapsed;
        (self.measuring_since, self.read_before) = (now, read);
        let wanted = (RECEIVE_ROUND_TRIPS * per_round_trip).min(self.receive_ceiling.into());
        if wanted as usize > stream.capacity(Queue::Receive) {
            stream.grow(Queue::Receive, wanted as usize);
        }
    }

    #[inline]
    pub fn tune_sending(&mut self, congestion_window: usize, stream: &mut impl Stream) {
        let wanted = (SEND_WINDOWS * congestion_window).min(self.send_ceiling as usize);
        if wanted > self.send_grown_to as usize {
            let capacity = stream.capacity(Queue::Send);
            if wanted > capacity {
                stream.grow(Queue::Send, wanted);
            }
            self.send_grown_to = wanted.max(capacity) as u32;
        }
    }

    /// In whole units of the window's scale.
    #[inline]
    fn room(&mut self, seq: &SequenceSpace, stream: &mut impl Stream) -> Room {
        let (capacity, scale) = (stream.capacity(Queue::Receive), seq.rcv_wscale);
        let window = |bytes: usize| {
            (bytes.min(self.receive_ceiling as usize) >> scale).min(u16::MAX.into()) << scale
        };
        let unread = stream.unread();
        let room = Room { free: window(capacity.saturating_sub(unread)), most: window(capacity) };
        self.unread = unread as u32;
        room
    }
}
