//! `libvppcom.so`: the API of VPP's VCL, over the session client.
//!
//! Socket behaviour is implemented in the session client. This crate deals with handles, workers,
//! C's types, and the cases in which VCL's results and events differ from Linux's.
//!
//! # Safety
//! Every `unsafe fn` here has one contract: its pointers are the C caller's, and are as the header
//! describes. So their bodies do not repeat it in blocks.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod abi;
mod app;
mod calls;
mod claims;
mod endpoint;
mod epoll;
mod listening;
mod reentry;
mod session;
mod transfer;
mod waiting;
mod watch;
mod worker;
