//! The descriptor table: which descriptors are sessions or epoll instances, and what the kernel has
//! behind them.

pub(crate) mod backing;
pub(crate) mod duplicate;
pub(crate) mod epoll;
mod kernel_polls;
pub(crate) mod lookup;
mod nested;
pub(crate) mod placeholder;
pub(crate) mod state_cell;
pub(crate) mod status_flags;
pub(crate) mod table;
