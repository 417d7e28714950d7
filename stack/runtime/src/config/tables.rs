//! The `[[route]]`, `[[neighbor]]` and `[[acl]]` tables, and the files that they name.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use fastsock_input::text_file::LONGEST_FILE;
use fastsock_protocols::acl::{Acl, Direction, Scope};
use fastsock_protocols::host_config::{NeighborConfig, RouteConfig};
use fastsock_protocols::route::addresses::Addresses;
use fastsock_protocols::route::{MAX_GATEWAYS, RouteSetBuilder};
use fastsock_protocols::util::lines::Refusal;
use ipnet::IpNet;

use super::hosts::DEFAULT_HOST;
use super::reader::{Checked, Field, Section};
use super::spec::{HostSpec, StackConfig};
use super::values;

/// Reads a file, given its size limit and what to do about a longer one.
pub(super) type ReadFile = fn(&Path, u64, &str) -> std::io::Result<String>;

/// Where the files that a config names are, and how they are read.
#[derive(Clone, Copy)]
pub(super) struct Folder<'p> {
    pub path: &'p Path,
    pub read: ReadFile,
}

/// Adds the tables to `hosts`.
pub(super) fn read(root: &Section, folder: Folder, hosts: &mut [HostSpec]) -> Checked<()> {
    let mut hosts: Vec<_> = hosts.iter_mut().map(|spec| TableReader::new(spec, folder)).collect();
    for route in root.each("route", &["host", "to", "via", "file"])? {
        host_named_by(&mut hosts, &route)?.add_route(&route)?;
    }
    for neighbor in root.each("neighbor", &["host", "address", "mac"])? {
        host_named_by(&mut hosts, &neighbor)?.add_neighbor(&neighbor)?;
    }
    for acl in root.each("acl", &["host", "file", "port", "direction"])? {
        host_named_by(&mut hosts, &acl)?.add_acl(&acl)?;
    }
    let Some(routes) = root.get("route") else { return Ok(()) };
    for TableReader { spec, more_routes, .. } in hosts {
        let refuse =
            |reason| routes.mistake(format!("has too many for host {:?}: {reason}", spec.name));
        spec.more_routes = more_routes.finish(&spec.routes).map_err(refuse)?;
    }
    Ok(())
}

/// The host that a table names. If it names none, this is the host called `default`, or else the
/// first.
fn host_named_by<'t, 'c>(
    hosts: &'t mut [TableReader<'c>],
    section: &Section,
) -> Checked<&'t mut TableReader<'c>> {
    let position = |name: &str| hosts.iter().position(|host| host.spec.name == name);
    let index = match section.get("host") {
        None => position(DEFAULT_HOST).unwrap_or(0),
        Some(field) => field.as_str().map(str::trim).and_then(position).ok_or_else(|| {
            let names: Vec<_> = hosts.iter().map(|host| format!("{:?}", host.spec.name)).collect();
            field.must_be(&format!("a host that has a port: {}", names.join(", ")))
        })?,
    };
    Ok(&mut hosts[index])
}

/// Reads the tables of a host whose ports are known. Its sets let each new entry be checked without
/// a search through the others.
struct TableReader<'c> {
    spec: &'c mut HostSpec,
    folder: Folder<'c>,
    addresses: Addresses,
    more_routes: RouteSetBuilder,
    prefixes: HashSet<IpNet>,
    neighbors: HashSet<IpAddr>,
    /// The ACLs by their `file`. Hundreds of ports may name one file, and share its tables.
    acls: HashMap<String, Arc<Acl>>,
}

impl<'c> TableReader<'c> {
    fn new(spec: &'c mut HostSpec, folder: Folder<'c>) -> Self {
        let host = StackConfig::default().host_config(spec);
        let (addresses, more_routes) = (Addresses::new(&host.ports), RouteSetBuilder::new(&host));
        let (prefixes, neighbors, acls) = Default::default();
        Self { spec, folder, addresses, more_routes, prefixes, neighbors, acls }
    }

    fn add_route(&mut self, section: &Section) -> Checked<()> {
        let to_field = match (section.get("to"), section.get("file")) {
            (Some(to), None) => to,
            (None, Some(file)) => return self.add_route_file(&file, section.get("via")),
            (Some(_), Some(file)) => return Err(file.mistake("cannot go with `to`: keep one")),
            (None, None) => {
                return Err(
                    section.lacks("to", "add a line like to = \"198.19.0.0/16\", or a `file`")
                );
            }
        };
        let via_field = section.require("via", "\"198.18.0.2\"")?;
        let to = values::prefix(&to_field)?;
        if !self.prefixes.insert(to) {
            let remedy = "give each prefix one route, with a list for `via` to share its flows";
            return Err(to_field.mistake(format!("repeats {to}: {remedy}")));
        }
        if let Some(next_hop) = drop_action(&via_field) {
            let added = self.more_routes.add_dropping(to, next_hop);
            return added
                .map_err(|reason| to_field.mistake(format!("cannot be dropped: {reason}")));
        }
        for hop in hops(&via_field)? {
            let via = self.on_link(&hop)?;
            if to.addr().is_ipv4() != via.is_ipv4() {
                return Err(hop.must_be("of the same IP version as `to`"));
            }
            self.spec.routes.push(RouteConfig { to, via });
        }
        Ok(())
    }

