//! Routes and ACL rules, a page at a time.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail};
use fastsock_protocols::acl::Scope;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::control::{self, HostCommand, PAGE};
use crate::route_acl::WhichAcl;
use crate::{output, table};

const ROUTES: [&str; 6] = ["host", "prefix", "via", "ports", "weights", "source"];
const RULES: [&str; 13] = [
    "host",
    "rule",
    "action",
    "protocol",
    "source",
    "source_ports",
    "destination",
    "destination_ports",
    "hits",
    "flags",
    "icmp_type",
    "port",
    "direction",
];

pub(super) fn routes(hosts: &[String], json: bool, keep: impl Fn(&Value) -> bool) -> Result<()> {
    list(Printer::new(&ROUTES, json), hosts.iter().flat_map(|host| pages(host, routes_after)), keep)
}

/// Prints the routes of the first host, which is the one that `route load` takes by default.
pub(super) fn loadable_routes(hosts: &[String]) -> Result<()> {
    print_lines(pages(first_host(hosts), routes_after))
}

fn first_host(hosts: &[String]) -> &str {
    if hosts.len() > 1 {
        output::tell(&format!("fastsock: this is host {} alone: --host names another", hosts[0]));
    }
    &hosts[0]
}

fn print_lines(pages: impl Iterator<Item = Result<Vec<Value>>>) -> Result<()> {
    for page in pages {
        let page = page?;
        let lines = page.iter().filter_map(|row| row["line"].as_str());
        if !output::print_part(&lines.flat_map(|line| [line, "\n"]).collect::<String>())? {
            break;
        }
    }
    Ok(())
}

/// How many routes each host has of each length.
pub(super) fn route_counts(hosts: &[String], keep: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for host in hosts {
        for page in pages(host, routes_after) {
            let page = page?;
            let prefixes =
                page.iter().filter(|row| keep(row)).map(|row| table::cell(&row["prefix"]));
            for prefix in prefixes.filter_map(|prefix| prefix.parse::<IpNet>().ok()) {
                *counts.entry((host, prefix.prefix_len())).or_default() += 1;
            }
        }
    }
    let row = |((host, length), count)| json!({"host": host, "length": length, "count": count});
    Ok(counts.into_iter().map(row).collect())
}

pub(super) fn count_table(rows: &[Value]) -> String {
    table::render(&["host", "length", "count"], rows)
}

fn routes_after(last: &Value) -> HostCommand {
    HostCommand::ListRoutes { after: last["prefix"].as_str().map(String::from) }
}

/// Prints the rules of all the ACLs that match `which`.
pub(super) fn rules(hosts: &[String], which: &WhichAcl, json: bool) -> Result<()> {
    let is_meant = |scope: &Scope| {
        (which.port.is_none() || which.port == scope.port)
            && which.direction.is_none_or(|direction| direction == scope.direction)
    };
    let mut acls = Vec::new();
    for host in hosts {
        acls.extend(scopes(host)?.into_iter().filter(is_meant).map(|scope| (host, scope)));
    }
    let pages = acls.iter().flat_map(|(host, scope)| rule_pages(host, scope));
    list(Printer::new(&RULES, json), pages, |_| true)
}

/// Prints one ACL of the first host, which is the one that `acl load` takes by default.
pub(super) fn loadable_rules(hosts: &[String], scope: &Scope) -> Result<()> {
    let host = first_host(hosts);
    let scopes = scopes(host)?;
    if !scopes.contains(scope) {
        bail!("host {host} has no ACL for {scope}: `fastsock show acl` lists those that it has");
    }
    for other in scopes.iter().filter(|other| *other != scope) {
        output::tell(&format!("fastsock: the host also has an ACL for {other}"));
    }
    print_lines(rule_pages(host, scope))
}

fn scopes(host: &str) -> Result<Vec<Scope>> {
    control::run_on_host(Some(host), HostCommand::ListAcls)?
        .or_else(|refusal| bail!(refusal.reason))
}

fn rule_pages(host: &str, scope: &Scope) -> impl Iterator<Item = Result<Vec<Value>>> {
    let after = |last: &Value| HostCommand::ListRules {
        scope: scope.clone(),
        skip: last["rule"].as_u64().unwrap_or(0) as usize,
    };
    pages(host, after).map(|page| {
        let mut rows = page?;
        for row in &mut rows {
            (row["port"], row["direction"]) = (json!(scope.port), json!(scope.direction));
        }
        Ok(rows)
    })
}

/// A row for each host that has a route to `address`.
pub(super) fn routes_to(hosts: &[String], address: IpAddr) -> Result<Vec<Value>> {
    let rows = hosts.iter().map(|host| page(host, HostCommand::GetRoutes(vec![address])));
    Ok(rows.collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn route_table(rows: &[Value]) -> String {
    table::render(&ROUTES, rows)
}

fn list(
    mut printer: Printer,
    pages: impl Iterator<Item = Result<Vec<Value>>>,
    keep: impl Fn(&Value) -> bool,
) -> Result<()> {
    for page in pages {
        let page = page?;
        let is_full = page.len() >= PAGE;
        printer.rows.extend(page.into_iter().filter(&keep));
        if is_full && !printer.rows.is_empty() && !output::print_part(&printer.take())? {
            return Ok(());
        }
    }
    output::print(&printer.finish())
}

/// Fetches a listing page by page. `after` makes the command for the page that follows a row.
fn pages(
    host: &str,
    after: impl Fn(&Value) -> HostCommand,
) -> impl Iterator<Item = Result<Vec<Value>>> {
    let mut next = Some(after(&Value::Null));
    std::iter::from_fn(move || {
        Some(page(host, next.take()?).inspect(|rows| next = rows.get(PAGE - 1).map(&after)))
    })
}

fn page(host: &str, command: HostCommand) -> Result<Vec<Value>> {
    let answer = control::run_on_host::<Vec<Value>>(Some(host), command)?;
    let mut rows = answer.or_else(|refusal| bail!(refusal.reason))?;
    rows.retain(Value::is_object);
    rows.iter_mut().for_each(|row| row["host"] = host.into());
    Ok(rows)
}

/// Makes one table, or one JSON list, out of parts.
struct Printer<'c> {
    columns: &'c [&'c str],
    json: bool,
    rows: Vec<Value>,
    has_begun: bool,
}

impl<'c> Printer<'c> {
    fn new(columns: &'c [&'c str], json: bool) -> Self {
        Self { columns, json, rows: Vec::new(), has_begun: false }
    }

    fn take(&mut self) -> String {
        let rows = std::mem::take(&mut self.rows);
        let has_begun = std::mem::replace(&mut self.has_begun, true);
        if !self.json {
            let table = table::render(self.columns, &rows);
            return table.split_inclusive('\n').skip(has_begun.into()).collect();
        }
        let mut text = if has_begun { "" } else { "[" }.to_owned();
        for (index, row) in rows.iter().enumerate() {
            text += &format!("{}\n  {row}", if has_begun || index > 0 { "," } else { "" });
        }
        text
    }

    fn finish(mut self) -> String {
        self.take() + if self.json { "\n]\n" } else { "" }
    }
}
