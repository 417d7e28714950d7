//! Finding the product.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Where `fastsock` and `libfastsock.so` are: in `FASTSOCK_BUILD`, or else in a release build that
/// is first brought up to date.
pub fn build_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        if let Some(folder) = std::env::var_os("FASTSOCK_BUILD") {
            return workspace.join(folder);
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build-product", "--quiet", "--target-dir", "target"]);
        // What cargo tells a test of its own package would make build scripts run again.
        for (name, _) in std::env::vars_os() {
            let is_about_us = |name: &str| {
                ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.starts_with(it))
            };
            if name.to_str().is_some_and(is_about_us) {
                cargo.env_remove(name);
            }
        }
        assert!(cargo.current_dir(workspace).status().unwrap().success(), "the build failed");
        workspace.join("target/release")
    });
    &FOLDER
}
