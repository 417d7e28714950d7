//! What users type: text files, and quantities with units.

pub mod text_file;
pub mod units;
