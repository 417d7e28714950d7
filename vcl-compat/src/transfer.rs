//! Reading and writing, with VCL's results.

use std::net::SocketAddr;

use fastsock_session::client::{CallError, ConnectState, Flags};
use fastsock_session::shared::{Opt, Source, Span};
use fastsock_session::{DatagramInfo, Errno};

use crate::abi::vppcom_data_segment_t;
use crate::app::App;
use crate::endpoint::Destination;
use crate::session::Session;

impl Session {
    #[inline]
    pub(crate) fn read(
        &mut self,
        app: &App,
        mut room: &mut [u8],
        flags: Flags,
    ) -> Result<usize, Errno> {
        let outcome = match self.is_udp() {
            _ if self.is_listener() => return Err(Errno::NOTCONN),
            true => self.read_datagram(room, flags),
            false if room.is_empty() => return Ok(0),
            false => self.socket.receive(&mut room, flags).map_err(CallError::errno),
        };
        let count = self.after_reading(app, outcome)?;
        if !flags.peek && !self.is_udp() {
            self.lent = self.lent.saturating_sub(count);
        }
        Ok(count)
    }

    fn read_datagram(&mut self, mut room: &mut [u8], flags: Flags) -> Result<usize, Errno> {
        if let Some(payload) = self.early.front() {
            let count = payload.len().min(room.len());
            room[..count].copy_from_slice(&payload[..count]);
            self.early.pop_front_if(|_| !flags.peek);
            return Ok(count);
        }
        if !self.socket.is_bound() {
            return Err(Errno::NOTCONN);
        }
        let Some(datagram) =
            self.socket.receive_datagram(&mut room, flags).map_err(CallError::errno)?
        else {
            return Ok(0);
        };
        self.remote = Some(datagram.info.remote);
        if self.socket.options().is_on(Opt::PacketInfo) {
            let port = self.socket.local_address()?.port();
            self.local = Some(SocketAddr::new(datagram.info.local, port));
        }
        Ok(datagram.copied)
    }

    /// Points `segments` at received bytes, and empties those that it does not need.
    pub(crate) fn lend(
        &mut self,
        app: &App,
        segments: &mut [vppcom_data_segment_t],
        limit: usize,
    ) -> Result<usize, Errno> {
        segments.fill_with(|| vppcom_data_segment_t { data: std::ptr::null_mut(), len: 0 });
        if segments.is_empty() || limit == 0 {
            return Ok(0);
        }
        let count = match self.is_udp() {
            _ if self.is_listener() => return Err(Errno::NOTCONN),
            true => self.lend_datagram(app, &mut segments[0], limit)?,
            false => {
                let mut unused = segments.iter_mut();
                let point = |span: Span| {
                    let (data, len) = span.raw();
                    let segment = vppcom_data_segment_t { data, len: len as u32 };
                    unused.next().map(|place| *place = segment).is_some()
                };
                let outcome = self.socket.lend(self.lent, limit, Flags::default(), point);
                self.after_reading(app, outcome.map_err(CallError::errno))?
            }
        };
        self.lent += count;
        Ok(count)
    }

    /// Lends a copy of the next datagram, because the queue may hold it in more pieces than the
    /// caller has segments.
    fn lend_datagram(
        &mut self,
        app: &App,
        segment: &mut vppcom_data_segment_t,
        limit: usize,
    ) -> Result<usize, Errno> {
        self.read(app, &mut [], Flags { peek: true, ..Flags::default() })?;
        let mut payload = vec![0; self.readable().min(limit)];
        let len = self.read(app, &mut payload, Flags::default())?;
        if len > 0 {
            *segment = vppcom_data_segment_t { data: payload.as_mut_ptr(), len: len as u32 };
            payload.truncate(len);
            self.lent_datagrams.push_back(payload);
        }
        Ok(len)
    }

    pub(crate) fn release(&mut self, count: usize) {
        let count = count.min(self.lent);
        self.lent -= count;
        if !self.is_udp() {
            return self.socket.release(count);
        }
        let mut kept: usize = self.lent_datagrams.iter().map(Vec::len).sum();
        while let Some(freed) = self.lent_datagrams.pop_front_if(|it| kept - it.len() >= self.lent)
        {
            kept -= freed.len();
        }
    }

    /// The number of bytes that can be read. For UDP, this is the size of the next datagram.
    pub(crate) fn readable(&self) -> usize {
        self.early.front().map_or_else(|| self.socket.queues().readable, Vec::len)
    }

