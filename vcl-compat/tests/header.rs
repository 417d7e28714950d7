//! The header is kept in the repository, so that building the library needs no generator.

use std::path::Path;

#[test]
fn the_header_is_what_the_source_generates() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let has_changed =
        builder.generate().unwrap().write_to_file(folder.join("include/vcl/vppcom.h"));
    assert!(!has_changed, "include/vcl/vppcom.h was out of date, and is rewritten: commit it");
}
