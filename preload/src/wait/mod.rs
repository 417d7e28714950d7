//! `poll`, `select` and epoll over sessions and the kernel's descriptors together.

pub mod epoll;
pub mod poll;
