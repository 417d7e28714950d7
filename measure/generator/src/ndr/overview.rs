//! Several of the generator's results side by side.

use anyhow::Result;
use fastsock_report::result::ResultFile;
use fastsock_report::{Block, Cell, Plot, Report, Section, Series, Style, Table, XAxis};

use crate::ndr::{self, NdrResult};
use crate::results::figures::{self, CPU_COLUMNS, millions};
use crate::trials::Rate;

/// Beyond this many lines, a plot's colours repeat.
const MAX_LINES: usize = 6;

/// `None` unless there are two searches or more.
pub fn describe(files: &[ResultFile]) -> Result<Option<Report>> {
    let searches = files.iter().filter(|file| file.header.kind == ndr::KIND);
    let searches: Vec<ResultFile<NdrResult>> =
        searches.map(|file| file.clone().decode()).collect::<Result<_>>()?;
    if searches.len() < 2 {
        return Ok(None);
    }
    let blocks = plots(&searches).into_iter().chain([table(&searches)]).collect();
    let sections = vec![Section::new("The searches side by side", blocks)];
    Ok(Some(Report { title: "Overview".to_owned(), sections }))
}

fn table(searches: &[ResultFile<NdrResult>]) -> Block {
    let mut rows = Vec::new();
    for search in searches {
        for size in &search.body.sizes {
            let trial = size.trial_of(&size.ndr);
            let names = [&search.header.title, &size.size].map(|name| name.as_str().into());
            let rates = [size.ndr.rate, size.pdr.rate, Some(size.mrr)];
            let [_, median, ..] =
                figures::latency_cells(trial.and_then(|it| it.total.latency.as_ref()));
            let rates = rates.map(|rate| millions(rate.map(|it| it.pps)));
            let [passed, _] = size.pass_counts(&search.body.config);
            let rest: [Cell; 3] = [median, passed, size.ndr.limit.name().into()];
            rows.push([&names[..], &rates, &figures::cpu_cells(trial), &rest].concat());
        }
    }
    let rates = ["Result", "Size", "NDR Mpps", "PDR Mpps", "MRR Mpps"];
    let columns =
        [&rates[..], &CPU_COLUMNS, &["Median µs", "NDR trials passed", "NDR limited by"]].concat();
    Block::Table(Table::new(&columns, rows))
}

fn plots(searches: &[ResultFile<NdrResult>]) -> Vec<Block> {
    let mut sizes: Vec<_> = searches.iter().flat_map(|search| &search.body.sizes).collect();
    sizes.sort_by(|a, b| a.mean_frame_bytes.total_cmp(&b.mean_frame_bytes));
    sizes.dedup_by_key(|size| size.size.clone());
    let names: Vec<_> = sizes.iter().map(|size| size.size.clone()).collect();
    if names.len() < 2 || searches.len() > MAX_LINES {
        return Vec::new();
    }
    let plot = |y_label: &str, value: fn(Rate) -> f64| {
        let series = searches.iter().map(|search| {
            let points = names.iter().enumerate().filter_map(|(x, name)| {
                let size = search.body.sizes.iter().find(|size| size.size == *name)?;
                Some((x as f64, value(size.ndr.rate?)))
            });
            Series::new(&search.header.title, Style::Line, points.collect())
        });
        Block::Plot(Plot {
            title: format!("NDR in {y_label}"),
            x_label: "Frame size in bytes".to_owned(),
            y_label: y_label.to_owned(),
            x_axis: XAxis::Categories(names.clone()),
            series: series.collect(),
        })
    };
    vec![plot("Mpps", |rate| rate.pps / 1e6), plot("L1 Gbit/s", |rate| rate.l1_bps / 1e9)]
}
