//! Fitting the slots of a virtual device's rings to an MTU.

use crate::pool::{MIN_SLOT, slot_for};
use crate::{DeviceSpec, Error};

const ETHERNET_HEADER: u16 = 14;

impl DeviceSpec {
    /// This device, with ring slots that hold a packet of `mtu` bytes. af_packet drops a frame that
    /// does not fit. memif splits such a frame, and corrupts its ring once the ring is full.
    pub fn sized_for(&self, mtu: u16) -> Result<Self, Error> {
        let frame = mtu.saturating_add(ETHERNET_HEADER);
        let slot = u32::from(slot_for(frame));
        let given = |key| self.argument(key).and_then(|size| size.parse::<u16>().ok());
        if self.is("net_memif") && frame > given("bsize").unwrap_or(MIN_SLOT) {
            return Err(Error::new(
                format!("the slots of {} are too small for an MTU of {mtu}", self.name()),
                format!("give both ends that `mtu`, and add `,bsize={slot}` to both devices"),
            ));
        }
        let has_own = ["framesz", "blocksz"].iter().any(|key| self.argument(key).is_some());
        if self.is("net_af_packet") && slot > MIN_SLOT.into() && !has_own {
            // A block must be a multiple of both the slot size and the page size.
            return format!("{self},framesz={slot},blocksz={}", 4 * slot).parse();
        }
        Ok(self.clone())
    }
}
