//! How two configs differ, but for the addresses, routes, neighbours and ACLs of their hosts. Commands
//! change those too, so they are compared with the running stack instead.

use std::collections::BTreeMap;
use std::fmt::Display;

use fastsock_protocols::host_config::mac_text;

use super::{Config, IdleMode, Link, PortSpec};

/// A line for each difference.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// Those that a reload applies.
    pub live: Vec<String>,
    /// Those that only a restart does.
    pub for_restart: Vec<String>,
    /// Whether both configs have the same hosts and ports, by name and in order.
    pub has_same_ports: bool,
}

/// Keys, each with its value as text.
type Keys = Vec<(&'static str, String)>;

impl Differences {
    pub fn between(old: &Config, new: &Config) -> Self {
        let mut for_restart = compare("", fixed_keys(old), fixed_keys(new));
        let cables = old.stack.cables.iter().chain(&new.stack.cables).map(|(name, _)| (name, ()));
        for name in BTreeMap::from_iter(cables).into_keys() {
            let [before, after] =
                [old, new].map(|it| it.stack.cables.get(name).copied().unwrap_or_default());
            for_restart.extend((before != after).then(|| format!("change [cable.{name}]")));
        }

        let [before, after] = [old, new].map(named_ports);
        let has_same_ports = before.iter().map(|it| &it.0).eq(after.iter().map(|it| &it.0));
        let [before, after] = [before, after].map(BTreeMap::from_iter);
        for (name, port) in &before {
            match after.get(name) {
                Some(other) => for_restart.extend(compare_ports(name, port, other)),
                None => for_restart.push(format!("remove {name}")),
            }
        }
        let added = after.keys().filter(|name| !before.contains_key(*name));
        for_restart.extend(added.map(|name| format!("add {name}")));
        if !has_same_ports && before.keys().eq(after.keys()) {
            for_restart.push("change the order of the ports".into());
        }
        Self { live: compare("", live_keys(old), live_keys(new)), for_restart, has_same_ports }
    }
}

fn named_ports(config: &Config) -> Vec<(String, &PortSpec)> {
    let hosts = config.stack.hosts.iter();
    let ports = hosts.flat_map(|host| host.ports.iter().map(move |port| (host, port)));
    ports.map(|(host, port)| (format!("port {} of host {}", port.name, host.name), port)).collect()
}

fn compare(of: &str, old: Keys, new: Keys) -> Vec<String> {
    let changed = old.into_iter().zip(new).filter(|(old, new)| old != new);
    changed
        .map(|((key, old), (_, new))| format!("change `{key}`{of} from {old} to {new}"))
        .collect()
}

fn compare_ports(name: &str, old: &PortSpec, new: &PortSpec) -> Vec<String> {
    let mut lines = compare(&format!(" of {name}"), port_keys(old), port_keys(new));
    // A key that `port_keys` lacks must not pass for one that a reload has applied.
    if lines.is_empty() && *old != (PortSpec { addresses: old.addresses.clone(), ..new.clone() }) {
        lines.push(format!("change {name}"));
    }
    lines
}

fn live_keys(Config { stack, metrics, .. }: &Config) -> Keys {
    let (tcp, limits) = (&stack.tcp, &stack.limits);
    vec![
        ("drain", format!("{:?}", stack.drain)),
        ("metrics", or("none", *metrics)),
        ("tcp.engine", tcp.engine.name().into()),
        ("tcp.send_buffer", or("the default", tcp.send_buffer)),
        ("tcp.receive_buffer", or("the default", tcp.receive_buffer)),
        ("limits.sessions", limits.sessions.to_string()),
        ("limits.application_memory", limits.application_memory.to_string()),
        ("limits.connection_memory", limits.connection_memory.to_string()),
        ("limits.control_connections", limits.control_connections.to_string()),
        ("limits.half_open", tcp.max_half_open.to_string()),
        ("limits.neighbors", limits.neighbors.to_string()),
        ("limits.reassemblies", limits.reassemblies.to_string()),
    ]
}

fn fixed_keys(Config { stack, group, .. }: &Config) -> Keys {
    vec![
        (
            "lcores",
            or("the default", (!stack.cpus.is_empty()).then(|| format!("{:?}", stack.cpus))),
        ),
        ("buffers", or("the default", stack.buffers)),
        ("idle", if stack.idle == IdleMode::Poll { "poll" } else { "sleep" }.into()),
        ("group", or("none", *group)),
    ]
}

fn port_keys(port: &PortSpec) -> Keys {
    let cable = if let Link::Cable(name) = &port.link { Some(name) } else { None };
    vec![
        ("device", or("none", port.link.device())),
        ("cable", or("none", cable)),
        ("mtu", port.mtu.to_string()),
        ("mac", or("the device's", port.mac.map(mac_text))),
        ("vlan", or("none", port.vlan)),
        ("tap", or("none", port.tap.as_ref().map(|tap| &tap.name))),
        ("kernel_routes", port.tap.as_ref().is_some_and(|tap| tap.kernel_routes).to_string()),
        ("forwarding", port.forwarding.to_string()),
        ("offloads", or("the default", port.offloads)),
        ("queues", or("the default", port.queues)),
        ("rx_descriptors", port.descriptors.rx.to_string()),
        ("tx_descriptors", port.descriptors.tx.to_string()),
    ]
}

fn or(absent: &str, value: Option<impl Display>) -> String {
    value.map_or_else(|| absent.to_owned(), |value| value.to_string())
}
