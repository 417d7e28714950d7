//! The descriptor table: which descriptors are sessions or epoll instances, and what the kernel has
//! behind them.

pub(crate) mod backing;
pub(crate) mod epoll;
pub(crate) mod lookup;
pub(crate) mod placeholder;
pub(crate) mod table;
