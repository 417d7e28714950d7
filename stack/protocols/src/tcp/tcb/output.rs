//! What may be sent next, and the segments that carry it (RFC 9293 §3.8.6, RFC 6675 §5).

use fastsock_session::{Limit, Options};

use super::{Fin, SendOptions, Tail, Tcb};
use crate::boundary::sessions::Stream;
use crate::tcp::io::{Output, Payload};
use crate::tcp::segment::{CWR, ECN_ECT0, FIN, Header, PSH};
use crate::util::checksum::{Sum, Summing};
use crate::util::time::Instant;

/// A range of sequence numbers to send together, in one or more segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendRange {
    /// The offset from `snd_una`, which is the head of the send queue.
    pub offset: usize,
    pub bytes: usize,
    pub fin: bool,
}

impl SendRange {
    #[inline]
    pub(crate) fn seg_len(&self) -> usize {
        self.bytes + usize::from(self.fin)
    }
}

struct Queued<'a, S> {
    stream: &'a mut S,
    range: SendRange,
}

impl<S: Stream> Payload for Queued<'_, S> {
    #[inline]
    fn len(&self) -> usize {
        self.range.bytes
    }

    #[inline(always)]
    fn copy(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        self.stream.peek_summing(self.range.offset + offset, into)
    }

    #[inline]
    fn copy_all(&mut self, parts: &mut [Summing<&mut [u8]>]) {
        self.stream.peek_all(self.range.offset, parts);
    }
}

impl Tcb {
    #[inline]
    pub(crate) fn begin_turn(
        &mut self,
        now: Instant,
        send_options: SendOptions,
        stream: &mut impl Stream,
    ) {
        self.update_queues(now, stream);
        self.follow_options(now, send_options.options);
    }

    #[inline]
    pub(crate) fn follow_options(&mut self, now: Instant, options: &Options) {
        // The initial sequence number is secret, so `snd_nxt` is a good random seed for BBR.
        self.sender.begin_turn(now, options, self.seq.snd_nxt.0);
    }

    /// Drops what is acknowledged from the send queue, and sizes both queues.
    #[inline(always)]
    pub(crate) fn update_queues(&mut self, now: Instant, stream: &mut impl Stream) {
        if self.drop_acknowledged(stream) {
            self.buffers.tune_sending(self.sender.cwnd(), stream);
        }
        self.nagle_persist.catch_up(now, self.seq.snd_una);
        let (received, min_rtt) = (self.stats.bytes_received, self.sender.rtt.min_rtt);
        self.buffers.tune_receiving(now, received, min_rtt, stream);
    }

    /// Drops what is acknowledged from the send queue. Returns whether there was any.
    #[inline(always)]
    pub(crate) fn drop_acknowledged(&mut self, stream: &mut impl Stream) -> bool {
        let acknowledged = std::mem::take(&mut self.unconsumed) as usize;
        if acknowledged > 0 {
            let count = acknowledged.min(stream.queued());
            stream.consume(count);
        }
        acknowledged > 0
    }

    /// All that a steady connection has yet to send, if that is one segment and may leave now.
    #[inline(always)]
    pub(crate) fn predicted_range(
        &mut self,
        now: Instant,
        options: &Options,
        queued: usize,
    ) -> Option<SendRange> {
        let (offset, mss) = (self.seq.in_flight(), self.sender.mss);
        let window = self.seq.snd_wnd_end.past(self.seq.snd_una);
        let bytes = queued.wrapping_sub(offset);
        let may_leave = (1..=mss).contains(&bytes)
            && queued <= window.min(self.buffers.send_ceiling as usize)
            && (bytes == mss || !self.nagle_persist.holds_for_nagle(options))
            && self.sender.allows_predicted(now, bytes);
        may_leave.then_some(SendRange { offset, bytes, fin: false })
    }

