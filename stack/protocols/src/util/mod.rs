//! Data structures and small functions that know no protocol.

pub mod checksum;
pub mod lines;
pub mod range_map;
pub(crate) mod ready_list;
pub mod simd;
pub mod time;
pub(crate) mod timer_wheel;
pub mod working_set;
