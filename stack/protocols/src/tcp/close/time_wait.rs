//! TIME-WAIT: a small record replaces the socket. All records live equally long, so they form a
//! queue.

use std::collections::VecDeque;
use std::time::Duration;

use fastsock_session::prefetch::{Access, prefetch};

use crate::demux::bindings::Claim;
use crate::net::flow::FlowKey;
use crate::tcp::segment::{ACK, Header, Seq};
use crate::tcp::tcb::timestamps::Timestamps;
use crate::util::time::Instant;

/// The length of TIME-WAIT (2 MSL), as in Linux.
const LIFETIME: Duration = Duration::from_secs(60);
/// Records expire together at steps of this many nanoseconds, so that an idle host sleeps.
const GRAIN: u64 = 1 << 28;
const MAX_RECORDS: usize = 1 << 16;
/// A record has left the cache by the time that it ends, so it is prefetched this many records ahead.
const LOOKAHEAD: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeWaitRecord {
    pub key: FlowKey,
    pub claim: Option<Claim>,
    pub snd_nxt: Seq,
    pub rcv_nxt: Seq,
    pub window: u16,
    pub timestamps: Option<Timestamps>,
}

impl TimeWaitRecord {
    /// `last` is the connection's last ACK.
    pub(crate) fn new(now: Instant, key: FlowKey, claim: Option<Claim>, last: &Header) -> Self {
        let (snd_nxt, rcv_nxt, window) = (last.seq, last.ack, last.window);
        let timestamps = last.timestamp.map(|stamp| Timestamps::resume(now, stamp));
        Self { key, claim, snd_nxt, rcv_nxt, window, timestamps }
    }

    pub(crate) fn ack(&self, now: Instant) -> Header {
        let timestamp = self.timestamps.map(|timestamps| timestamps.stamp(now));
        Header { timestamp, ..Header::new(ACK, self.snd_nxt, self.rcv_nxt, self.window) }
    }

    /// Whether `syn` may reopen the flow, being newer than all of the old connection (RFC 6191 §2).
    pub(crate) fn yields_to(&self, syn: &Header) -> bool {
        let lead = self.timestamps.zip(syn.timestamp).map(|(ours, stamp)| ours.lead_of(stamp));
        lead.filter(|lead| *lead != 0).map_or(syn.seq - self.rcv_nxt > 0, |lead| lead > 0)
    }
}

#[derive(Default)]
pub(crate) struct TimeWait {
    /// Each record with its expiry time, oldest first. A record that ends early leaves a `None`.
    queue: VecDeque<(Instant, Option<TimeWaitRecord>)>,
    /// The serial number of the oldest entry.
    first: u32,
    /// When the oldest entry expires. Each poll asks, and the entry itself has left the cache.
    deadline: Option<Instant>,
}

impl TimeWait {
    /// Returns the record's serial number.
    pub(crate) fn push(&mut self, now: Instant, record: TimeWaitRecord) -> u32 {
        let expiry = Instant::from_nanos((now + LIFETIME).as_nanos().next_multiple_of(GRAIN));
        self.queue.push_back((expiry, Some(record)));
        self.deadline.get_or_insert(expiry);
        self.first.wrapping_add(self.queue.len() as u32 - 1)
    }

    pub(crate) fn get(&self, serial: u32) -> Option<&TimeWaitRecord> {
        self.queue.get(serial.wrapping_sub(self.first) as usize)?.1.as_ref()
    }

    fn prefetch(&self, serial: u32) {
        let entry = self.queue.get(serial.wrapping_sub(self.first) as usize);
        entry.inspect(|entry| prefetch(*entry, Access::Write));
    }

    /// A record that will probably end soon after the one with this serial number, and has been prefetched.
    pub(crate) fn ending_after(&self, serial: u32) -> Option<&TimeWaitRecord> {
        self.get(serial.wrapping_add(LOOKAHEAD / 2))
    }

    pub(crate) fn oldest(&self) -> u32 {
        self.first
    }

    /// Clients take their ports in rotation, so records that end early do so roughly in order too.
    pub(crate) fn take(&mut self, serial: u32) -> Option<TimeWaitRecord> {
        self.prefetch(serial.wrapping_add(LOOKAHEAD));
        self.queue.get_mut(serial.wrapping_sub(self.first) as usize)?.1.take()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.queue.len() == MAX_RECORDS
    }

    /// Removes the oldest entry, and returns its record unless that had ended early.
    pub(crate) fn pop(&mut self) -> Option<TimeWaitRecord> {
        let (_, record) = self.queue.pop_front()?;
        self.first = self.first.wrapping_add(1);
        self.deadline = self.queue.front().map(|(expiry, _)| *expiry);
        self.prefetch(self.first.wrapping_add(LOOKAHEAD));
        record
    }

    pub(crate) fn shrink(&mut self) {
        self.queue.shrink_to_fit();
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline.unwrap_or(Instant::NEVER)
    }

    /// A page of records from `serial` on, or from the oldest. Moves `serial` past them, and returns
    /// `None` after the last.
    pub(crate) fn page(
        &self,
        serial: &mut Option<u32>,
    ) -> Option<impl Iterator<Item = &TimeWaitRecord> + use<'_>> {
        const PAGE: usize = 64;
        let start = serial.map_or(0, |it| (it.wrapping_sub(self.first) as i32).max(0) as usize);
        let end = self.queue.len().min(start + PAGE);
        *serial = Some(self.first.wrapping_add(end as u32));
        (start < end)
            .then(|| self.queue.range(start..end).filter_map(|(_, record)| record.as_ref()))
    }
}
