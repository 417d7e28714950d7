//! The descriptor table: which descriptors are sessions or epoll instances, and what the kernel has
//! behind them.

pub mod backing;
pub mod epoll;
pub mod lookup;
pub mod placeholder;
pub mod table;
