//! Starting DPDK's environment abstraction layer (EAL).

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::path::Path;

use dpdk_sys as sys;
use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{DeviceSpec, Error, log, memory, signals};

static STARTED: Mutex<bool> = Mutex::new(false);

/// Proof that DPDK is running.
#[derive(Clone, Copy, Debug)]
pub struct Eal {
    hugepages: bool,
    dma: bool,
    /// Whether a device may need the mbufs to be in DPDK's heap.
    shares_mbufs: bool,
}

impl Eal {
    /// Starts DPDK with room for `pool_bytes` of pools, on hugepages if enough are free. It
    /// shares no file with other processes, so any number can run and SIGKILL leaves nothing.
    pub fn start(pool_bytes: usize, devices: &[DeviceSpec]) -> Result<Self, Error> {
        let mut started = STARTED.lock();
        if *started {
            return Err(Error::new("DPDK has already been started", "use one stack per process"));
        }
        let bytes = memory::heap_for(pool_bytes);
        memory::check_file_size_limit(bytes)?;
        let hugepages = memory::can_take_hugepages(bytes);
        let dma = devices.iter().any(DeviceSpec::is_pci);
        let eal =
            Self { hugepages, dma, shares_mbufs: !devices.iter().all(DeviceSpec::copies_frames) };
        for device in devices {
            device.check_before_start(hugepages, bytes)?;
        }
        for caveat in devices.iter().filter_map(|device| device.pci()?.taken_interfaces()) {
            tracing::warn!("{caveat}");
        }
        if !hugepages {
            memory::check_ordinary(bytes)?;
        }
        if devices.iter().any(|device| device.is("net_tap")) {
            signals::block_on_this_thread();
        }

        // The EAL pins the thread that starts it, but lcores are threads of our own.
        let allowed = sched_getaffinity(None).map_err(affinity_error)?;
        let first_cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap_or(0);
        // DPDK can be initialised only once, even if that fails. The errors above leave it
        // untouched.
        *started = true;
        let result = init(eal.arguments(eal.heap_bytes(pool_bytes), first_cpu, devices));
        sched_setaffinity(None, &allowed).map_err(affinity_error)?;
        remove_runtime_folder();
        result.map(|()| eal)
    }

    pub fn uses_hugepages(self) -> bool {
        self.hugepages
    }

    /// The frequency of the time stamp counter.
    pub fn clock_hz(self) -> u64 {
        // SAFETY: it reads a value that the EAL set as it started.
        unsafe { sys::rte_get_tsc_hz() }
    }

    /// Without hugepages, DPDK's heap is a shared file, which seldom gets transparent huge pages.
    pub(crate) fn pool_memory(self) -> sys::fs_pool_memory {
        match self {
            _ if self.hugepages || self.dma => sys::FS_POOL_FOR_DMA,
            _ if self.shares_mbufs => sys::FS_POOL_IN_HEAP,
            _ => sys::FS_POOL_PRIVATE,
        }
    }

    fn heap_bytes(self, pool_bytes: usize) -> usize {
        // A private pool leaves only rings of pointers to its mbufs in the heap.
        let is_private = self.pool_memory() == sys::FS_POOL_PRIVATE;
        memory::heap_for(if is_private { pool_bytes / 64 } else { pool_bytes })
    }

    /// Pins this thread to `cpu` and gives it its own cache in each pool.
    pub fn become_lcore(self, cpu: usize) -> Result<LcoreGuard, Error> {
        let refusal = || {
            Error::new(
                format!("this process may not run on CPU {cpu}"),
                "set `lcores` to a CPU that `taskset -cp $$` lists",
            )
        };
        if cpu >= CpuSet::MAX_CPU {
            return Err(refusal());
        }
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).map_err(|_| refusal())?;
        let guard = register_thread()?;
        signals::unblock_on_this_thread();
        Ok(guard)
    }

    fn arguments(self, bytes: usize, cpu: usize, devices: &[DeviceSpec]) -> Vec<String> {
        let mut arguments = vec![
            "fastsock".to_owned(),
            format!("--lcores=0@{cpu}"),
            "--file-prefix=fastsock".to_owned(),
            "--no-telemetry".to_owned(),
        ];
        let megabytes = format!("-m{}", memory::mebibytes(bytes));
        // virtio_user passes nothing unless the hugepages are in one file.
        let memory = if self.hugepages {
            ["--in-memory", "--single-file-segments"].as_slice()
        } else {
            &["--no-huge", "--no-shconf", &megabytes]
        };
        arguments.extend(memory.iter().map(|&flag| flag.to_owned()));
        if !self.dma {
            arguments.extend(["--no-pci".to_owned(), "--iova-mode=va".to_owned()]);
        }
        let pci = devices.iter().filter(|device| device.is_pci());
        arguments.extend(pci.map(|device| format!("--allow={device}")));
        arguments
    }
}

/// Gives this thread an lcore id. The EAL must be running.
pub(crate) fn register_thread() -> Result<LcoreGuard, Error> {
    log::clear_error();
    // SAFETY: it checks that the EAL is running.
    if unsafe { sys::rte_thread_register() } < 0 {
        return Err(Error::unexplained("DPDK has no room for another lcore", errno()));
    }
    Ok(LcoreGuard(PhantomData))
}

/// A thread stays registered as an lcore until it drops this.
#[derive(Debug)]
pub struct LcoreGuard(PhantomData<*const ()>);

impl Drop for LcoreGuard {
    fn drop(&mut self) {
        // SAFETY: the guard cannot leave the thread that registered.
        unsafe { sys::rte_thread_unregister() }
    }
}

/// DPDK's version, such as "DPDK 22.11.11".
pub fn version() -> String {
    // SAFETY: it returns a static string, and needs no EAL.
    unsafe { CStr::from_ptr(sys::fs_version()) }.to_string_lossy().into_owned()
}

pub(crate) fn errno() -> i32 {
    // SAFETY: it only reads a thread-local.
    unsafe { sys::fs_errno() }
}

fn init(arguments: Vec<String>) -> Result<(), Error> {
    tracing::debug!("starting the EAL: {}", arguments.join(" "));
    // The arguments are leaked, because the EAL may keep pointers to them.
    let leak = |text| CString::new(text).expect("devices hold no NUL").into_raw();
    let argv: &mut [*mut c_char] = arguments.into_iter().map(leak).collect::<Vec<_>>().leak();
    // SAFETY: `argv` holds that many C strings, and `STARTED` makes this the only call.
    let result = unsafe { sys::fs_eal_init(argv.len() as i32, argv.as_mut_ptr(), Some(log::sink)) };
    if result >= 0 {
        return Ok(());
    }
    let reason = log::last_errors().unwrap_or_else(|| log::first_error(errno()));
    // The EAL looks in /sys/module for VFIO even when no device is a card.
    if !Path::new("/sys/module").exists() {
        return Err(Error::new(
            format!("DPDK cannot start ({reason}), and /sys/module is missing"),
            "mount sysfs, or give systemd-nspawn `--bind-ro /sys/module`",
        ));
    }
    Err(Error::quoting("DPDK cannot start", &reason))
}

/// Removes the EAL's runtime folder, which it creates even when it is told to keep no files.
fn remove_runtime_folder() {
    // SAFETY: it returns a static string.
    let folder = unsafe { CStr::from_ptr(sys::rte_eal_get_runtime_dir()) };
    _ = rustix::fs::rmdir(folder);
}

fn affinity_error(error: rustix::io::Errno) -> Error {
    Error::new(format!("cannot set this thread's CPUs ({error})"), "allow sched_setaffinity")
}
