//! The kinds of value in a config.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use fastsock_input::units;
use fastsock_protocols::host_config::{Mac, PortConfig, TcpEngine};
use fastsock_session::shared::MAX_LCORES;
use ipnet::IpNet;

use super::reader::{Checked, Field};
use super::spec::IdleMode;

const BUFFER_SIZES: RangeInclusive<u32> = 8 << 10..=64 << 20;
/// The kernel's limit, since programs see port names in `getifaddrs`.
const LONGEST_NAME: usize = 15;

pub(super) fn lcores(field: &Field) -> Checked<Vec<usize>> {
    let allowed = &format!("a list of 1 to {MAX_LCORES} different CPU numbers, such as [0, 1]");
    let mut cpus = Vec::new();
    for item in field.list(allowed)? {
        let cpu = item.as_number().filter(|cpu| can_add_lcore(&cpus, cpu));
        cpus.push(cpu.ok_or_else(|| item.must_be(allowed))?);
    }
    if cpus.is_empty() { Err(field.must_be(allowed)) } else { Ok(cpus) }
}

pub(super) fn can_add_lcore(lcores: &[usize], cpu: &usize) -> bool {
    !lcores.contains(cpu) && lcores.len() < MAX_LCORES
}

pub(super) fn count<T>(field: &Field, allowed: RangeInclusive<T>) -> Checked<T>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    let number = field.as_number().filter(|number| allowed.contains(number));
    let (least, most) = allowed.into_inner();
    number.ok_or_else(|| field.must_be(&format!("a number from {least} to {most}")))
}

pub(super) fn idle(field: &Field) -> Checked<IdleMode> {
    field.text("\"sleep\" or \"poll\"", |text| match text {
        "sleep" => Some(IdleMode::Sleep),
        "poll" => Some(IdleMode::Poll),
        _ => None,
    })
}

pub(super) fn engine(field: &Field) -> Checked<TcpEngine> {
    field.text("\"auto\", \"smoltcp\" or \"native\"", TcpEngine::named)
}

pub(super) fn boolean(field: &Field) -> Checked<bool> {
    field.as_bool().ok_or_else(|| field.must_be("true or false"))
}

pub(super) fn group(field: &Field) -> Checked<u32> {
    let by_name = |name: &str| Some(nix::unistd::Group::from_name(name).ok()??.gid.as_raw());
    match field.as_number() {
        Some(gid) if gid != u32::MAX => Ok(gid),
        _ => field.text("a gid, or the name of a group that `getent group` lists", by_name),
    }
}

pub(super) fn application_memory(field: &Field) -> Checked<usize> {
    size(field, 2 << 20..=2 << 30, "\"2M\" to \"2G\"")
}

pub(super) fn connection_memory(field: &Field) -> Checked<usize> {
    size(field, 1 << 20..=1 << 40, "\"1M\" to \"1024G\"")
}

pub(super) fn buffer_size(field: &Field) -> Checked<u32> {
    size(field, BUFFER_SIZES, "\"8K\" to \"64M\"")
}

fn size<T>(field: &Field, allowed: RangeInclusive<T>, in_words: &str) -> Checked<T>
where
    T: TryFrom<u64> + PartialOrd,
{
    let size = field.as_number().or_else(|| units::bytes(field.as_str()?)?.try_into().ok());
    size.filter(|size| allowed.contains(size))
        .ok_or_else(|| field.must_be(&format!("a number of bytes, or a size from {in_words}")))
}

pub(super) fn drain(field: &Field) -> Checked<Duration> {
    let seconds = field.as_number().map(Duration::from_secs);
    let time = seconds.or_else(|| units::duration(field.as_str()?, Some("s")));
    time.filter(|time| time.as_secs() <= 3600)
        .ok_or_else(|| field.must_be("a number of seconds up to 3600, or a time such as \"500ms\""))
}

