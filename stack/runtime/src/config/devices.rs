//! A port's `device`, and the mistakes in its arguments that DPDK would pass over.

use std::collections::BTreeSet;

use fastsock_dpdk::DeviceSpec;

use super::reader::{Checked, Field};

/// Drivers, with the arguments that they know. Given one unknown argument, each of these silently
/// ignores them all.
const LENIENT_DRIVERS: [(&str, &str); 2] = [
    ("net_tap", "iface, mac, remote, persist"),
    (
        "net_memif",
        "id, role, socket, socket-abstract, bsize, rsize, mac, secret, zero-copy, owner-uid, \
         owner-gid",
    ),
];

pub(super) fn read(field: &Field) -> Checked<DeviceSpec> {
    let allowed = "a PCI address such as \"0000:03:00.0\", or a DPDK virtual device such as \
                   \"net_tap0,iface=fs0\" or \"net_af_packet0,iface=eth0\"";
    let device: DeviceSpec = field.text(allowed, |text| without_spaces(text).parse().ok())?;
    let lenient = LENIENT_DRIVERS.iter().find(|(driver, _)| device.name().starts_with(driver));
    let Some((driver, known)) = lenient else { return Ok(device) };
    match arguments(&device).iter().find(|(key, _)| !known.split(", ").any(|it| it == key)) {
        Some((key, _)) => {
            let key = key.escape_debug();
            Err(field.mistake(format!("has the argument `{key}`: those of {driver} are {known}")))
        }
        None => Ok(device),
    }
}

/// The kernel interface that a tap is told to make.
pub(super) fn tap_interface(device: &DeviceSpec) -> Option<String> {
    interface_of("net_tap", device)
}

/// Whether two specs stand for one device. Two of the drivers that use a kernel interface cannot
/// each have all its frames, so they count as one, but for AF_XDP on different queues.
pub(super) fn are_same(one: &DeviceSpec, other: &DeviceSpec) -> bool {
    let share_interface = |driver| {
        interface_of(driver, one).is_some_and(|name| interface_of(driver, other) == Some(name))
    };
    one.name() == other.name()
        || share_interface("net_tap")
        || share_interface("net_af_packet")
        || (share_interface("net_af_xdp") && arguments_agree(one, other))
}

/// Whether `later` has the arguments of `first`, in any order, or has none.
pub(super) fn arguments_agree(first: &DeviceSpec, later: &DeviceSpec) -> bool {
    let [first, later] = [first, later].map(|device| BTreeSet::from_iter(arguments(device)));
    later.is_empty() || first == later
}

fn interface_of(driver: &str, device: &DeviceSpec) -> Option<String> {
    device.name().starts_with(driver).then_some(())?;
    arguments(device).into_iter().find(|(key, _)| key == "iface").map(|(_, name)| name)
}

/// Removes the spaces around commas and `=`, which DPDK would take for part of the word.
fn without_spaces(text: &str) -> String {
    let tidy = |part: &str| match part.split_once('=') {
        Some((key, value)) => format!("{}={}", key.trim(), value.trim()),
        None => part.trim().to_owned(),
    };
    text.split(',').map(tidy).collect::<Vec<_>>().join(",")
}

fn arguments(device: &DeviceSpec) -> Vec<(String, String)> {
    let text = device.to_string();
    let parts = text.split(',').skip(1).filter(|part| !part.is_empty());
    let pairs = parts.map(|part| part.split_once('=').unwrap_or((part, "")));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
