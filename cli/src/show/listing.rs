//! Routes and ACL rules, a page at a time.

use std::net::IpAddr;

use anyhow::{Result, bail};
use serde_json::Value;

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
    let after =
        |last: &Value| Order::ListRoutes { after: last["prefix"].as_str().map(String::from) };
    list(Printer::new(&ROUTES, json), hosts, after, keep)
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

/// `after` asks for the page that follows a row.
fn list(
    mut printer: Printer,
    hosts: &[String],
    after: impl Fn(&Value) -> Order,
    keep: impl Fn(&Value) -> bool,
) -> Result<()> {
    for host in hosts {
        let mut order = after(&Value::Null);
        loop {
            let page = page(host, order)?;
            printer.rows.extend(page.iter().filter(|row| keep(row)).cloned());
            let Some(last) = page.get(PAGE - 1) else { break };
            if !printer.rows.is_empty() && !output::print_part(&printer.take())? {
                return Ok(());
            }
            order = after(last);
        }
    }
    output::print(&printer.finish())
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