    /// Whether there is received data that has been neither read nor lent.
    pub(crate) fn has_unseen_data(&self) -> bool {
        !self.is_listener() && self.readable() > if self.is_udp() { 0 } else { self.lent }
    }

    #[inline]
    pub(crate) fn write(&mut self, app: &App, mut bytes: &[u8]) -> Result<usize, Errno> {
        self.check_writable()?;
        let outcome = match self.remote {
            _ if bytes.is_empty() => Ok(0),
            Some(remote) if self.is_udp() => self.send_to(&mut bytes, &Destination::plain(remote)),
            _ => self.socket.send(&mut bytes, Flags::default()).map_err(CallError::errno),
        };
        outcome.map_err(|error| self.translate(app, error))
    }

    /// Writes all of `parts` or nothing. For UDP, they form one datagram.
    pub(crate) fn write_whole(
        &mut self,
        app: &App,
        parts: &mut impl Source,
    ) -> Result<usize, Errno> {
        self.check_writable()?;
        let outcome = match self.remote {
            _ if parts.remaining() == 0 => Ok(0),
            Some(remote) if self.is_udp() => self.send_to(parts, &Destination::plain(remote)),
            _ => self.socket.send_whole(parts).map_err(CallError::errno),
        };
        outcome.map_err(|error| self.translate(app, error))
    }

    /// Sends `bytes` as one or more datagrams. `sent` counts the bytes sent over all the attempts
    /// of one call.
    pub(crate) fn write_to(
        &mut self,
        app: &App,
        bytes: &[u8],
        to: &Destination,
        sent: &mut usize,
    ) -> Result<usize, Errno> {
        if !self.is_udp() || self.socket.has_peer() {
            return Err(Errno::INVAL);
        }
        self.prepare_for_peer(to.remote)?;
        self.remote = Some(to.remote);
        let size = if to.segment_size == 0 { usize::MAX } else { to.segment_size.into() };
        for mut datagram in bytes[*sent..].chunks(size) {
            match self.send_to(&mut datagram, to) {
                Ok(count) => *sent += count,
                Err(Errno::AGAIN) if self.is_blocking => return Err(Errno::AGAIN),
                Err(_) if *sent > 0 => break,
                Err(error) => return Err(self.translate(app, error)),
            }
        }
        Ok(*sent)
    }

    fn send_to(&self, payload: &mut impl Source, to: &Destination) -> Result<usize, Errno> {
        let (remote, local) = (to.remote, to.source.unwrap_or(self.socket.wildcard().ip()));
        let info = DatagramInfo { local, ..DatagramInfo::to(remote) };
        self.socket.send_datagram(payload, &info, Flags::default()).map_err(CallError::errno)
    }

    #[inline]
    fn check_writable(&self) -> Result<(), Errno> {
        match self.socket.connect_state() {
            _ if self.is_write_shut => Err(Errno::PIPE),
            ConnectState::Unconnected if self.is_udp() && self.remote.is_some() => Ok(()),
            ConnectState::Unconnected | ConnectState::Refused => Err(Errno::NOTCONN),
            _ => Ok(()),
        }
    }

    #[inline]
    fn after_reading(&mut self, app: &App, outcome: Result<usize, Errno>) -> Result<usize, Errno> {
        match (outcome, self.error) {
            (Ok(0), Some(error)) if !self.is_udp() => Err(self.translate(app, error)),
            (Err(Errno::AGAIN), _) if self.is_read_shut => Ok(0),
            _ => outcome.map_err(|error| self.translate(app, error)),
        }
    }

    /// Maps a socket error to VCL's. For a failed connection, VCL tells only whether it was reset
    /// or was never established.
    fn translate(&mut self, app: &App, error: Errno) -> Errno {
        match error {
            Errno::AGAIN | Errno::NOTCONN | Errno::MSGSIZE | Errno::INVAL | Errno::ACCESS => error,
            Errno::PIPE if self.is_write_shut => error,
            Errno::NETUNREACH if !self.socket.has_peer() => error,
            Errno::NOBUFS => Errno::NOMEM,
            _ => {
                self.keep_error(app, error);
                let was_refused = self.socket.connect_state() == ConnectState::Refused;
                if was_refused { Errno::NOTCONN } else { Errno::CONNRESET }
            }
        }
    }
}
