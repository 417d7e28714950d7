//! The Internet's routing table of November 2015, from Debian's `python3-pyasn`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::Command;

use ipnet::IpNet;

const FILE: &str = "/usr/lib/python3/dist-packages/data/ipasn6_20151101.dat.gz";

/// About 606,000 IPv4 and 28,000 IPv6 prefixes.
pub fn internet_table() -> Vec<IpNet> {
    let output = Command::new("zcat").arg(FILE).output().unwrap();
    assert!(output.status.success(), "cannot read {FILE}: install python3-pyasn");
    let text = String::from_utf8(output.stdout).unwrap();
    let routes = text.lines().filter(|line| !line.starts_with(';'));
    routes.map(|line| line.split('\t').next().unwrap().parse().unwrap()).collect()
}

pub fn address_in(prefix: IpNet, random: &mut fastrand::Rng) -> IpAddr {
    match prefix {
        IpNet::V4(net) => {
            (net.network() | (net.hostmask() & Ipv4Addr::from(random.u32(..)))).into()
        }
        IpNet::V6(net) => {
            (net.network() | (net.hostmask() & Ipv6Addr::from(random.u128(..)))).into()
        }
    }
}
