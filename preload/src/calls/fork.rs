//! `fork` and `vfork`.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Arc, MutexGuard};

use fastsock_session::client::{Forking, hidden_fd, thread};
use libc::pid_t;

use crate::abi::errno::SavedErrno;
use crate::abi::real;
use crate::attach::{self, Attachments};
use crate::fd::table::{self, Table};
use crate::vfork;
use crate::wait::epoll::{Epoll, State};

/// Every lock of ours, in the order that they are let go, so that the child finds all at rest.
struct Stillness {
    forks: Vec<Forking>,
    states: Vec<MutexGuard<'static, State>>,
    _epolls: Vec<(c_int, Arc<Epoll>)>,
    _table: MutexGuard<'static, Table>,
    _attachments: MutexGuard<'static, Attachments>,
}

thread_local! {
    static STILLNESS: Cell<Option<ManuallyDrop<Stillness>>> = const { Cell::new(None) };
}

pub fn register_handlers() {
    // SAFETY: the handlers live as long as the process.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

extern "C" fn before() {
    thread::begin_deferral();
    let (attachments, table) = (attach::attachments(), table::lock());
    let epolls = table.epolls();
    // SAFETY: `Stillness` drops the guards before the references that keep these alive.
    let states = epolls.iter().map(|(_, epoll)| unsafe { &*Arc::as_ptr(epoll) }.lock()).collect();
    let forks = attachments.all.iter().map(|attachment| attachment.prepare_fork()).collect();
    let stillness =
        Stillness { forks, states, _epolls: epolls, _table: table, _attachments: attachments };
    STILLNESS.set(Some(ManuallyDrop::new(stillness)));
}

extern "C" fn in_parent() {
    let _errno = SavedErrno::now();
    drop(STILLNESS.take().map(ManuallyDrop::into_inner));
    thread::end_deferral();
}

extern "C" fn in_child() {
    vfork::forget_parent();
    // SAFETY: a child has one thread, and no call that holds a lease forks or runs a handler.
    unsafe { hidden_fd::forget_other_threads() };
    if let Some(mut stillness) = STILLNESS.take().map(ManuallyDrop::into_inner) {
        stillness.states.iter_mut().for_each(|state| state.forget_other_threads());
        for fork in stillness.forks.drain(..) {
            fork.become_child(table::sockets().map(|(_, handle)| handle));
        }
    }
    thread::end_deferral();
}

/// For a way to fork that runs no handlers.
pub fn with_handlers<T: Copy + Into<i64>>(fork: impl FnOnce() -> T) -> T {
    before();
    let pid = fork();
    if pid.into() == 0 {
        in_child()
    } else {
        in_parent()
    }
    pid
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn _Fork() -> pid_t {
    with_handlers(|| real::_Fork())
}

extern "C" fn before_vfork() -> usize {
    vfork::note_parent();
    real::address::vfork()
}

/// It returns twice on one stack, so it can have no frame of ours under it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn vfork() -> pid_t {
    std::arch::naked_asm!("push rax", "call {before}", "pop rcx", "jmp rax", before = sym before_vfork)
}

/// For calls in which the C library replaces the standard descriptors without our knowing.
fn reconciled(outcome: c_int) -> c_int {
    (0..3).for_each(table::reconcile);
    outcome
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn daemon(keep_folder: c_int, keep_streams: c_int) -> c_int {
    reconciled(real::daemon(keep_folder, keep_streams))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn login_tty(fd: c_int) -> c_int {
    reconciled(real::login_tty(fd))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn forkpty(
    master: *mut c_int,
    name: *mut c_char,
    modes: *const c_void,
    size: *const c_void,
) -> pid_t {
    reconciled(real::forkpty(master, name, modes, size))
}
