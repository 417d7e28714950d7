//! Naming a device, and explaining why it cannot be used.

use std::fmt;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::{Error, log};

/// Kernel drivers that share their device with DPDK.
const BIFURCATED: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];

/// A PCI address or a virtual device's name, then the driver's arguments after a comma.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device(String);

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (name, arguments) = text.split_at(text.find(',').unwrap_or(text.len()));
        let is_virtual = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.contains('_');
        match pci_address(name) {
            Some(address) if !text.contains('\0') => Ok(Self(address + arguments)),
            None if is_virtual && !text.contains('\0') => Ok(Self(text.to_owned())),
            _ => Err(Error::new(
                format!("{text:?} is not a device"),
                "give a PCI address such as \"0000:03:00.0\", or a DPDK virtual device such as \
                 \"net_tap0,iface=fs0\" or \"net_af_packet0,iface=eth0\"",
            )),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Device {
    /// Without its arguments.
    pub fn name(&self) -> &str {
        self.0.split(',').next().unwrap_or_default()
    }

    pub fn is_pci(&self) -> bool {
        self.name().contains(':')
    }

    /// Under uio, asking for interrupts crashes vmxnet3 and is refused by virtio.
    pub(crate) fn may_try_interrupts(&self) -> bool {
        !self.kernel_driver().is_some_and(|driver| driver.contains("uio"))
    }

    /// The EAL probes PCI devices as it starts, and skips those that it cannot use in silence.
    pub(crate) fn check_before_start(&self, hugepages: bool, bytes: usize) -> Result<(), Error> {
        let name = self.name();
        if !self.is_pci() {
            return Ok(());
        }
        if !self.sysfs().exists() {
            let cause = format!("there is no PCI device {name}");
            return Err(Error::new(cause, "`lspci -D` lists the addresses"));
        }
        match self.kernel_driver().as_deref() {
            Some(driver) if driver == "vfio-pci" || BIFURCATED.contains(&driver) => Ok(()),
            Some(driver) if driver.contains("uio") && hugepages => Ok(()),
            Some(driver) if driver.contains("uio") => Err(Error::new(
                format!("{name} is on {driver}, which needs {} MiB of hugepages", bytes >> 20),
                format!("raise vm.nr_hugepages by {}", bytes.div_ceil(2 << 20)),
            )),
            driver => Err(Error::new(
                format!("{name} is bound to {}", driver.unwrap_or("no driver")),
                format!("run `dpdk-devbind.py --bind=vfio-pci {name}`"),
            )),
        }
    }

    /// A server that was killed leaves its socket, and the driver will not bind over it.
    pub(crate) fn remove_stale_socket(&self) {
        let path = if self.is("net_memif") && self.argument("role") == Some("server") {
            self.argument("socket").filter(|_| self.argument("socket-abstract") == Some("no"))
        } else if self.is("net_vhost") && self.argument("client") != Some("1") {
            self.argument("iface")
        } else {
            None
        };
        if let Some(path) = path.map(Path::new)
            && path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
            && UnixStream::connect(path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
        {
            _ = std::fs::remove_file(path);
        }
    }

    /// Why probing or starting failed with `errno`.
    pub(crate) fn explain(&self, errno: i32) -> Error {
        let said = log::complaint(errno);
        let remedy = if said.contains("failed to parse device") {
            let cause = format!("DPDK has no driver for {}", self.name());
            return Error::new(cause, "check its spelling, or install the librte-net-* package");
        } else if self.is_pci() {
            "check that DPDK supports it, that this user may open /dev/vfio/*, and `ulimit -l`"
        } else if self.is("net_tap") {
            "a tap needs /dev/net/tun, CAP_NET_ADMIN and an `iface` name that is free"
        } else if self.is("net_af_packet") || self.is("net_af_xdp") {
            "it needs CAP_NET_RAW and an `iface` that `ip link` lists"
        } else if self.is("net_pcap") {
            "check its files; with infinite_rx=1, `buffers` must be more than their frames"
        } else if self.is("net_memif") {
            "start the side with role=server first, and give both the same absolute `socket`"
        } else {
            "check its arguments; FASTSOCK_LOG=debug shows DPDK's log"
        };
        Error::new(format!("cannot use {} ({said})", self.name()), remedy)
    }

    pub(crate) fn is(&self, driver: &str) -> bool {
        self.0.starts_with(driver)
    }

    fn argument(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn sysfs(&self) -> PathBuf {
        Path::new("/sys/bus/pci/devices").join(self.name())
    }

    fn kernel_driver(&self) -> Option<String> {
        let link = self.sysfs().join("driver").read_link().ok()?;
        Some(link.file_name()?.to_string_lossy().into_owned())
    }
}

/// The form that sysfs uses, from `DOMAIN:BUS:SLOT.FUNCTION` or `BUS:SLOT.FUNCTION`.
fn pci_address(name: &str) -> Option<String> {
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
