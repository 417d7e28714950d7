//! The same echoes on the kernel's sockets.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{read, retry_on_intr};

use crate::{IN_FLIGHT, MESSAGE, lab, rate_of};

/// Connections under one epoll set, which send back what they get.
struct Echoes {
    poller: OwnedFd,
    streams: Vec<TcpStream>,
    events: Vec<epoll::Event>,
}

impl Echoes {
    fn of(mut next: impl FnMut() -> io::Result<TcpStream>) -> io::Result<Self> {
        let (poller, mut streams) = (epoll::create(CreateFlags::CLOEXEC)?, Vec::new());
        for index in 0..IN_FLIGHT as u64 {
            let stream = next()?;
            stream.set_nodelay(true)?;
            epoll::add(&poller, &stream, EventData::new_u64(index), EventFlags::IN)?;
            streams.push(stream);
        }
        Ok(Self { poller, streams, events: Vec::with_capacity(IN_FLIGHT) })
    }

    /// Returns the bytes echoed: none once the peer has gone.
    fn step(&mut self) -> io::Result<usize> {
        // signal(7): the wait fails when the process is stopped and continued.
        retry_on_intr(|| epoll::wait(&self.poller, spare_capacity(&mut self.events), None))?;
        let (mut buffer, mut bytes) = ([0; MESSAGE], 0);
        for event in self.events.drain(..) {
            let mut stream = &self.streams[event.data.u64() as usize];
            let count = stream.read(&mut buffer)?;
            stream.write_all(&buffer[..count])?;
            bytes += count;
        }
        Ok(bytes)
    }
}

pub(crate) fn serve_tcp() -> io::Result<()> {
    let listener = TcpListener::bind(lab::server(0))?;
    let mut echoes = Echoes::of(|| Ok(listener.accept()?.0))?;
    // The client exits with messages in flight, which resets its connections.
    while echoes.step().is_ok_and(|bytes| bytes > 0) {}
    Ok(())
}

pub(crate) fn over_tcp(span: Duration) -> io::Result<f64> {
    let mut echoes = Echoes::of(|| TcpStream::connect(lab::server(0)))?;
    echoes.streams.iter().try_for_each(|mut stream| stream.write_all(&[b'x'; MESSAGE]))?;
    Ok(rate_of(span, || echoes.step())? / MESSAGE as f64)
}

pub(crate) fn serve_udp() -> io::Result<()> {
    let (socket, mut buffer) = (UdpSocket::bind(lab::server(0))?, [0; 2048]);
    loop {
        let (count, sender) = socket.recv_from(&mut buffer)?;
        socket.send_to(&buffer[..count], sender)?;
    }
}

pub(crate) fn over_udp(length: usize, span: Duration) -> io::Result<f64> {
    let (socket, mut buffer) = (UdpSocket::bind("0.0.0.0:0")?, vec![b'x'; length]);
    socket.connect(lab::server(0))?;
    socket.set_read_timeout(Some(span))?;
    // One exchange goes first, since the kernel queues only a few datagrams while ARP is pending.
    socket.send(&buffer)?;
    retry_on_intr(|| read(&socket, &mut buffer))?;
    (0..IN_FLIGHT).try_for_each(|_| socket.send(&buffer).map(drop))?;
    rate_of(span, || {
        retry_on_intr(|| read(&socket, &mut buffer))?;
        socket.send(&buffer).map(|_| 1)
    })
}
