//! A daemon whose lcore is the test's thread. Time passes only when the test says so.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fastsock_protocols::limits::Limits;
use fastsock_session::client::{Attachment, CallError, Flags, Recipient, Socket};
use fastsock_session::runtime_dir::APPS_SOCKET;
use fastsock_session::{Errno, Protocol};
use fastsock_session_server::{AppView, Apps, ControlThread, HostView, Service};
use tempfile::TempDir;

use crate::harness::Pair;
use crate::harness::peer::lone_host;

/// The limit in real time on each wait for the control server or the reclaimer.
const TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const MIB: usize = 1 << 20;

pub(crate) struct Server {
    net: Pair,
    pub apps: Apps,
    pub control: ControlThread,
    pub folder: TempDir,
    /// The number of turns in which the session server has had something to do.
    pub busy_turns: usize,
}

impl Server {
    pub(crate) fn with_memory(application_memory: usize) -> Self {
        Self::start(Limits { application_memory, ..Limits::default() }, None)
    }

    pub(crate) fn start(limits: Limits, group: Option<u32>) -> Self {
        let folder = TempDir::new().unwrap();
        let hosts = vec![HostView { name: "b".into(), route_publisher: Default::default() }];
        let socket = &folder.path().join(APPS_SOCKET);
        let service = Service { socket, group, hosts, lcores: 1, limits };
        let (control, mut apps) = fastsock_session_server::serve(service).unwrap();
        Self { net: lone_host(), apps: apps.remove(0), control, folder, busy_turns: 0 }
    }

    /// Returns whether there was any work.
    pub(crate) fn turn(&mut self) -> bool {
        let (now, node) = (self.net.now, &mut self.net.b);
        node.host.set_time(now);
        let has_served = self.apps.poll(now, std::slice::from_mut(&mut node.host));
        let has_sent = node.host.poll(now, &mut node.port, &mut self.apps);
        node.port.sent.clear();
        self.apps.flush(false);
        self.busy_turns += usize::from(has_served);
        has_served || has_sent
    }

    /// Runs as an lcore does, but jumps to the next deadline where that would sleep.
    pub(crate) fn run_for(&mut self, span: Duration) {
        let end = self.net.now + span;
        loop {
            let mut is_idle = !self.turn();
            if is_idle {
                is_idle = self.apps.prepare_sleep();
                let active = self.apps.active_count();
                self.apps.end_sleep();
                is_idle &= self.apps.active_count() == active;
            }
            let deadlines =
                self.net.b.host.next_deadline().into_iter().chain(self.apps.next_deadline());
            match deadlines.min().unwrap_or(end).min(end) {
                _ if !is_idle => {}
                _ if self.net.now == end => return,
                next => self.net.now = next.max(self.net.now),
            }
        }
    }

    pub(crate) fn settle(&mut self) {
        self.run_for(Duration::from_millis(1));
    }

    /// Advances by `step` until `is_done`, for something that another thread has a part in.
    #[track_caller]
    pub(crate) fn run_until(
        &mut self,
        what: &str,
        step: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) {
        let began = Instant::now();
        while !is_done(self) {
            assert!(began.elapsed() < TIMEOUT, "waited in vain until {what}");
            self.run_for(step);
            std::thread::yield_now();
        }
    }

    /// Runs client calls that wait for the daemon.
    pub(crate) fn call<T: Send>(&mut self, calls: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let program = scope.spawn(calls);
            self.run_until("the call returns", Duration::ZERO, |_| program.is_finished());
            program.join().unwrap()
        })
    }

    pub(crate) fn attach(&mut self) -> &'static Attachment {
        let folder = self.folder.path().to_owned();
        self.call(|| Attachment::connect_in(&folder, b"").unwrap())
    }

    /// Starts another process of the application, as `exec` does, and hands it `socket`.
    pub(crate) fn hand_over(&mut self, socket: &Socket) -> Socket {
        self.call(|| {
            let token = socket.attachment().export(socket, Recipient::Child).unwrap();
            Attachment::join(token.as_fd()).unwrap().redeem(token.as_fd()).unwrap()
        })
    }

    pub(crate) fn listen(&mut self, program: &'static Attachment) -> Listener {
        let socket = open(program);
        self.call(|| {
            socket.bind("127.0.0.1:0".parse().unwrap()).and_then(|()| socket.listen(4096))
        })
        .unwrap();
        Listener { address: socket.local_address().unwrap(), socket }
    }

    /// Returns the client's end and the server's.
    pub(crate) fn connect(
        &mut self,
        client: &'static Attachment,
        listener: &Listener,
    ) -> (Socket, Socket) {
        self.connect_from(open(client), listener)
    }

    pub(crate) fn connect_from(&mut self, socket: Socket, listener: &Listener) -> (Socket, Socket) {
        assert_eq!(socket.connect(listener.address), Err(Errno::INPROGRESS.into()));
        self.run_for(Duration::ZERO);
        let (accepted, ()) = listener.socket.accept(true, || Ok(())).unwrap();
        accepted.set_nonblocking(true);
        (socket, accepted)
    }

    /// Moves `total` bytes, and returns how long that took.
    pub(crate) fn transfer(&mut self, from: &Socket, to: &Socket, total: usize) -> Duration {
        let (began, mut sent, mut received) = (self.net.now, 0, 0);
        while received < total {
            assert!(self.net.now - began < TIMEOUT, "stuck at {received} bytes of {total}");
            sent += write(from, total - sent);
            self.settle();
            received += read_all(to);
        }
        self.net.now - began
    }

    pub(crate) fn total(&self, field: fn(&AppView) -> usize) -> usize {
        self.apps.list().iter().map(field).sum()
    }

    pub(crate) fn counter(&self, name: &str) -> u64 {
        let mut all = self.apps.counters().into_iter().chain(self.control.counters());
        all.find(|&(known, _)| known == name).unwrap().1
    }

    /// The host's sockets, but for those in TIME-WAIT.
    pub(crate) fn host_sockets(&self) -> usize {
        self.net
            .b
            .host
            .sockets()
            .filter(|it| it.state != fastsock_session::TcpState::TimeWait)
            .count()
    }
}

pub(crate) struct Listener {
    pub socket: Socket,
    pub address: SocketAddr,
}

pub(crate) fn open(program: &'static Attachment) -> Socket {
    let socket = Socket::open(program, Protocol::Tcp, false).unwrap();
    socket.set_nonblocking(true);
    socket
}

/// Writes up to `most` bytes. The only error that a healthy connection may give is `EAGAIN`.
#[track_caller]
pub(crate) fn write(socket: &Socket, most: usize) -> usize {
    static ZEROS: [u8; MIB] = [0; MIB];
    match socket.send(&mut &ZEROS[..most.min(MIB)], Flags::default()) {
        Err(CallError::AGAIN) => 0,
        sent => sent.unwrap(),
    }
}

pub(crate) fn read_all(socket: &Socket) -> usize {
    let buffer = &mut [0; 1 << 16];
    let read =
        || socket.receive(&mut &mut buffer[..], Flags::default()).ok().filter(|&count| count > 0);
    std::iter::from_fn(read).sum()
}
