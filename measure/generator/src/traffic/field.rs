//! Header fields that step or jump through a range of values.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use fastsock_protocols::host_config::Mac;
use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

/// The ranges that the user has given. A field that is `None` gets its value from the ports.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields {
    pub source_mac: Option<Range>,
    pub destination_mac: Option<Range>,
    pub source_ip: Option<Range>,
    pub destination_ip: Option<Range>,
    pub source_port: Option<Range>,
    pub destination_port: Option<Range>,
}

impl Fields {
    /// Swaps sources and destinations, for the traffic that flows the other way.
    pub(crate) fn reversed(self) -> Self {
        Self {
            source_mac: self.destination_mac,
            destination_mac: self.source_mac,
            source_ip: self.destination_ip,
            destination_ip: self.source_ip,
            source_port: self.destination_port,
            destination_port: self.source_port,
        }
    }
}

/// The values of one header field. As in pktgen, they go from `start` by `step`, and back to `min`
/// when that would pass `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The field's width in bytes.
    pub(super) width: usize,
    pub(super) start: u128,
    min: u128,
    max: u128,
    step: u128,
    /// How many steps fit between `min` and `max`.
    steps: u128,
    random: bool,
}

/// A value, and its width in bytes.
type Value = (u128, usize);

impl Range {
    pub fn parse_mac(text: &str) -> Result<Self> {
        Self::parse(text, "a MAC address such as 02:00:00:00:00:01", parse_mac)
    }

    /// A prefix stands for all its addresses.
    pub fn parse_ip(text: &str) -> Result<Self> {
        let (bounds, options) = text.split_at(text.find(',').unwrap_or(text.len()));
        let spelled_out = match bounds.trim().parse::<IpNet>() {
            Ok(net) => format!("{}-{}{options}", net.network(), net.broadcast()),
            Err(_) => text.to_owned(),
        };
        Self::parse(&spelled_out, "an IP address or a prefix", |it| it.parse().ok().map(ip_value))
    }

    pub fn parse_port(text: &str) -> Result<Self> {
        let port = |text: &str| text.parse::<u16>().ok().map(|port| (port.into(), 2));
        Self::parse(text, "a port from 0 to 65535", port)
    }

    /// Parses `MIN[-MAX][,start=VALUE][,step=N][,random]`.
    fn parse(text: &str, expected: &str, read: fn(&str) -> Option<Value>) -> Result<Self> {
        let read_any =
            |it: &str| read(it.trim()).with_context(|| format!("{it:?} is not {expected}"));
        let mut parts = text.split(',').map(str::trim);
        let bounds = parts.next().unwrap_or_default();
        let (min, max) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let mut range = Self::fixed(read_any(min)?);
        let width = range.width;
        let value = |text: &str| {
            let (value, its_width) = read_any(text)?;
            ensure!(its_width == width, "it mixes IPv4 and IPv6");
            Ok(value)
        };
        range.max = value(max)?;
        ensure!(range.min <= range.max, "it runs backwards: give the lower end first");
        for option in parts {
            match option.split_once('=').map(|(key, text)| (key.trim(), text.trim())) {
                Some(("start", text)) => range.start = value(text)?,
                Some(("step", text)) => range.step = text.parse().or_else(|_| value(text))?,
                None if option == "random" => range.random = true,
                _ => bail!("{option:?} is none of start=VALUE, step=N and random"),
            }
        }
        ensure!((range.min..=range.max).contains(&range.start), "its start is outside it");
        ensure!(range.step > 0, "its step must be 1 or more");
        range.steps = (range.max - range.min) / range.step;
        ensure!(range.steps > 0 || !range.random, "`random` needs two values: give MIN-MAX");
        Ok(range)
    }

    fn fixed((value, width): Value) -> Self {
        Self { width, start: value, min: value, max: value, step: 1, steps: 0, random: false }
    }

    pub(crate) fn mac(mac: Mac) -> Self {
        Self::fixed(mac_value(mac))
    }

    pub(crate) fn ip(address: IpAddr) -> Self {
        Self::fixed(ip_value(address))
    }

    pub fn ports(first: u16, last: u16) -> Self {
        let steps = last.saturating_sub(first).into();
        Self { max: u128::from(first) + steps, steps, ..Self::fixed((first.into(), 2)) }
    }

    /// The fewest prefixes that cover a range of addresses.
    pub fn prefixes(&self) -> Vec<IpNet> {
        let (min, max) = (self.min, self.max);
        match self.is_ipv6() {
            true => Ipv6Subnets::new(min.into(), max.into(), 0).map(IpNet::V6).collect(),
            false => Ipv4Subnets::new((min as u32).into(), (max as u32).into(), 0)
                .map(IpNet::V4)
                .collect(),
        }
    }

    pub fn is_ipv6(&self) -> bool {
        self.width == 16
    }

    pub(crate) fn first_ip(&self) -> IpAddr {
        if self.is_ipv6() {
            Ipv6Addr::from_bits(self.start).into()
        } else {
            Ipv4Addr::from_bits(self.start as u32).into()
        }
    }

    pub(crate) fn varies(&self) -> bool {
        self.steps > 0
    }

    /// The number of different values in the range.
    pub fn count(&self) -> u128 {
        self.steps.saturating_add(1)
    }

    /// The number of frames after which the values repeat. `None` if they are random.
    pub(super) fn period(&self) -> Option<u128> {
        (!self.random).then(|| self.count())
    }

    /// The value that follows `value`.
    #[inline]
    pub(super) fn after(&self, value: u128, random: &mut fastrand::Rng) -> u128 {
        if !self.random {
            return if self.max - value < self.step { self.min } else { value + self.step };
        }
        let steps = match u64::try_from(self.steps) {
            Ok(steps) => random.u64(..=steps).into(),
            Err(_) => random.u128(..=self.steps),
        };
        self.min + steps * self.step
    }

    fn show(&self, value: u128) -> String {
        match self.width {
            2 => value.to_string(),
            6 => value.to_be_bytes().map(|byte| format!("{byte:02x}"))[10..].join(":"),
            _ => Self { start: value, ..*self }.first_ip().to_string(),
        }
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [
            (true, self.show(self.min)),
            (self.max != self.min, format!("-{}", self.show(self.max))),
            (self.start != self.min, format!(",start={}", self.show(self.start))),
            (self.step != 1, format!(",step={}", self.step)),
            (self.random, ",random".to_owned()),
        ];
        parts.iter().filter(|(shown, _)| *shown).try_for_each(|(_, it)| formatter.write_str(it))
    }
}

fn parse_mac(text: &str) -> Option<Value> {
    let octet = |it: &str| u8::from_str_radix(it, 16).ok().filter(|_| it.len() == 2);
    let octets: Vec<u8> = text.split(':').map(octet).collect::<Option<_>>()?;
    octets.try_into().ok().map(mac_value)
}

fn mac_value(mac: Mac) -> Value {
    (mac.iter().fold(0, |value, &octet| value << 8 | u128::from(octet)), 6)
}

fn ip_value(address: IpAddr) -> Value {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 4),
        IpAddr::V6(address) => (address.to_bits(), 16),
    }
}
