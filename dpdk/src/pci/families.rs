//! What particular families of cards need from the machine, or do to it.

use std::ops::RangeInclusive;
use std::path::Path;

use super::Pci;
use crate::{DeviceSpec, Error, sysfs};

const AMAZON: u16 = 0x1d0f;
const INTEL: u16 = 0x8086;
/// Intel's 800 series, whose driver is ice. 0x1889 is their virtual function, which needs no file.
const ICE_DEVICES: [RangeInclusive<u16>; 11] = [
    0x0dbd..=0x0dbd,
    0x0dcd..=0x0dcd,
    0x1248..=0x124f,
    0x1261..=0x1267,
    0x12d1..=0x12de,
    0x151d..=0x151d,
    0x1591..=0x1593,
    0x1599..=0x159b,
    0x1888..=0x1888,
    0x188a..=0x189a,
    0x579c..=0x579f,
];
const DDP_FOLDER: &str = "intel/ice/ddp";
/// Newer releases of DPDK also look in the folder that this names.
const CUSTOM_FIRMWARE: &str = "/sys/module/firmware_class/parameters/path";
/// The offset of the Interrupt Pin register in PCI configuration space.
const INTERRUPT_PIN: usize = 0x3d;

impl Pci {
    /// What does not keep the card from starting, but the user should know beforehand.
    pub fn caveats(&self) -> Vec<Error> {
        let all = [self.taken_interfaces(), self.missing_interrupt(), self.slow_ena()];
        all.into_iter().flatten().collect()
    }

    /// A bifurcated card keeps its kernel interface, which makes it look safe to use. But DPDK's
    /// default flow rules take all that arrives for the card's MAC address.
    pub(crate) fn taken_interfaces(&self) -> Option<Error> {
        let is_up = |name: &String| {
            sysfs::text(self.path(&format!("net/{name}/operstate"))).is_none_or(|it| it != "down")
        };
        let name = self.interfaces().into_iter().find(is_up).filter(|_| self.is_bifurcated())?;
        Some(Error::new(
            format!("while fastsock uses {self}, it takes {name}'s traffic away from the kernel"),
            format!(
                "make sure that you are not logged in through {name}, and that nothing uses it"
            ),
        ))
    }

    /// The ice driver does not start without its DDP package, unless an argument says otherwise.
    pub(crate) fn missing_firmware(&self, device: &DeviceSpec) -> Option<Error> {
        let (vendor, model) = self.ids()?;
        let is_needed = vendor == INTEL
            && ICE_DEVICES.iter().any(|models| models.contains(&model))
            && device.argument("safe-mode-support") != Some("1")
            && device.argument("ddp_pkg_file").is_none();
        let custom = sysfs::text(CUSTOM_FIRMWARE).filter(|folder| !folder.is_empty());
        let mut roots =
            ["/lib/firmware", "/lib/firmware/updates"].into_iter().chain(custom.as_deref());
        (is_needed && !roots.any(|root| has_ddp_package(&Path::new(root).join(DDP_FOLDER)))).then(|| {
            Error::new(
                format!("{self} needs its DDP package, /lib/firmware/{DDP_FOLDER}/ice.pkg"),
                "install firmware-misc-nonfree on Debian 12 or firmware-intel-misc on Debian 13, \
                 both from non-free-firmware, or linux-firmware on Ubuntu",
            )
        })
    }

    pub(super) fn is_ena(&self) -> bool {
        self.ids().is_some_and(|(vendor, _)| vendor == AMAZON)
    }

    /// Drivers of virtual functions hear from the physical function or the firmware by interrupt.
    fn missing_interrupt(&self) -> Option<Error> {
        let pin = *std::fs::read(self.path("config")).ok()?.get(INTERRUPT_PIN)?;
        (pin == 0 && self.is_on("uio_pci_generic")).then(|| {
            Error::new(
                format!("{self} has no legacy interrupt, the only kind that uio_pci_generic has"),
                self.advice_without_iommu(),
            )
        })
    }

    /// ENA's low-latency queues write each header into the device, which is slow uncombined.
    fn slow_ena(&self) -> Option<Error> {
        (self.is_ena() && self.is_on("vfio-pci")).then(|| {
            Error::new(
                format!("{self} is an ENA, which sends slowly without write combining"),
                "mainline vfio-pci has none: use Amazon's patched vfio-pci or, without an IOMMU, \
                 igb_uio loaded with wc_activate=1",
            )
        })
    }
}

/// DPDK takes `ice.pkg`, or `ice-SERIAL.pkg` for one card, and either may be compressed.
fn has_ddp_package(folder: &Path) -> bool {
    sysfs::names(folder).iter().any(|name| {
        let Some((stem, "" | ".xz" | ".zst")) = name.split_once(".pkg") else { return false };
        let serial = stem.strip_prefix("ice-").filter(|it| u64::from_str_radix(it, 16).is_ok());
        (stem == "ice" || serial.is_some()) && folder.join(name).exists()
    })
}
