//! Which kernel driver a card must be bound to, and the commands that do it.

use super::{NO_IOMMU_MODE, Pci};
use crate::{Error, sysfs};

/// vfio allows other devices of the IOMMU group to stay on these drivers, since they do no DMA.
const HARMLESS_TO_VFIO: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];
/// The cards of these kernel drivers are known to work on `uio_pci_generic`. It needs a legacy
/// interrupt that can be masked, which the X550, the X710, ENA and virtual functions lack.
const FIT_FOR_GENERIC_UIO: [&str; 5] = ["e1000", "e1000e", "igb", "virtio-pci", "vmxnet3"];

impl Pci {
    /// Checks that the device exists, and is bound to a driver that DPDK can work through.
    pub fn check_binding(&self) -> Result<(), Error> {
        if !self.path("").exists() {
            let cause = format!("there is no PCI device {self}");
            Err(Error::new(cause, "`fastsock doctor` and `lspci -D` list the addresses"))
        } else if self.is_on("vfio-pci") || self.is_bifurcated() || self.is_on_uio() {
            Ok(())
        } else if self.is_network_card() {
            Err(self.unbound())
        } else {
            // It may be a disk controller, so never advise unbinding it.
            let cause = format!("{self} is no network card");
            Err(Error::new(cause, "`fastsock doctor` lists those that are"))
        }
    }

    fn unbound(&self) -> Error {
        let mut cause =
            format!("{self} is bound to {}", self.driver().unwrap_or("no driver".into()));
        let mut remedy = if self.iommu_group().is_some() {
            self.advice_to_bind("", "vfio-pci")
        } else {
            cause += ", and is behind no IOMMU";
            format!(
                "if the machine has one, turn it on in the firmware and boot with intel_iommu=on; \
                 or else do without its protection and {}",
                self.advice_without_iommu()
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

    pub(super) fn advice_without_iommu(&self) -> String {
        if kernel_has_no_iommu_mode() {
            let first = format!("sudo modprobe vfio && echo 1 | sudo tee {NO_IOMMU_MODE} && ");
            self.advice_to_bind(&first, "vfio-pci")
        } else if FIT_FOR_GENERIC_UIO.iter().any(|driver| self.is_on(driver)) {
            self.advice_to_bind("", "uio_pci_generic")
        } else {
            let option = if self.is_ena() { " wc_activate=1" } else { "" };
            format!(
                "{}; this kernel's vfio has no no-IOMMU mode, and igb_uio is in the package \
                 dpdk-kmods-dkms",
                self.advice_to_bind(&format!("sudo modprobe igb_uio{option} && "), "igb_uio")
            )
        }
    }

    /// `first` goes before the command that binds.
    pub(super) fn advice_to_bind(&self, first: &str, driver: &str) -> String {
        let run = format!("run `{first}sudo driverctl set-override {self} {driver}`");
        match self.interfaces().first() {
            Some(interface) => format!("{run}, which takes {interface} away from the kernel"),
            None => run,
        }
    }

    /// Advice for a device that keeps vfio from using a card in its IOMMU group. The device may be
    /// a disk.
    pub(super) fn advice_to_make_room(&self) -> String {
        let bind = self.advice_to_bind("", "vfio-pci");
        format!("move the card to another slot or, if the kernel can spare that device, {bind}")
    }

    /// The other devices in the IOMMU group that would keep vfio from using this one, with their
    /// drivers.
    pub(super) fn group_peers_in_use(&self) -> impl Iterator<Item = (Self, String)> {
        let group = sysfs::names(self.path("iommu_group/devices")).into_iter().map(Self);
        group.filter(move |it| it != self).filter_map(|peer| {
            let driver = peer.driver().filter(|it| !HARMLESS_TO_VFIO.contains(&it.as_str()))?;
            Some((peer, driver))
        })
    }
}

/// Debian's kernels are built without it. Until vfio is loaded, only the kernel's config can tell.
fn kernel_has_no_iommu_mode() -> bool {
    let release = sysfs::text("/proc/sys/kernel/osrelease").unwrap_or_default();
    let config = sysfs::text(format!("/boot/config-{release}")).unwrap_or_default();
    sysfs::text(NO_IOMMU_MODE).is_some() || config.lines().any(|it| it == "CONFIG_VFIO_NOIOMMU=y")
}
