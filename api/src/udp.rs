//! Blocking UDP, in the manner of std.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use fastsock_session::client::Flags;
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};

use crate::host::Host;
use crate::session::{Session, common_methods, data_methods, first_that_works, no_address};

/// A datagram socket, like [`std::net::UdpSocket`].
#[derive(Debug)]
pub struct UdpSocket(pub(crate) Session);

impl UdpSocket {
    /// Binds on the daemon's host that `FASTSOCK_HOST` names, or else on its first.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_on(&Host::from_environment()?, address)
    }

    /// Binds on `host`. A socket on `[::]` receives IPv4 datagrams too.
    pub fn bind_on(host: &Host, address: impl ToSocketAddrs) -> io::Result<Self> {
        first_that_works(address, |address| {
            let session = Session::open(host, Protocol::Udp, address)?;
            session.bind(session.to_stack_address(address)?)?;
            Ok(Self(session))
        })
    }

    /// Sets the peer for [`Self::send`]. The socket then receives datagrams only from that peer.
    pub fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        first_that_works(address, |address| {
            Ok(self.0.connect(self.0.to_stack_address(address)?)?)
        })
    }

    /// Sends one datagram to the first address that `address` resolves to.
    pub fn send_to(&self, payload: &[u8], address: impl ToSocketAddrs) -> io::Result<usize> {
        let address = address.to_socket_addrs()?.next().ok_or_else(no_address)?;
        self.transmit(payload, self.0.to_stack_address(address)?)
    }

    /// Sends one datagram to the peer.
    pub fn send(&self, payload: &[u8]) -> io::Result<usize> {
        self.transmit(payload, self.0.remote_address().map_err(|_| Errno::DESTADDRREQ)?)
    }

    /// Receives one datagram, and returns its sender too. Any part that does not fit in `buffer` is
    /// lost.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(buffer, Flags::default())
    }

    /// Like [`Self::recv_from`], without the sender's address.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buffer).map(|(count, _)| count)
    }

    /// Like [`Self::recv_from`], but leaves the datagram in the queue.
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(buffer, Flags { peek: true, ..Flags::default() })
    }

    /// Allows sending to broadcast addresses.
    pub fn set_broadcast(&self, broadcast: bool) -> io::Result<()> {
        self.0.set_flag(Opt::Broadcast, broadcast)
    }

    /// Whether sending to broadcast addresses is allowed. See [`Self::set_broadcast`].
    pub fn broadcast(&self) -> io::Result<bool> {
        Ok(self.0.flag(Opt::Broadcast))
    }

    common_methods!();
    data_methods!();

    fn transmit(&self, mut payload: &[u8], to: SocketAddr) -> io::Result<usize> {
        self.0.reopening(|it| it.send_datagram(&mut payload, &it.datagram_to(to), Flags::default()))
    }

    fn receive(&self, mut buffer: &mut [u8], flags: Flags) -> io::Result<(usize, SocketAddr)> {
        let datagram = self.0.reopening(|it| it.receive_datagram(&mut buffer, flags))?;
        let datagram = datagram.ok_or(Errno::SHUTDOWN)?;
        Ok((datagram.copied, self.0.to_user_address(datagram.info.remote)))
    }
}
