//! Running code on the EAL's interrupt thread. Drivers talk to their peers there without locks, so
//! that is the one place where a port can be changed safely.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::mpsc;
use std::time::Duration;

use dpdk_sys as sys;

struct Task {
    period: Duration,
    /// Does the work, and returns whether to run again.
    step: Box<dyn FnMut() -> bool + Send>,
}

/// A task that runs until this is dropped.
#[derive(Debug)]
pub(crate) struct Periodic(*mut Task);

// SAFETY: the task is `Send`, and the pointer is used only to cancel and free it.
unsafe impl Send for Periodic {}
// SAFETY: nothing can be done through a shared reference.
unsafe impl Sync for Periodic {}

impl Periodic {
    /// The EAL must be running. `step` returns whether to run again.
    pub(crate) fn start(period: Duration, step: impl FnMut() -> bool + Send + 'static) -> Self {
        let task = Box::into_raw(Box::new(Task { period, step: Box::new(step) }));
        // SAFETY: the task lives until `drop` has cancelled its alarm.
        unsafe { set_alarm(task) };
        Self(task)
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        // SAFETY: cancelling waits for a step under way, and removes the alarm that it sets. After
        // that the task is ours alone.
        unsafe {
            sys::rte_eal_alarm_cancel(Some(on_alarm), self.0.cast());
            drop(Box::from_raw(self.0));
        }
    }
}

/// Runs `work` on the interrupt thread, and waits for it. The EAL must be running.
pub(crate) fn run(mut work: impl FnMut() + Send + 'static) {
    let (done, finished) = mpsc::channel();
    let _task = Periodic::start(Duration::from_micros(1), move || {
        work();
        _ = done.send(());
        false
    });
    _ = finished.recv();
}

/// # Safety
/// `task` must belong to a live [`Periodic`], and must have no alarm pending.
unsafe fn set_alarm(task: *mut Task) {
    // SAFETY: as the caller promises.
    let result = unsafe {
        sys::rte_eal_alarm_set((*task).period.as_micros() as u64, Some(on_alarm), task.cast())
    };
    assert!(result == 0, "DPDK has no memory for an alarm");
}

unsafe extern "C" fn on_alarm(task: *mut c_void) {
    let task = task.cast::<Task>();
    // SAFETY: only `set_alarm` names this function, and a task has one alarm at a time.
    unsafe {
        if ((*task).step)() {
            set_alarm(task);
        }
    }
}
