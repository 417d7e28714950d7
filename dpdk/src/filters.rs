//! A port's receive filters: its MAC address, and its multicast groups.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use dpdk_sys as sys;
use fastsock_protocols::host_config::{Mac, mac_text};
use parking_lot::Mutex;

use crate::bring_up::BringUp;

/// More groups than any VF's filter holds.
const MAX_GROUPS: usize = 128;

/// Makes the port receive `chosen` or else its own MAC address, and all multicast. Returns the
/// address, and whether the port must also be given a list of groups.
pub(crate) fn set_mac(port: &BringUp, chosen: Option<Mac>) -> (Mac, bool) {
    let (id, mut own) = (port.id, sys::rte_ether_addr::default());
    // SAFETY: the port exists, and `own` is ours to fill.
    unsafe { sys::rte_eth_macaddr_get(id, &mut own) };
    if port.device.as_ref().is_some_and(|device| device.is("net_tap")) {
        // The driver reports the MAC address of the kernel's side, so ours must differ from it.
        own.addr_bytes[0] ^= 0x04;
        return (chosen.unwrap_or(own.addr_bytes), false);
    }
    let (mac, is_card) = (chosen.unwrap_or(own.addr_bytes), !port.quirks.is_software);
    // SAFETY: the port exists, and the address is copied.
    let (takes_multicast, takes_mac) = unsafe {
        let address = &mut sys::rte_ether_addr { addr_bytes: mac };
        (
            sys::rte_eth_allmulticast_enable(id) == 0,
            mac == own.addr_bytes || sys::rte_eth_dev_mac_addr_add(id, address, 0) == 0,
        )
    };
    if !takes_mac {
        // SAFETY: the port exists.
        unsafe { sys::rte_eth_promiscuous_enable(id) };
    }
    // A VF reports that it has become promiscuous even when it has not.
    if !takes_mac && is_card {
        tracing::warn!(
            "{} refuses the MAC address {}, and gets its frames only if it may be promiscuous: use \
             its own, {}, or for a VF run `ip link set PF vf N trust on`",
            port.name(),
            mac_text(mac),
            mac_text(own.addr_bytes),
        );
    }
    (mac, port.quirks.needs_group_list || (is_card && !takes_multicast))
}

/// The multicast addresses that each VLAN of a port needs, the most important first.
#[derive(Debug, Default)]
pub(crate) struct Groups(Mutex<BTreeMap<Option<u16>, Vec<Mac>>>);

impl Groups {
    /// Returns whether they have changed.
    pub(crate) fn set(&self, vlan: Option<u16>, groups: impl Iterator<Item = Mac>) -> bool {
        let groups: Vec<_> = groups.take(MAX_GROUPS).collect();
        self.0.lock().insert(vlan, groups.clone()) != Some(groups)
    }

    /// Each address once, with every VLAN's first ahead of any VLAN's second.
    pub(crate) fn list(&self) -> Vec<Mac> {
        let (by_vlan, mut list) = (self.0.lock().clone(), Vec::new());
        let in_turn =
            (0..MAX_GROUPS).flat_map(|n| by_vlan.values().filter_map(move |it| it.get(n)));
        for group in in_turn {
            if list.len() < MAX_GROUPS && !list.contains(group) {
                list.push(*group);
            }
        }
        list
    }
}

/// Gives the port as many of the first `groups` as it takes, and returns how many that is. A driver
/// that refuses a list keeps the one that it had.
pub(crate) fn set_groups(port: u16, groups: &[Mac]) -> usize {
    let mut list: Vec<_> =
        groups.iter().map(|&addr_bytes| sys::rte_ether_addr { addr_bytes }).collect();
    // SAFETY: the port is running, and the list has at least `count` addresses, which are copied.
    let mut set = |count: usize| unsafe {
        sys::rte_eth_dev_set_mc_addr_list(port, list.as_mut_ptr(), count as u32)
    };
    // ENA has no filter, and passes all that its network delivers.
    if [0, -libc::ENOTSUP].contains(&set(groups.len())) {
        return groups.len();
    }
    let (mut taken, mut refused) = (0, groups.len());
    while taken + 1 < refused {
        let count = taken.midpoint(refused);
        if set(count) == 0 { taken = count } else { refused = count }
    }
    taken
}
