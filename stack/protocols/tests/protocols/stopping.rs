//! A host that is told to stop.

use fastsock_protocols::boundary::sessions::Event::{Connected, Failed, PeerFinished};
use fastsock_protocols::summary::Unfinished;
use fastsock_session::{Errno, Protocol, TcpState};

use crate::harness::{Pair, SERVER, millis, noise, secs};

#[test]
fn what_was_written_is_delivered_and_then_every_peer_is_told() {
    let (mut net, bytes) = (Pair::new(), noise(1, 1 << 20));
    let [(idle, _), (reader, writer), (stuck, blocked)] =
        [80, 81, 82].map(|port| net.connection(&format!("198.18.0.2:{port}")));
    net.b.listen("198.18.0.2:83").unwrap();
    for (client, server) in [(reader, writer), (stuck, blocked)] {
        net.a.set_room(client, 0);
        net.b.write(server, &bytes);
        net.b.close(server);
    }
    net.b.host.begin_drain();
    let (late, outgoing) = (net.a.connect("198.18.0.2:83"), net.b.open(Protocol::Tcp));
    assert_eq!(net.b.connect_socket(outgoing, SERVER), Err(Errno::NETDOWN));
    net.run_for(secs(1));
    assert_eq!(net.a.failure(late), Some(Errno::CONNREFUSED));
    assert_eq!(net.b.host.unfinished(&mut net.b.programs).sending, 2);

    net.a.set_room(reader, usize::MAX);
    net.run_for(secs(1));
    let lost = (bytes.len() - net.a[stuck].unread.len()) as u64;
    let left = net.b.host.unfinished(&mut net.b.programs);
    assert_eq!(left, Unfinished { connections: 2, sending: 1, bytes: lost });

    net.b.host.reset_all();
    net.settle();
    assert_eq!(net.b.host.unfinished(&mut net.b.programs), Unfinished::default());
    assert!(net.a[reader].received == bytes && net.a[reader].events.last() == Some(&PeerFinished));
    for client in [idle, stuck] {
        assert_eq!(net.a[client].events.last(), Some(&Failed(Errno::CONNRESET)));
    }
}

#[test]
fn a_client_whose_last_ack_was_lost_is_told_too() {
    let mut net = Pair::new();
    net.connection("198.18.0.2:81");
    net.b.listen(SERVER).unwrap();
    let client = net.a.connect(SERVER);
    net.run_until(|net| net.b.states().contains(&TcpState::SynReceived));
    net.directions[1].to_lose = 1;
    net.run_until(|net| net.a.saw(client, Connected));
    net.b.host.reset_all();
    net.run_for(millis(100));
    assert_eq!(net.a.failure(client), Some(Errno::CONNRESET));
}
