//! What is particular to each driver, and cannot be learnt from the device.
//!
//! Whatever can be learnt is not here: the offloads that a port accepts, its number of queues, and
//! its RSS key and table. A driver that is not listed is treated as a card with no quirks.

use std::ffi::CStr;

/// How a port's peer may take its memory away. See [`crate::disconnect`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Peer {
    #[default]
    None,
    Memif,
    Vhost,
}

/// Where a driver counts the frames that found their receive ring full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MissedCount {
    /// In `imissed`.
    #[default]
    Prompt,
    /// In `imissed`, but late or never.
    Unreliable,
    /// A full ring holds up all the queues, unless they are told to drop. Those drops are in this
    /// extended statistic.
    PerQueue(&'static CStr),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// There is no card: no descriptor ring to refill, firmware, filter or reset.
    pub is_software: bool,
    pub peer: Peer,
    /// It reports a 1518-byte limit, but carries larger frames as long as its MTU is not raised.
    pub understates_mtu: bool,
    /// It reports queues that may not exist, and frames sent to such a queue are lost.
    pub overstates_queues: bool,
    /// It reports the link as up, whatever happens to the kernel's interface.
    pub link_always_up: bool,
    pub faulty_tso: bool,
    /// With receive checksum offload on, its peer may leave checksums unfilled, and we would
    /// forward such packets as they are.
    pub unfilled_checksums: bool,
    /// Its receive interrupts must never be disabled.
    pub keeps_interrupts_enabled: bool,
    /// Its queues' interrupts are bits of one word, which it changes without a lock.
    pub shares_interrupt_mask: bool,
    /// It reports that it takes all multicast, and may still pass only the listed groups.
    pub needs_group_list: bool,
    /// It ignores the groups beyond this many, and reports success.
    pub max_groups: Option<usize>,
    /// It notices a failed device only in an `rte_timer`, which the program must run.
    pub has_watchdog: bool,
    pub missed: MissedCount,
}

impl Quirks {
    pub(crate) fn of(driver: &str) -> Self {
        let card = Self::default();
        let software = Self { is_software: true, ..card };
        match driver {
            // The 82599 has one receive FIFO, and all its queues count into the first statistic.
            "net_ixgbe" => Self {
                shares_interrupt_mask: true,
                missed: MissedCount::PerQueue(c"rx_q0_errors"),
                ..card
            },
            // Linux's PF drivers refuse all-multicast to an untrusted VF, and report success. This
            // VF also has no register for missed frames, and its list must fit in one message.
            "net_ixgbe_vf" => Self {
                shares_interrupt_mask: true,
                needs_group_list: true,
                max_groups: Some(30),
                missed: MissedCount::Unreliable,
                ..card
            },
            "net_iavf" => Self { needs_group_list: true, ..card },
            // With its interrupt disabled, an X710's queue writes descriptors back only by whole
            // cache lines, so a lone frame stays hidden until three more have come.
            "net_i40e" => Self { keeps_interrupts_enabled: true, ..card },
            // The device reports its drops only with each keep-alive.
            "net_ena" => Self { has_watchdog: true, missed: MissedCount::Unreliable, ..card },
            // Only some of these cards have the second queue.
            "net_e1000_em" => Self { overstates_queues: true, ..card },
            "net_virtio" => Self { unfilled_checksums: true, ..card },

            "net_virtio_user" => Self { unfilled_checksums: true, ..software },
            "net_vhost" => Self { peer: Peer::Vhost, unfilled_checksums: true, ..software },
            // The peer decides how many queues there are.
            "net_memif" => Self {
                peer: Peer::Memif,
                understates_mtu: true,
                overstates_queues: true,
                ..software
            },
            // Its TSO refuses segments that fill the MTU, and is done in software anyway.
            "net_tap" => Self { faulty_tso: true, ..software },
            "net_af_packet" => Self { understates_mtu: true, link_always_up: true, ..software },
            "net_af_xdp" => Self { link_always_up: true, ..software },
            "net_ring" => Self { understates_mtu: true, ..software },
            "net_null" | "net_pcap" => software,
            _ => card,
        }
    }
}
