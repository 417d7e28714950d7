//! Hard use of the descriptor table and of epoll, from several threads.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, bind, connect, getsockopt, listen,
    setsockopt, socket, sockopt,
};

const STORM_THREADS: usize = 16;

/// Each round must get the same lowest numbers, and leave no other descriptor behind.
pub(crate) fn churn(address: SocketAddr, rounds: u32) {
    let round = || {
        let (epoll, socket) = (new_epoll(), tcp_socket());
        bind(socket.as_raw_fd(), &SockaddrStorage::from(address)).unwrap();
        watch(&epoll, &socket, EpollFlags::EPOLLIN);
        [epoll.0.as_raw_fd(), socket.as_raw_fd()]
    };
    let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    assert_eq!(round(), [3, 4]);
    let before = open_files();
    (0..rounds).for_each(|_| assert_eq!(round(), [3, 4]));
    assert_eq!(open_files(), before);
}

/// The waiter has no timeout, so a missed change is a hang. The pauses let it be found spinning
/// as well as asleep.
pub(crate) fn wake_epoll(address: SocketAddr, rounds: u32) {
    let epoll = &new_epoll();
    let (woke, wakes) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..2 * rounds {
                woke.send(next_ready(epoll)).unwrap();
            }
        });
        for round in 0..rounds {
            let add_ready = |socket: &dyn AsFd| {
                thread::sleep(Duration::from_micros(1 << (round % 12)));
                watch(epoll, socket.as_fd(), EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT);
                assert_eq!(wakes.recv().unwrap(), socket.as_fd().as_raw_fd() as u64);
            };
            let listener = reuseport_listener(address);
            let mut client = TcpStream::connect(address).unwrap();
            client.write_all(b"x").unwrap();
            add_ready(&listener);
            add_ready(&listener.accept().unwrap().0);
        }
    });
}

/// Half of the connections are closed while they are still being made.
pub(crate) fn connect_storm(servers: [SocketAddr; 2], rounds: u32) {
    let storm = || {
        let epoll = new_epoll();
        for round in 0..rounds as usize {
            let socket = tcp_socket();
            let result = connect(socket.as_raw_fd(), &SockaddrStorage::from(servers[round % 2]));
            assert!(matches!(result, Ok(()) | Err(Errno::EINPROGRESS)), "{result:?}");
            if round % 4 < 2 {
                watch(&epoll, &socket, EpollFlags::EPOLLOUT);
                assert_eq!(next_ready(&epoll), socket.as_raw_fd() as u64);
                assert_eq!(getsockopt(&socket, sockopt::SocketError), Ok(0));
            }
        }
    };
    thread::scope(|scope| (0..STORM_THREADS).for_each(|_| _ = scope.spawn(storm)));
}

fn reuseport_listener(address: SocketAddr) -> TcpListener {
    let socket = tcp_socket();
    setsockopt(&socket, sockopt::ReusePort, &true).unwrap();
    bind(socket.as_raw_fd(), &SockaddrStorage::from(address)).unwrap();
    listen(&socket, Backlog::MAXCONN).unwrap();
    socket.into()
}

fn tcp_socket() -> OwnedFd {
    socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_NONBLOCK, None).unwrap()
}

fn new_epoll() -> Epoll {
    Epoll::new(EpollCreateFlags::empty()).unwrap()
}

fn watch(epoll: &Epoll, socket: impl AsFd, events: EpollFlags) {
    epoll.add(&socket, EpollEvent::new(events, socket.as_fd().as_raw_fd() as u64)).unwrap();
}

fn next_ready(epoll: &Epoll) -> u64 {
    let mut events = [EpollEvent::empty()];
    assert_eq!(epoll.wait(&mut events, EpollTimeout::NONE), Ok(1));
    events[0].data()
}
