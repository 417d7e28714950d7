//! Reports as one HTML page, with its style and plots inside it and no script.

use crate::document::{Audience, Block, Report, Section, Table};
use crate::plot::{self, Plot, Style};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(crate) fn render(reports: &[Report]) -> String {
    let (title, contents) = match reports {
        [only] => (escape(&only.title), String::new()),
        _ => (format!("{} results", reports.len()), contents(reports)),
    };
    let articles: String = reports.iter().enumerate().map(article).collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n\
         <body>\n{contents}{articles}</body>\n</html>\n"
    )
}

fn contents(reports: &[Report]) -> String {
    let link = |(index, report): (usize, &Report)| {
        format!("<li><a href=\"#result-{index}\">{}</a></li>\n", escape(&report.title))
    };
    format!("<nav><ol>\n{}</ol></nav>\n", reports.iter().enumerate().map(link).collect::<String>())
}

fn article((index, report): (usize, &Report)) -> String {
    let sections: String = report.sections.iter().map(section).collect();
    let title = escape(&report.title);
    format!("<article id=\"result-{index}\">\n<h1>{title}</h1>\n{sections}</article>\n")
}

fn section(section: &Section) -> String {
    let heading = escape(&section.heading);
    let blocks: String = section.blocks.iter().map(block).collect();
    if blocks.is_empty() {
        blocks
    } else if section.is_detail {
        format!("<details>\n<summary>{heading}</summary>\n{blocks}</details>\n")
    } else {
        format!("<section>\n<h2>{heading}</h2>\n{blocks}</section>\n")
    }
}

fn block(block: &Block) -> String {
    let fact = |(label, value): &(String, String)| {
        format!("<dt>{}</dt><dd>{}</dd>\n", escape(label), escape(value))
    };
    match block {
        Block::Paragraph(text) => format!("<p>{}</p>\n", escape(text)),
        Block::Warning(text) => format!("<p class=\"warning\">{}</p>\n", escape(text)),
        Block::Facts(facts) => {
            format!("<dl>\n{}</dl>\n", String::from_iter(facts.iter().map(fact)))
        }
        Block::Code(text) => format!("<pre>{}</pre>\n", escape(text)),
        Block::Table(it) if it.audience == Audience::Programs => String::new(),
        Block::Table(it) => table(it),
        Block::Plot(it) => figure(it),
    }
}

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: Vec<String>| {
        let cell = |(column, text): (usize, &String)| {
            let class = if table.is_numeric(column) { " class=\"number\"" } else { "" };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        };
        format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
    };
    let head = row("th", table.columns.clone());
    let rows = table.rows.iter().map(|it| row("td", it.iter().map(ToString::to_string).collect()));
    let body: String = rows.collect();
    format!(
        "<div class=\"wide\"><table>\n<thead>{head}</thead>\n<tbody>\n{body}</tbody></table></div>\n"
    )
}

fn figure(plot: &Plot) -> String {
    let Some(drawing) = plot.svg() else { return String::new() };
    let key = |(series, (red, green, blue)): (&plot::Series, (u8, u8, u8))| {
        let line = if series.style == Style::Reference { "dashed" } else { "solid" };
        let swatch = format!("border-top: 3px {line} rgb({red}, {green}, {blue})");
        format!("<span><i style=\"{swatch}\"></i>{}</span>", escape(&series.name))
    };
    let legend: String = plot.coloured().map(key).collect();
    let title = escape(&plot.title);
    format!(
        "<figure>\n<figcaption>{title}</figcaption>\n{drawing}<div class=\"legend\">{legend}</div>\n\
         </figure>\n"
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