    /// What could be sent now if the congestion window allowed: lost data first, then new data. If
    /// there is nothing, the error says why.
    #[inline]
    pub(crate) fn next_range(
        &mut self,
        now: Instant,
        send_options: SendOptions,
        queued: usize,
    ) -> Result<SendRange, Limit> {
        let (flight, mss) = (self.seq.in_flight(), self.sender.mss);
        let window = self.seq.snd_wnd_end.past(self.seq.snd_una);
        let has_fin = self.has_sent_fin();
        if let Some(lost) = self.sender.next_lost() {
            let (offset, fin) = (lost.start, has_fin && lost.end == flight);
            let bytes = lost.len() - usize::from(fin);
            return match window.checked_sub(offset).filter(|room| *room > 0 || bytes == 0) {
                // The program has dropped its queue, and a reset is about to follow.
                _ if offset + bytes > queued => Err(Limit::Application),
                Some(room) if bytes > room.max(mss) => {
                    Ok(SendRange { offset, bytes: room.max(mss), fin: false })
                }
                None if !self.sender.is_probing => Err(Limit::PeerWindow),
                _ => Ok(SendRange { offset, bytes, fin }),
            };
        }
        let unsent = queued.saturating_sub(flight);
        if has_fin || unsent == 0 && !send_options.finish {
            self.nagle_persist.sent_all();
            return Err(Limit::Application);
        }
        let ceiling = self.buffers.send_ceiling as usize;
        let room = window.min(ceiling).saturating_sub(flight);
        let whole_segments = |bytes: usize| if bytes < mss { 0 } else { bytes - bytes % mss };
        let (bytes, limit) = if unsent > room {
            // Avoid the silly window syndrome (RFC 9293 §3.8.6.2.1): send no small segment while an
            // ACK is on its way.
            let bytes = if flight == 0 && room < mss { room } else { whole_segments(room) };
            (bytes, if window <= ceiling { Limit::PeerWindow } else { Limit::SendBuffer })
        } else if whole_segments(unsent) < unsent
            && self.nagle_persist.holds_tail(now, send_options)
        {
            (whole_segments(unsent), Limit::Application)
        } else {
            return Ok(SendRange { offset: flight, bytes: unsent, fin: send_options.finish });
        };
        if bytes > 0 { Ok(SendRange { offset: flight, bytes, fin: false }) } else { Err(limit) }
    }

    /// Whether the next new segment must carry CWR, to tell the peer that `cwnd` was reduced.
    #[inline]
    pub(crate) fn owes_cwr(&self) -> bool {
        self.ecn.is_some() && self.sender.owes_cwr
    }

    #[inline(always)]
    pub(crate) fn send_range(
        &mut self,
        now: Instant,
        range: SendRange,
        (queued, tail): (usize, Tail),
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) {
        let (mss, seg_len) = (self.sender.mss, range.seg_len());
        let (is_new, is_last) =
            (range.offset == self.seq.in_flight(), range.offset + range.bytes >= queued);
        self.buffers.open_window(&mut self.seq, mss, stream);
        let mut header = self.bare_ack(now);
        header.seq = self.seq.snd_una + range.offset;
        header.flags |=
            if range.fin { FIN } else { 0 } | if is_last && range.bytes > 0 { PSH } else { 0 };
        if let Some(ecn) = &self.ecn {
            header.flags |= ecn.flags();
            // RFC 3168 §6.1.5: only new data is sent as ECN-capable.
            if is_new && range.bytes > 0 {
                header.ecn = if self.sender.is_ecn_capable() { ECN_ECT0 } else { 0 };
                header.flags |= if std::mem::take(&mut self.sender.owes_cwr) { CWR } else { 0 };
            }
        }
        output.send(&header, &mut Queued { stream, range }, mss);
        self.stats.sent(range.bytes, mss);
        self.acks.sent(now, header.ack, false);
        if !is_new {
            self.stats.resent(range.bytes, mss, output);
            return self.sender.resent(now, range.offset, seg_len);
        }
        self.sender.sent_new(now, seg_len);
        self.seq.note_sent(now, header.seq + seg_len);
        if is_last && tail != Tail::EndsRecord {
            self.nagle_persist.sent_all();
        }
        if range.bytes < mss || is_last && !range.bytes.is_multiple_of(mss) {
            self.nagle_persist.sent_partial(self.seq.snd_nxt);
        }
        if range.fin {
            self.fin = if self.seq.fin_received { Fin::AfterPeers } else { Fin::BeforePeers };
        }
    }

    #[inline]
    pub(crate) fn send_ack(&mut self, now: Instant, mut header: Header, output: &mut impl Output) {
        header.flags |= self.ecn.as_ref().map_or(0, |ecn| ecn.flags());
        output.send_bare(&header);
        self.stats.sent(0, self.sender.mss);
        self.acks.sent(now, header.ack, true);
    }

    /// Runs the persist timer. `limit` is what ended the turn's sending.
    #[inline]
    pub(crate) fn probe_window(&mut self, now: Instant, limit: Limit, output: &mut impl Output) {
        let is_stuck = limit == Limit::PeerWindow && self.seq.in_flight() == 0;
        if self.nagle_persist.persist(now, is_stuck, || self.sender.rtt.rto()) {
            output.send_bare(&self.probe(now));
            self.stats.sent(0, self.sender.mss);
            self.stats.persist_timeout(output);
        }
    }

    /// Counts an expiry of the retransmission timer. With a zero window it counts as a probe.
    pub(crate) fn count_timeout(&mut self, now: Instant, output: &mut impl Output) {
        match self.seq.is_snd_wnd_zero() {
            true => self.stats.persist_timeout(output),
            false => self.stats.retransmit_timeout(now, self.seq.snd_nxt, output),
        }
    }
}
