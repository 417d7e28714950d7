//! The kinds of result that there are, and the report of each.

use anyhow::{Result, bail};

use crate::report::Report;
use crate::result::ResultFile;
use crate::{compare, ndr, run};

/// The report of a result of any kind.
pub fn describe(file: ResultFile) -> Result<Report> {
    match file.header.kind.as_str() {
        run::KIND => Ok(run::describe(&file.decode()?)),
        ndr::KIND => Ok(ndr::describe(&file.decode()?)),
        compare::KIND => Ok(compare::comparison_report(&file.decode()?)),
        compare::BISECT_KIND => Ok(compare::bisection_report(&file.decode()?)),
        kind => bail!("this fastsock cannot report on a {kind:?} result: use a newer one"),
    }
}