    /// `via` is the next hop for the prefixes in the file that name none.
    fn add_route_file(&mut self, file: &Field, via: Option<Field>) -> Checked<()> {
        let next_hop = match via.as_ref().map(|via| (via, drop_action(via))) {
            None => String::new(),
            Some((_, Some(next_hop))) => next_hop.to_owned(),
            Some((via, None)) => {
                let gateway = |hop: &Field| Ok(format!("{} ", self.on_link(hop)?));
                hops(via)?.iter().map(gateway).collect::<Checked<_>>()?
            }
        };
        load(self.folder, file, |text| {
            let added = self.more_routes.add_file(text, &next_hop);
            // The message names the command's `--via` option, which in a config is a key.
            added.map_err(|it| Refusal { reason: it.reason.replace("--via", "`route.via`"), ..it })
        })
    }

    fn add_neighbor(&mut self, section: &Section) -> Checked<()> {
        let field = section.require("address", "\"198.18.0.2\"")?;
        let address = self.on_link(&field)?;
        let mac = values::mac(&section.require("mac", "\"02:00:00:00:00:02\"")?)?;
        if !self.neighbors.insert(address) {
            return Err(field.mistake(format!("repeats {address}: give each neighbour once")));
        }
        self.spec.neighbors.push(NeighborConfig { address, mac });
        Ok(())
    }

    fn add_acl(&mut self, section: &Section) -> Checked<()> {
        let file = section.require("file", "\"rules.acl\"")?;
        let names = || self.spec.ports.iter().map(|port| port.name.as_str());
        let port = |field: &Field| {
            let found = names().find(|name| Some(*name) == field.as_str().map(str::trim));
            found.map(str::to_owned).ok_or_else(|| {
                let (host, names) = (&self.spec.name, names().collect::<Vec<_>>().join(", "));
                field.must_be(&format!("a port of host {host:?}: {names}"))
            })
        };
        let direction = |field: &Field| field.text("\"in\" or \"out\"", Direction::named);
        let scope = Scope {
            port: section.optional("port", port)?,
            direction: section.optional("direction", direction)?.unwrap_or_default(),
        };
        if self.spec.acls.contains_key(&scope) {
            return Err(file.mistake(format!("is a second ACL for {scope}: join the two files")));
        }
        let name = file.as_str().unwrap_or_default();
        if !self.acls.contains_key(name) {
            self.acls.insert(name.to_owned(), load(self.folder, &file, Acl::parse)?.into());
        }
        self.spec.acls.insert(scope, self.acls[name].clone());
        Ok(())
    }

    /// Reads the address of another machine that the host reaches without a router.
    fn on_link(&self, field: &Field) -> Checked<IpAddr> {
        let (address, own) = (values::address(field)?, &self.addresses);
        let link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let reachable = link_local || own.port_towards(address).is_some();
        if reachable && !own.is_local(address) && !own.is_broadcast(address) {
            return Ok(address);
        }
        let nets: Vec<_> = own.subnets().map(|net| net.to_string()).collect();
        let (name, nets) = (&self.spec.name, nets.join(", "));
        Err(field.must_be(&format!("another machine on a subnet of host {name:?}: {nets}")))
    }
}

/// The value of `via` if it is an action that drops packets, and not a next hop.
fn drop_action<'d>(via: &Field<'d>) -> Option<&'d str> {
    via.as_str().map(str::trim).filter(|next_hop| RouteSetBuilder::drops(next_hop))
}

fn hops<'d>(via: &Field<'d>) -> Checked<Vec<Field<'d>>> {
    Some(via.one_or_more()).filter(|hops| (1..=MAX_GATEWAYS).contains(&hops.len())).ok_or_else(
        || via.must_be(&format!("an address, or a list of 1 to {MAX_GATEWAYS}, or \"drop\"")),
    )
}

/// Reads the file that `field` names.
fn load<T>(
    folder: Folder,
    field: &Field,
    parse: impl FnOnce(&str) -> Result<T, Refusal>,
) -> Checked<T> {
    let path = field.text("a path", |name| (!name.is_empty()).then(|| folder.path.join(name)))?;
    let refuse = |reason| field.mistake(format!("was not loaded: {reason}"));
    let text = (folder.read)(&path, LONGEST_FILE, "split it, or shorten it");
    let parsed = parse(&text.map_err(|error| refuse(error.to_string()))?);
    parsed.map_err(|refusal| refuse(refusal.in_file(&path.display().to_string())))
}
