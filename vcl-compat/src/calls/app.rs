//! The application, its workers and its certificates.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::AsRawFd;
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::vcl::{MAX_WORKERS, VclConfig};

use super::{slice, to_c};
use crate::abi::{vppcom_cert_key_pair_t, vppcom_cfg_t};
use crate::reentry::Closing;
use crate::worker;

/// Reads vcl.conf and the environment, attaches to the daemon, and makes this thread worker 0.
/// Returns -1 if there is no daemon to attach to.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_app_create(_app_name: *const c_char) -> c_int {
    to_c(worker::create_app(VclConfig::from_environment))
}

/// The same with `config`, which may be null, in place of vcl.conf and VCL's variables.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_app_create_with_config(
    config: *mut vppcom_cfg_t,
) -> c_int {
    to_c(worker::create_app(|| config.as_ref().map_or_else(VclConfig::default, |it| settings(it))))
}

unsafe fn settings(given: &vppcom_cfg_t) -> VclConfig {
    let text = |text: *mut c_char| match text.is_null() {
        true => String::new(),
        false => CStr::from_ptr(text).to_string_lossy().into(),
    };
    let or = |number: u32, default: u32| if number == 0 { default } else { number };
    let timeout = Duration::try_from_secs_f64(given.session_timeout).ok();
    let default = VclConfig::default();
    VclConfig {
        namespace_id: text(given.namespace_id),
        app_socket: text(given.vpp_app_socket_api),
        max_workers: MAX_WORKERS.min(or(given.max_workers, default.max_workers as u32) as usize),
        rx_fifo_size: or(given.rx_fifo_size, default.rx_fifo_size),
        tx_fifo_size: or(given.tx_fifo_size, default.tx_fifo_size),
        session_timeout: timeout.filter(|it| !it.is_zero()).unwrap_or(default.session_timeout),
        use_mq_eventfd: given.use_mq_eventfd != 0,
        is_verbose: given.debug_level != 0,
        ..default
    }
}

/// Closes every worker's sessions and detaches. No other thread may be inside a call.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_app_destroy() {
    let _ = worker::close(Closing::App);
}

/// Makes this thread a new worker. Every failure is `VPPCOM_EEXIST`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_register() -> c_int {
    to_c(worker::register())
}

/// Ends this thread's worker, and closes its sessions.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_unregister() {
    let _ = worker::close(Closing::Worker);
}

/// This thread's worker, or -1.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_index() -> c_int {
    worker::CURRENT.get()
}

/// Lets this thread act as a worker that exists. Only one thread may do so at a time.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_index_set(index: c_int) {
    worker::CURRENT.set(index);
}

/// A kernel descriptor that is readable when the worker has news, until its next wait.
/// Returns -1 without `use-mq-eventfd`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_mqs_epfd() -> c_int {
    let fd = worker::with(|worker| match worker.app.config.use_mq_eventfd {
        true => Ok(worker.pollable_fd()?.fd().as_raw_fd()),
        false => Err(Errno::OPNOTSUPP),
    });
    fd.unwrap_or(-1)
}

/// Another name for `vppcom_worker_mqs_epfd`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_mq_epoll_fd() -> c_int {
    vppcom_worker_mqs_epfd()
}

/// Returns 1 from the daemon's end until a wait finds a new one, and otherwise 0.
/// It needs `use-mq-eventfd`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_worker_is_detached() -> c_int {
    to_c(worker::with(|worker| match worker.app.config.use_mq_eventfd {
        true => Ok(u32::from(worker.attachment.has_died())),
        false => Err(Errno::OPNOTSUPP),
    }))
}

/// Checks a certificate chain and its key, and returns an index for `VPPCOM_ATTR_SET_CKPAIR`.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_add_cert_key_pair(
    pair: *mut vppcom_cert_key_pair_t,
) -> c_int {
    to_c(pair.as_ref().ok_or(Errno::FAULT).and_then(|pair| {
        let certificate = slice(pair.cert.cast(), pair.cert_len as usize)?;
        let key = slice(pair.key.cast(), pair.key_len as usize)?;
        worker::with_app(|app| app.add_certificate(certificate, key))
    }))
}

/// Sessions that already listen or connect with the pair keep it.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_del_cert_key_pair(index: u32) -> c_int {
    to_c(worker::with_app(|app| app.remove_certificate(index)))
}
