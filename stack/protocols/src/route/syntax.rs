//! Parses one route: `PREFIX [via] HOP`, and the longer forms that `ip route` prints.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{MAX_GATEWAYS, Target};
use crate::util::lines::{self, expected, quote};

/// `ip route` attributes that take one value and do not affect where packets go.
const IGNORED_PAIRS: [&str; 24] = [
    "scope",
    "src",
    "pref",
    "expires",
    "nhid",
    "realm",
    "realms",
    "error",
    "mtu",
    "advmss",
    "rtt",
    "rttvar",
    "rto_min",
    "hoplimit",
    "window",
    "initcwnd",
    "initrwnd",
    "congctl",
    "quickack",
    "features",
    "ssthresh",
    "cwnd",
    "reordering",
    "fastopen_no_cookie",
];
/// `ip route` flags that are ignored. Linux still uses a `linkdown` next hop, unless it is also
/// `dead`.
const IGNORED_FLAGS: [&str; 9] = [
    "onlink",
    "linkdown",
    "pervasive",
    "notify",
    "offload",
    "trap",
    "rt_offload",
    "rt_trap",
    "rt_offload_failed",
];
/// Route types that describe the machine which printed them.
const FOREIGN_KINDS: [&str; 4] = ["local", "broadcast", "multicast", "anycast"];
/// The main table by name, by Linux's number and by VPP's.
const MAIN_TABLE: [&str; 3] = ["main", "254", "0"];
const HOP: &str = "a next hop such as 198.18.0.2";

#[derive(Debug, Default)]
pub(super) struct Line<'t> {
    /// `None` is `default`.
    prefix: Option<IpNet>,
    pub next_hops: NextHops<'t>,
}

/// Everything after the prefix: the next hops or the route type, and their attributes.
#[derive(Debug, Default)]
pub(super) struct NextHops<'t> {
    pub hops: Vec<Hop<'t>>,
    /// The target, if the route type is one that drops.
    pub kind: Option<Target>,
    pub metric: u32,
    /// Whether the route belongs to the machine that printed it: to its own addresses, or to
    /// another table.
    pub is_foreign: bool,
    /// `dead` came before any next hop, and so applies to all of them.
    is_dead: bool,
    /// The line has `pref`, which `ip route` prints only for IPv6 routes.
    has_preference: bool,
    /// The line has `via inet6`, which `ip route` prints only for IPv4 routes.
    is_over_ipv6: bool,
}

#[derive(Debug, Default)]
pub(super) struct Hop<'t> {
    pub gateway: Option<IpAddr>,
    pub device: Option<&'t str>,
    pub weight: Option<u16>,
    is_dead: bool,
}

pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    // `ip -oneline` writes a backslash for a line break.
    line.split(|c: char| c.is_whitespace() || c == ',' || c == '\\').filter(|it| !it.is_empty())
}

impl<'t> Line<'t> {
    pub(super) fn parse(text: &'t str, ports: &[String]) -> Result<Self, String> {
        let mut words = words(text).peekable();
        let mut next_hops =
            NextHops { kind: words.peek().and_then(|word| kind(word)), ..NextHops::default() };
        next_hops.is_foreign = words.peek().is_some_and(|word| FOREIGN_KINDS.contains(word));
        words
            .next_if(|word| next_hops.kind.is_some() || next_hops.is_foreign || *word == "unicast");
        let prefix = match words.next() {
            Some(word) if word.eq_ignore_ascii_case("default") => None,
            word => Some(lines::prefix(word)?),
        };
        next_hops.read(words, ports)?;
        Ok(Self { prefix, next_hops })
    }

    /// The line's prefix. `default` takes the IP version of its gateway, or else of `fallback`'s
    /// gateway.
    pub(super) fn prefix(&self, fallback: &NextHops) -> IpNet {
        self.prefix.unwrap_or_else(|| {
            let gateway =
                self.next_hops.hops.iter().chain(&fallback.hops).find_map(|hop| hop.gateway);
            let is_ipv6 = gateway.is_some_and(|it| it.is_ipv6()) && !self.next_hops.is_over_ipv6;
            match is_ipv6 || self.next_hops.has_preference {
                true => Ipv6Net::default().into(),
                false => Ipv4Net::default().into(),
            }
        })
    }
}

impl<'t> NextHops<'t> {
    pub(super) fn is_empty(&self) -> bool {
        self.hops.is_empty() && self.kind.is_none()
    }

