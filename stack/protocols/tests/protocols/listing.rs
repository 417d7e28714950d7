//! Listing a host's sockets.

use fastsock_protocols::boundary::sessions::Tag;
use fastsock_protocols::summary::SocketCursor;
use fastsock_session::{Protocol, TcpState};

use crate::harness::{Pair, SERVER};

#[test]
fn a_filter_sees_each_socket_and_the_listener_of_a_half_open_one() {
    let mut net = Pair::new();
    let (client, served) = net.connection(SERVER);
    net.b.close(served);
    net.settle();
    net.a.close(client);
    net.settle();
    net.b.bind(Protocol::Udp, "198.18.0.2:53").unwrap();
    let listeners = ["0.0.0.0:81", "0.0.0.0:82"].map(|local| net.b.listen(local).unwrap());
    net.directions[0].is_cut = true;
    net.a.connect("198.18.0.2:82");
    net.settle();

    let (mut cursor, mut seen) = (SocketCursor::default(), Vec::new());
    let pages = std::iter::from_fn(|| {
        net.b.host.next_sockets(&mut cursor, |socket| {
            seen.push((socket.local_port.unwrap(), socket.state, socket.half_open_for));
            socket.local_port == Some(81)
        })
    });
    let kept: Vec<_> = pages.flatten().map(|socket| socket.tag).collect();
    let [first, second] = listeners.map(|listener| Some(Tag(listener as u64)));
    assert_eq!(kept, [first]);
    seen.sort_by_key(|&(port, state, _)| (port, state as u32));
    let expected = [
        (53, TcpState::Closed, None),
        (80, TcpState::TimeWait, None),
        (81, TcpState::Listen, None),
        (82, TcpState::SynReceived, second),
        (82, TcpState::Listen, None),
    ];
    assert_eq!(seen, expected);
    assert_eq!([net.a.host.accepts(), net.b.host.accepts()], [0, 1]);
}
