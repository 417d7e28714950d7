//! The session server that the `control` and `shared_memory` targets fuzz. It runs in a daemon
//! without ports, whose lcore is the calling thread.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use fastsock_protocols::host_config::TcpEngine;
use fastsock_protocols::limits::Limits;
use fastsock_session::control::{self, AttachReply, Fds, Request};
use fastsock_session::runtime_dir::APPS_SOCKET;
use fastsock_session_server::{Apps, ControlThread, HostView, Service};
use rustix::net::{AddressFamily, RecvFlags, SocketAddrUnix, SocketType};
use tempfile::TempDir;

use crate::harness::Pair;
use crate::harness::peer::lone_host_with;

/// The limit on each wait. It is reached only if the control thread has died or hangs.
const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Daemon {
    net: Pair,
    apps: Apps,
    _control_thread: ControlThread,
    folder: TempDir,
}

impl Daemon {
    pub(crate) fn start(engine: TcpEngine) -> Self {
        let folder = TempDir::new().unwrap();
        let limits = Limits { application_memory: 4 << 20, sessions: 24, ..Limits::default() };
        let hosts = vec![HostView { name: "b".into(), route_publisher: Default::default() }];
        let socket = &folder.path().join(APPS_SOCKET);
        let (_control_thread, mut apps) = fastsock_session_server::serve(Service {
            socket,
            group: None,
            hosts,
            lcores: 1,
            limits,
        })
        .unwrap();
        let net = lone_host_with(|config| config.tcp.engine = engine);
        Self { net, apps: apps.remove(0), _control_thread, folder }
    }

    pub(crate) fn connect(&self, name: &str) -> OwnedFd {
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        let address = SocketAddrUnix::new(self.folder.path().join(name)).unwrap();
        rustix::net::connect(&socket, &address).map(|()| socket).unwrap()
    }

    /// Sends a request, and waits for the reply. Returns `None` if the daemon hangs up. A short
    /// reply is padded.
    pub(crate) fn call(
        &mut self,
        connection: &OwnedFd,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Option<(AttachReply, Fds)> {
        control::send(connection, request, fds).ok()?;
        self.run_until("an answer", |_| match control::receive(connection, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => None,
            answer => Some(answer.ok()),
        })
    }

    pub(crate) fn turn(&mut self, after: Duration) {
        let (now, node) = (self.net.now + after, &mut self.net.b);
        node.host.set_time(now);
        self.apps.poll(now, std::slice::from_mut(&mut node.host));
        node.host.poll(now, &mut node.port, &mut self.apps);
        node.port.sent.clear();
        self.apps.flush(false);
        self.net.now = now;
    }

    pub(crate) fn show(&self) {
        drop(self.apps.list());
        let tags = self.net.b.host.sockets().filter_map(|socket| socket.tag);
        tags.for_each(|tag| drop(self.apps.describe(tag)));
    }

    /// Checks that nothing has leaked. Call it after closing every control connection.
    pub(crate) fn assert_all_is_freed(mut self) {
        self.run_until("all is freed", |daemon| {
            daemon.turn(Duration::from_secs(20));
            let is_empty = daemon.apps.list().is_empty() && daemon.net.b.states().is_empty();
            is_empty.then_some(())
        });
    }

    fn run_until<T>(&mut self, what: &str, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            self.turn(Duration::ZERO);
            if let Some(found) = check(self) {
                return found;
            }
            assert!(start.elapsed() < TIMEOUT, "waited in vain for {what}");
            std::thread::sleep(Duration::from_micros(1));
        }
    }
}
