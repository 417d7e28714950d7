//! The memory that a config asks for.

use fastsock_dpdk::{Error, PoolSize, memory};
use fastsock_protocols::limits::Limits;
use fastsock_protocols::net::VLAN_TAG;

use crate::config::{Link, PortSpec, StackConfig};
use crate::dataplane::device::trunk::MAX_HELD;
use crate::dataplane::mailboxes::MAILBOX_FRAMES;

/// Enough buffers for a full ring and transmit queue, and for frames that await a neighbour.
const MBUFS_PER_PORT: u32 = 4096;
/// The buffers for each queue beyond its descriptors. They cover the frames that an lcore holds on
/// the way to the queue, which may be chains.
const MBUFS_PER_QUEUE: u32 = 2048;
/// The Ethernet header, a VLAN tag and the FCS.
const FRAME_OVERHEAD: u16 = 18 + VLAN_TAG;
/// The least that a connection takes, in the daemon and in its program's shared memory.
const SESSION_BYTES: usize = 1 << 10;

impl StackConfig {
    /// The memory that DPDK takes at the start, for packet buffers and its own tables.
    pub fn heap_bytes(&self) -> usize {
        memory::heap_for(pool_size(self, 1).bytes())
    }

    /// Checks that the machine has the memory for `limits.sessions`. Sessions take memory as they
    /// open, so too high a limit would otherwise show only when the kernel kills the daemon. The
    /// default limit is not checked, because it promises nothing.
    pub fn check_session_memory(&self) -> Result<(), Error> {
        let (sessions, available) = (self.limits.sessions, memory::available());
        if sessions == Limits::default().sessions || sessions * SESSION_BYTES <= available {
            return Ok(());
        }
        let needed = memory::mebibytes(sessions * SESSION_BYTES);
        Err(Error::new(
            format!(
                "{sessions} sessions need {needed} MiB even when idle, and {} MiB are available",
                available >> 20
            ),
            format!("set `limits.sessions` to less than {}", available / SESSION_BYTES),
        ))
    }
}

/// The packet buffers that the config needs, with at least `least_queues` queues on each port.
pub(crate) fn pool_size(config: &StackConfig, least_queues: u16) -> PoolSize {
    let share = |port: &PortSpec| {
        let rings = port.descriptors.rounded();
        let descriptors = u32::from(rings.rx) + u32::from(rings.tx);
        let per_queue = match port.link {
            Link::Device(_) => MBUFS_PER_QUEUE + descriptors,
            Link::Cable(_) if config.queues(port) > 1 => MBUFS_PER_QUEUE,
            Link::Cable(_) => config.impairments(port).capacity(),
        };
        MBUFS_PER_PORT + per_queue * u32::from(config.queues(port).max(least_queues))
    };
    let uses_mailboxes = config.lcore_count() > 1 || config.has_taps();
    let mailboxes = if uses_mailboxes { config.lcore_count() * MAILBOX_FRAMES } else { 0 };
    let links = config.ports_by_link();
    let held =
        if links.iter().any(|ports| ports.len() > 1) { config.lcore_count() * MAX_HELD } else { 0 };
    let needed = links.iter().map(|ports| share(ports[0])).sum::<u32>() + (mailboxes + held) as u32;
    let mtu = config.ports().map(|port| port.mtu).max().unwrap_or(0);
    PoolSize { mbufs: config.buffers.unwrap_or(needed), frame: mtu.saturating_add(FRAME_OVERHEAD) }
}
