//! Retry limits, keepalive, zero-window probes and the other timeouts.

use fastsock_protocols::boundary::sessions::Event;
use fastsock_session::{Errno, Options, TcpState};

use crate::harness::peer::{ACK, Peer, RST, ack, lone_host};
use crate::harness::{Pair, SERVER, millis, secs};

/// Whole seconds until the connection to a silent peer times out.
fn seconds_to_timeout(peer: &mut Peer) -> u64 {
    let session = peer.session;
    let span = peer.net.run_until(|net| net.b.failure(session).is_some());
    assert_eq!(peer.net.b.failure(session), Some(Errno::TIMEDOUT));
    span.as_secs()
}

#[test]
fn a_syn_is_sent_seven_times() {
    let mut net = lone_host();
    let client = net.b.connect("198.18.0.1:80");
    assert_eq!(
        net.run_until(|net| net.b.saw(client, Event::Failed(Errno::TIMEDOUT))).as_secs(),
        127
    );
    assert_eq!(net.take_captured().len(), 7);
}

#[test]
fn unacknowledged_data_ends_at_the_retry_limit_or_the_user_timeout() {
    for (user_timeout_ms, seconds) in [(0, 924), (5000, 5)] {
        let mut peer = Peer::connected(Options { user_timeout_ms, ..Options::default() });
        assert_eq!(peer.wait(secs(10_000)), [], "an idle connection has no limit");
        peer.write(b"hello?");
        assert_eq!(seconds_to_timeout(&mut peer), seconds);
    }
}

#[test]
fn keepalive_probes_and_gives_up() {
    let mut peer = Peer::connected(Options {
        keepalive: true,
        keepalive_idle_s: 100,
        keepalive_interval_s: 10,
        keepalive_count: 3,
        ..Options::default()
    });
    assert_eq!(peer.wait(secs(99)), []);
    assert_eq!(peer.wait(secs(2)).iter().map(|it| it.seq).collect::<Vec<_>>(), [-1]);
    peer.send(ack(0, 0));
    assert_eq!(seconds_to_timeout(&mut peer), 130);
    let flags: Vec<_> = peer.wait(millis(0)).iter().map(|it| it.flags).collect();
    assert_eq!(flags, [ACK, ACK, ACK, RST | ACK]);
}

#[test]
fn a_live_peer_may_idle_or_keep_a_zero_window_for_hours() {
    let mut net = Pair::new();
    net.a.options = Options { keepalive: true, keepalive_idle_s: 60, ..Options::default() };
    let (client, server) = net.connection(SERVER);
    net.run_for(secs(5000));
    net.b.set_room(server, 0);
    net.a.write(client, &[0; 1 << 20]);
    net.run_for(secs(5000));
    // The window update is lost, so only a probe can find the window open.
    net.cable.loss = 1.0;
    net.b.set_room(server, usize::MAX);
    net.settle();
    net.cable.loss = 0.0;
    net.run_until(|net| net.b[server].received.len() == 1 << 20);
}

#[test]
fn a_zero_window_times_out_when_the_peer_is_silent() {
    let mut peer = Peer::connected(Options::default());
    peer.send(ack(0, 0).window(0));
    assert_eq!(peer.write(b"hello?"), []);
    assert_eq!(seconds_to_timeout(&mut peer), 924);
}

#[test]
fn fin_wait_2_ends_only_once_the_program_has_closed() {
    let mut peer = Peer::connected(Options::default());
    peer.net.b.shutdown(peer.session);
    peer.wait(millis(0));
    peer.send(ack(0, 1));
    peer.wait(secs(5000));
    peer.net.b.close(peer.session);
    peer.wait(secs(59));
    assert_eq!(peer.net.b.states(), [TcpState::Listen, TcpState::FinWait2]);
    peer.wait(secs(2));
    assert_eq!(peer.net.b.states(), [TcpState::Listen]);
}

#[test]
fn a_closed_connection_waits_for_as_long_as_its_reader_answers() {
    for length in [20_000, 1 << 20] {
        let mut net = Pair::new();
        let (client, server) = net.connection(SERVER);
        net.a.set_room(client, 0);
        net.b.write(server, &vec![7; length]);
        net.b.close(server);
        net.run_for(secs(5000));
        net.a.set_room(client, usize::MAX);
        net.run_for(secs(1));
        assert_eq!(net.a[client].received.len(), length);
        assert_eq!(net.a[client].events, [Event::Connected, Event::PeerFinished]);
    }
}

#[test]
fn a_closed_connection_that_is_never_read_gives_way_when_memory_is_scarce() {
    let mut net = Pair::new();
    let (client, server) = net.connection(SERVER);
    net.a.set_room(client, 0);
    net.b.write(server, &[7; 1 << 20]);
    net.b.set_lacking_memory(server, true);
    net.b.close(server);
    let waited = net.run_until(|net| net.a.failure(client) == Some(Errno::CONNRESET));
    assert!((102..170).contains(&waited.as_secs()) && net.b.counter("tcp_no_memory") == 1);
}
