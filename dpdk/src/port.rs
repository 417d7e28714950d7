//! Ethernet ports: finding, configuring and starting them.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::null;
use std::sync::Arc;

use dpdk_sys as sys;
use parking_lot::Mutex;

use crate::error::check;
use crate::interrupt_thread::Periodic;
use crate::kernel_drops::KernelDrops;
use crate::link::{self, Link};
use crate::running::{Features, RunningPort};
use crate::status::Status;
use crate::{DeviceSpec, Eal, Error, Pool, Queue, disconnect, log};

/// The RSS settings: the word that the Toeplitz key repeats, and the period of the redirection
/// table.
pub const RSS: (u16, usize) = (sys::FS_RSS_KEY_WORD as u16, sys::FS_RSS_TABLE as usize);
const STANDARD_MTU: u16 = 1500;
/// The Ethernet header and FCS.
const FRAME_OVERHEAD: u32 = 18;

// Driver quirks. Others are in link.rs, kernel_drops.rs, disconnect.rs and ring_slots.rs.

/// These drivers report a 1518-byte limit, but carry larger frames as long as their MTU is not
/// raised.
const UNDERSTATED_MTU_DRIVERS: [&str; 3] = ["net_ring", "net_memif", "net_af_packet"];
/// This driver's TSO refuses segments that fill the MTU, and is done in software anyway.
const FAULTY_TSO_DRIVER: &str = "net_tap";
/// With receive checksum offload on, the peers of these drivers may leave checksums unfilled, and
/// we would forward such packets as they are.
const UNFILLED_CHECKSUM_DRIVERS: [&str; 3] = ["net_virtio", "net_virtio_user", "net_vhost"];
/// These drivers report queues that may not exist, and frames sent to such a queue are lost. With
/// memif the peer decides, and only some em cards have a second queue.
const OVERSTATED_QUEUES_DRIVERS: [&str; 2] = ["net_memif", "net_e1000_em"];

/// The sizes of each queue's rings. A driver rounds them to what it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    pub rx: u16,
    pub tx: u16,
}

