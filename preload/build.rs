//! Makes the linker bind the library's calls to its own exported functions.
//!
//! Otherwise those calls would go to a function of the same name in the program. For example,
//! Erlang defines `sigaction` and calls `__sigaction` from it. The shim's `__sigaction` jumps to
//! `sigaction`, so the two would recurse for ever.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    println!("cargo::rerun-if-changed=build.rs");
}
