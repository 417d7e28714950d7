//! The receive window that we advertise (RFC 9293 §3.8.6.2.2), and the autotuning of the send and
//! receive buffers.

use fastsock_session::Options;

use super::negotiated::Negotiated;
use super::rtt::MILLISECOND;
use super::sequence::SequenceSpace;
use crate::boundary::sessions::{Queue, Stream};
use crate::util::time::Instant;

/// The receive queue grows to hold what the program reads in this many round trips. The sender may
/// double its rate in the next round trip, and a loss takes one more to repair.
const RECEIVE_ROUND_TRIPS: u64 = 4;
/// The send queue grows to hold this many congestion windows: one in flight, one to send while that
/// is being repaired, and the third that must be free before a writer is woken.
const SEND_WINDOWS: usize = 3;
/// The round-trip time that is assumed until there is a sample.
const ASSUMED_RTT: u64 = 100 * MILLISECOND;

pub(crate) struct Buffers {
    /// The limits, each way, on the bytes in flight and on the growth of the queue.
    pub send_ceiling: u32,
    receive_ceiling: u32,
    send_grown_to: u32,
    /// Unread data has cut the last advertised window to half of its maximum or less.
    is_window_reduced: bool,
    /// The bytes that the program had not read when `room` was last called.
    unread: u32,
    measuring_since: Instant,
    read_before: u64,
}

/// The window that the receive queue allows: `free` now, and `most` when it is empty.
struct Room {
    free: usize,
    most: usize,
}

impl Buffers {
    pub(crate) fn new(now: Instant, negotiated: &Negotiated, options: &Options) -> Self {
        // A size that the program sets applies to its queue and may change, so it is no ceiling.
        let ceiling = |chosen: u32, size: u32| if chosen > 0 { u32::MAX } else { size };
        Self {
            send_ceiling: ceiling(options.send_buffer, negotiated.send_buffer),
            receive_ceiling: ceiling(options.receive_buffer, negotiated.receive_buffer),
            send_grown_to: 0,
            is_window_reduced: false,
            unread: 0,
            measuring_since: now,
            read_before: 0,
        }
    }

    /// Limits the bytes in flight each way, whatever the queues could hold.
    pub(crate) fn limit_to(&mut self, sending: usize, receiving: usize) {
        self.send_ceiling = self.send_ceiling.min(sending as u32);
        self.receive_ceiling = self.receive_ceiling.min(receiving as u32);
    }

    /// Advances the right edge of the receive window, unless by too little to be useful (silly
    /// window avoidance). The caller must then send a segment, which advertises it.
    #[inline(always)]
    pub(crate) fn open_window(
        &mut self,
        seq: &mut SequenceSpace,
        mss: usize,
        stream: &mut impl Stream,
    ) {
        if seq.fin_received {
            self.is_window_reduced = false;
            return;
        }
        let Room { free, most } = self.room(seq, stream);
        if free >= seq.rcv_wnd() + mss.min(most / 2) {
            seq.rcv_wnd_end = seq.rcv_nxt + free;
        }
        self.is_window_reduced = self.unread > 0 && seq.rcv_wnd() <= most / 2;
    }

    /// Whether the program has read enough that a peer held up by the window should get an update.
    #[inline]
    pub(crate) fn wants_window_update(
        &mut self,
        seq: &SequenceSpace,
        mss: usize,
        stream: &mut impl Stream,
    ) -> bool {
        self.is_window_reduced && {
            let (Room { free, most }, window) = (self.room(seq, stream), seq.rcv_wnd());
            self.is_window_reduced = self.unread > 0 && !seq.fin_received;
            !seq.fin_received && free >= window + window.max(mss.min(most / 2)).max(1)
        }
    }

    #[inline]
    pub(crate) fn is_window_reduced(&self) -> bool {
        self.is_window_reduced
    }

    /// Asks for a wake-up when the program reads, if the window is reduced. Called after each turn.
    #[inline]
    pub(crate) fn watch_reader(&self, stream: &mut impl Stream) {
        if self.is_window_reduced {
            stream.await_reader(self.unread as usize);
        }
    }

    /// Sizes the receive queue by what the program reads in a round trip.
    #[inline(always)]
    pub(crate) fn tune_receiving(
        &mut self,
        now: Instant,
        received: u64,
        rtt: u64,
        stream: &mut impl Stream,
    ) {
        let rtt = if rtt == 0 { ASSUMED_RTT } else { rtt };
        let elapsed = now.nanos_since(self.measuring_since);
        if elapsed >= rtt.max(MILLISECOND) {
            self.measure_reading(now, received, rtt, stream);
        }
    }

    #[inline(never)]
    fn measure_reading(&mut self, now: Instant, received: u64, rtt: u64, stream: &mut impl Stream) {
        let elapsed = now.nanos_since(self.measuring_since);
        let read = received.saturating_sub(stream.unread() as u64);
        let per_round_trip = read.saturating_sub(self.read_before).saturating_mul(rtt) / elapsed;
        (self.measuring_since, self.read_before) = (now, read);
        let wanted = (RECEIVE_ROUND_TRIPS * per_round_trip).min(self.receive_ceiling.into());
        if wanted as usize > stream.capacity(Queue::Receive) {
            stream.grow(Queue::Receive, wanted as usize);
        }
    }

    #[inline(always)]
    pub(crate) fn tune_sending(&mut self, cwnd: usize, stream: &mut impl Stream) {
        let wanted = (SEND_WINDOWS * cwnd).min(self.send_ceiling as usize);
        if wanted > self.send_grown_to as usize {
            self.grow_sending(wanted, stream);
        }
    }

    #[inline(never)]
    fn grow_sending(&mut self, wanted: usize, stream: &mut impl Stream) {
        let capacity = stream.capacity(Queue::Send);
        if wanted > capacity {
            stream.grow(Queue::Send, wanted);
        }
        self.send_grown_to = wanted.max(capacity) as u32;
    }

    /// The receive queue's room, rounded down to what the window scale can express.
    #[inline(always)]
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
