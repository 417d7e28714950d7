//! Gives the library VPP's soname, and puts beside it what a C build needs to find it.

use std::path::PathBuf;
use std::{env, fs, io};

const RELEASE: &str = "26.06";
const HEADER: &str = "include/vcl/vppcom.h";

fn main() -> io::Result<()> {
    let soname = format!("libvppcom.so.{RELEASE}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    println!("cargo::rerun-if-changed={HEADER}");

    // Cargo has no post-link step and does not tell a build script the output folder, so derive it
    // from `OUT_DIR`.
    let scratch = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let builds = scratch.ancestors().find(|folder| folder.ends_with("build"));
    let Some(products) = builds.and_then(|builds| builds.parent()) else { return Ok(()) };
    for folder in ["include/vcl", "pkgconfig"] {
        fs::create_dir_all(products.join(folder))?;
    }
    fs::copy(HEADER, products.join(HEADER))?;
    fs::write(products.join("pkgconfig/vppcom.pc"), package_file())?;
    match std::os::unix::fs::symlink("libvppcom.so", products.join(soname)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

fn package_file() -> String {
    format!(
        "libdir=${{pcfiledir}}/..
includedir=${{libdir}}/include

Name: vppcom
Description: The API of VPP's VCL, on fastsock
Version: {RELEASE}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lvppcom
"
    )
}
