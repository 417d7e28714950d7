//! Passing sessions to other programs as tokens, and adopting the sockets that this program
//! receives.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use fastsock_session::client::Recipient;
use fastsock_session::{Errno, control, hidden_fd, seccomp};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, sockopt};

use crate::abi::ancillary;
use crate::abi::raw_syscall::borrow_fd;
use crate::fd::table::{self, Entry};
use crate::fd::{backing, placeholder};
use crate::kernel::{early_server, inherited};
use crate::vfork::is_vfork_child;
use crate::{attach, restart, settings};

/// The number of descriptors to search for tokens if `/proc` is not available.
const SCAN_LIMIT_WITHOUT_PROC: c_int = 256;

/// Makes `fd` a token if it is still a plain placeholder, which no other program could recognise.
pub(crate) fn export_in_place(fd: c_int) {
    if table::peek(fd).is_some_and(early_server::hand_over) {
        return;
    }
    let _no_reuse_meanwhile = table::lock();
    let Some(socket) = table::socket(fd).filter(|_| backing::is_placeholder(fd)) else { return };
    let token = socket.attachment().export(&socket, Recipient::Child);
    if let Err(error) = token.and_then(|token| placeholder::replace(fd, token.as_fd())) {
        settings::warn(format_args!("socket {fd} cannot be handed to another program: {error}"));
    }
}

/// Turns every socket that a new program will inherit into a token. Returns whether there are any.
pub(crate) fn export_inheritable() -> bool {
    restart::check_and_reopen();
    let inheritable = table::sockets().filter(|&(fd, _)| placeholder::survives_exec(fd));
    let count = inheritable
        .inspect(|&(fd, _)| export_in_place(fd))
        .filter(|it| !it.1.attachment().is_offline())
        .count();
    // The table does not show where the child of a vfork has duplicated sockets to, so look for
    // tokens too.
    count > 0 || is_vfork_child() && table::sockets().next().is_some() && tokens().next().is_some()
}

/// Whether a new program will inherit a Unix socket, over which it could be passed a session, as
/// Dovecot's `imap` is. The standard streams do not count, since they are often sockets to a log.
pub(crate) fn has_inheritable_unix_socket() -> bool {
    let is_unix = |fd| sockopt::socket_domain(borrow_fd(fd)) == Ok(AddressFamily::UNIX);
    let is_inherited = |fd| fd > 2 && !table::is_socket(fd) && placeholder::survives_exec(fd);
    seccomp::allows(&[libc::SYS_openat, libc::SYS_getdents64, libc::SYS_getsockopt])
        && open_descriptors().into_iter().any(|fd| is_inherited(fd) && is_unix(fd))
}

/// Returns a copy of `control` in which tokens replace the sessions, and those tokens. They must
/// stay open until the message has been sent.
pub(crate) fn export_rights(control: &[u8]) -> Result<(Vec<u8>, Vec<OwnedFd>), Errno> {
    restart::reopen_listeners();
    let (mut copy, mut tokens) = (control.to_vec(), Vec::new());
    for (offset, fd) in ancillary::rights(control) {
        let Some(socket) = table::socket(fd) else { continue };
        if early_server::hand_over(&socket) {
            continue;
        }
        let token = socket.attachment().export(&socket, Recipient::Peer)?;
        copy[offset..][..size_of::<c_int>()].copy_from_slice(&token.as_raw_fd().to_ne_bytes());
        tokens.push(token);
    }
    Ok((copy, tokens))
}

pub(crate) fn adopt_rights(control: &[u8]) {
    for (_, fd) in ancillary::rights(control) {
        adopt(table::note_kernel_descriptor(fd), false);
    }
}

pub(crate) fn adopt_inherited() {
    open_descriptors().into_iter().for_each(|fd| adopt(fd, true));
}

fn tokens() -> impl Iterator<Item = c_int> {
    open_descriptors().into_iter().filter(|&fd| backing::is_token(fd))
}

fn open_descriptors() -> Vec<c_int> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let listing =
        rustix::fs::open(c"/proc/self/fd", flags, Mode::empty()).and_then(rustix::fs::Dir::new);
    match listing {
        Ok(listing) => listing
            .flatten()
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
            .collect(),
        Err(_) => (0..SCAN_LIMIT_WITHOUT_PROC).collect(),
    }
}

/// A descriptor that is not a socket costs one system call.
fn adopt(fd: c_int, is_inherited: bool) {
    let address = seccomp::check(libc::SYS_getsockname, &[])
        .and_then(|()| rustix::net::getsockname(borrow_fd(fd)));
    // The shim may have reused a number that was open when the descriptors were listed.
    let Some(address) = address.ok().filter(|_| !hidden_fd::contains(fd)) else { return };
    match SocketAddr::try_from(address) {
        Ok(local) => inherited::adopt(fd, local),
        Err(_) => adopt_token(fd, is_inherited),
    }
}

fn adopt_token(fd: c_int, is_inherited: bool) {
    let token = borrow_fd(fd);
    let Some(application) = control::token_application(token) else { return };
    let adopted = attach::join(application, token, is_inherited).and_then(|attachment| {
        let (socket, template) = (attachment.redeem(token)?, placeholder::template()?);
        let mut table = table::lock();
        placeholder::replace(fd, template.as_fd())?;
        table.set(fd, Some(Entry::Socket(socket)));
        Ok(())
    });
    if let Err(error) = adopted {
        settings::warn(format_args!("socket {fd} from another program is unusable: {error}"));
    }
}
