//! What a command can change, and its key and value as the journal has them.

use std::net::IpAddr;

use fastsock_protocols::acl::{Acl, Direction, Scope};
use fastsock_protocols::host_config::mac_text;
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::config;
use fastsock_runtime::control::{HostDraft, HostSettings};
use ipnet::IpNet;

use super::journal::Kind;

/// Joins an ACL's rules into one journal field. No rule contains it.
const RULE_SEPARATOR: &str = ";";

pub(super) enum Setting {
    Acl(Scope),
    Route(IpNet),
    /// All the addresses of a port.
    Addresses(String),
    Neighbor(String, IpAddr),
    State(String),
}

impl Setting {
    pub(super) fn key(&self) -> (Kind, String) {
        match self {
            Self::Acl(Scope { port: None, direction }) => (Kind::Acl, direction.name().to_owned()),
            Self::Acl(Scope { port: Some(port), direction }) => {
                (Kind::Acl, format!("{} {port}", direction.name()))
            }
            Self::Route(prefix) => (Kind::Route, prefix.to_string()),
            Self::Addresses(port) => (Kind::Addresses, port.clone()),
            Self::Neighbor(port, address) => (Kind::Neighbor, format!("{port} {address}")),
            Self::State(port) => (Kind::State, port.clone()),
        }
    }

    pub(super) fn with_key(kind: Kind, key: &str) -> Result<Self, Refusal> {
        let (first, second) = key.split_once(' ').map_or((key, None), |(a, b)| (a, Some(b)));
        let setting = match kind {
            Kind::Acl => Direction::named(first)
                .map(|direction| Self::Acl(Scope { port: second.map(str::to_owned), direction })),
            Kind::Route => key.parse().ok().map(Self::Route),
            Kind::Addresses => Some(Self::Addresses(key.to_owned())),
            Kind::Neighbor => second
                .and_then(|address| address.parse().ok())
                .map(|address| Self::Neighbor(first.to_owned(), address)),
            Kind::State => Some(Self::State(key.to_owned())),
        };
        setting.ok_or_else(damaged)
    }

    /// The setting's current value, which is empty if it is not set.
    pub(super) fn value(&self, host: &impl HostSettings) -> Result<String, Refusal> {
        Ok(match self {
            Self::Acl(scope) => {
                let lines = host.acl(scope).map(|acl| acl.to_string());
                lines.unwrap_or_default().replace('\n', RULE_SEPARATOR)
            }
            Self::Route(prefix) => host.next_hops_text(*prefix),
            Self::Addresses(port) => {
                host.addresses(port)?.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" ")
            }
            Self::Neighbor(port, address) => {
                host.static_neighbor(port, *address)?.map(mac_text).unwrap_or_default()
            }
            Self::State(port) => if host.is_set_up(port)? { "up" } else { "down" }.to_owned(),
        })
    }

    /// Each call for a route rebuilds the route table, so many routes are better added as one text.
    pub(super) fn set(&self, host: &mut HostDraft, value: &str) -> Result<(), Refusal> {
        match self {
            Self::Acl(scope) => host.set_acl(scope, acl_of(value)?.map(Into::into)),
            Self::Route(prefix) if value.is_empty() => {
                host.routes.withdraw(&prefix.to_string()).map(drop)
            }
            Self::Route(prefix) => host.routes.add(&format!("{prefix} {value}"), "").map(drop),
            Self::Addresses(port) => {
                let addresses = value.split_whitespace().map(config::port_address_named);
                host.set_addresses(
                    port,
                    &addresses.collect::<Result<Vec<_>, _>>().map_err(|_| damaged())?,
                )
            }
            Self::Neighbor(port, address) => {
                let mac = (!value.is_empty()).then(|| config::mac_named(value));
                host.set_neighbor(port, *address, mac.transpose().map_err(|_| damaged())?)
            }
            Self::State(port) => host.set_up(port, value == "up"),
        }
    }
}

fn acl_of(value: &str) -> Result<Option<Acl>, Refusal> {
    (!value.is_empty()).then(|| Acl::parse(&value.replace(RULE_SEPARATOR, "\n"))).transpose()
}

fn damaged() -> Refusal {
    "its line in the file is damaged".to_owned().into()
}
