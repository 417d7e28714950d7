//! `sendfile` and `splice`: the kernel copies straight between the file and a session's queue.

use std::ffi::{c_int, c_uint};
use std::ptr;

use fastsock_session::client::{CallError, Flags, Socket};
use fastsock_session::shared::{Opt, Sink, Source, Span};
use fastsock_session::{Errno, Protocol};
use libc::off_t;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, OFlags, SeekFrom};

use super::aliases;
use super::send::raise_if_broken;
use crate::abi::iovec::MAX_TRANSFER;
use crate::abi::raw_syscall::{borrow_fd, system_call};
use crate::abi::real;
use crate::entry::{EarlyExit, on_socket, on_socket_cancellable};
use crate::fd::table;
use crate::wait::poll;

/// A kernel descriptor at one end of a transfer. A short count or an error ends the transfer.
struct File {
    fd: c_int,
    /// The offset to read from, or null to use the descriptor's own position.
    offset: *mut off_t,
    remaining: usize,
    error: Option<Errno>,
}

impl File {
    fn new(fd: c_int, offset: *mut off_t, len: usize) -> Self {
        Self { fd, offset, remaining: len.min(MAX_TRANSFER), error: None }
    }

    fn copy(&mut self, call: libc::c_long, span: Span) -> usize {
        let (start, len) = span.raw();
        let len = len.min(self.remaining);
        // SAFETY: the span lies in a mapped chunk, and the offset is the caller's or null.
        let count = unsafe {
            let offset = self.offset.as_ref().map_or(0, |&offset| offset as usize);
            let copied = system_call(call, [self.fd as usize, start as usize, len, offset]);
            let count = copied.inspect_err(|&error| self.error = Some(error)).unwrap_or(0);
            if let Some(offset) = self.offset.as_mut() {
                *offset += count as off_t;
            }
            count
        };
        self.remaining = if count < len { 0 } else { self.remaining - count };
        count
    }

    fn outcome(&self, moved: Result<usize, CallError>) -> Result<isize, EarlyExit> {
        match (moved?, self.error) {
            (0, Some(error)) => Err(EarlyExit::Errno(error)),
            (count, _) => Ok(count as isize),
        }
    }

    fn send_on(mut self, socket: &Socket, flags: Flags) -> Result<isize, EarlyExit> {
        let sent = raise_if_broken(socket.send(&mut self, flags), 0);
        self.outcome(sent)
    }

    /// Sends as one datagram what a pipe would hold, as Linux does. The offset moves only on success.
    unsafe fn send_as_datagram(self, socket: &Socket) -> Result<isize, EarlyExit> {
        let (file, mut bytes) = (borrow_fd(self.fd), vec![0; self.remaining.min(1 << 16)]);
        let start =
            self.offset.as_ref().map_or_else(|| rustix::fs::tell(file), |&at| Ok(at as u64))?;
        let count = rustix::io::pread(file, &mut bytes, start)?;
        if count > 0 {
            let first = || Ok(socket.datagram_to(socket.default_destination()?));
            socket.send_corked(&bytes[..count], first, Flags::default())?;
        }
        match self.offset.as_mut() {
            Some(offset) => *offset += count as off_t,
            None => drop(rustix::fs::seek(file, SeekFrom::Start(start + count as u64))?),
        }
        Ok(count as isize)
    }
}

impl Source for File {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, span: Span) -> usize {
        self.copy(if self.offset.is_null() { libc::SYS_read } else { libc::SYS_pread64 }, span)
    }
}

impl Sink for File {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn drain(&mut self, span: Span) -> usize {
        self.copy(libc::SYS_write, span)
    }
}

