//! How much memory DPDK takes, and whether this process can have it.

#![allow(unsafe_code)]

use std::fs;
use std::path::Path;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use crate::{Error, sysfs};

/// The heap needed for rings, descriptors and drivers' own tables.
const BASE_HEAP: usize = 32 << 20;
const SMALL_HUGEPAGE: usize = 2 << 20;
const MACHINE_POOLS: &str = "/sys/kernel/mm/hugepages";
const USE_LESS_MEMORY: &str = "lower `buffers` in the config, or use fewer ports and queues";

/// The heap size needed for `pool_bytes` of mbuf pools.
pub fn heap_for(pool_bytes: usize) -> usize {
    pool_bytes + BASE_HEAP
}

/// Bytes of ordinary memory that this process can fill without being killed.
pub fn available() -> usize {
    let summary = sysfs::text("/proc/meminfo").unwrap_or_default();
    let kilobytes = summary.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<usize>().ok()
    });
    kilobytes.map_or(usize::MAX, |it| it << 10).min(cgroup_limit().unwrap_or(usize::MAX))
}

fn cgroup_limit() -> Option<usize> {
    let memberships = sysfs::text("/proc/self/cgroup")?;
    let limits = memberships.lines().filter_map(|line| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => ("/sys/fs/cgroup", "memory.max", group),
            ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let of_group = |group| sysfs::number(Path::new(root).join(group).join(file));
        Path::new(group).ancestors().filter_map(of_group).min()
    });
    limits.min()
}

/// The free bytes of whichever hugepage size has the most, on one NUMA node or, with `None`, on
/// all.
pub fn free_hugepages(node: Option<usize>) -> usize {
    let pools = fs::read_dir(hugepage_pools(node)).into_iter().flatten().flatten();
    let free = pools.filter_map(|pool| {
        let name = pool.file_name().into_string().ok()?;
        let kilobytes: usize = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let count = |file| sysfs::number(pool.path().join(file)).unwrap_or(0);
        Some(count("free_hugepages").saturating_sub(count("resv_hugepages")) * (kilobytes << 10))
    });
    free.max().unwrap_or(0)
}

/// The error for too few hugepages. `purpose` begins the message, as in "the NIC needs".
pub fn hugepage_shortage(purpose: &str, bytes: usize, node: Option<usize>) -> Error {
    let pool = format!("{}/hugepages-2048kB", hugepage_pools(node));
    let count = |file| sysfs::number(format!("{pool}/{file}")).unwrap_or(0);
    let taken = count("nr_hugepages").saturating_sub(count("free_hugepages"));
    let wanted = taken + count("resv_hugepages") + bytes.div_ceil(SMALL_HUGEPAGE);
    let (needed, free) = (mebibytes(bytes), free_hugepages(node) >> 20);
    let cause = format!("{purpose} {needed} MiB of hugepages, and {free} MiB are free");
    if free >= needed {
        return Error::new(
            cause,
            "this process may not take them: raise its cgroup's hugetlb limit",
        );
    }
    Error::new(cause, format!("run `echo {wanted} | sudo tee {pool}/nr_hugepages`"))
}

fn hugepage_pools(node: Option<usize>) -> String {
    node.map_or(MACHINE_POOLS.into(), |node| {
        format!("/sys/devices/system/node/node{node}/hugepages")
    })
}

/// Tries to allocate the hugepages. No other test accounts for permissions, reservations and
/// cgroups.
pub(crate) fn can_take_hugepages(bytes: usize) -> bool {
    [MemfdFlags::HUGE_2MB, MemfdFlags::HUGE_1GB].into_iter().any(|size| {
        memfd_create("probe", MemfdFlags::HUGETLB | MemfdFlags::CLOEXEC | size)
            .and_then(|file| fallocate(file, FallocateFlags::empty(), 0, bytes as u64))
            .is_ok()
    })
}

/// Checks `RLIMIT_FSIZE`. DPDK's heap is a memfd, and growing it past that limit would kill the
/// process.
pub fn check_file_size_limit(bytes: usize) -> Result<(), Error> {
    let limit = getrlimit(Resource::Fsize).current;
    if limit.is_some_and(|limit| limit < bytes as u64) {
        Err(over_limit(bytes, "-f"))
    } else {
        Ok(())
    }
}

/// Checks that a heap of this size is possible on ordinary pages.
pub fn check_ordinary(bytes: usize) -> Result<(), Error> {
    let available = available();
    if bytes > available {
        let (needed, available) = (mebibytes(bytes), available >> 20);
        let cause = format!("packet buffers need {needed} MiB, and {available} MiB are available");
        return Err(Error::new(cause, USE_LESS_MEMORY));
    }
    let (nowhere, flags) = (std::ptr::null_mut(), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: a fresh mapping, unmapped before anything can refer to it.
    unsafe {
        mmap_anonymous(nowhere, bytes, ProtFlags::empty(), flags).and_then(|at| munmap(at, bytes))
    }
    .map_err(|_| over_limit(bytes, "-v"))
}

fn over_limit(bytes: usize, limit: &str) -> Error {
    let cause = format!("DPDK needs {} MiB of memory and may not have it", mebibytes(bytes));
    Error::new(cause, format!("run `ulimit {limit} unlimited`, or {USE_LESS_MEMORY}"))
}

/// Converts to MiB, rounding up so that a requirement is never understated.
pub fn mebibytes(bytes: usize) -> usize {
    bytes.div_ceil(1 << 20)
}
