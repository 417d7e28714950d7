//! Whether each lcore has a CPU to itself, on the NUMA node of its cards.

use fastsock_dpdk::{DeviceSpec, Error, sysfs};
use fastsock_runtime::config::StackConfig;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::findings::Findings;

const CPUS: &str = "/sys/devices/system/cpu";

pub(super) fn examine(config: &StackConfig, findings: &mut Findings) {
    let (lcores, usable) = (&config.cpus, usable_cpus());
    let spare: Vec<_> = usable.iter().copied().filter(|cpu| !lcores.contains(cpu)).collect();
    if lcores.is_empty() {
        findings.ok("CPU", "`lcores` is not set, so the stack stays where it starts".into());
    } else if spare.is_empty() {
        let cause = "the lcores take every CPU, so programs must share theirs";
        findings.warning("CPU", Error::new(cause, "leave one out of `lcores`"));
    }
    for &cpu in lcores {
        if !usable.contains(&cpu) {
            let cause = format!("this process may not run on CPU {cpu}");
            let remedy = format!("choose `lcores` from {}", listed(&usable));
            findings.problem("CPU", Error::new(cause, remedy));
            continue;
        }
        let clashes: Vec<_> = shared_core(cpu, lcores)
            .into_iter()
            .chain(other_pinned_programs(cpu, &spare))
            .collect();
        if clashes.is_empty() {
            findings.ok("CPU", format!("no other program is pinned to CPU {cpu}"));
        }
        clashes.into_iter().for_each(|clash| findings.warning("CPU", clash));
    }
    examine_nodes(config, &usable, findings);
}

fn examine_nodes(config: &StackConfig, usable: &[usize], findings: &mut Findings) {
    for card in config.devices().filter_map(DeviceSpec::pci) {
        let Some(node) = card.node() else { continue };
        let is_near = |cpu: &usize| sysfs::link(format!("{CPUS}/cpu{cpu}/node{node}")).is_some();
        let near: Vec<_> = usable.iter().copied().filter(is_near).collect();
        let possible = if config.cpus.is_empty() { usable } else { &config.cpus };
        match possible.iter().find(|cpu| usable.contains(cpu) && !is_near(cpu)) {
            Some(cpu) if !near.is_empty() => {
                let cause = format!("{card} is on node {node}, and CPU {cpu} is not");
                let remedy = format!("choose `lcores` from {}", listed(&near));
                findings.warning("NUMA", Error::new(cause, remedy));
            }
            _ => findings.ok("NUMA", format!("no CPU is nearer to {card} than the lcores'")),
        }
    }
}

/// The CPUs that a thread can be pinned to. Each is tried, since an lcore may leave the affinity
/// mask that it inherits.
fn usable_cpus() -> Vec<usize> {
    let pins = |cpu: &usize| {
        let mut only = CpuSet::new();
        only.set(*cpu);
        sched_setaffinity(None, &only).is_ok()
    };
    let thread = std::thread::spawn(move || (0..CpuSet::MAX_CPU).filter(pins).collect());
    thread.join().unwrap_or_default()
}

fn shared_core(cpu: usize, lcores: &[usize]) -> Option<Error> {
    let core = |cpu| sysfs::text(format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"));
    let own = core(cpu)?;
    let sibling =
        lcores.iter().find(|&&other| other < cpu && core(other).as_ref() == Some(&own))?;
    let cause = format!("CPUs {sibling} and {cpu} are two threads of one core");
    Some(Error::new(cause, "choose `lcores` that `lscpu -e` shows on different cores"))
}

/// Other programs that have a thread pinned to `cpu`.
fn other_pinned_programs(cpu: usize, spare: &[usize]) -> Vec<Error> {
    let is_pinned = |pid: &str, thread: &str| {
        let status = sysfs::text(format!("/proc/{pid}/task/{thread}/status")).unwrap_or_default();
        // The kernel's own threads have no memory map.
        status.contains("VmSize:") && status.contains(&format!("Cpus_allowed_list:\t{cpu}\n"))
    };
    let pids = sysfs::names("/proc").into_iter().filter(|name| {
        !spare.is_empty() && name.parse().is_ok_and(|pid: u32| pid != std::process::id())
    });
    let pinned = pids.filter_map(|pid| {
        let threads = sysfs::names(format!("/proc/{pid}/task"));
        let thread = threads.iter().find(|thread| is_pinned(&pid, thread))?;
        let name = sysfs::text(format!("/proc/{pid}/comm"))?;
        Some(Error::new(
            format!("{name} (pid {pid}) is pinned to CPU {cpu} too"),
            format!("change `lcores`, or run `sudo taskset -cp {} {thread}`", listed(spare)),
        ))
    });
    pinned.collect()
}

/// A CPU list in `taskset`'s format, such as `0-3,8`.
fn listed(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
