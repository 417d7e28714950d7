//! A UDP session's queues: datagrams in each direction, and the error queue.

use std::sync::atomic::Ordering::{Relaxed, Release};

use fastsock_protocols::boundary::sessions::Stream;
use fastsock_session::shared::{DatagramHeader, ErrorHeader, Opt, SlotId, status};
use fastsock_session::{DatagramInfo, Errno, ExtendedError, QueuedError, wall_clock};
use zerocopy::IntoBytes;

use crate::application::Application;
use crate::queues::Queues;

/// `SOF_TIMESTAMPING_OPT_TSONLY`: a timestamp comes without its packet.
const TIMESTAMP_ONLY: i32 = 1 << 11;

impl Queues<'_> {
    /// Returns whether the datagram fitted. As on Linux, the last one may overfill the buffer.
    #[inline]
    pub(crate) fn deliver_datagram(&mut self, info: &DatagramInfo, payload: &[u8]) -> bool {
        let (mut header, size) =
            (DatagramHeader::new(info, payload.len() as u16), DatagramHeader::SIZE + payload.len());
        header.drops = self.application.sessions[self.id.index()].drops;
        if self.application.segment.slot(self.id).options.wants_timestamps() {
            header.time = wall_clock();
        }
        let has_fitted = self.room().1 > 0
            && self.write(&mut (header.as_bytes(), &mut &*payload), size, size) == size;
        if !has_fitted {
            let drops = &mut self.application.sessions[self.id.index()].drops;
            *drops = drops.wrapping_add(1);
            self.application.segment.slot(self.id).drops.store(*drops, Relaxed);
        }
        has_fitted
    }

    #[inline]
    pub(crate) fn next_datagram(&mut self, payload: &mut [u8]) -> Option<(DatagramInfo, usize)> {
        let after_header = self.queued().checked_sub(DatagramHeader::SIZE)?;
        let mut header = DatagramHeader::default();
        self.peek(0, header.as_mut_bytes());
        let len = header.payload_len();
        if len > after_header.min(payload.len()) {
            self.counters.corrupt_datagram_queue += 1;
            self.application.discard_unsent(self.id);
            return None;
        }
        self.peek(DatagramHeader::SIZE, &mut payload[..len]);
        self.consume(DatagramHeader::SIZE + len);
        Some((header.info(), len))
    }
}

impl Application {
    /// Queues an entry if the program has asked for its kind, and returns whether it has.
    pub(crate) fn deliver_error(
        &mut self,
        id: SlotId,
        entry: &QueuedError,
        payload: &[u8],
    ) -> bool {
        let (slot, ExtendedError { origin, errno, .. }) = (self.segment.slot(id), entry.error);
        let errno = Errno::from_raw_os_error(errno as i32);
        if errno == Errno::MSGSIZE {
            slot.path_changes.fetch_add(1, Release);
        }
        let is_timestamp = origin == ExtendedError::TIMESTAMPING;
        if !is_timestamp && !self.queues_errors(id, &entry.info) {
            return false;
        }
        let is_bare = is_timestamp && slot.options.get(Opt::Timestamping) & TIMESTAMP_ONLY != 0;
        if self.queue_error(id, entry, if is_bare { &[] } else { payload }).is_none()
            && entry.error.is_icmp()
        {
            self.fail(id, errno);
        }
        true
    }

    /// Whether the program has set `IP_RECVERR` for this datagram's family.
    pub(crate) fn queues_errors(&self, id: SlotId, info: &DatagramInfo) -> bool {
        self.segment.slot(id).options.queues_errors(info.remote.is_ipv6())
    }

    /// Queues an entry that fits within the receive buffer's size.
    pub(crate) fn queue_error(
        &mut self,
        id: SlotId,
        entry: &QueuedError,
        payload: &[u8],
    ) -> Option<()> {
        let (queue, payload) =
            (self.error_slot(id)?, &payload[..payload.len().min(u16::MAX.into())]);
        let mut header = ErrorHeader::new(entry, payload.len() as u16);
        header.datagram.time = wall_clock();
        let (fifo, size) = (self.receive_fifo(queue), size_of_val(&header) + payload.len());
        let capacity = self.segment.slot(id).options.capacity(Opt::ReceiveBuffer);
        (fifo.len() < capacity.min(self.receive_pool().share(false))).then_some(())?;
        let record = &mut (header.as_bytes(), &mut &*payload);
        (fifo.write(&mut self.receive_pool().source(queue), record, size, size) == size)
            .then_some(())?;
        self.set_status(id, |flags| {
            (flags | status::HAS_ERROR_QUEUE).wrapping_add(status::EVENT_COUNT_UNIT)
        });
        Some(())
    }

    /// The slot that lends its receive queue to the session as an error queue. It has no session of its
    /// own, so no program can hold it.
    fn error_slot(&mut self, id: SlotId) -> Option<SlotId> {
        if self.sessions[id.index()].error_slot.is_none() {
            let queue = self.new_accepted_slot()?;
            self.session(queue);
            let slot = self.segment.slot(id);
            slot.error_slot.store(queue.index() as u32, Relaxed);
            slot.own.errors_reported.store(self.receive_fifo(queue).tail().position, Relaxed);
            self.sessions[id.index()].error_slot = Some(queue);
        }
        self.sessions[id.index()].error_slot
    }
}
