//! Receiving from ports and trunks in batches, and delivering the frames to their hosts.

use fastsock_dpdk::Mbuf;
use fastsock_protocols::util::range_map::BATCH;
use fastsock_protocols::util::time::Instant;
use fastsock_session::prefetch::{Access, CACHE_LINE, prefetch_bytes};

use super::Lcore;
use crate::dataplane::embedded::{EmbeddedApp, SessionMux};
use crate::dataplane::mailboxes::EgressPort;

/// The number of frames collected before they are delivered to a host. It covers several 64 KiB
/// bursts of one flow, for GRO to merge.
pub(super) const DELIVERY_BURST: usize = 256;
/// The most frames that a turn takes from one queue, unless an embedded application asks for fewer.
pub(super) const FRAMES_PER_TURN: usize = 16 * BATCH;

impl Lcore {
    /// Sets how many frames a turn takes from one queue. `None` is the most.
    pub fn set_receive_limit(&mut self, frames: Option<usize>) {
        self.receive_limit = frames.unwrap_or(usize::MAX).clamp(1, FRAMES_PER_TURN);
    }

    /// The sizes of the batches that a turn asks of one queue.
    #[inline]
    fn batch_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let limit = self.receive_limit;
        (0..limit).step_by(BATCH).map(move |taken| BATCH.min(limit - taken))
    }

    /// Receives from one queue, and forwards each batch while it is still in the L1 cache. Returns
    /// whether any frame arrived.
    #[inline]
    pub(super) fn receive(
        &mut self,
        now: Instant,
        (host, port, queue): (usize, u16, usize),
        embedded: &mut impl EmbeddedApp,
    ) -> bool {
        let mut worked = false;
        for size in self.batch_sizes() {
            let source = &mut self.devices[host].ports[usize::from(port)];
            let count = source.receive(queue, size, &mut self.batch);
            if count > 0 {
                self.load.count_burst(count);
                self.admit(now, host, port, embedded);
                if self.devices[host].has_frames_for_trunks() {
                    self.feed_trunks(now);
                }
                worked = true;
            }
            if count < size {
                break;
            }
            if self.for_host.len() >= DELIVERY_BURST {
                self.deliver(now, host, port, embedded);
            }
        }
        if !self.for_host.is_empty() {
            self.deliver(now, host, port, embedded);
        }
        worked
    }

    /// Returns whether any frame arrived.
    #[inline(never)]
    pub(super) fn receive_from_trunks(
        &mut self,
        now: Instant,
        embedded: &mut impl EmbeddedApp,
    ) -> bool {
        let (trunks, mut worked) = (self.hosts.len(), false);
        for trunk in 0..self.devices[trunks].ports.len() {
            for queue in 0..self.devices[trunks].ports[trunk].queues.len() {
                for (batches, size) in (1..).zip(self.batch_sizes()) {
                    let source = &mut self.devices[trunks].ports[trunk];
                    let count = source.receive(queue, size, &mut self.batch);
                    if count > 0 {
                        self.load.count_burst(count);
                        source.sort_by_vlan(&mut self.batch);
                        worked = true;
                    }
                    // Several batches are sorted together, so that each VLAN's share is not tiny.
                    if batches % (DELIVERY_BURST / BATCH) == 0 {
                        self.serve_vlans(now, trunk, embedded);
                    }
                    if count < size {
                        break;
                    }
                }
                self.serve_vlans(now, trunk, embedded);
            }
        }
        worked
    }

    /// Gives the frames that a trunk has sorted to their hosts.
    fn serve_vlans(&mut self, now: Instant, trunk: usize, embedded: &mut impl EmbeddedApp) {
        let trunks = self.hosts.len();
        while let Some(EgressPort { host, port }) =
            self.devices[trunks].ports[trunk].next_vlan(&mut self.batch)
        {
            self.devices[host].ports[usize::from(port)].accept(&mut self.batch);
            self.admit(now, host, port, embedded);
            if !self.for_host.is_empty() {
                self.deliver(now, host, port, embedded);
            }
        }
        self.feed_trunks(now);
    }

    /// Passes the frames of every host's VLANs to their trunks. Returns whether any went.
    #[inline(never)]
    pub(super) fn feed_trunks(&mut self, now: Instant) -> bool {
        let Some((trunks, devices)) = self.devices.split_last_mut() else { return false };
        let waiting = devices.iter_mut().filter(|device| device.has_frames_for_trunks());
        waiting.fold(false, |has_fed, device| device.feed_trunks(now, trunks) | has_fed)
    }

    /// Empties `batch`, which a host's port has received. The frames for the host itself go to `for_host`.
    #[inline(always)]
    fn admit(&mut self, now: Instant, host: usize, port: u16, embedded: &mut impl EmbeddedApp) {
        let taken = embedded.screen(host, port, &mut self.batch, &mut self.devices);
        let device = &mut self.devices[host];
        let rest = self.hosts[host].admit(now, port, &mut self.batch, &mut self.for_host, device);
        device.ports[usize::from(port)].counters.rx_bytes += taken + rest;
    }

    fn deliver(&mut self, now: Instant, host: usize, port: u16, embedded: &mut impl EmbeddedApp) {
        if self.devices[host].ports[usize::from(port)].has_cold_frames {
            self.for_host.iter().for_each(prefetch_headers);
        }
        let sessions = &mut SessionMux { apps: &mut self.apps, embedded };
        self.hosts[host].deliver(now, port, &mut self.for_host, &mut self.devices[host], sessions);
    }
}

/// The lines are asked for as for a write, because the buffer will soon carry a frame that this lcore
/// sends.
#[inline(always)]
fn prefetch_headers(frame: &Mbuf) {
    prefetch_bytes(frame.head().as_ptr(), 2 * CACHE_LINE, Access::Write);
}
