//! A trunk: a device that several ports share, each with a VLAN of its own.
//!
//! The trunk is a [`DevicePort`] that has the device's queues and belongs to no host, since its
//! VLANs may belong to several. A VLAN's port has no queue. The trunk sorts what it receives by tag,
//! and the ports' hooks remove and add the tags.

use fastsock_dpdk::Mbuf;
use fastsock_protocols::util::time::Instant;

use super::{DevicePort, DpdkDevice, TX_BATCH, TX_ROOM, total_bytes};
use crate::dataplane::mailboxes::EgressPort;
use crate::dataplane::port_hooks::PortHooks;

/// The most frames that all of a host's ports together may hold for trunks that are full. Otherwise
/// hundreds of them would take every buffer.
pub(crate) const MAX_HELD: usize = 4096;
const NO_MEMBER: u16 = u16::MAX;

/// A trunk's ports, and the received frames that wait for each.
pub(crate) struct Vlans {
    /// The index in `members` for each VLAN id. Id 0 is for the untagged port.
    by_id: Box<[u16; 4096]>,
    members: Vec<(EgressPort, Vec<Mbuf>)>,
    /// The members that have frames.
    ready: Vec<u16>,
}

impl DevicePort {
    /// Makes this a trunk, which has no hooks of its own.
    pub(crate) fn make_trunk(&mut self) {
        let (by_id, members, ready) = (Box::new([NO_MEMBER; _]), Vec::new(), Vec::new());
        (self.vlans, self.hooks) =
            (Some(Box::new(Vlans { by_id, members, ready })), PortHooks::default());
    }

    /// Adds a port to a trunk.
    pub(crate) fn add_vlan(&mut self, vlan: Option<u16>, port: EgressPort) {
        let Some(vlans) = &mut self.vlans else { return };
        vlans.by_id[usize::from(vlan.unwrap_or(0))] = vlans.members.len() as u16;
        vlans.members.push((port, Vec::new()));
    }

    /// Sorts a trunk's received frames by their ports, and drops those of other VLANs. A frame
    /// with only a priority tag loses it, and goes to the untagged port (IEEE 802.1Q).
    pub(crate) fn sort_by_vlan(&mut self, frames: &mut Vec<Mbuf>) {
        let Some(Vlans { by_id, members, ready }) = self.vlans.as_deref_mut() else { return };
        for mut frame in frames.drain(..) {
            let vlan = frame.vlan();
            if vlan == Some(0) {
                frame.untag(0);
            }
            let member = by_id[usize::from(vlan.unwrap_or(0))];
            let Some((_, waiting)) = members.get_mut(usize::from(member)) else {
                self.hooks.drops.rx_other_vlan += 1;
                continue;
            };
            ready.extend(waiting.is_empty().then_some(member));
            waiting.push(frame);
        }
    }

    /// Moves the sorted frames of one of a trunk's ports to `frames`, and returns that port.
    pub(crate) fn next_vlan(&mut self, frames: &mut Vec<Mbuf>) -> Option<EgressPort> {
        let vlans = self.vlans.as_mut()?;
        let (port, waiting) = &mut vlans.members[usize::from(vlans.ready.pop()?)];
        frames.append(waiting);
        Some(*port)
    }

    /// Whether a trunk's own drops are reported as this port's. They go to its untagged port, or
    /// else its first.
    pub(crate) fn is_reported_by(&self, port: EgressPort) -> bool {
        self.vlans.as_ref().is_some_and(|vlans| {
            vlans.members.get(usize::from(vlans.by_id[0])).unwrap_or(&vlans.members[0]).0 == port
        })
    }

    /// Passes a VLAN's frames to its trunk, as far as that has room. Returns whether any went.
    fn feed(&mut self, trunk: &mut Self) -> bool {
        self.apply_hooks();
        let before = self.unsent.len();
        while let count @ 1.. = self.unsent.len().min(TX_ROOM.saturating_sub(trunk.waiting())) {
            let bytes = total_bytes(&self.unsent[..count]);
            trunk.unsent.extend(self.unsent.drain(..count));
            trunk.unsent_bytes += bytes;
            self.counters.tx_packets += count as u64;
            self.counters.tx_bytes += bytes;
            (self.past_hooks, self.unsent_bytes) = (self.unsent.len(), self.unsent_bytes - bytes);
            if trunk.unsent.len() >= TX_BATCH {
                trunk.transmit();
            }
        }
        self.unsent.len() < before
    }
}

impl DpdkDevice {
    #[inline]
    pub(crate) fn has_frames_for_trunks(&self) -> bool {
        !self.for_trunks.is_empty()
    }

    /// Passes the ports' frames to their trunks. Returns whether any went.
    pub(crate) fn feed_trunks(&mut self, now: Instant, trunks: &mut Self) -> bool {
        let (mut has_fed, mut held) = (false, 0);
        self.for_trunks.retain(|&index| {
            let port = &mut self.ports[usize::from(index)];
            let Some(trunk) = port.trunk.map(|it| &mut trunks.ports[it]) else { return false };
            has_fed |= port.feed(trunk);
            if trunk.is_stalled(now) {
                port.counters.tx_stalled += port.drop_unsent();
            } else if held + port.unsent.len() > MAX_HELD {
                port.counters.tx_queue_full += port.drop_unsent();
            }
            held += port.unsent.len();
            !port.unsent.is_empty()
        });
        // The ports take turns to be first, so that a busy VLAN cannot starve the others.
        if has_fed && self.has_frames_for_trunks() {
            self.for_trunks.rotate_left(1);
        }
        has_fed
    }
}
