//! What lies between a port's queues and its host: a VLAN tag, being switched off, the ACLs for
//! what leaves, and captures.

use fastsock_dpdk::Mbuf;
use fastsock_protocols::acl::Filters;

use super::sniffer::Sniffer;

#[derive(Default)]
pub struct PortHooks {
    vlan: Option<u16>,
    pub is_down: bool,
    /// Here they meet all that leaves: the host's own frames, forwarded ones and the kernel's.
    pub filters: Filters,
    pub sniffers: Vec<Sniffer>,
    pub drops: HookDrops,
}

#[derive(Clone, Copy, Default)]
pub struct HookDrops {
    pub port_down: u64,
    pub rx_other_vlan: u64,
    pub tx_acl_denied: u64,
    pub tx_acl_unreadable: u64,
    pub tx_no_room_for_tag: u64,
}

impl PortHooks {
    pub fn new(vlan: Option<u16>) -> Self {
        Self { vlan, ..Self::default() }
    }

    /// If so, frames need not be shown to it.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.vlan.is_none() && !self.is_down && self.sniffers.is_empty() && self.filters.is_empty()
    }

    /// Leaves the frames that the host should have, without their tags.
    pub fn let_in(&mut self, frames: &mut Vec<Mbuf>) {
        if self.is_down {
            return self.drop_all(frames);
        }
        self.sniffers.iter().for_each(|sniffer| sniffer.see(frames, false));
        if let Some(vlan) = self.vlan {
            let before = frames.len();
            frames.retain_mut(|frame| frame.untag(vlan));
            self.drops.rx_other_vlan += (before - frames.len()) as u64;
        }
    }

    /// Readies `frames` for the wire. Those before `first` have been here already.
    pub fn let_out(&mut self, frames: &mut Vec<Mbuf>, first: usize) {
        if self.is_down {
            return self.drop_all(frames);
        }
        for filter in self.filters.all() {
            let drops = filter.apply(frames, first, |_| true);
            self.drops.tx_acl_denied += drops.denied as u64;
            self.drops.tx_acl_unreadable += drops.unreadable as u64;
        }
        if let Some(vlan) = self.vlan {
            let refused = frames.extract_if(first.., |frame| !frame.tag(vlan));
            self.drops.tx_no_room_for_tag += refused.count() as u64;
        }
        self.sniffers.iter().for_each(|sniffer| sniffer.see(&frames[first..], true));
    }

    fn drop_all(&mut self, frames: &mut Vec<Mbuf>) {
        self.drops.port_down += frames.len() as u64;
        Mbuf::free_all(frames);
    }
}
