//! A PCI device as the kernel sees it.

mod binding;
mod families;
mod obstacles;

use std::fmt;
use std::path::PathBuf;

use crate::sysfs;

const DEVICES: &str = "/sys/bus/pci/devices";
/// Kernel drivers that share their device with DPDK.
const BIFURCATED: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];
/// This parameter exists only if the kernel was built with `CONFIG_VFIO_NOIOMMU`.
const NO_IOMMU_MODE: &str = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";
const NETWORK_CLASS: &str = "0x02";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pci(pub(crate) String);

impl fmt::Display for Pci {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Pci {
    pub fn network_cards() -> Vec<Self> {
        sysfs::names(DEVICES).into_iter().map(Self).filter(Self::is_network_card).collect()
    }

    pub fn driver(&self) -> Option<String> {
        sysfs::link(self.path("driver"))
    }

    pub fn node(&self) -> Option<usize> {
        sysfs::number(self.path("numa_node"))
    }

    /// The device's kernel interface names. For a virtio device, sysfs has them one level down.
    pub fn interfaces(&self) -> Vec<String> {
        let below = sysfs::names(self.path("")).into_iter().filter(|it| it.starts_with("virtio"));
        let folders = below.map(|child| format!("{child}/net")).chain(["net".to_owned()]);
        folders.flat_map(|folder| sysfs::names(self.path(&folder))).collect()
    }

    /// The vendor's and the device's PCI ids.
    pub fn ids(&self) -> Option<(u16, u16)> {
        let id = |file| u16::from_str_radix(sysfs::text(self.path(file))?.get(2..)?, 16).ok();
        id("vendor").zip(id("device"))
    }

    /// How the device is bound, such as "on uio", if that makes DPDK give it physical addresses.
    /// Those are stable only on hugepages, and only root may learn them.
    pub fn physical_addressing(&self) -> Option<&'static str> {
        // DPDK goes by the parameter alone, even for a card that does have an IOMMU.
        if self.is_on("vfio-pci") && sysfs::text(NO_IOMMU_MODE).is_some_and(|it| it == "Y") {
            return Some("in vfio's no-IOMMU mode");
        }
        self.is_on_uio().then_some("on uio")
    }

    pub(crate) fn is_on_uio(&self) -> bool {
        self.driver().is_some_and(|driver| driver.contains("uio"))
    }

    fn is_on(&self, driver: &str) -> bool {
        self.driver().is_some_and(|it| it == driver)
    }

    fn is_bifurcated(&self) -> bool {
        BIFURCATED.iter().any(|driver| self.is_on(driver))
    }

    fn is_network_card(&self) -> bool {
        sysfs::text(self.path("class")).is_some_and(|class| class.starts_with(NETWORK_CLASS))
    }

    /// `None` also for the group that vfio makes up in its no-IOMMU mode.
    pub fn iommu_group(&self) -> Option<String> {
        let name = sysfs::text(self.path("iommu_group/name"));
        sysfs::link(self.path("iommu_group")).filter(|_| name.as_deref() != Some("vfio-noiommu"))
    }

    fn path(&self, name: &str) -> PathBuf {
        [DEVICES, &self.0, name].iter().collect()
    }
}

/// Converts `DOMAIN:BUS:SLOT.FUNCTION` or `BUS:SLOT.FUNCTION` to the form that sysfs uses.
pub(crate) fn address(name: &str) -> Option<String> {
    let (rest, function) = name.split_once('.')?;
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let parts: Vec<u32> = rest.split(':').map(hex).collect::<Option<_>>()?;
    let (domain, bus, slot) = match parts[..] {
        [bus, slot] => (0, bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{:x}", hex(function)?))
}
