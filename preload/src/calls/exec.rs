//! Starting other programs, which inherit sockets as tokens.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;

use libc::{FILE, pid_t};
use smallvec::SmallVec;

use crate::abi::errno::with_errno_saved;
use crate::abi::real::{self, Actions, Attributes, CStrArray, CStrPtr};
use crate::abi::variadic::{VaList, variadic};
use crate::environment::Environment;
use crate::fd::table;
use crate::handover;

unsafe extern "C" {
    static environ: CStrArray;
}

thread_local! {
    /// The environment that was last built for an exec. It is kept here to be freed next time,
    /// because a successful exec after `vfork` frees nothing in the parent.
    static ENVIRONMENT: Cell<Option<ManuallyDrop<Environment>>> = const { Cell::new(None) };
    /// Whether the file actions of a coming `posix_spawn` refer to a socket.
    static SPAWNS_WITH_SOCKET: Cell<bool> = const { Cell::new(false) };
}

/// Turns the inheritable sockets into tokens, and returns the environment for the new program.
unsafe fn prepare_exec(given: CStrArray) -> CStrArray {
    with_errno_saved(|| {
        let inherits = handover::export_inheritable() | SPAWNS_WITH_SOCKET.take();
        let completed = (inherits || table::sockets().next().is_some())
            .then(|| Environment::extend_from(given))
            .flatten()
            .filter(|_| inherits || handover::has_inheritable_unix_socket());
        let environment = completed.as_ref().map_or(given, Environment::as_ptr);
        drop(ENVIRONMENT.replace(completed.map(ManuallyDrop::new)).map(ManuallyDrop::into_inner));
        environment
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn execve(
    path: CStrPtr,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    real::execve(path, arguments, prepare_exec(environment))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn execvpe(
    file: CStrPtr,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    real::execvpe(file, arguments, prepare_exec(environment))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fexecve(
    fd: c_int,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    real::fexecve(fd, arguments, prepare_exec(environment))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn execveat(
    folder: c_int,
    path: CStrPtr,
    arguments: CStrArray,
    environment: CStrArray,
    flags: c_int,
) -> c_int {
    real::execveat(folder, path, arguments, prepare_exec(environment), flags)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn execv(path: CStrPtr, arguments: CStrArray) -> c_int {
    execve(path, arguments, environ)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn execvp(file: CStrPtr, arguments: CStrArray) -> c_int {
    execvpe(file, arguments, environ)
}

/// Reads the arguments of an `execl` call: the program, and then its `argv` with the terminating
/// null.
unsafe fn read_arguments(list: &mut VaList) -> (CStrPtr, SmallVec<[CStrPtr; 64]>) {
    let (program, mut arguments) = (list.next() as CStrPtr, SmallVec::<[CStrPtr; 64]>::new());
    while arguments.last().is_none_or(|last| !last.is_null()) {
        arguments.push(list.next() as CStrPtr);
    }
    (program, arguments)
}

unsafe extern "C-unwind" fn exec_list(list: &mut VaList) -> c_int {
    let (path, arguments) = read_arguments(list);
    execv(path, arguments.as_ptr())
}

unsafe extern "C-unwind" fn exec_list_on_path(list: &mut VaList) -> c_int {
    let (file, arguments) = read_arguments(list);
    execvp(file, arguments.as_ptr())
}

unsafe extern "C-unwind" fn exec_list_with_environment(list: &mut VaList) -> c_int {
    let (path, arguments) = read_arguments(list);
    execve(path, arguments.as_ptr(), list.next() as CStrArray)
}

variadic!(execl => exec_list);
variadic!(execlp => exec_list_on_path);
variadic!(execle => exec_list_with_environment);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn posix_spawn(
    pid: *mut pid_t,
    path: CStrPtr,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    real::posix_spawn(pid, path, actions, attributes, arguments, prepare_exec(environment))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn posix_spawnp(
    pid: *mut pid_t,
    file: CStrPtr,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    real::posix_spawnp(pid, file, actions, attributes, arguments, prepare_exec(environment))
}

type PidfdSpawn = unsafe extern "C-unwind" fn(
    *mut c_int,
    CStrPtr,
    *const Actions,
    *const Attributes,
    CStrArray,
    CStrArray,
) -> c_int;

/// glibc has these functions since 2.39. A program that finds the shim's on an older one gets `ENOSYS`,
/// as it would on an older kernel, and falls back to `posix_spawn`.
unsafe fn real_pidfd_spawn(name: &CStr) -> Option<PidfdSpawn> {
    real::find(libc::RTLD_NEXT, name)
        .map(|address| std::mem::transmute::<usize, PidfdSpawn>(address))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn pidfd_spawn(
    pidfd: *mut c_int,
    path: CStrPtr,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    let Some(spawn) = real_pidfd_spawn(c"pidfd_spawn") else { return libc::ENOSYS };
    spawn(pidfd, path, actions, attributes, arguments, prepare_exec(environment))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn pidfd_spawnp(
    pidfd: *mut c_int,
    file: CStrPtr,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: CStrArray,
    environment: CStrArray,
) -> c_int {
    let Some(spawn) = real_pidfd_spawn(c"pidfd_spawnp") else { return libc::ENOSYS };
    spawn(pidfd, file, actions, attributes, arguments, prepare_exec(environment))
}

/// The C library performs the `dup2` without calling the shim, so the socket must already be a
/// token by then.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn posix_spawn_file_actions_adddup2(
    actions: *mut Actions,
    fd: c_int,
    copy: c_int,
) -> c_int {
    if table::is_socket(fd) {
        with_errno_saved(|| handover::export_in_place(fd));
        SPAWNS_WITH_SOCKET.set(true);
    }
    real::posix_spawn_file_actions_adddup2(actions, fd, copy)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn system(command: CStrPtr) -> c_int {
    with_errno_saved(handover::export_inheritable);
    real::system(command)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn popen(command: CStrPtr, mode: CStrPtr) -> *mut FILE {
    with_errno_saved(handover::export_inheritable);
    real::popen(command, mode)
}
