//! A side that can be run, and where its program is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::driver::Driver;
use crate::live::stand::Stand;
use crate::sample::facts::Facts;

#[derive(Clone, Debug)]
pub(crate) struct LiveSide {
    pub stand: Stand,
    /// The build folder or work tree, absolute. Without one, the build is this program's.
    pub folder: Option<PathBuf>,
    pub facts: Facts,
}

impl LiveSide {
    pub(super) fn build<'a>(&'a self, driver: &'a Driver) -> &'a Path {
        self.folder.as_deref().unwrap_or(&driver.own_build)
    }

    pub(super) fn program(&self, driver: &Driver) -> Result<PathBuf> {
        let folder = self.build(driver);
        fastsock_in(folder).with_context(|| format!("there is no fastsock in {}", folder.display()))
    }
}

/// Finds the `fastsock` binary, in a build folder or in a checkout that has been built.
pub(crate) fn fastsock_in(folder: &Path) -> Option<PathBuf> {
    let places = ["fastsock", "target/release/fastsock", "target/debug/fastsock"];
    places.map(|place| folder.join(place)).into_iter().find(|program| program.is_file())
}
