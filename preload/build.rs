//! Binds the library's calls of its own exports at link time.
//!
//! Otherwise they would go to a program's function of the same name. Erlang's `sigaction` calls
//! `__sigaction`, which is an alias of ours for `sigaction`, and so would call itself for ever.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    println!("cargo::rerun-if-changed=build.rs");
}
