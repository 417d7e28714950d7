//! One TCP connection that waits only in `epoll_wait`. Some stacks spin in their other calls.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token};

const PORT: u16 = 7000;
/// Each wait is bounded, because on VPP a stream can stall with both ends waiting for an edge.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct Connection {
    stream: mio::net::TcpStream,
    poller: Poll,
    events: Events,
}

impl Connection {
    pub(crate) fn accept(address: IpAddr) -> io::Result<Self> {
        Self::new(TcpListener::bind((address, PORT))?.accept()?.0)
    }

    pub(crate) fn open(address: IpAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect((address, PORT))?)
    }

    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let (mut stream, poller) = (mio::net::TcpStream::from_std(stream), Poll::new()?);
        let interest = Interest::READABLE | Interest::WRITABLE;
        poller.registry().register(&mut stream, Token(0), interest)?;
        Ok(Self { stream, poller, events: Events::with_capacity(1) })
    }

    pub(crate) fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.retry_blocking(|mut stream| stream.write(bytes))?..];
        }
        Ok(())
    }

    pub(crate) fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.retry_blocking(|mut stream| stream.read(into))
    }

    pub(crate) fn receive_all(&mut self, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let count = self.receive(into)?;
            into = &mut into[count..];
        }
        Ok(())
    }

    fn retry_blocking(
        &mut self,
        mut attempt: impl FnMut(&mio::net::TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(&self.stream) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    match self.poller.poll(&mut self.events, Some(POLL_TIMEOUT)) {
                        // signal(7): the wait fails when the process is stopped and continued.
                        Err(error) if error.kind() == ErrorKind::Interrupted => {}
                        outcome => outcome?,
                    }
                }
                outcome => return outcome,
            }
        }
    }
}
