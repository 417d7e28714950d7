//! What slices need from the kernel: `/proc`, and two calls that rustix lacks.
#![allow(unsafe_code)]

use std::fs;

/// A process's place among the others.
pub(super) struct Kin {
    pub parent: i32,
    pub group: i32,
}

pub(super) fn processes() -> Vec<i32> {
    numbers_in("/proc")
}

pub(super) fn threads(process: i32) -> Vec<i32> {
    numbers_in(&format!("/proc/{process}/task"))
}

fn numbers_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// `None` if the process has gone.
pub(super) fn kin(process: i32) -> Option<Kin> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // proc_pid_stat(5): the name may hold any character, and the state follows it.
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(1).map(str::parse);
    Some(Kin { parent: fields.next()?.ok()?, group: fields.next()?.ok()? })
}

/// Whether the process started with this `NAME=VALUE`. `None` in the middle of an `exec`, when it
/// has no environment.
pub(super) fn has_variable(process: i32, variable: &str) -> Option<bool> {
    let Ok(all) = fs::read(format!("/proc/{process}/environ")) else { return Some(false) };
    (!all.is_empty()).then(|| all.split(|&byte| byte == 0).any(|it| it == variable.as_bytes()))
}

pub(super) fn stop_thread(process: i32, thread: i32) {
    // SAFETY: tgkill takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGSTOP) };
}

/// Takes real-time priority if that is allowed, so that slices end on time on a busy machine.
pub(super) fn prefer_this_thread() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads `priority`, which outlives it.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) };
}
