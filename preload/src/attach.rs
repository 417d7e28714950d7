//! The applications that this process belongs to: its own, and any from which it has been passed a
//! socket.

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastsock_session::Errno;
use fastsock_session::client::{AttachError, Attachment, BRIEF_WAIT, lock, with_attach_patience};

use crate::settings;

/// How long a program that can do without the daemon waits before it looks for one again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long [`own_promptly`] leaves a daemon alone after waiting for it in vain.
const RETRY_STALLED_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Attachments {
    pub all: Vec<&'static Attachment>,
    failed_at: Option<Instant>,
    stalled_at: Option<Instant>,
    has_warned: bool,
}

static ATTACHMENTS: Mutex<Attachments> = Mutex::new(Attachments {
    all: Vec::new(),
    failed_at: None,
    stalled_at: None,
    has_warned: false,
});
static OWN: AtomicPtr<Attachment> = AtomicPtr::new(ptr::null_mut());

static HAS_MISSED_DAEMON: AtomicBool = AtomicBool::new(false);

/// Whether new sockets go to the kernel only because no daemon was running.
pub(crate) fn has_missed_daemon() -> bool {
    HAS_MISSED_DAEMON.load(Relaxed) && current().is_none()
}

pub(crate) fn attachments() -> MutexGuard<'static, Attachments> {
    lock(&ATTACHMENTS)
}

impl Attachments {
    /// The attachment for sockets that wait for the first daemon.
    pub(crate) fn offline(&mut self) -> Result<&'static Attachment, Errno> {
        if let Some(known) = self.all.iter().find(|it| it.is_offline()) {
            return Ok(known);
        }
        let offline = Attachment::offline(settings::get().host())?;
        self.all.push(offline);
        if last().is_none() {
            make_own(offline);
        }
        Ok(offline)
    }

    /// Returns the attachment that replaces `old` after a daemon restart. If it replaces the
    /// process's own application, new sockets use it too.
    pub(crate) fn successor_of(
        &mut self,
        old: &Attachment,
    ) -> Result<&'static Attachment, AttachError> {
        let count = self.all.len();
        let successor = old.successor(&mut self.all)?;
        let is_new = self.all.len() > count;
        if is_new && last().is_some_and(|own| successor.is_successor_of(own)) {
            self.has_warned = false;
            make_own(successor);
        }
        Ok(successor)
    }
}

#[inline]
fn last() -> Option<&'static Attachment> {
    // SAFETY: only a `&'static` is ever stored.
    unsafe { OWN.load(Acquire).as_ref() }
}

#[inline]
pub(crate) fn current() -> Option<&'static Attachment> {
    last().filter(|own| !own.has_died())
}

fn make_own(attachment: &'static Attachment) {
    OWN.store(ptr::from_ref(attachment).cast_mut(), Release);
}

/// The attachment for new sockets, attaching first if necessary. If that fails and `should_warn` is
/// set, prints the reason once.
#[inline]
pub(crate) fn own(should_warn: bool) -> Option<&'static Attachment> {
    current().or_else(|| connect(should_warn))
}

/// Like [`own`], for a call that has a good answer without the stack. A stopped daemon holds such calls up
/// only briefly, and seldom.
pub(crate) fn own_promptly(should_warn: bool) -> Option<&'static Attachment> {
    current().or_else(|| {
        if attachments().stalled_at.is_some_and(|then| then.elapsed() < RETRY_STALLED_AFTER) {
            return None;
        }
        let began = Instant::now();
        let own = with_attach_patience(BRIEF_WAIT, || connect(should_warn));
        // Any other failure comes at once.
        if own.is_none() && began.elapsed() > BRIEF_WAIT / 2 {
            attachments().stalled_at = Some(Instant::now());
        }
        own
    })
}

#[cold]
fn connect(should_warn: bool) -> Option<&'static Attachment> {
    let (mut attachments, settings) = (attachments(), settings::get());
    let is_too_soon = attachments.failed_at.is_some_and(|then| then.elapsed() < RETRY_AFTER);
    if current().is_some() || is_too_soon && attachments.has_warned && !settings.is_strict {
        return current();
    }
    settings::report_once();
    if let Some(successor) = last().and_then(|old| attachments.successor_of(old).ok()) {
        return Some(successor);
    }
    match settings.vcl.attach(&settings.chosen_host) {
        Ok(attachment) => {
            tracing::debug!("attached to host {}", String::from_utf8_lossy(attachment.host()));
            attachments.all.push(attachment.enable_reopen());
            attachments.has_warned = false;
            make_own(attachment);
            Some(attachment)
        }
        Err(error) => {
            attachments.failed_at = Some(Instant::now());
            HAS_MISSED_DAEMON
                .store(!settings.is_strict && Attachment::is_daemon_missing(), Relaxed);
            if should_warn && !std::mem::replace(&mut attachments.has_warned, true) {
                let outcome = if settings.is_strict { "" } else { "; using the kernel's sockets" };
                settings::warn(format_args!("{error}{outcome}"));
            }
            None
        }
    }
}

/// Joins the application that `token` belongs to. If the token was inherited, that application
/// becomes the process's own, because a child may have lost the right to attach by itself.
pub(crate) fn join(
    application: u64,
    token: BorrowedFd,
    is_inherited: bool,
) -> Result<&'static Attachment, AttachError> {
    let mut attachments = attachments();
    let is_meant = |known: &&&Attachment| known.application() == application && !known.is_dead();
    if let Some(known) = attachments.all.iter().find(is_meant) {
        return Ok(known);
    }
    let attachment = Attachment::join(token)?;
    attachments.all.push(attachment.enable_reopen());
    let host = settings::get().host();
    if is_inherited && current().is_none() && (host.is_empty() || host == attachment.host()) {
        make_own(attachment);
    }
    Ok(attachment)
}
