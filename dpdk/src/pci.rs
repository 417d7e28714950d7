//! A PCI device as the kernel sees it, and the problems that keep DPDK from using it.

use std::fmt;
use std::path::PathBuf;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::permissions::{has_capability, may_open};
use crate::{Error, memory, sysfs};

const DEVICES: &str = "/sys/bus/pci/devices";
/// Kernel drivers that share their device with DPDK.
const BIFURCATED: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];
/// vfio allows other devices of the IOMMU group to stay on these drivers, since they do no DMA.
const HARMLESS_TO_VFIO: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];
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

    /// Whether the device is bound to a uio driver. It then uses physical addresses, which are
    /// stable only on hugepages.
    pub fn is_on_uio(&self) -> bool {
        self.driver().is_some_and(|driver| driver.contains("uio"))
    }

    /// Checks that the device exists, and is bound to a driver that DPDK can work through.
    pub fn check_binding(&self) -> Result<(), Error> {
        if !self.path("").exists() {
            let cause = format!("there is no PCI device {self}");
            return Err(Error::new(cause, "`fastsock doctor` and `lspci -D` list the addresses"));
        }
        match self.driver().as_deref() {
            Some(driver) if driver == "vfio-pci" || BIFURCATED.contains(&driver) => Ok(()),
            _ if self.is_on_uio() => Ok(()),
            // It may be a disk controller, so never advise unbinding it.
            _ if !self.is_network_card() => Err(Error::new(
                format!("{self} is no network card"),
                "`fastsock doctor` lists those that are",
            )),
            driver => Err(self.unbound(driver.unwrap_or("no driver"))),
        }
    }

    fn unbound(&self, driver: &str) -> Error {
        let mut cause = format!("{self} is bound to {driver}");
        let mut remedy = if self.iommu_group().is_some() {
            self.advice_to_bind("vfio-pci")
        } else {
            cause += ", and is behind no IOMMU";
            format!(
                "turn that on in the firmware and boot with intel_iommu=on, or do without its \
                 protection and {}",
                self.advice_to_bind("uio_pci_generic")
            )
        };
        // Mention these now: the card's other port may be the one that the user is logged in
        // through.
        for (peer, driver) in self.group_peers_in_use() {
            let advice = peer.advice_to_make_room();
            remedy += &format!("; {peer}, on {driver}, is in its IOMMU group, so also {advice}");
        }
        Error::new(cause, remedy)
    }

    fn advice_to_bind(&self, driver: &str) -> String {
        let run = format!("run `sudo driverctl set-override {self} {driver}`");
        match self.interfaces().first() {
            Some(interface) => format!("{run}, which takes {interface} away from the kernel"),
            None => run,
        }
    }

    /// Advice for a device that keeps vfio from using a card in its IOMMU group. The device may be
    /// a disk.
    fn advice_to_make_room(&self) -> String {
        let bind = self.advice_to_bind("vfio-pci");
        format!("move the card to another slot or, if the kernel can spare that device, {bind}")
    }

    /// The problems that would keep this process from using a bound device, with a heap of this
    /// size.
    pub(crate) fn obstacles(&self, heap: usize) -> Vec<Error> {
        match self.iommu_group() {
            _ if self.is_on_uio() => self.uio_obstacles(),
            Some(group) if self.driver().as_deref() == Some("vfio-pci") => {
                let peers =
                    self.group_peers_in_use().map(|(peer, driver)| self.blocked_by(&peer, &driver));
                peers.chain(group_file_obstacle(&group)).chain(memlock_obstacle(heap)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn uio_obstacles(&self) -> Vec<Error> {
        let domain = sysfs::text(self.path("iommu_group/type")).unwrap_or_default();
        let blocked = domain.starts_with("DMA").then(|| {
            Error::new(
                format!("{self} is on uio, and the IOMMU would block what it sends and receives"),
                self.advice_to_bind("vfio-pci"),
            )
        });
        let unprivileged = (!has_capability(CapabilitySet::SYS_ADMIN)).then(|| {
            Error::new(format!("{self} is on uio, which only root may use"), "use `sudo fastsock`")
        });
        blocked.into_iter().chain(unprivileged).collect()
    }

    /// The other devices in the IOMMU group that would keep vfio from using this one, with their
    /// drivers.
    fn group_peers_in_use(&self) -> impl Iterator<Item = (Self, String)> {
        let group = sysfs::names(self.path("iommu_group/devices")).into_iter().map(Self);
        group.filter(move |it| it != self).filter_map(|peer| {
            let driver = peer.driver().filter(|it| !HARMLESS_TO_VFIO.contains(&it.as_str()))?;
            Some((peer, driver))
        })
    }

    fn blocked_by(&self, peer: &Self, driver: &str) -> Error {
        Error::new(
            format!("{self} shares its IOMMU group with {peer}, which is bound to {driver}"),
            peer.advice_to_make_room(),
        )
    }

    fn is_network_card(&self) -> bool {
        sysfs::text(self.path("class")).is_some_and(|class| class.starts_with(NETWORK_CLASS))
    }

    pub fn iommu_group(&self) -> Option<String> {
        sysfs::link(self.path("iommu_group"))
    }

    fn path(&self, name: &str) -> PathBuf {
        [DEVICES, &self.0, name].iter().collect()
    }
}

fn group_file_obstacle(group: &str) -> Option<Error> {
    let files = [format!("/dev/vfio/{group}"), format!("/dev/vfio/noiommu-{group}")];
    let Some(file) = files.iter().find(|file| PathBuf::from(file).exists()) else {
        let cause = format!("there is no {}", files[0]);
        return Some(Error::new(cause, "if this is a container, give it /dev/vfio"));
    };
    let remedy = format!("run `sudo chown $(id -u) {file}`");
    (!may_open(file)).then(|| Error::new(format!("this user may not open {file}"), remedy))
}

/// Checks `RLIMIT_MEMLOCK`, since vfio pins the whole heap.
fn memlock_obstacle(heap: usize) -> Option<Error> {
    let limit = getrlimit(Resource::Memlock).current.filter(|&limit| limit < heap as u64)?;
    let (needed, allowed) = (memory::mebibytes(heap), limit >> 20);
    (!has_capability(CapabilitySet::IPC_LOCK)).then(|| {
        Error::new(
            format!("vfio must lock {needed} MiB of memory, and this process may lock {allowed}"),
            "run `sudo prlimit --pid $$ --memlock=unlimited`",
        )
    })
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
