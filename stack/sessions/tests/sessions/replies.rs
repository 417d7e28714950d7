//! A program that does not read the daemon's replies.

use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::control::{self, AttachReply, Reply, Request, RequestKind};
use fastsock_session::runtime_dir::APPS_SOCKET;
use rustix::net::{AddressFamily, RecvFlags, SocketType};

use crate::server::{MIB, Server};

#[test]
fn only_the_first_unread_reply_encloses_a_descriptor() {
    let mut server = Server::with_memory(64 * MIB);
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let path = server.folder.path().join(APPS_SOCKET);
    control::with_address(&path, |address| rustix::net::connect(&socket, address)).unwrap();
    let ask = |kind| control::send(&socket, &Request::new(kind), &[]).unwrap();
    ask(RequestKind::Attach);
    server.call(|| control::receive::<AttachReply>(&socket, RecvFlags::empty())).unwrap();

    let kinds = [RequestKind::Network, RequestKind::RouteTo, RequestKind::Network];
    for _ in 0..2 {
        kinds.into_iter().for_each(ask);
        server.run_until("all are answered", Duration::ZERO, |_| {
            rustix::io::ioctl_fionread(&socket) == Ok(3 * size_of::<Reply>() as u64)
        });
        let replies = kinds.map(|_| {
            let (reply, [fd, ..]) = control::receive::<Reply>(&socket, RecvFlags::empty()).unwrap();
            (reply.result().err(), fd.is_some())
        });
        let refused = (Some(Errno::BUSY), false);
        assert_eq!(replies, [(None, true), refused, refused]);
    }
}
