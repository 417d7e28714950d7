//! Starting other programs, which inherit sockets as tokens.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use libc::{FILE, pid_t};
use smallvec::SmallVec;

use crate::abi::errno::quietly;
use crate::abi::real::{self, Actions, Attributes, Text, Texts};
use crate::abi::variadic::{VaList, variadic};
use crate::environment::Environment;
use crate::fd::{handover, table};

unsafe extern "C" {
    static environ: Texts;
}

thread_local! {
    /// Kept here because an exec that succeeds after `vfork` frees nothing in the parent.
    static ENVIRONMENT: Cell<Option<ManuallyDrop<Environment>>> = const { Cell::new(None) };
    /// A socket was named in the file actions of a spawn to come.
    static SPAWNS_WITH_SOCKET: Cell<bool> = const { Cell::new(false) };
}

/// Readies the sockets, and returns the environment for the new program.
unsafe fn hand_down(given: Texts) -> Texts {
    quietly(|| {
        let inherits = handover::export_inheritable() | SPAWNS_WITH_SOCKET.take();
        let completed = if inherits { Environment::completing(given) } else { None };
        let environment = completed.as_ref().map_or(given, Environment::as_ptr);
        drop(ENVIRONMENT.replace(completed.map(ManuallyDrop::new)).map(ManuallyDrop::into_inner));
        environment
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn execve(path: Text, arguments: Texts, environment: Texts) -> c_int {
    real::execve(path, arguments, hand_down(environment))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn execvpe(file: Text, arguments: Texts, environment: Texts) -> c_int {
    real::execvpe(file, arguments, hand_down(environment))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fexecve(fd: c_int, arguments: Texts, environment: Texts) -> c_int {
    real::fexecve(fd, arguments, hand_down(environment))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn execveat(
    folder: c_int,
    path: Text,
    arguments: Texts,
    environment: Texts,
    flags: c_int,
) -> c_int {
    real::execveat(folder, path, arguments, hand_down(environment), flags)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn execv(path: Text, arguments: Texts) -> c_int {
    execve(path, arguments, environ)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn execvp(file: Text, arguments: Texts) -> c_int {
    execvpe(file, arguments, environ)
}

/// The program, and its arguments with the null that ends them.
unsafe fn listed(list: &mut VaList) -> (Text, SmallVec<[Text; 64]>) {
    let (program, mut arguments) = (list.next() as Text, SmallVec::<[Text; 64]>::new());
    while arguments.last().is_none_or(|last| !last.is_null()) {
        arguments.push(list.next() as Text);
    }
    (program, arguments)
}

unsafe extern "C-unwind" fn exec_list(list: &mut VaList) -> c_int {
    let (path, arguments) = listed(list);
    execv(path, arguments.as_ptr())
}

unsafe extern "C-unwind" fn exec_list_on_path(list: &mut VaList) -> c_int {
    let (file, arguments) = listed(list);
    execvp(file, arguments.as_ptr())
}

unsafe extern "C-unwind" fn exec_list_with_environment(list: &mut VaList) -> c_int {
    let (path, arguments) = listed(list);
    execve(path, arguments.as_ptr(), list.next() as Texts)
}

variadic!(execl => exec_list);
variadic!(execlp => exec_list_on_path);
variadic!(execle => exec_list_with_environment);

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn posix_spawn(
    pid: *mut pid_t,
    path: Text,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: Texts,
    environment: Texts,
) -> c_int {
    real::posix_spawn(pid, path, actions, attributes, arguments, hand_down(environment))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn posix_spawnp(
    pid: *mut pid_t,
    file: Text,
    actions: *const Actions,
    attributes: *const Attributes,
    arguments: Texts,
    environment: Texts,
) -> c_int {
    real::posix_spawnp(pid, file, actions, attributes, arguments, hand_down(environment))
}

/// The C library carries the action out by itself, so the socket must be a token by then.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn posix_spawn_file_actions_adddup2(
    actions: *mut Actions,
    fd: c_int,
    copy: c_int,
) -> c_int {
    if table::is_socket(fd) {
        quietly(|| handover::export_in_place(fd));
        SPAWNS_WITH_SOCKET.set(true);
    }
    real::posix_spawn_file_actions_adddup2(actions, fd, copy)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn system(command: Text) -> c_int {
    quietly(handover::export_inheritable);
    real::system(command)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn popen(command: Text, mode: Text) -> *mut FILE {
    quietly(handover::export_inheritable);
    real::popen(command, mode)
}
