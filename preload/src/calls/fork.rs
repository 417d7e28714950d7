//! `fork` and `vfork`.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Arc, MutexGuard};

use fastsock_session::client::{AttachError, Handle, PendingFork, thread};
use fastsock_session::hidden_fd;
use libc::pid_t;

use crate::abi::errno::SavedErrno;
use crate::abi::real;
use crate::attach::{self, Attachments};
use crate::fd::duplicate::{self, Pair};
use crate::fd::epoll::{Epoll, State};
use crate::fd::table::{self, Table};
use crate::interfaces::{netlink, network};
use crate::{settings, vfork};

/// All of the shim's locks, held across a fork so that the child sees consistent state. The fields
/// are in the order in which they are released.
struct ForkLocks {
    forks: Vec<PendingFork>,
    pair: MutexGuard<'static, Pair>,
    states: Vec<MutexGuard<'static, State>>,
    epolls: Vec<(c_int, Arc<Epoll>)>,
    table: MutexGuard<'static, Table>,
    _attachments: MutexGuard<'static, Attachments>,
    _network: MutexGuard<'static, network::Cache>,
}

thread_local! {
    static FORK_LOCKS: Cell<Option<ManuallyDrop<ForkLocks>>> = const { Cell::new(None) };
}

pub(crate) fn register_handlers() {
    // SAFETY: the handlers live as long as the process.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

fn sockets() -> impl Iterator<Item = &'static Handle> {
    table::sockets().map(|(_, handle)| handle)
}

extern "C" fn before() {
    thread::begin_deferral();
    let _network = network::lock();
    let (attachments, table) = (attach::attachments(), table::lock());
    let epolls = table.epolls();
    // SAFETY: `ForkLocks` drops the guards before the references that keep these alive.
    let states = epolls.iter().map(|(_, epoll)| unsafe { &*Arc::as_ptr(epoll) }.lock()).collect();
    let forks =
        attachments.all.iter().map(|attachment| attachment.prepare_fork(sockets())).collect();
    let pair = duplicate::pair();
    let locks =
        ForkLocks { forks, pair, states, epolls, table, _attachments: attachments, _network };
    FORK_LOCKS.set(Some(ManuallyDrop::new(locks)));
}

extern "C" fn in_parent() {
    let _errno = SavedErrno::now();
    drop(FORK_LOCKS.take().map(ManuallyDrop::into_inner));
    thread::end_deferral();
}

extern "C" fn in_child() {
    vfork::forget_parent();
    // SAFETY: a child has one thread, and no call that holds a lease forks or runs a handler.
    unsafe { hidden_fd::forget_other_threads() };
    if let Some(mut locks) = FORK_LOCKS.take().map(ManuallyDrop::into_inner) {
        locks.states.iter_mut().for_each(|state| state.forget_other_threads());
        locks.pair.reopen();
        locks.epolls.iter().for_each(|(_, epoll)| epoll.turnstile.reset());
        for fork in locks.forks.drain(..) {
            if let Some(error) = fork.refusal() {
                settings::warn(format_args!(
                    "this child has lost its connections on the stack: {}",
                    AttachError::from(error)
                ));
            }
            fork.become_child(sockets());
        }
        netlink::subscribe_child(&locks.table);
    }
    thread::end_deferral();
}

/// Runs the shim's fork handlers around `fork`, which is a way of forking that skips
/// `pthread_atfork` handlers.
pub(crate) fn with_handlers<T: Copy + Into<i64>>(fork: impl FnOnce() -> T) -> T {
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
pub(crate) unsafe extern "C-unwind" fn _Fork() -> pid_t {
    with_handlers(|| real::_Fork())
}

extern "C" fn before_vfork() -> usize {
    vfork::note_parent();
    real::address::vfork()
}

/// `vfork` returns twice on one stack, so the shim must jump to it and leave no stack frame of its
/// own.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C-unwind" fn vfork() -> pid_t {
    std::arch::naked_asm!("push rax", "call {before}", "pop rcx", "jmp rax", before = sym before_vfork)
}

/// Updates the table after a call in which the C library replaces descriptors 0 to 2 without going
/// through the shim.
fn reconciled(outcome: c_int) -> c_int {
    (0..3).for_each(table::reconcile);
    outcome
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C-unwind" fn daemon(keep_folder: c_int, keep_streams: c_int) -> c_int {
    reconciled(real::daemon(keep_folder, keep_streams))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C-unwind" fn login_tty(fd: c_int) -> c_int {
    reconciled(real::login_tty(fd))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C-unwind" fn forkpty(
    master: *mut c_int,
    name: *mut c_char,
    modes: *const c_void,
    size: *const c_void,
) -> pid_t {
    reconciled(real::forkpty(master, name, modes, size))
}
