//! Reports. Each kind of result describes itself as sections of text, tables and plots, and each
//! format renders those. All strings are plain text, which the formats escape.

mod csv;
mod document;
pub mod files;
mod html;
pub mod machine;
mod markdown;
mod plot;
pub mod quoting;
pub mod result;
#[cfg(test)]
mod tests;
mod text;

pub use document::{Audience, Block, Cell, Report, Section, Table};
pub use plot::{Plot, Series, Style, XAxis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One page that needs no other file.
    Html,
    /// Without the plots.
    Markdown,
    /// The tables marked as data.
    Csv,
    /// For a terminal: without the plots, and without sections marked as details.
    Text,
}

pub fn render(reports: &[Report], format: Format) -> String {
    match format {
        Format::Html => html::render(reports),
        Format::Markdown => markdown::render(reports),
        Format::Csv => csv::render(reports),
        Format::Text => text::render(reports),
    }
}
