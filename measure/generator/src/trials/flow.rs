//! Which port sends to which, with what addresses and through which next hop.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use fastsock_protocols::host_config::Mac;
use serde::{Deserialize, Serialize};

use super::plan::{Options, Port};
use super::worker::Lcores;
use crate::time::{MILLISECOND, Nanos};
use crate::traffic::{Fields, Headers, Range};

const SOURCE_PORT: u16 = 1024;
/// The discard service.
const DESTINATION_PORT: u16 = 9;
const RETRY_INTERVAL: Nanos = 100 * MILLISECOND;
const POLL_INTERVAL: Nanos = 5 * MILLISECOND;
/// A NIC's link can take several seconds to come up.
const RESOLVE_TIMEOUT: Nanos = 10_000 * MILLISECOND;
/// How long to wait for a next hop that is asked only so that it learns a receiving port's address.
/// Linux may take a second to start sending on a link that has just come up.
const OPTIONAL_HOP_TIMEOUT: Nanos = 2000 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub from: usize,
    pub to: usize,
    pub headers: Headers,
}

/// A flow for the result file, with each field as the command line would give it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowSummary {
    pub from: String,
    pub to: String,
    /// Source, then destination.
    pub macs: Option<[String; 2]>,
    pub ips: [String; 2],
    pub ports: [String; 2],
}

impl Flow {
    pub(super) fn summary(&self, ports: &[Port]) -> FlowSummary {
        let show = |pair: [Range; 2]| pair.map(|range| range.to_string());
        FlowSummary {
            from: ports[self.from].name.clone(),
            to: ports[self.to].name.clone(),
            macs: self.headers.macs.map(show),
            ips: show(self.headers.ips),
            ports: show(self.headers.ports),
        }
    }
}

/// An ARP request or neighbour solicitation that a port sends for its next hop.
#[derive(Clone, Copy, Debug)]
struct NeighborQuery {
    port: usize,
    own: IpAddr,
    hop: IpAddr,
    is_needed: bool,
}

pub(super) fn establish(
    lcores: &mut impl Lcores,
    ports: &[Port],
    options: &Options,
    is_interrupted: &dyn Fn() -> bool,
) -> Result<Vec<Flow>> {
    ensure!(
        ports.len() == 1 || ports.len().is_multiple_of(2),
        "the generator has {} ports: give it one, or pairs",
        ports.len()
    );
    let (mut flows, mut queries) = (Vec::new(), Vec::new());
    for from in 0..ports.len() {
        let sends = from.is_multiple_of(2) || options.both_ways;
        match address(ports, from, options) {
            Ok((flow, query)) => {
                flows.extend(sends.then_some(flow));
                queries.extend(query.map(|it| NeighborQuery { is_needed: sends, ..it }));
            }
            Err(error) if sends => return Err(error),
            Err(_) => {}
        }
    }
    let answers = ask(lcores, ports, queries, is_interrupted)?;
    for flow in &mut flows {
        if let (Some([_, destination]), Some(mac)) = (&mut flow.headers.macs, answers[flow.from]) {
            *destination = Range::mac(mac);
        }
    }
    Ok(flows)
}

/// The flow from a port, and the query that will give its destination MAC address, if one is
/// needed.
fn address(
    ports: &[Port],
    from: usize,
    options: &Options,
) -> Result<(Flow, Option<NeighborQuery>)> {
    let to = (from ^ 1).min(ports.len() - 1);
    let (port, ipv6) = (&ports[from], options.ipv6);
    let fields = Fields {
        source_port: options.fields.source_port.or(Some(Range::ports(SOURCE_PORT, 0))),
        destination_port: options
            .fields
            .destination_port
            .or(Some(Range::ports(DESTINATION_PORT, 0))),
        ..options.fields
    };
    let fields = if from.is_multiple_of(2) { fields } else { fields.reversed() };
    let own = own_address(port, ipv6)?;
    let far =
        if to == from { only_neighbor(port, ipv6) } else { own_address(&ports[to], ipv6).ok() };
    let destination = match (fields.destination_ip, far) {
        (Some(range), _) => range,
        (None, Some(address)) => Range::ip(address),
        (None, None) if options.keep_macs => Range::ip(own),
        (None, None) if to != from => Range::ip(own_address(&ports[to], ipv6)?),
        (None, None) => bail!("{} has no one to send to: give --dst-ip", port.name),
    };
    let (mut destination_mac, mut query) = (fields.destination_mac, None);
    if destination_mac.is_none() && !options.keep_macs {
        let hop = next_hop(port, destination, far)?;
        let known = port.neighbors.iter().find(|neighbor| neighbor.address == hop);
        destination_mac = Some(Range::mac(known.map_or(Mac::default(), |neighbor| neighbor.mac)));
        let on_subnet = port.addresses.iter().find(|net| net.contains(&hop));
        let own = on_subnet.map_or(own, |net| net.addr());
        query = known.is_none().then_some(NeighborQuery { port: from, own, hop, is_needed: true });
    }
    let headers = Headers {
        macs: destination_mac.map(|mac| [fields.source_mac.unwrap_or(Range::mac(port.mac)), mac]),
        ips: [fields.source_ip.unwrap_or(Range::ip(own)), destination],
        ports: [fields.source_port, fields.destination_port].map(|it| it.expect("set above")),
    };
    Ok((Flow { from, to, headers }, query))
}

