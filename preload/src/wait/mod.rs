//! `poll`, `select` and epoll over sessions and the kernel's descriptors together.

pub(crate) mod epoll;
pub(crate) mod poll;
