//! The plots of a search.

use fastsock_report::{Block, Plot, Series, Style, XAxis};

use super::outcome::{NdrResult, SizeResult};
use crate::trials::{Latency, Rate, Trial};

pub(super) fn all(result: &NdrResult) -> Vec<Block> {
    match &result.sizes[..] {
        [only] => vec![of_search(only), latency_by_load(only)],
        _ => by_size(result),
    }
}

/// Each trial's rates against its load.
pub(super) fn of_search(size: &SizeResult) -> Block {
    let widest = plotted(size).iter().map(load_mpps).fold(0.0, f64::max);
    let line = size.line_rate_pps.map(|pps| vec![(0.0, pps / 1e6), (widest, pps / 1e6)]);
    let series = vec![
        Series::new("Line rate", Style::Reference, line.unwrap_or_default()),
        by_load(size, "Sent", |it| Some(it.total.tx.pps / 1e6)),
        by_load(size, "Received, with loss", |it| {
            (it.total.lost > 0).then(|| it.total.rx.pps / 1e6)
        }),
        by_load(size, "Received, with none", |it| {
            (it.total.lost == 0).then(|| it.total.rx.pps / 1e6)
        }),
    ];
    against_load("The trials' rates", "Mpps", series)
}

fn latency_by_load(size: &SizeResult) -> Block {
    let median = by_load(size, "Median", |it| Some(it.total.latency.as_ref()?.p50_us));
    let tail = by_load(size, "99%", |it| Some(it.total.latency.as_ref()?.p99_us));
    against_load("The trials' latency", "µs", vec![median, tail])
}

fn by_load(size: &SizeResult, name: &str, value: fn(&Trial) -> Option<f64>) -> Series {
    let point = |it: &Trial| Some((load_mpps(it), value(it)?));
    Series::new(name, Style::Points, plotted(size).iter().filter_map(point).collect())
}

/// The trials to plot. The one at full load is left out if it would squeeze the others into a
/// corner.
fn plotted(size: &SizeResult) -> &[Trial] {
    match &size.trials[..] {
        [first, rest @ ..] if !rest.is_empty() => {
            let is_far_off = rest.iter().all(|it| 2.0 * load_mpps(it) < load_mpps(first));
            if is_far_off { rest } else { &size.trials }
        }
        all => all,
    }
}

fn load_mpps(trial: &Trial) -> f64 {
    trial.load_pps.unwrap_or(trial.total.tx.pps) / 1e6
}

fn against_load(title: &str, y_label: &str, series: Vec<Series>) -> Block {
    let (x_label, x_axis) = ("Load in Mpps".to_owned(), XAxis::Linear);
    Block::Plot(Plot { title: title.into(), x_label, y_label: y_label.into(), x_axis, series })
}

fn by_size(result: &NdrResult) -> Vec<Block> {
    let series = |name: &str, style, value: &dyn Fn(&SizeResult) -> Option<f64>| {
        let points = result.sizes.iter().enumerate();
        Series::new(
            name,
            style,
            points.filter_map(|(x, it)| Some((x as f64, value(it)?))).collect(),
        )
    };
    let plot = |title: &str, y_label: &str, series| {
        let x_axis = XAxis::Categories(result.sizes.iter().map(|it| it.size.clone()).collect());
        let x_label = "Frame size in bytes".to_owned();
        Block::Plot(Plot { title: title.into(), x_label, y_label: y_label.into(), x_axis, series })
    };
    // The NDR is drawn last, so that it stays visible where the lines coincide.
    let rates = |line: &dyn Fn(&SizeResult) -> Option<f64>, value: fn(Rate) -> f64| {
        vec![
            series("Line rate", Style::Reference, line),
            series("MRR", Style::Line, &|it| Some(value(it.mrr))),
            series("PDR", Style::Line, &|it| it.pdr.rate.map(value)),
            series("NDR", Style::Line, &|it| it.ndr.rate.map(value)),
        ]
    };
    let latency = |name, value: fn(&Latency) -> f64| {
        series(name, Style::Line, &|it| it.trial_of(&it.ndr)?.total.latency.as_ref().map(value))
    };
    let cpu = |name, side: fn((f64, f64)) -> f64| {
        series(name, Style::Line, &|it| Some(side(it.trial_of(&it.ndr)?.cpu_percent())))
    };
    let line_rate = result.setup.line_rate_bps;
    vec![
        plot("Frame rate", "Mpps", rates(&|it| Some(it.line_rate_pps? / 1e6), |it| it.pps / 1e6)),
        plot("Bit rate", "L1 Gbit/s", rates(&|_| Some(line_rate? / 1e9), |it| it.l1_bps / 1e9)),
        plot(
            "Latency at the NDR",
            "µs",
            vec![latency("Median", |it| it.p50_us), latency("99%", |it| it.p99_us)],
        ),
        plot(
            "The generator's CPU at the NDR",
            "% of a core",
            vec![cpu("Sending", |it| it.0), cpu("Receiving", |it| it.1)],
        ),
    ]
}