fn own_address(port: &Port, ipv6: bool) -> Result<IpAddr> {
    let own = port.addresses.iter().map(|net| net.addr()).find(|it| it.is_ipv6() == ipv6);
    let (version, remedy) = if ipv6 { (6, "") } else { (4, ", or give --ipv6") };
    own.with_context(|| {
        format!("{} has no IPv{version} address: add one to its `addresses`{remedy}", port.name)
    })
}

/// The destination for a port with no partner: the first neighbour or gateway that its config
/// names.
fn only_neighbor(port: &Port, ipv6: bool) -> Option<IpAddr> {
    let hops = port.routes.iter().map(|route| route.via);
    port.neighbors.iter().map(|it| it.address).chain(hops).find(|it| it.is_ipv6() == ipv6)
}

/// The next hop for the first address of `destination`. The whole range is sent to it.
fn next_hop(port: &Port, destination: Range, far: Option<IpAddr>) -> Result<IpAddr> {
    let first = destination.first_ip();
    let subnet = |address: IpAddr| port.addresses.iter().find(|net| net.contains(&address));
    let is_near = |address: IpAddr| {
        subnet(address).is_some() || matches!(address, IpAddr::V6(it) if it.is_unicast_link_local())
    };
    let routes = port.routes.iter().filter(|route| route.to.contains(&first) && is_near(route.via));
    let route = routes.max_by_key(|route| route.to.prefix_len());
    let far = far.filter(|&far| is_near(far));
    match (route, subnet(first)) {
        (Some(route), net) if net.is_none_or(|it| it.prefix_len() < route.to.prefix_len()) => {
            Ok(route.via)
        }
        (_, Some(_)) => Ok(far.filter(|_| destination.varies()).unwrap_or(first)),
        (_, None) => far.with_context(|| {
            format!("{} has no route to {first}: add a [[route]], or give --dst-mac", port.name)
        }),
    }
}

/// Repeats the queries until they are answered. Returns the MAC address of each port's next hop.
fn ask(
    lcores: &mut impl Lcores,
    ports: &[Port],
    mut queries: Vec<NeighborQuery>,
    is_interrupted: &dyn Fn() -> bool,
) -> Result<Vec<Option<Mac>>> {
    let mut answers = vec![None; ports.len()];
    let (mut next_round, mut give_up) = (0, lcores.now() + RESOLVE_TIMEOUT);
    while !queries.is_empty() {
        let now = lcores.now();
        match queries.iter().find(|query| query.is_needed) {
            Some(NeighborQuery { port, hop, .. }) => ensure!(
                now < give_up,
                "{hop} does not answer {} on {}: check the link and the device's addresses, or \
                 give its MAC address in a [[neighbor]] or with --dst-mac",
                if hop.is_ipv4() { "ARP" } else { "neighbour solicitations" },
                ports[*port].name
            ),
            None if now < give_up => give_up = give_up.min(now + OPTIONAL_HOP_TIMEOUT),
            None => break,
        }
        ensure!(!is_interrupted(), "interrupted before any traffic was sent");
        if now >= next_round {
            send(lcores, queries.clone());
            next_round = now + RETRY_INTERVAL;
        }
        lcores.pause(POLL_INTERVAL);
        let found = lcores.each(|worker, _| {
            Vec::from_iter(
                worker
                    .port_queues
                    .iter()
                    .map(|port_queue| (port_queue.port, port_queue.neighbors.found)),
            )
        });
        found.into_iter().flatten().for_each(|(port, mac)| answers[port] = answers[port].or(mac));
        queries.retain(|query| answers[query.port].is_none());
    }
    Ok(answers)
}

/// A port's first queue sends the query, and any of its queues may get the answer.
fn send(lcores: &mut impl Lcores, queries: Vec<NeighborQuery>) {
    lcores.each(move |worker, _| {
        for port_queue in &mut worker.port_queues {
            for query in queries.iter().filter(|query| query.port == port_queue.port) {
                port_queue.neighbors.listen_for(query.hop);
                if port_queue.queue == 0 {
                    port_queue.neighbors.ask(query.own, query.hop);
                }
            }
        }
    });
}
