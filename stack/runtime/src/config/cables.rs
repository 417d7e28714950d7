//! The `[cable.NAME]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use fastsock_dpdk::Impairments;
use fastsock_input::units;

use super::reader::{Checked, Field};
use super::spec::{HostSpec, Link};

const LONGEST_DELAY: Duration = Duration::from_secs(10);

pub(super) fn read(field: &Field, hosts: &[HostSpec]) -> Checked<BTreeMap<String, Impairments>> {
    let ports = hosts.iter().flat_map(|host| &host.ports);
    let cables = ports.filter_map(|port| match &port.link {
        Link::Cable(name) => Some(name.as_str()),
        Link::Device(_) => None,
    });
    let mut names: Vec<_> = cables.collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() {
        return Err(field.mistake("describes a cable, and no port names one"));
    }
    let section = field.section(&names)?;
    let described = names.iter().filter_map(|name| Some((name, section.get(name)?)));
    described.map(|(name, cable)| Ok((name.to_string(), impairments(&cable)?))).collect()
}

fn impairments(field: &Field) -> Checked<Impairments> {
    let section = field.section(&["rate", "delay", "loss", "queue", "seed"])?;
    let rate = |field: &Field| field.text("a rate such as \"10G\" or \"100M\"", units::bit_rate);
    let delay = |field: &Field| {
        field.text("a time such as \"5ms\" or \"100us\", up to \"10s\"", |text| {
            units::duration(text, None).filter(|delay| *delay <= LONGEST_DELAY)
        })
    };
    let loss = |field: &Field| field.text("a share such as \"0.1%\"", units::share);
    let queue = |field: &Field| {
        let packets = field.as_number().filter(|packets| (1..=65_536).contains(packets));
        packets.ok_or_else(|| field.must_be("a number of packets from 1 to 65536"))
    };
    let seed = |field: &Field| {
        field.as_number().ok_or_else(|| field.must_be("a number from 0 to 4294967295"))
    };
    Ok(Impairments {
        rate: section.optional("rate", rate)?.map(|rate| rate.round() as u64),
        delay: section.optional("delay", delay)?.unwrap_or_default(),
        loss: section.optional("loss", loss)?.unwrap_or_default(),
        queue: section.optional("queue", queue)?,
        seed: section.optional("seed", seed)?,
    })
}