impl Default for Descriptors {
    fn default() -> Self {
        Self { rx: 1024, tx: 1024 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PortSetup {
    /// The number of queue pairs. With more than one, RSS spreads flows over them if the port
    /// supports it.
    pub queues: u16,
    pub descriptors: Descriptors,
    pub mtu: u16,
    /// `None` uses the device's own MAC address.
    pub mac: Option<[u8; 6]>,
    pub interrupts: bool,
    /// Whether received packets may be forwarded.
    pub forwarding: bool,
}

/// Packets that the device or its driver lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortDrops {
    pub rx_missed: u64,
    pub rx_no_buffer: u64,
    pub rx_errors: u64,
    pub tx_errors: u64,
}

#[derive(Debug)]
pub struct UnstartedPort {
    pub(crate) id: u16,
    /// `None` for a cable's end.
    pub(crate) device: Option<DeviceSpec>,
}

impl UnstartedPort {
    /// A PCI device must have been named to [`Eal::start`]. No device may be opened twice.
    pub fn open(_: Eal, device: &DeviceSpec) -> Result<Self, Error> {
        static OPENED: Mutex<Vec<u16>> = Mutex::new(Vec::new());
        let c_string = |text: &str| CString::new(text).expect("devices hold no NUL");
        if !device.is_pci() {
            device.remove_stale_socket();
            log::clear_error();
            // SAFETY: the EAL is running, and the argument is a C string.
            let result = unsafe { sys::fs_dev_probe(c_string(&device.to_string()).as_ptr()) };
            if result < 0 {
                return Err(device.explain(-result));
            }
        }
        // SAFETY: the EAL is running, and the name is a C string.
        let found = unsafe { sys::fs_port_find(c_string(device.name()).as_ptr()) };
        let id = u16::try_from(found).map_err(|_| device.explain(-found))?;
        let mut opened = OPENED.lock();
        if opened.contains(&id) {
            return Err(Error::new(format!("{} is in use", device.name()), "name it only once"));
        }
        opened.push(id);
        Ok(Self { id, device: Some(device.clone()) })
    }

    /// The number of queue pairs that is safe to use by default.
    pub fn usable_queues(&self) -> u16 {
        let info = self
            .info()
            .ok()
            .filter(|(_, driver)| !OVERSTATED_QUEUES_DRIVERS.contains(&driver.as_str()));
        info.map_or(1, |(info, _)| info.max_queues.max(1))
    }

    /// Starts the port with every offload that it has, receiving into `pool`.
    pub fn start(self, pool: Pool, setup: PortSetup) -> Result<(Port, Vec<Queue>), Error> {
        let (info, driver) = self.info()?;
        if setup.queues > info.max_queues {
            return Err(Error::new(
                format!("this {driver} port cannot have {} queues", setup.queues),
                format!("set `queues` to {} or less, or give the device more", info.max_queues),
            ));
        }
        let mut wanted = sys::fs_port_setup {
            queues: setup.queues,
            mtu: device_mtu(&driver, &info, setup.mtu)?,
            rx_checksum: info.rx_checksum
                && !(setup.forwarding && UNFILLED_CHECKSUM_DRIVERS.contains(&driver.as_str())),
            tx_checksum: info.tx_checksum,
            tso: info.tso && info.tx_checksum && driver != FAULTY_TSO_DRIVER,
            rss: info.rss && setup.queues > 1,
            interrupts: setup.interrupts
                && self.device.as_ref().is_some_and(DeviceSpec::may_try_interrupts),
        };
        disconnect::hook(self.id, &driver);
        let disconnects = disconnect::count();
        let mut started = self.bring_up(pool, &wanted, setup.descriptors);
        if started.is_err() && wanted.interrupts {
            wanted.interrupts = false;
            started = self.bring_up(pool, &wanted, setup.descriptors);
        }
        started?;
        // SAFETY: the port has been started.
        if wanted.rss && unsafe { sys::fs_port_spread(self.id, setup.queues) } < 0 {
            tracing::info!("{driver} keeps its own RSS table, so lcores may hand frames over");
        }

        let sys::fs_port_setup { rx_checksum, tx_checksum, tso, rss, interrupts, .. } = wanted;
        let features = Features { rx_checksum, tx_checksum, tso, rss, interrupts };
        let mac = self.set_mac_filters(setup.mac);
        let running = Arc::new(RunningPort { id: self.id, is_memif: driver == "net_memif" });
        let queues = (0..setup.queues).map(|index| Queue::new(&running, index, features)).collect();
        let link = Link::new(self.id, &driver, info.kernel_index, self.device.as_ref());
        let kernel_drops = self.device.as_ref().map(KernelDrops::of).unwrap_or_default();
        let status = Arc::new(Status::new(self.id, link, kernel_drops));
        let monitor = self.device.map(|device| link::monitor(status.clone(), device, disconnects));
        Ok((Port { _monitor: monitor, running, status, driver, mac, features }, queues))
    }

    /// What the device can do, and its driver's name.
    fn info(&self) -> Result<(sys::fs_port_info, String), Error> {
        let mut info = sys::fs_port_info::default();
        // SAFETY: the port exists, and `info` is ours to fill.
        self.check(unsafe { sys::fs_port_info(self.id, &mut info) })?;
        // SAFETY: a driver's name is a static C string.
        Ok((info, unsafe { CStr::from_ptr(info.driver) }.to_string_lossy().into_owned()))
    }

    fn bring_up(
        &self,
        pool: Pool,
        setup: &sys::fs_port_setup,
        rings: Descriptors,
    ) -> Result<(), Error> {
        let (id, mut rx, mut tx) = (self.id, rings.rx, rings.tx);
        // SAFETY: the port exists. One that has no node gives -1, which means any.
        let node = unsafe { sys::rte_eth_dev_socket_id(id) }.cast_unsigned();
        log::clear_error();
        // SAFETY: the port is stopped and has no queues in use, the pool is never freed, and a
        // null queue configuration means the driver's default.
        unsafe {
            self.check(sys::fs_port_configure(id, setup))?;
            self.check(sys::rte_eth_dev_adjust_nb_rx_tx_desc(id, &mut rx, &mut tx))?;
            for queue in 0..setup.queues {
                self.check(sys::rte_eth_rx_queue_setup(
                    id,
                    queue,
                    rx,
                    node,
                    null(),
                    pool.as_ptr(),
                ))?;
                self.check(sys::rte_eth_tx_queue_setup(id, queue, tx, node, null()))?;
            }
            self.check(sys::rte_eth_dev_start(id))
        }
    }

    /// Makes the port receive our MAC address and all multicast, and returns that address. Errors
    /// are ignored, because virtual devices have no filters.
    fn set_mac_filters(&self, chosen: Option<[u8; 6]>) -> [u8; 6] {
        let mut own = sys::rte_ether_addr::default();
        // SAFETY: the port exists, and `own` is ours to fill.
        unsafe { sys::rte_eth_macaddr_get(self.id, &mut own) };
        if self.device.as_ref().is_some_and(|device| device.is("net_tap")) {
            // The driver reports the MAC address of the kernel's side, so ours must differ from it.
            own.addr_bytes[0] ^= 0x04;
            return chosen.unwrap_or(own.addr_bytes);
        }
        let mut address = sys::rte_ether_addr { addr_bytes: chosen.unwrap_or(own.addr_bytes) };
        // SAFETY: the port exists, and the address is copied.
        unsafe {
            sys::rte_eth_allmulticast_enable(self.id);
            if address.addr_bytes != own.addr_bytes
                && sys::rte_eth_dev_mac_addr_add(self.id, &mut address, 0) < 0
            {
                sys::rte_eth_promiscuous_enable(self.id);
            }
        }
        address.addr_bytes
    }

    fn check(&self, result: i32) -> Result<(), Error> {
        match &self.device {
            Some(device) if result < 0 => Err(device.explain(-result)),
            _ => check(result, || "cannot start a cable".to_owned()),
        }
    }
}

/// The MTU to configure in the driver, for packets of up to `mtu` bytes.
fn device_mtu(driver: &str, info: &sys::fs_port_info, mtu: u16) -> Result<u16, Error> {
    let max_mtu = info.max_frame.saturating_sub(FRAME_OVERHEAD).min(info.max_mtu.into());
    if UNDERSTATED_MTU_DRIVERS.contains(&driver) {
        Ok(mtu.min(STANDARD_MTU))
    } else if u32::from(mtu) <= max_mtu {
        Ok(mtu)
    } else {
        Err(Error::new(
            format!("{driver} cannot carry an MTU of {mtu}"),
            format!("set `mtu` to {max_mtu} or less"),
        ))
    }
}

/// A started port. It closes when it and its queues are all gone.
#[derive(Debug)]
pub struct Port {
    /// Must be dropped before `running`, since it uses the port.
    _monitor: Option<Periodic>,
    running: Arc<RunningPort>,
    status: Arc<Status>,
    pub driver: String,
    pub mac: [u8; 6],
    pub features: Features,
}

impl Port {
    /// The link's state when it was last read, which is done four times a second. Any thread may
    /// ask.
    pub fn link_up(&self) -> bool {
        self.status.is_up()
    }

    /// Reads the link's state and speed now. It may block, so an lcore must not call it.
    pub fn refresh_link(&self) {
        self.status.read_link();
    }

    /// The link speed in bit/s, as last read. Virtual devices report a made-up one.
    pub fn speed(&self) -> Option<u64> {
        let megabits = self.status.megabits();
        (megabits > 0).then(|| u64::from(megabits) * 1_000_000)
    }

    /// Turns on promiscuous mode, on devices that filter by MAC address.
    pub fn enable_promiscuous(&self) {
        // SAFETY: the port is running.
        unsafe { sys::rte_eth_promiscuous_enable(self.running.id) };
    }

    /// Reads the device's drop counts. It may block, so an lcore must not call it.
    pub fn drops(&self) -> PortDrops {
        self.status.read_drops()
    }

    /// What [`Self::drops`] last returned. Any thread may ask.
    pub fn last_drops(&self) -> PortDrops {
        self.status.drops()
    }
}