fn file_type(fd: c_int) -> Result<FileType, Errno> {
    rustix::fs::fstat(borrow_fd(fd)).map(|status| FileType::from_raw_mode(status.st_mode))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sendfile(
    to: c_int,
    from: c_int,
    offset: *mut off_t,
    len: usize,
) -> isize {
    let in_kernel = || match table::is_socket(from) {
        true => splice(from, offset, to, ptr::null_mut(), len, 0),
        false => real::sendfile(to, from, offset, len),
    };
    on_socket(to, in_kernel, |socket| {
        // Reading a pipe or socket could block while the send queue is locked. With an offset,
        // `pread` refuses those by itself.
        let may_block =
            offset.is_null() && matches!(file_type(from)?, FileType::Fifo | FileType::Socket);
        match socket.protocol() {
            _ if may_block => Err(Errno::INVAL.into()),
            Protocol::Tcp => File::new(from, offset, len).send_on(socket, Flags::default()),
            Protocol::Udp => File::new(from, offset, len).send_as_datagram(socket),
        }
    })
}

aliases!(sendfile: sendfile64);

struct Pipe {
    fd: c_int,
    may_wait: bool,
}

impl Pipe {
    fn beside(
        socket: &Socket,
        fd: c_int,
        offsets: [*mut off_t; 2],
        flags: c_uint,
    ) -> Result<Self, Errno> {
        let [pipe_offset, socket_offset] = offsets;
        if file_type(fd)? != FileType::Fifo
            || socket.protocol() == Protocol::Udp
            || !socket_offset.is_null()
        {
            return Err(Errno::INVAL);
        }
        if !pipe_offset.is_null() {
            return Err(Errno::SPIPE);
        }
        let blocks = !rustix::fs::fcntl_getfl(borrow_fd(fd))?.contains(OFlags::NONBLOCK);
        Ok(Self { fd, may_wait: blocks && flags & libc::SPLICE_F_NONBLOCK == 0 })
    }

    /// Waits until the pipe is ready, and returns how many bytes are in it.
    fn await_ready(&self, events: PollFlags) -> Result<usize, CallError> {
        let pipe = borrow_fd(self.fd);
        poll::retry_blocking(self.fd, events.bits() as _, self.may_wait, Opt::SendTimeout, || {
            match rustix::event::poll(&mut [PollFd::new(&pipe, events)], Some(&Timespec::default()))
            {
                Ok(1) => Ok(rustix::io::ioctl_fionread(pipe)? as usize),
                _ => Err(CallError::AGAIN),
            }
        })
    }

    /// Waits for room, and returns the number of bytes that can be written without blocking. A pipe
    /// stores whole pages. If it is not empty, it may have only one free page. If it is, a first
    /// span that ends in mid-page wastes the rest of that page.
    unsafe fn await_room(&self) -> Result<usize, CallError> {
        match self.await_ready(PollFlags::OUT)? {
            0 => {
                let size =
                    system_call(libc::SYS_fcntl, [self.fd as usize, libc::F_GETPIPE_SZ as usize])?;
                Ok(size.saturating_sub(libc::PIPE_BUF).max(libc::PIPE_BUF))
            }
            _ => Ok(libc::PIPE_BUF),
        }
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn splice(
    from: c_int,
    from_offset: *mut off_t,
    to: c_int,
    to_offset: *mut off_t,
    len: usize,
    flags: c_uint,
) -> isize {
    let in_kernel = || real::splice(from, from_offset, to, to_offset, len, flags);
    if len == 0 {
        return in_kernel();
    }
    if table::is_socket(to) {
        return on_socket_cancellable(to, in_kernel, |socket| {
            let pipe = Pipe::beside(socket, from, [from_offset, to_offset], flags)?;
            File::new(from, ptr::null_mut(), len.min(pipe.await_ready(PollFlags::IN)?)).send_on(
                socket,
                Flags { more: flags & libc::SPLICE_F_MORE != 0, ..Flags::default() },
            )
        });
    }
    on_socket_cancellable(from, in_kernel, |socket| {
        let pipe = Pipe::beside(socket, to, [to_offset, from_offset], flags)?;
        let mut file = File::new(to, ptr::null_mut(), len.min(pipe.await_room()?));
        let received = socket.receive(&mut file, Flags::default());
        file.outcome(received)
    })
}
