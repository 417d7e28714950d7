//! The atomics of the code that loom checks. With `--cfg loom` they are loom's own, so the models in
//! `tests/loom` run the real code.

#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
