//! A PCI device as the kernel sees it, and what keeps DPDK from it.

use std::fmt;
use std::path::PathBuf;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::rights::{has_capability, may_open};
use crate::{Error, memory, sysfs};

const DEVICES: &str = "/sys/bus/pci/devices";
/// Kernel drivers that share their device with DPDK.
const BIFURCATED: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];
/// vfio lets these keep another device of the IOMMU group, since they do no DMA.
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

    /// The kernel's names for it. A virtio device has them one level down.
    pub fn interfaces(&self) -> Vec<String> {
        let below = sysfs::names(self.path("")).into_iter().filter(|it| it.starts_with("virtio"));
        let folders = below.map(|child| format!("{child}/net")).chain(["net".to_owned()]);
        folders.flat_map(|folder| sysfs::names(self.path(&folder))).collect()
    }

    /// Then it reaches memory by physical address, which only hugepages keep.
    pub fn is_on_uio(&self) -> bool {
        self.driver().is_some_and(|driver| driver.contains("uio"))
    }

    /// Whether it is there, and on a driver that DPDK can work through.
    pub fn check_binding(&self) -> Result<(), Error> {
        if !self.path("").exists() {
            let cause = format!("there is no PCI device {self}");
            return Err(Error::new(cause, "`fastsock doctor` and `lspci -D` list the addresses"));
        }
        match self.driver().as_deref() {
            Some(driver) if driver == "vfio-pci" || BIFURCATED.contains(&driver) => Ok(()),
            _ if self.is_on_uio() => Ok(()),
            // Advice to unbind it could take a disk away.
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
        // Said now, since the other port of a card may be the one that the user is logged in by.
        for (mate, driver) in self.mates_in_use() {
            let way_out = mate.advice_to_make_room();
            remedy += &format!("; {mate}, on {driver}, is in its IOMMU group, so also {way_out}");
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

    /// For a device that keeps vfio from a card in its IOMMU group. It may be a disk.
    fn advice_to_make_room(&self) -> String {
        let bind = self.advice_to_bind("vfio-pci");
        format!("move the card to another slot or, if the kernel can spare that device, {bind}")
    }

    /// What would keep this process from a device that is bound, with a heap of this size.
    pub(crate) fn obstacles(&self, heap: usize) -> Vec<Error> {
        match self.iommu_group() {
            _ if self.is_on_uio() => self.uio_obstacles(),
            Some(group) if self.driver().as_deref() == Some("vfio-pci") => {
                let mates = self.mates_in_use().map(|(mate, its)| self.blocked_by(&mate, &its));
                mates.chain(group_file_closed(&group)).chain(too_little_locked(heap)).collect()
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

    /// The others in its IOMMU group that would keep vfio from it, with their drivers.
    fn mates_in_use(&self) -> impl Iterator<Item = (Self, String)> {
        let group = sysfs::names(self.path("iommu_group/devices")).into_iter().map(Self);
        group.filter(move |it| it != self).filter_map(|mate| {
            let driver = mate.driver().filter(|it| !HARMLESS_TO_VFIO.contains(&it.as_str()))?;
            Some((mate, driver))
        })
    }

    fn blocked_by(&self, mate: &Self, driver: &str) -> Error {
        Error::new(
            format!("{self} shares its IOMMU group with {mate}, which is bound to {driver}"),
            mate.advice_to_make_room(),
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

fn group_file_closed(group: &str) -> Option<Error> {
    let files = [format!("/dev/vfio/{group}"), format!("/dev/vfio/noiommu-{group}")];
    let Some(file) = files.iter().find(|file| PathBuf::from(file).exists()) else {
        let cause = format!("there is no {}", files[0]);
        return Some(Error::new(cause, "if this is a container, give it /dev/vfio"));
    };
    let remedy = format!("run `sudo chown $(id -u) {file}`");
    (!may_open(file)).then(|| Error::new(format!("this user may not open {file}"), remedy))
}

/// vfio pins the whole heap.
fn too_little_locked(heap: usize) -> Option<Error> {
    let limit = getrlimit(Resource::Memlock).current.filter(|&limit| limit < heap as u64)?;
    let (needed, allowed) = (memory::mebibytes(heap), limit >> 20);
    (!has_capability(CapabilitySet::IPC_LOCK)).then(|| {
        Error::new(
            format!("vfio must lock {needed} MiB of memory, and this process may lock {allowed}"),
            "run `sudo prlimit --pid $$ --memlock=unlimited`",
        )
    })
}

/// The form that sysfs uses, from `DOMAIN:BUS:SLOT.FUNCTION` or `BUS:SLOT.FUNCTION`.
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
