//! What filters the packets that arrive on the stack's ports, since the kernel's firewall does not.

use fastsock_dpdk::Error;
use fastsock_protocols::acl::Direction;
use fastsock_runtime::config::{Link, StackConfig};

use super::findings::Findings;

const FACT: &str = "the kernel's firewall (nftables, iptables, ufw) does not see the stack's ports";

pub(super) fn examine(config: &StackConfig, findings: &mut Findings) {
    let mut unfiltered = Vec::new();
    for host in &config.hosts {
        for port in host.ports.iter().filter(|port| matches!(port.link, Link::Device(_))) {
            let is_filtered = host.acls.iter().any(|(scope, _)| {
                scope.direction == Direction::In
                    && scope.port.as_ref().is_none_or(|name| *name == port.name)
            });
            unfiltered
                .extend((!is_filtered).then(|| format!("{} of host {}", port.name, host.name)));
        }
    }
    if !unfiltered.is_empty() {
        let cause = format!("{FACT}, and no ACL filters what arrives on {}", unfiltered.join(", "));
        let remedy = "add an [[acl]] to the config, unless every listener is meant to be reachable";
        findings.note("firewall", Error::new(cause, remedy));
    } else if config.devices().next().is_some() {
        findings.ok("firewall", format!("{FACT}, but an ACL filters what arrives on each device"));
    } else {
        findings.ok("firewall", format!("{FACT}, which here are only on virtual cables"));
    }
}