    pub(super) fn read(
        &mut self,
        words: impl Iterator<Item = &'t str>,
        ports: &[String],
    ) -> Result<(), String> {
        let mut words = words.peekable();
        while let Some(word) = words.next() {
            let lacks_value = || expected(&format!("a value for `{word}`"), None);
            match word {
                "nexthop" => self.hops.push(Hop::default()),
                "dead" => match self.hops.last_mut() {
                    Some(hop) => hop.is_dead = true,
                    None => self.is_dead = true,
                },
                "dev" => {
                    let name = words.next().ok_or_else(|| expected("a port's name", None))?;
                    self.set_device(name)?;
                }
                "weight" => {
                    let word = words.next();
                    let weight = word.and_then(|it| it.parse().ok());
                    let weight = weight.filter(|weight| (1..=256).contains(weight));
                    self.last_hop().weight =
                        Some(weight.ok_or_else(|| expected("a weight from 1 to 256", word))?);
                }
                "metric" => {
                    let word = words.next();
                    let metric = word.and_then(|it| it.parse().ok());
                    self.metric = metric.ok_or_else(|| expected("a metric", word))?;
                }
                "proto" => self.is_foreign |= words.next().ok_or_else(lacks_value)? == "kernel",
                "table" => {
                    self.is_foreign |= !MAIN_TABLE.contains(&words.next().ok_or_else(lacks_value)?)
                }
                _ if word.eq_ignore_ascii_case("via") => {
                    let family = words.next_if(|word| ["inet", "inet6"].contains(word));
                    self.is_over_ipv6 |= family == Some("inet6");
                    self.add_hop(words.next(), ports)?;
                }
                _ if IGNORED_PAIRS.contains(&word) => {
                    self.has_preference |= word == "pref";
                    words.next_if_eq(&"lock");
                    words.next().ok_or_else(lacks_value)?;
                }
                _ if IGNORED_FLAGS.contains(&word) => {}
                _ => self.add_hop(Some(word), ports)?,
            }
            if self.hops.len() > MAX_GATEWAYS {
                return Err(format!("a route may have {MAX_GATEWAYS} next hops: name fewer"));
            }
        }
        Ok(())
    }

    /// Removes the next hops that are marked `dead`. Returns how many, or 1 for a dead route that
    /// names none.
    pub(super) fn remove_dead_hops(&mut self) -> usize {
        let dead = self.hops.extract_if(.., |hop| hop.is_dead || self.is_dead).count();
        dead.max(self.is_dead.into())
    }

    /// Parses an address with an optional `%port`, a port's name, or a route type that drops.
    fn add_hop(&mut self, word: Option<&'t str>, ports: &[String]) -> Result<(), String> {
        let word = word.ok_or_else(|| expected(HOP, None))?;
        let (address, device) = word.split_once('%').map_or((word, None), |(a, b)| (a, Some(b)));
        if let Ok(gateway) = address.parse() {
            if self.hops.last().is_none_or(|hop| hop.gateway.is_some()) {
                self.hops.push(Hop::default());
            }
            let hop = self.last_hop();
            (hop.gateway, hop.device) = (Some(gateway), device.or(hop.device));
        } else if ports.iter().any(|name| name == word) {
            self.set_device(word)?;
        } else {
            self.kind = Some(kind(word).ok_or_else(|| expected(HOP, Some(word)))?);
        }
        Ok(())
    }

    fn set_device(&mut self, name: &'t str) -> Result<(), String> {
        match self.last_hop().device.replace(name) {
            Some(other) if other != name => {
                let (first, second) = (quote(other), quote(name));
                Err(format!("a next hop has one port, not {first} and {second}: keep one"))
            }
            _ => Ok(()),
        }
    }

    fn last_hop(&mut self) -> &mut Hop<'t> {
        if self.hops.is_empty() {
            self.hops.push(Hop::default());
        }
        self.hops.last_mut().expect("there is one by now")
    }
}

pub(super) fn kind(word: &str) -> Option<Target> {
    match word {
        "blackhole" | "drop" => Some(Target::Blackhole),
        "unreachable" => Some(Target::Unreachable),
        "prohibit" => Some(Target::Prohibit),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_hops(text: &str) -> Result<NextHops<'_>, String> {
        Line::parse(text, &["eth0".into(), "eth1".into()]).map(|line| line.next_hops)
    }

    #[test]
    fn vpps_routes_are_read() {
        assert_eq!(next_hops("198.19.0.0/16 via drop").unwrap().kind, Some(Target::Blackhole));
        let text = "198.19.0.0/16 table 0 via 198.18.0.2 eth0 weight 3 via 198.18.1.2 eth1";
        let NextHops { hops, is_foreign, .. } = next_hops(text).unwrap();
        let hops: Vec<_> = hops.iter().map(|hop| (hop.device, hop.weight)).collect();
        assert_eq!(hops, [(Some("eth0"), Some(3)), (Some("eth1"), None)]);
        assert!(!is_foreign);
    }

    #[test]
    fn only_tables_other_than_the_main_one_are_foreign() {
        for (table, is_foreign) in [("main", false), ("254", false), ("7", true), ("local", true)] {
            let text = format!("default via 198.18.0.2 table {table}");
            assert_eq!(next_hops(&text).unwrap().is_foreign, is_foreign, "{table}");
        }
    }

    #[test]
    fn a_line_that_is_cut_short_or_names_two_ports_is_refused() {
        for (text, reason) in [
            ("default via 198.18.0.2 table", "expected a value for `table` at the end"),
            ("default via 198.18.0.2 proto", "expected a value for `proto` at the end"),
            ("default via 198.18.0.2 mtu lock", "expected a value for `mtu` at the end"),
            ("default eth0 eth1", "a next hop has one port, not `eth0` and `eth1`: keep one"),
            ("default fe80::1%eth0 dev a", "a next hop has one port, not `eth0` and `a`: keep one"),
        ] {
            assert_eq!(next_hops(text).unwrap_err(), reason);
        }
    }
}
