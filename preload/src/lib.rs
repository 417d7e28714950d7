//! `libfastsock.so`: the C library's entry points, for descriptors that stand for sessions.
//!
//! What a socket means lives in the session client. This crate knows descriptors, C's types, and
//! how to live beside the kernel's sockets.
//!
//! # Safety
//! Every `unsafe fn` here has one contract: its pointers are the C caller's, and are as the manual
//! page of the call demands. So their bodies do not repeat it in blocks.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
compile_error!("libfastsock.so needs x86-64 Linux with glibc");

mod address;
mod ancillary;
mod attach;
mod backing;
mod buffers;
mod calls;
mod entry;
mod environment;
mod epoll;
mod errno;
mod half;
mod handover;
mod interfaces;
mod kernel;
mod kernel_address;
mod log;
mod lookup;
mod messages;
mod option_values;
mod placeholder;
mod pointers;
mod raw;
mod real;
mod restart;
mod settings;
mod table;
mod tcp_info;
mod tls;
mod variadic;
mod vfork;
mod waiting;

#[ctor::ctor(unsafe)]
fn start() {
    let _errno = errno::SavedErrno::now();
    real::resolve_all();
    // This allocates, so the allocator's fork handlers are in place before ours.
    settings::get();
    calls::fork::register_handlers();
    fastsock_session::client::thread::shielded(handover::adopt_inherited);
    (0..3).for_each(calls::stdio::follow_descriptor);
}
