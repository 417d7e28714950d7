//! `fastsock show route` and `show acl`, a page at a time.

use anyhow::Result;
use serde_json::Value;

use super::serve::PAGE;
use super::{Order, ask};
use crate::control::Topic;
use crate::{show, table};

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

pub fn list(topic: Topic, hosts: &[String], json: bool) -> Result<()> {
    let columns = if topic == Topic::Route { &ROUTES[..] } else { &RULES };
    let mut printer = Printer { columns, json, rows: Vec::new(), has_begun: false };
    for host in hosts {
        let mut order = next_page(topic, &Value::Null);
        loop {
            let mut page: Vec<Value> = ask(Some(host), order, None)?;
            page.iter_mut().for_each(|row| row["host"] = host.as_str().into());
            printer.rows.extend_from_slice(&page);
            let Some(last) = page.get(PAGE - 1) else { break };
            if !show::print_part(&printer.take())? {
                return Ok(());
            }
            order = next_page(topic, last);
        }
    }
    show::print(&printer.finish())
}

fn next_page(topic: Topic, last_row: &Value) -> Order {
    match topic {
        Topic::Route => Order::ListRoutes { after: last_row["prefix"].as_str().map(String::from) },
        _ => Order::ListAcl { skip: last_row["rule"].as_u64().unwrap_or(0) as usize },
    }
}

/// Makes one table, or one JSON list, out of parts.
struct Printer<'c> {
    columns: &'c [&'c str],
    json: bool,
    rows: Vec<Value>,
    has_begun: bool,
}

impl Printer<'_> {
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
