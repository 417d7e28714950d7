//! Each round's ratio to a peer, as a dot: a row for each job, and a colour for each engine.

use std::path::Path;

use plotters::prelude::*;

const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
const FONT: (&str, u32) = ("sans-serif", 16);
/// How far an engine's dots lie from the middle of their row.
const OFFSETS: [f64; 3] = [0.14, -0.14, 0.0];

pub(crate) type Group<'a> = (&'a str, Vec<Vec<f64>>);

pub(crate) fn draw(
    path: &Path,
    label: &str,
    engines: &[String],
    groups: &[Group],
) -> Result<(), Box<dyn std::error::Error>> {
    // The scale is of powers of two, and the first job is at the top.
    let dots = |engine: usize| {
        groups.iter().rev().zip(0..).flat_map(move |((_, ratios), row)| {
            ratios[engine].iter().map(move |it| (it.log2(), f64::from(row) + OFFSETS[engine]))
        })
    };
    let across = || (0..engines.len()).flat_map(dots).map(|(x, _)| x);
    let (left, right) = (across().fold(0.0, f64::min) - 0.25, across().fold(1.0, f64::max) + 0.25);
    let (bottom, top) = (-0.5, groups.len() as f64 - 0.5);
    let is_whole = |value: f64| (value - value.round()).abs() < 1e-6;

    let area = SVGBackend::new(path, (760, 80 + 50 * groups.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(170)
        .build_cartesian_2d(left..right, bottom..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_desc(label)
        .x_labels((right - left) as usize + 1)
        .y_labels(groups.len() + 1)
        .x_label_formatter(&|&x| if is_whole(x) { x.exp2().to_string() } else { String::new() })
        .y_label_formatter(&|&y| {
            let group = groups.iter().rev().nth(y.round() as usize).filter(|_| is_whole(y));
            group.map(|(name, _)| name.to_string()).unwrap_or_default()
        })
        .draw()?;
    chart.draw_series(LineSeries::new([(0.0, bottom), (0.0, top)], BLACK))?;
    for (engine, (name, colour)) in engines.iter().zip(COLOURS).enumerate() {
        let style = colour.mix(0.7).filled();
        let series = chart.draw_series(dots(engine).map(|dot| Circle::new(dot, 4, style)))?;
        series.label(name).legend(move |place| Circle::new(place, 4, style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).draw()?;
    Ok(area.present()?)
}
