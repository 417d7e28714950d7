//! C's types and calling conventions, and access to the real C library and the kernel.

pub mod address;
pub mod ancillary;
pub mod errno;
pub mod ifindex;
pub mod iovec;
pub mod msghdr;
pub mod option_values;
pub mod pointers;
pub mod raw_syscall;
pub mod real;
pub mod tcp_info;
pub mod variadic;
