//! The messages on a process's control connection, which carries everything that is not on the hot
//! path. Each message is one packet on a `SOCK_SEQPACKET` socket, and starts with
//! [`LAYOUT_VERSION`].

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::Pid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::network::Ip;
use crate::shared::LAYOUT_VERSION;
use crate::{Errno, seccomp};

/// The longest host name, in bytes.
pub const MAX_NAME: usize = 64;
/// How many of a host's addresses a program is told about.
pub const MAX_PREFIXES: usize = 128;
const MAX_FDS: usize = 4;
const TOKEN_PREFIX: &[u8] = b"fastsock/";

/// What a [`Request`] asks the control server to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// Attaches to the named host. The answer is an [`AttachReply`] with four descriptors: the
    /// segment, the doorbell, a reattach credential and the lifeline. Processes that enclose the same
    /// credential of their own making join one application.
    Attach = 1,
    /// Announces the child whose `Owner` is in `slot`, and encloses the daemon's end of its control
    /// connection. There is no answer, so that `fork` never waits for the daemon.
    Fork,
    /// Encloses the daemon's end of a wake socket, for the waiter whose number is in `slot`. There is
    /// no answer.
    WakeSocket,
    /// Exports the session in `slot`, whose kernel half may be enclosed. The answer is a token: a
    /// socket that keeps the session open for as long as any copy of it exists.
    ExportToChild,
    /// Like `ExportToChild`, but only the application's own user, or root, may join through the
    /// token.
    ExportToPeer,
    /// Joins a token's application. It is sent on the token, with a socket that becomes the
    /// sender's control connection and gets the same answer as `Attach`.
    Join,
    /// Asks for a token's session. It is sent on the token, with a socket for the answer, which is
    /// the slot and its kernel half if it has one.
    Redeem,
    /// Waits until the stack has acted on every earlier close and process exit.
    Settle,
    /// Registers the enclosed file of TLS settings. The answer is the new profile's number.
    AddTls,
    /// Removes the TLS profile whose number is in `slot`.
    RemoveTls,
    /// Reattaches after a restart, with the reattach credential from the earlier daemon. The answer
    /// is the same as for `Attach`, and the application keeps the rights that it had.
    Return,
    /// Says that the [`FullTable`] whose number is in `slot` has no room. There is no answer.
    Refused,
    /// Asks for the host's [`Network`](crate::network::Network). The answer is its version, and a
    /// file that holds it.
    Network,
    /// Like `Network`, but the file holds only the route to `address`.
    RouteTo,
    /// Encloses a netlink socket to signal whenever the network changes. `slot` has the version that
    /// the process knows. There is no answer.
    WatchNetwork,
    /// Ends the watch of the socket whose inode number is in `slot`.
    UnwatchNetwork,
    /// Has the daemon log the `Notice` whose number is in `slot`. There is no answer.
    Notice,
}

/// A table of the segment from which a process could not get an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FullTable {
    Processes,
    EventSets,
    Waiters,
    Slots,
}

impl FullTable {
    pub const ALL: [Self; 4] = [Self::Processes, Self::EventSets, Self::Waiters, Self::Slots];
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    pub version: u32,
    kind: u32,
    pub slot: u32,
    /// The answer repeats this, so that a late answer to an earlier request can be told from it.
    pub serial: u32,
    pub address: Ip,
    pub host: Name,
}

impl Request {
    pub fn new(kind: RequestKind) -> Self {
        Self { version: LAYOUT_VERSION, kind: kind as u32, ..Self::new_zeroed() }
    }

    pub fn kind(&self) -> Option<RequestKind> {
        use RequestKind::*;
        [Attach, Fork, WakeSocket, ExportToChild, ExportToPeer, Join, Redeem, Settle]
            .into_iter()
            .chain([AddTls, RemoveTls, Return, Refused, Notice])
            .chain([Network, RouteTo, WatchNetwork, UnwatchNetwork])
            .find(|&kind| kind as u32 == self.kind)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reply {
    pub version: u32,
    errno: u32,
    value: u32,
    pub serial: u32,
}

impl Reply {
    pub fn new(result: Result<u32, Errno>) -> Self {
        let errno = result.err().map_or(0, |error| error.raw_os_error().unsigned_abs());
        Self { version: LAYOUT_VERSION, errno, value: result.unwrap_or(0), serial: 0 }
    }

    pub fn result(&self) -> Result<u32, Errno> {
        errno_from(self.errno).map_or(Ok(self.value), Err)
    }
}

/// The error with this number, if the number is not 0.
pub fn errno_from(number: u32) -> Option<Errno> {
    (number != 0).then(|| Errno::from_raw_os_error(number.min(4095) as i32))
}

/// The answer to a request that attaches a process. A refusal consists of `reply` alone.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AttachReply {
    /// On success, the value in this reply is the process's `Owner`.
    pub reply: Reply,
    pub prefix_count: u16,
    pub lcores: u16,
    pub port_count: u32,
    pub application: u64,
    /// An identifier that the application keeps when it reattaches to a later daemon.
    pub lineage: u64,
    /// The daemon's [network namespace](crate::namespace), or 0 if that is unknown.
    pub namespace: u64,
    pub host: Name,
    pub prefixes: [Prefix; MAX_PREFIXES],
}

/// One of a host's addresses, with its port.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Prefix {
    /// An IPv4 address is stored in its IPv4-mapped form.
    pub address: [u8; 16],
    /// The prefix length, which is at most 32 for an IPv4 address.
    pub length: u16,
    pub port: u16,
    pub mtu: u16,
    pub mac: [u8; 6],
    pub port_name: [u8; 16],
}

