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
const ASK_EVERY: Nanos = 100 * MILLISECOND;
const LOOK_EVERY: Nanos = 5 * MILLISECOND;
/// A NIC's link can take several seconds to come up.
const PATIENCE: Nanos = 10_000 * MILLISECOND;
/// How long to wait for a hop that is asked only so that it learns of a receiving port. Linux
/// may take a second to start sending on a link that has just come up.
const COURTESY: Nanos = 2000 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub from: usize,
    pub to: usize,
    pub headers: Headers,
}

/// Each field as the command line would give it.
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
    pub fn summary(&self, ports: &[Port]) -> FlowSummary {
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

/// A port's question for its next hop.
#[derive(Clone, Copy, Debug)]
struct Question {
    port: usize,
    own: IpAddr,
    hop: IpAddr,
    is_needed: bool,
}

pub fn establish(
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
    let (mut flows, mut questions) = (Vec::new(), Vec::new());
    for from in 0..ports.len() {
        let sends = from.is_multiple_of(2) || options.both_ways;
        match address(ports, from, options) {
            Ok((flow, question)) => {
                flows.extend(sends.then_some(flow));
                questions.extend(question.map(|it| Question { is_needed: sends, ..it }));
            }
            Err(error) if sends => return Err(error),
            Err(_) => {}
        }
    }
    let answers = ask(lcores, ports, questions, is_interrupted)?;
    for flow in &mut flows {
        if let (Some([_, destination]), Some(mac)) = (&mut flow.headers.macs, answers[flow.from]) {
            *destination = Range::mac(mac);
        }
    }
    Ok(flows)
}

/// The flow from a port, and what must be asked before its destination MAC address is right.
fn address(ports: &[Port], from: usize, options: &Options) -> Result<(Flow, Option<Question>)> {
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
    let (mut destination_mac, mut question) = (fields.destination_mac, None);
    if destination_mac.is_none() && !options.keep_macs {
        let hop = next_hop(port, destination, far)?;
        let known = port.neighbors.iter().find(|neighbor| neighbor.address == hop);
        destination_mac = Some(Range::mac(known.map_or(Mac::default(), |neighbor| neighbor.mac)));
        let on_subnet = port.addresses.iter().find(|net| net.contains(&hop));
        let own = on_subnet.map_or(own, |net| net.addr());
        question = known.is_none().then_some(Question { port: from, own, hop, is_needed: true });
    }
    let headers = Headers {
        macs: destination_mac.map(|mac| [fields.source_mac.unwrap_or(Range::mac(port.mac)), mac]),
        ips: [fields.source_ip.unwrap_or(Range::ip(own)), destination],
        ports: [fields.source_port, fields.destination_port].map(|it| it.expect("set above")),
    };
    Ok((Flow { from, to, headers }, question))
}

fn own_address(port: &Port, ipv6: bool) -> Result<IpAddr> {
    let own = port.addresses.iter().map(|net| net.addr()).find(|it| it.is_ipv6() == ipv6);
    let (version, remedy) = if ipv6 { (6, "") } else { (4, ", or give --ipv6") };
    own.with_context(|| {
        format!("{} has no IPv{version} address: add one to its `addresses`{remedy}", port.name)
    })
}

/// Whom a port with no partner sends to: the first machine that its config names.
fn only_neighbor(port: &Port, ipv6: bool) -> Option<IpAddr> {
    let hops = port.routes.iter().map(|route| route.via);
    port.neighbors.iter().map(|it| it.address).chain(hops).find(|it| it.is_ipv6() == ipv6)
}

/// One hop takes a whole range: the one for its first address.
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

/// Returns each port's answer.
fn ask(
    lcores: &mut impl Lcores,
    ports: &[Port],
    mut questions: Vec<Question>,
    is_interrupted: &dyn Fn() -> bool,
) -> Result<Vec<Option<Mac>>> {
    let mut answers = vec![None; ports.len()];
    let (mut next_round, mut give_up) = (0, lcores.now() + PATIENCE);
    while !questions.is_empty() {
        let now = lcores.now();
        match questions.iter().find(|question| question.is_needed) {
            Some(Question { port, hop, .. }) => ensure!(
                now < give_up,
                "{hop} does not answer {} on {}: check the link and the device's addresses, or \
                 give its MAC address in a [[neighbor]] or with --dst-mac",
                if hop.is_ipv4() { "ARP" } else { "neighbour solicitations" },
                ports[*port].name
            ),
            None if now < give_up => give_up = give_up.min(now + COURTESY),
            None => break,
        }
        ensure!(!is_interrupted(), "interrupted before any traffic was sent");
        if now >= next_round {
            send(lcores, questions.clone());
            next_round = now + ASK_EVERY;
        }
        lcores.pause(LOOK_EVERY);
        let found = lcores.each(|worker, _| {
            Vec::from_iter(worker.lanes.iter().map(|lane| (lane.port, lane.neighbors.found)))
        });
        found.into_iter().flatten().for_each(|(port, mac)| answers[port] = answers[port].or(mac));
        questions.retain(|question| answers[question.port].is_none());
    }
    Ok(answers)
}

/// One queue asks, and any may get the answer.
fn send(lcores: &mut impl Lcores, questions: Vec<Question>) {
    lcores.each(move |worker, _| {
        for lane in &mut worker.lanes {
            for question in questions.iter().filter(|question| question.port == lane.port) {
                lane.neighbors.listen_for(question.hop);
                if lane.queue == 0 {
                    lane.neighbors.ask(question.own, question.hop);
                }
            }
        }
    });
}
