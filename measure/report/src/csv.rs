//! The data tables of several reports as one CSV table, with every column that any of them has.

use crate::document::{Audience, Block, Cell, Report, Table};
use crate::text::one_line;

pub(crate) fn render(reports: &[Report]) -> String {
    let mut columns: Vec<&str> = Vec::new();
    for name in reports.iter().flat_map(tables).flat_map(|table| &table.columns) {
        if !columns.contains(&name.as_str()) {
            columns.push(name);
        }
    }
    let mut records = vec![std::iter::once(&"title").chain(&columns).map(|it| text(it)).collect()];
    for report in reports {
        for table in tables(report) {
            records.extend(table.rows.iter().map(|row| record(report, table, row, &columns)));
        }
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    records.iter().for_each(|it| writer.write_record(it).expect("records have one length"));
    let bytes = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8(bytes).expect("it was given strings")
}

fn tables(report: &Report) -> impl Iterator<Item = &Table> {
    report.sections.iter().flat_map(|section| &section.blocks).filter_map(|block| match block {
        Block::Table(table) if table.audience != Audience::Readers => Some(table),
        _ => None,
    })
}

fn record(report: &Report, table: &Table, row: &[Cell], columns: &[&str]) -> Vec<String> {
    let field = |name: &&str| {
        let index = table.columns.iter().position(|column| column == name);
        match index.and_then(|index| row.get(index)) {
            Some(Cell::Text(value)) => text(value),
            Some(Cell::Number(value, _)) if value.is_finite() => value.to_string(),
            _ => String::new(),
        }
    };
    std::iter::once(text(&report.title)).chain(columns.iter().map(field)).collect()
}

/// Escapes text that begins like a formula, which a spreadsheet would run.
fn text(value: &str) -> String {
    let value = one_line(value);
    if value.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{value}") } else { value }
}
