//! The options of `fastsock ping`: those of ping(8), and the words of VPP's `ping`.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use fastsock_input::units;

use super::protocol::{LONGEST_TIMEOUT, PingRequest, SHORTEST_INTERVAL};

#[derive(Args)]
pub(crate) struct Ping {
    /// An IPv4 or IPv6 address. A link-local one may name its port, as in fe80::1%eth0
    address: String,
    /// VPP's words: `repeat COUNT`, `interval TIME`, `size BYTES` and `source PORT`
    words: Vec<String>,
    /// The host to ping from [default: the first]
    #[arg(long)]
    host: Option<String>,
    /// Stop after this many requests [default: at Ctrl-C]
    #[arg(long, short, value_parser = count)]
    count: Option<u64>,
    /// The time between two requests
    #[arg(long, short, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// The bytes of data in each request
    #[arg(long, short, value_name = "BYTES", default_value = "56", value_parser = size)]
    size: u16,
    /// How long to wait for each answer. Neighbour resolution fails after 3s
    #[arg(long, short = 'W', value_name = "TIME", default_value = "4s", value_parser = timeout)]
    timeout: Duration,
    /// Stop after this time. With it, --count is the number of replies to wait for
    #[arg(long, short = 'w', value_name = "TIME", value_parser = deadline)]
    deadline: Option<Duration>,
    /// The requests' time to live, or hop limit
    #[arg(long, short, default_value_t = 64, value_parser = clap::value_parser!(u8).range(1..))]
    ttl: u8,
    /// The address to send from, or the port to send by [default: the route's]
    #[arg(long, short = 'I', value_name = "ADDRESS|PORT")]
    source: Option<String>,
    /// Report a request that exceeds the path MTU, rather than fragment it
    #[arg(long)]
    dont_fragment: bool,
    /// As in ping(8): `do` is --dont-fragment, and `want` is the default
    #[arg(short = 'M', value_name = "MODE", value_parser = ["do", "want"])]
    mtu_discovery: Option<String>,
    /// Print only the first line and the summary
    #[arg(long, short)]
    pub quiet: bool,
    /// Print each line as a JSON object
    #[arg(long)]
    pub json: bool,
}

impl Ping {
    pub(super) fn request(&self) -> Result<PingRequest> {
        let (address, zone) = match self.address.split_once('%') {
            Some((address, zone)) => (address, Some(zone)),
            None => (&*self.address, None),
        };
        let mut request = PingRequest {
            host: self.host.clone(),
            destination: destination(address)?,
            source: None,
            port: zone.map(str::to_owned),
            count: self.count,
            interval: self.interval,
            timeout: self.timeout,
            deadline: self.deadline,
            size: self.size,
            ttl: self.ttl,
            dont_fragment: self.dont_fragment || self.mtu_discovery.as_deref() == Some("do"),
        };
        let (mut source, mut words) = (self.source.as_deref(), self.words.iter());
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("put a value after `{word}`"));
            let refuse = |remedy| anyhow!("the value after `{word}` is wrong: {remedy}");
            match word.as_str() {
                "repeat" => request.count = Some(count(value()?).map_err(refuse)?),
                "interval" => request.interval = interval(value()?).map_err(refuse)?,
                "size" => request.size = size(value()?).map_err(refuse)?,
                "source" => source = Some(value()?),
                // In VPP this adds the source address, which the first line always has here.
                "verbose" => {}
                _ => bail!(
                    "only `repeat`, `interval`, `size`, `source` and `verbose` can follow the \
                     address, not {word:?}: `fastsock ping --help` has the options"
                ),
            }
        }
        match source.map(|text| (text, text.parse::<IpAddr>())) {
            Some((_, Ok(address))) => request.source = Some(address.to_canonical()),
            Some((port, Err(_))) => {
                ensure!(zone.is_none_or(|it| it == port), "two ports are named: leave one out");
                request.port = Some(port.to_owned());
            }
            None => {}
        }
        Ok(request)
    }
}

fn destination(text: &str) -> Result<IpAddr> {
    let address = text.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    address.filter(|address| !address.is_unspecified()).with_context(|| {
        format!(
            "{text:?} is not an address to ping: give one such as 198.18.0.2 or fd00:18::2 \
             (`getent hosts NAME` looks a name up)"
        )
    })
}

fn count(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("give a number from 1 up")
}

fn size(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "give a number of bytes up to 65507, or 65527 for IPv6")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let time = units::duration(text, Some("s")).filter(|time| *time >= SHORTEST_INTERVAL);
    time.ok_or("give a time of 10ms or more, such as 0.2 or 200ms. `fastsock gen` sends faster")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = deadline(text).ok().filter(|time| *time <= LONGEST_TIMEOUT);
    time.ok_or("give a time above 0 and up to 60s, such as 2 or 500ms")
}

fn deadline(text: &str) -> Result<Duration, &'static str> {
    let time = units::duration(text, Some("s")).filter(|time| !time.is_zero());
    time.ok_or("give a time above 0, such as 10 or 500ms")
}
