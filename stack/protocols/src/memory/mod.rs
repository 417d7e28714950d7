//! The memory that a host holds for its connections: the limit on it, and its return to the system.

mod allocator;
mod budget;
mod mapping;

pub use self::allocator::ReserveAllocator;
pub(crate) use self::allocator::{is_short, restore_reserve, trim_heap};
pub(crate) use self::budget::{Budget, Charge, Need};
pub(crate) use self::mapping::Mapping;