/// RFC 791 §3.1 sets the smallest MTU for IPv4.
pub(super) fn mtu(field: &Field, ipv6: bool) -> Checked<u16> {
    let (least, reason) =
        if ipv6 { (PortConfig::MIN_IPV6_MTU, " on a port with IPv6") } else { (576, "") };
    let mtu = field.as_number().filter(|mtu| (least..=9000).contains(mtu));
    mtu.ok_or_else(|| field.must_be(&format!("a number from {least} to 9000{reason}")))
}

pub(super) fn name(field: &Field) -> Checked<String> {
    let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    field.text("a string of 1 to 15 letters, digits, dots, dashes or underscores", |text| {
        (plain(text) && (1..=LONGEST_NAME).contains(&text.len())).then(|| text.to_owned())
    })
}

pub(super) fn mac(field: &Field) -> Checked<Mac> {
    by_name(field, mac_named)
}

pub(super) fn address(field: &Field) -> Checked<IpAddr> {
    by_name(field, address_named)
}

pub(super) fn port_address(field: &Field) -> Checked<IpNet> {
    by_name(field, port_address_named)
}

fn by_name<T>(field: &Field, named: fn(&str) -> Named<T>) -> Checked<T> {
    named(field.as_str().unwrap_or_default().trim()).map_err(|allowed| field.must_be(allowed))
}

/// A parsed value, or else a description of what the value must be.
type Named<T> = Result<T, &'static str>;

pub fn mac_named(text: &str) -> Named<Mac> {
    let octet = |hex: &str| {
        let two_digits = hex.len() == 2 && hex.chars().all(|c| c.is_ascii_hexdigit());
        u8::from_str_radix(hex, 16).ok().filter(|_| two_digits)
    };
    let octets: Option<Vec<u8>> = text.split([':', '-']).map(octet).collect();
    let mac = octets.and_then(|octets| Mac::try_from(octets).ok());
    mac.filter(|mac| mac[0] & 1 == 0 && *mac != [0; 6])
        .ok_or("a unicast MAC address such as \"02:00:00:00:00:01\"")
}

pub fn address_named(text: &str) -> Named<IpAddr> {
    text.parse().ok().filter(is_unicast).ok_or("a unicast address such as \"198.18.0.2\"")
}

pub fn port_address_named(text: &str) -> Named<IpNet> {
    let allowed = "a unicast address with its prefix length, such as \"198.18.0.1/24\"";
    let net = network(text).filter(|net| is_unicast(&net.addr())).ok_or(allowed)?;
    if has_network_and_broadcast(&net) && [net.network(), net.broadcast()].contains(&net.addr()) {
        return Err("a host's address, not the first or last of its subnet");
    }
    Ok(net)
}

/// Whether the subnet has a network and a broadcast address. RFC 3021: a /31 has neither.
fn has_network_and_broadcast(net: &IpNet) -> bool {
    matches!(net, IpNet::V4(net) if net.prefix_len() < 31)
}

/// An address to listen on. A bare port number means that port on loopback.
pub(super) fn listener(field: &Field) -> Checked<SocketAddr> {
    let on_loopback = field.as_number().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let address = on_loopback.or_else(|| field.as_str()?.trim().parse().ok());
    address.filter(|address: &SocketAddr| address.port() != 0).ok_or_else(|| {
        field.must_be("a port on loopback, such as 9464, or an address such as \"[::]:9464\"")
    })
}

pub(super) fn prefix(field: &Field) -> Checked<IpNet> {
    let net = field.text("a prefix such as \"198.19.0.0/16\" or \"0.0.0.0/0\"", network)?;
    if net != net.trunc() {
        return Err(field.must_be(&format!("a prefix with no host bits: \"{}\"", net.trunc())));
    }
    Ok(net)
}

/// Parses a prefix with the standard library's address parser, which refuses leading zeros. Other
/// programs read those as octal.
fn network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}

fn is_unicast(address: &IpAddr) -> bool {
    let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    !special && *address != IpAddr::from([255; 4]) && *address == address.to_canonical()
}
