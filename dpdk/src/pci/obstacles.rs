//! What keeps this process from using a card that is bound to the right driver.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::Pci;
use crate::permissions::{has_capability, may_open};
use crate::{Error, memory, sysfs};

const USE_SUDO: &str = "use `sudo fastsock`";

impl Pci {
    /// The problems that would keep this process from using the device with a heap of this size.
    pub(crate) fn obstacles(&self, heap: usize) -> Vec<Error> {
        let mut found = match self.driver().as_deref() {
            Some("vfio-pci") => self.vfio_obstacles(heap),
            Some("mlx4_core") => self.verbs_obstacles("mlx4_ib", heap),
            Some("mlx5_core") => self.verbs_obstacles("mlx5_ib", heap),
            _ => self.iommu_obstacle().into_iter().collect(),
        };
        if let Some(how) = self.physical_addressing()
            && !has_capability(CapabilitySet::SYS_ADMIN)
        {
            found.push(Error::new(format!("{self} is {how}, which only root may use"), USE_SUDO));
        }
        found
    }

    fn vfio_obstacles(&self, heap: usize) -> Vec<Error> {
        let Some(group) = sysfs::link(self.path("iommu_group")) else { return Vec::new() };
        if self.iommu_group().is_none() {
            return file_obstacle(&format!("/dev/vfio/noiommu-{group}")).into_iter().collect();
        }
        let peers = self.group_peers_in_use().map(|(peer, driver)| {
            Error::new(
                format!("{self} shares its IOMMU group with {peer}, which is bound to {driver}"),
                peer.advice_to_make_room(),
            )
        });
        let file = file_obstacle(&format!("/dev/vfio/{group}"));
        peers.chain(file).chain(memlock_obstacle("vfio", heap)).collect()
    }

    /// DPDK reaches a ConnectX through the verbs device that `module` makes for it.
    fn verbs_obstacles(&self, module: &str, heap: usize) -> Vec<Error> {
        let device = match sysfs::names(self.path("infiniband_verbs")).first() {
            Some(name) => file_obstacle(&format!("/dev/infiniband/{name}")),
            None => Some(Error::new(
                format!("{self} has no verbs device"),
                format!("run `sudo modprobe -a ib_uverbs {module}`"),
            )),
        };
        let rights = (!has_capability(CapabilitySet::NET_RAW | CapabilitySet::NET_ADMIN))
            .then(|| Error::new(format!("{self} needs CAP_NET_RAW and CAP_NET_ADMIN"), USE_SUDO));
        device.into_iter().chain(rights).chain(memlock_obstacle(module, heap)).collect()
    }

    fn iommu_obstacle(&self) -> Option<Error> {
        let domain = sysfs::text(self.path("iommu_group/type"))?;
        (self.is_on_uio() && domain.starts_with("DMA")).then(|| {
            Error::new(
                format!("{self} is on uio, and the IOMMU would block what it sends and receives"),
                self.advice_to_bind("", "vfio-pci"),
            )
        })
    }
}

/// Checks that a device file in a folder of `/dev` can be opened.
fn file_obstacle(file: &str) -> Option<Error> {
    if !Path::new(file).exists() {
        let remedy = format!("if this is a container, give it {}", file.rsplit_once('/')?.0);
        return Some(Error::new(format!("there is no {file}"), remedy));
    }
    let remedy = format!("run `sudo chown $(id -u) {file}`");
    (!may_open(file)).then(|| Error::new(format!("this user may not open {file}"), remedy))
}

/// Checks `RLIMIT_MEMLOCK`, since the kernel's driver pins the heap.
fn memlock_obstacle(driver: &str, heap: usize) -> Option<Error> {
    let limit = getrlimit(Resource::Memlock).current.filter(|&limit| limit < heap as u64)?;
    let (needed, allowed) = (memory::mebibytes(heap), limit >> 20);
    (!has_capability(CapabilitySet::IPC_LOCK)).then(|| {
        Error::new(
            format!(
                "{driver} must lock {needed} MiB of memory, and this process may lock {allowed}"
            ),
            "run `sudo prlimit --pid $$ --memlock=unlimited`",
        )
    })
}