impl Prefix {
    pub fn address(&self) -> IpAddr {
        Ipv6Addr::from(self.address).to_canonical()
    }
}

/// A host's name, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Name([u8; MAX_NAME]);

impl Name {
    pub fn new(text: &[u8]) -> Option<Self> {
        let mut name = Self::new_zeroed();
        name.0.get_mut(..text.len())?.copy_from_slice(text);
        Some(name)
    }

    pub fn text(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

pub type Fds = [Option<OwnedFd>; MAX_FDS];

/// Calls `action` with an address for the socket at `path`, however long its folder's name is.
pub fn with_address<T>(
    path: &Path,
    action: impl FnOnce(&SocketAddrUnix) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if let Ok(address) = SocketAddrUnix::new(path) {
        return action(&address);
    }
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::NAMETOOLONG)?;
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
    action(&SocketAddrUnix::new(short)?)
}

/// The process at the other end of a Unix socket.
#[derive(Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    /// `None` if the process is outside this one's PID namespace.
    pub pid: Option<Pid>,
}

/// This uses nix, because rustix takes the pid 0 of a peer in another namespace for an error.
pub fn peer(socket: impl AsFd) -> Result<Peer, Errno> {
    let peer = getsockopt(&socket, PeerCredentials)
        .map_err(|error| Errno::from_raw_os_error(error as i32))?;
    Ok(Peer { uid: peer.uid(), pid: Pid::from_raw(peer.pid()) })
}

pub fn pair() -> Result<(OwnedFd, OwnedFd), Errno> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
    seccomp::check(libc::SYS_socketpair, &[libc::AF_UNIX as usize, kind as usize])?;
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// Sends one message, or fails with `EAGAIN` if the other side has long stopped reading.
pub fn send(
    socket: impl AsFd,
    message: &(impl IntoBytes + Immutable),
    fds: &[BorrowedFd],
) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    seccomp::check(libc::SYS_sendmsg, &[0, 0, flags.bits() as usize])?;
    rustix::net::sendmsg(socket, &[IoSlice::new(message.as_bytes())], &mut control, flags).map(drop)
}

/// The daemon's [`send`]. It fails with `EBUSY` rather than enclose descriptors behind a message that is
/// unread, because the kernel limits how many descriptors the daemon's user may have in flight.
pub fn answer(
    socket: impl AsFd,
    message: &(impl IntoBytes + Immutable),
    fds: &[BorrowedFd],
) -> Result<(), Errno> {
    if !fds.is_empty() && has_unread(socket.as_fd())? {
        return Err(Errno::BUSY);
    }
    send(socket, message, fds)
}

#[allow(unsafe_code)]
fn has_unread(socket: BorrowedFd) -> Result<bool, Errno> {
    const SIOCOUTQ: Opcode = libc::TIOCOUTQ as Opcode;
    // SAFETY: this request writes one `int`.
    unsafe { ioctl(socket, Getter::<SIOCOUTQ, libc::c_int>::new()) }.map(|bytes| bytes > 0)
}

/// Receives one message, and pads it with zeros if it is short. A hang-up gives `ECONNRESET`.
pub fn receive<T: FromBytes + IntoBytes>(
    socket: impl AsFd,
    flags: RecvFlags,
) -> Result<(T, Fds), Errno> {
    let mut message = T::new_zeroed();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(message.as_mut_bytes())];
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    seccomp::check(libc::SYS_recvmsg, &[0, 0, flags.bits() as usize])?;
    let received = loop {
        match rustix::net::recvmsg(&socket, parts, &mut control, flags) {
            // A peer that closed with messages unread gives this once, ahead of those that it sent.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            outcome => break outcome?,
        }
    };
    let mut fds = Fds::default();
    for item in control.drain() {
        if let RecvAncillaryMessage::ScmRights(sent) = item {
            fds.iter_mut().zip(sent).for_each(|(place, fd)| *place = Some(fd));
        }
    }
    if received.bytes == 0 { Err(Errno::CONNRESET) } else { Ok((message, fds)) }
}

/// Binds a token to an abstract address, so that any process that gets the descriptor can tell that
/// it is a token, and of which application.
pub fn name_token(token: impl AsFd, application: u64, serial: u64) -> Result<(), Errno> {
    let name = [TOKEN_PREFIX, format!("{application:016x}/{serial}").as_bytes()].concat();
    rustix::net::bind(token, &SocketAddrUnix::new_abstract_name(&name)?)
}

/// The application that `fd` is a token of, if it is one.
pub fn token_application(fd: impl AsFd) -> Option<u64> {
    seccomp::check(libc::SYS_getsockname, &[]).ok()?;
    let address = SocketAddrUnix::try_from(rustix::net::getsockname(fd).ok()?).ok()?;
    let digits = address.abstract_name()?.strip_prefix(TOKEN_PREFIX)?.get(..16)?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
