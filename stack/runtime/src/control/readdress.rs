//! Taking a change of a host's addresses to the lcores, and to the kernel's side of the taps.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastsock_protocols::host_config::PortConfig;
use fastsock_protocols::route::Fib;
use ipnet::IpNet;

use super::kernel_tap::KernelTap;
use super::stack::Stack;
use crate::dataplane::Lcore;

#[derive(Clone)]
pub(super) struct Readdressing {
    host: usize,
    /// The ports whose addresses change, if only in their order.
    pub ports: Vec<PortChange>,
}

#[derive(Clone)]
pub(super) struct PortChange {
    pub port: u16,
    all: Vec<IpNet>,
    pub added: Vec<IpNet>,
    pub removed: Vec<IpNet>,
}

impl Readdressing {
    pub(super) fn between(host: usize, old: &[PortConfig], new: &[PortConfig]) -> Self {
        let lists = old.iter().zip(new).map(|(old, new)| (&old.addresses, &new.addresses));
        let changed = (0..).zip(lists).filter(|(_, (old, new))| old != new);
        let ports = changed.map(|(port, (old, new))| PortChange {
            port,
            all: new.clone(),
            added: without(new, old),
            removed: without(old, new),
        });
        Self { host, ports: ports.collect() }
    }

    /// `fib` must have the routes of the new addresses. Returns the old FIB, for the caller's thread
    /// to free.
    pub(super) fn apply(&self, lcore: &mut Lcore, fib: Arc<Fib>) -> Arc<Fib> {
        let (now, host, device) =
            (lcore.now(), &mut lcore.hosts[self.host], &mut lcore.devices[self.host]);
        let old =
            host.set_all_addresses(self.ports.iter().map(|it| (it.port, it.all.clone())), fib);
        for PortChange { port, all, added, .. } in &self.ports {
            device.ports[usize::from(*port)].spec.addresses.clone_from(all);
            for net in added.iter().filter(|_| lcore.index == 0) {
                host.announce(now, *port, net.addr(), device);
            }
        }
        old
    }

    /// Returns a message for each tap that has not followed.
    pub(super) fn update_taps(&self, stack: &Stack) -> Vec<String> {
        let (host, ports) =
            (self.host, Vec::from_iter(self.ports.iter().map(|it| usize::from(it.port))));
        let taps = stack.lcores[0].ask(move |lcore| {
            Vec::from_iter(
                ports.iter().map(|&port| lcore.devices[host].ports[port].spec.tap.clone()),
            )
        });
        let failures = self.ports.iter().zip(taps.wait()).filter_map(|(change, tap)| {
            let name = tap?.name;
            let error = change.update_tap(&name).err()?;
            Some(format!(
                "the stack has changed, but the kernel's {name} has not ({error}): use `ip address`"
            ))
        });
        failures.collect()
    }
}

impl PortChange {
    /// The kernel drops an interface's routes with its last address, so the new addresses go first.
    fn update_tap(&self, name: &str) -> io::Result<()> {
        let tap = KernelTap::named(name)?;
        // Otherwise removing a subnet's first address removes the others too.
        _ = std::fs::write(format!("/proc/sys/net/ipv4/conf/{name}/promote_secondaries"), "1");
        self.added.iter().for_each(|net| _ = tap.add_address(*net));
        for net in &self.removed {
            match tap.remove_address(*net) {
                Err(error) if error.kind() != ErrorKind::AddrNotAvailable => return Err(error),
                _ => {}
            }
        }
        // An IPv6 address whose prefix length has changed can be added only now.
        self.all.iter().try_for_each(|net| tap.add_address(*net))
    }
}

fn without(addresses: &[IpNet], others: &[IpNet]) -> Vec<IpNet> {
    let others: HashSet<_> = others.iter().collect();
    addresses.iter().copied().filter(|address| !others.contains(address)).collect()
}
