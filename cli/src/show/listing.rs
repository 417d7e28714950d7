//! Routes and ACL rules, a page at a time.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::control::{self, Order, PAGE};
use crate::{output, table};

const ROUTES: [&str; 5] = ["host", "prefix", "via", "ports", "weights"];
const RULES: [&str; 9] = [
    "host",
    "rule",
    "action",
    "protocol",
    "source",
    "source_ports",
    "destination",
    "destination_ports",
    "hits",
];

pub fn routes(hosts: &[String], json: bool, keep: impl Fn(&Value) -> bool) -> Result<()> {
    list(Printer::new(&ROUTES, json), hosts, routes_after, keep)
}

/// How many routes each host has of each length.
pub fn route_counts(hosts: &[String], keep: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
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

pub fn count_table(rows: &[Value]) -> String {
    table::render(&["host", "length", "count"], rows)
}

fn routes_after(last: &Value) -> Order {
    Order::ListRoutes { after: last["prefix"].as_str().map(String::from) }
}

pub fn rules(hosts: &[String], json: bool) -> Result<()> {
    let after = |last: &Value| Order::ListAcl { skip: last["rule"].as_u64().unwrap_or(0) as usize };
    list(Printer::new(&RULES, json), hosts, after, |_| true)
}

/// A row for each host that has a route.
pub fn routes_to(hosts: &[String], address: IpAddr) -> Result<Vec<Value>> {
    let rows = hosts.iter().map(|host| page(host, Order::GetRoutes(vec![address])));
    Ok(rows.collect::<Result<Vec<_>>>()?.concat())
}

pub fn route_table(rows: &[Value]) -> String {
    table::render(&ROUTES, rows)
}

fn list(
    mut printer: Printer,
    hosts: &[String],
    after: impl Fn(&Value) -> Order,
    keep: impl Fn(&Value) -> bool,
) -> Result<()> {
    for page in hosts.iter().flat_map(|host| pages(host, &after)) {
        let page = page?;
        let is_full = page.len() >= PAGE;
        printer.rows.extend(page.into_iter().filter(&keep));
        if is_full && !printer.rows.is_empty() && !output::print_part(&printer.take())? {
            return Ok(());
        }
    }
    output::print(&printer.finish())
}

/// `after` asks for the page that follows a row.
fn pages(host: &str, after: impl Fn(&Value) -> Order) -> impl Iterator<Item = Result<Vec<Value>>> {
    let mut next = Some(after(&Value::Null));
    std::iter::from_fn(move || {
        Some(page(host, next.take()?).inspect(|rows| next = rows.get(PAGE - 1).map(&after)))
    })
}

fn page(host: &str, order: Order) -> Result<Vec<Value>> {
    let answer = control::order::<Vec<Value>>(Some(host), order)?;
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
