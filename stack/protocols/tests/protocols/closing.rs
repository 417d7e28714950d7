//! How connections end, and TIME-WAIT.

use fastsock_protocols::boundary::sessions::Event::{
    Connected, Failed, PeerFinished, Released, SendFinished,
};
use fastsock_session::TcpState::{Listen, TimeWait};
use fastsock_session::{Errno, Options, Protocol};

use crate::harness::peer::{ACK, FIN, Peer, RST, SYN, ack};
use crate::harness::{Pair, SERVER, millis, noise, secs};

#[test]
fn a_close_still_delivers_what_is_queued() {
    let (mut net, bytes) = (Pair::new(), noise(1, 1 << 20));
    let (client, server) = net.connection(SERVER);
    net.b.set_room(server, 0);
    net.a.write(client, &bytes);
    net.a.close(client);
    net.run_for(secs(10));
    assert_eq!(net.a[client].events, [Connected]);
    net.b.set_room(server, usize::MAX);
    net.settle();
    assert!(net.b[server].received == bytes);
    assert_eq!(net.a[client].events.last(), Some(&Released));
    net.b.shutdown(server);
    net.settle();
    assert_eq!(net.b[server].events, [PeerFinished, SendFinished]);
    assert_eq!(net.a.states(), [TimeWait]);
}

#[test]
fn an_abort_sends_its_reset_after_the_data() {
    let mut net = Pair::new();
    let (client, server) = net.connection(SERVER);
    net.b.set_room(server, 0);
    net.a.write(client, b"sorry");
    net.a.abort(client);
    net.settle();
    assert_eq!((net.a.states(), net.b.failure(server).is_some()), (vec![], true));
    net.b.set_room(server, 5);
    net.settle();
    assert_eq!(net.b[server].received, b"sorry");
    assert_eq!(net.b[server].events, [Failed(Errno::CONNRESET)]);
}

#[test]
fn a_blocked_writer_is_told_of_a_reset_although_it_reads_nothing() {
    let mut net = Pair::new();
    let (client, server) = net.connection(SERVER);
    net.a.set_room(client, 0);
    net.b.set_room(server, 0);
    net.a.write(client, &[0; 1 << 20]);
    net.b.write(server, &[0; 1 << 20]);
    net.settle();
    net.a.close(client);
    net.settle();
    assert_eq!(net.b[server].events, [Failed(Errno::CONNRESET)]);
}

#[test]
fn writing_to_a_closed_peer_breaks_the_pipe() {
    let mut net = Pair::new();
    let (client, server) = net.connection(SERVER);
    net.a.close(client);
    net.settle();
    net.b.write(server, b"anyone?");
    net.settle();
    assert_eq!(net.b[server].events, [PeerFinished, Failed(Errno::PIPE)]);
    assert_eq!(net.a.counter("tcp_data_after_close"), 1);
}

#[test]
fn both_ends_may_close_at_once() {
    let mut net = Pair::new();
    let (client, server) = net.connection(SERVER);
    net.a.close(client);
    net.b.close(server);
    net.settle();
    assert_eq!([net.a.states(), net.b.states()], [[TimeWait]; 2]);
}

/// The host has closed first, and the peer has answered.
fn in_time_wait(options: Options) -> Peer {
    let mut peer = Peer::connected(options);
    peer.net.b.close(peer.session);
    peer.wait(millis(0));
    assert_eq!(peer.send(ack(0, 1).flags(FIN | ACK))[0].ack, 1);
    assert_eq!(peer.net.b.states(), [Listen, TimeWait]);
    peer
}

#[test]
fn time_wait_answers_for_a_minute() {
    let mut peer = in_time_wait(Options::default());
    peer.wait(secs(59));
    assert_eq!(peer.send(ack(0, 1).flags(FIN | ACK))[0].flags, ACK);
    peer.wait(secs(2));
    assert_eq!(peer.send(ack(0, 1).flags(FIN | ACK))[0].flags, RST);
}

#[test]
fn only_a_later_syn_reuses_time_wait() {
    let mut peer = in_time_wait(Options::default());
    assert_eq!(peer.send(ack(-1, 0).flags(SYN))[0].flags, ACK);
    let old_iss = peer.host_iss;
    assert_eq!(peer.send(ack(100, 0).flags(SYN))[0].flags, SYN | ACK);
    assert!(peer.host_iss.wrapping_sub(old_iss) as i32 > 2);
}

#[test]
fn time_wait_holds_the_port_unless_it_may_be_reused() {
    for reuse_address in [false, true] {
        let mut peer = in_time_wait(Options { reuse_address, ..Options::default() });
        peer.net.b.close(peer.listener);
        assert_eq!(peer.net.b.listen(SERVER).is_ok(), reuse_address);
    }
}

#[test]
fn one_port_pair_is_reused_at_once_whoever_closes_first() {
    let mut net = Pair::new();
    net.a.options.reuse_address = true;
    let listener = net.b.listen(SERVER).unwrap();
    for round in 0..6 {
        let client = net.a.bind(Protocol::Tcp, "0.0.0.0:5000").unwrap();
        net.a.connect_socket(client, SERVER).unwrap();
        // This advances the sequence number further than the ISN clock does in the same time.
        net.a.write(client, &[0; 1 << 20]);
        net.settle();
        let server = net.b.accept(listener);
        net.run_until(|net| net.b[server].received.len() == 1 << 20);
        for client_closes in [round % 2 == 0, round % 2 == 1] {
            if client_closes {
                net.a.close(client)
            } else {
                net.b.close(server)
            }
            net.run_for(millis(1));
        }
    }
}

#[test]
fn churn_outlasts_the_ports_and_the_time_wait_table() {
    let mut net = Pair::new();
    let listener = net.b.listen(SERVER).unwrap();
    for _ in 0..700 {
        let clients = [(); 100].map(|()| net.a.connect(SERVER));
        assert!(net.run_until(|net| net.b[listener].accepted.len() == 100) < millis(1));
        clients.iter().for_each(|client| net.a.close(*client));
        net.run_for(millis(1));
        for _ in clients {
            let server = net.b.accept(listener);
            net.b.close(server);
        }
    }
    net.run_for(secs(61));
    assert_eq!([net.a.states(), net.b.states()], [vec![], vec![Listen]]);
}
