//! Raw bindings to the part of DPDK that fastsock uses. Names that start with `fs_` are from
//! `glue.c`, which stands in for inline functions, macros and structures that vary by version.

#![allow(unsafe_code, non_camel_case_types, non_upper_case_globals)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
