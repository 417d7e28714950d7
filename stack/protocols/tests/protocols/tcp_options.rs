//! The socket options that change TCP's timing, as tcp(7) and socket(7) describe them.

use std::time::Duration;

use fastsock_protocols::boundary::sessions::Event;
use fastsock_session::{Congestion, Errno, Options, TcpState};

use crate::harness::peer::{ACK, FIN, Peer, RST, SYN, Segment, ack, lone_host};
use crate::harness::{Pair, SERVER, if_pinned, millis, secs};

fn flags(segments: Vec<Segment>) -> Vec<u8> {
    segments.iter().map(|segment| segment.flags).collect()
}

/// A listener that defers for 7 s, and a peer that has completed its handshake.
fn deferred() -> Peer {
    let mut peer = Peer::listening(Options { defer_accept_s: 7, ..Options::default() });
    assert_eq!(flags(peer.send(ack(-1, 0).flags(SYN))), [SYN | ACK]);
    assert_eq!(peer.send(ack(0, 0)), []);
    peer
}

#[test]
fn defer_accept_holds_a_connection_back_until_its_first_data() {
    let mut peer = deferred();
    assert_eq!(peer.wait(secs(6)), []);
    assert!(peer.net.b[peer.listener].accepted.is_empty());
    peer.send(ack(0, 0).data(b"request"));
    let session = peer.net.b.accept(peer.listener);
    assert_eq!(peer.net.b[session].received, b"request");
    assert!(peer.net.b.info(session).rto_us < 2_000_000, "the wait was taken for a round trip");
}

#[test]
fn a_listeners_user_timeout_does_not_end_a_deferred_handshake() {
    let options = Options { defer_accept_s: 7, user_timeout_ms: 500, ..Options::default() };
    let mut peer = Peer::listening(options);
    peer.send(ack(-1, 0).flags(SYN));
    peer.send(ack(0, 0));
    peer.wait(secs(2));
    peer.send(ack(0, 0).data(b"request"));
    assert_eq!(peer.net.b[peer.listener].accepted.len(), 1);
}

#[test]
fn defer_accept_lets_a_fin_through() {
    let mut peer = deferred();
    peer.send(ack(0, 0).flags(FIN | ACK));
    let session = peer.net.b.accept(peer.listener);
    assert!(peer.net.b.saw(session, Event::PeerFinished));
}

#[test]
fn defer_accept_takes_a_silent_peer_when_its_time_is_up() {
    let mut peer = deferred();
    assert_eq!(peer.wait(millis(6999)), []);
    assert_eq!(peer.send(ack(0, 0)), []);
    assert!(peer.net.b[peer.listener].accepted.is_empty());
    assert_eq!(flags(peer.wait(millis(100))), [SYN | ACK]);
    peer.send(ack(0, 0));
    assert_eq!(peer.net.b[peer.listener].accepted.len(), 1);
}

#[test]
fn defer_accept_forgets_a_peer_that_has_gone() {
    let mut peer = deferred();
    peer.wait(secs(200));
    assert_eq!(peer.net.b.states(), [TcpState::Listen]);
    assert_eq!(peer.net.b.counter("tcp_handshake_timeout"), 1);
}

#[test]
fn syncnt_sets_how_often_a_syn_is_repeated() {
    // The timeout doubles from 1 s, up to 120 s.
    for (syn_retries, seconds) in [(1, 3), (3, 15), (9, 127 + 3 * 120)] {
        let mut net = lone_host();
        net.b.options.syn_retries = syn_retries;
        let session = net.b.connect("198.18.0.1:80");
        let took = net.run_until(|net| net.b.failure(session).is_some());
        assert_eq!((took.as_secs(), net.b.failure(session)), (seconds, Some(Errno::TIMEDOUT)));
        assert_eq!(net.take_captured().len(), usize::from(syn_retries) + 1);
    }
}

#[test]
fn syncnt_on_a_listener_sets_how_often_a_syn_ack_is_repeated() {
    let mut peer = Peer::listening(Options { syn_retries: 2, ..Options::default() });
    peer.send(ack(-1, 0).flags(SYN));
    assert_eq!(flags(peer.wait(secs(8))), [SYN | ACK; 2]);
    assert_eq!(peer.net.b.states(), [TcpState::Listen]);
}

/// Ends `b`'s side by `end`, and returns what `b` answers to the ACK of its FIN.
fn enter_fin_wait_2(fin_wait_2_s: i8, end: fn(&mut Pair, usize)) -> (Peer, Vec<u8>) {
    let mut peer = Peer::connected(Options { fin_wait_2_s, ..Options::default() });
    peer.net.b.close(peer.listener);
    end(&mut peer.net, peer.session);
    assert_eq!(flags(peer.wait(Duration::ZERO)), [FIN | ACK]);
    let answers = flags(peer.send(ack(0, 1)));
    (peer, answers)
}

#[test]
fn linger2_sets_how_long_a_closed_socket_waits_for_the_peers_fin() {
    for seconds in [5, 120] {
        let (mut peer, _) = enter_fin_wait_2(seconds, |net, session| net.b.close(session));
        peer.wait(secs(seconds as u64 - 1));
        assert_eq!(peer.net.b.states(), [TcpState::FinWait2]);
        peer.wait(secs(2));
        assert_eq!(peer.net.b.states(), []);
    }
}

#[test]
fn a_negative_linger2_resets_a_closed_socket_but_not_one_that_is_only_shut_down() {
    let (peer, answers) = enter_fin_wait_2(-1, |net, session| net.b.close(session));
    assert!(matches!(answers[..], [flags] if flags & RST != 0), "{answers:?}");
    assert_eq!(peer.net.b.states(), []);

    let (mut peer, answers) = enter_fin_wait_2(-1, |net, session| net.b.shutdown(session));
    assert_eq!((answers, peer.wait(secs(200))), (vec![], vec![]));
    assert_eq!(peer.net.b.states(), [TcpState::FinWait2]);
}

#[test]
fn max_pacing_rate_caps_a_sender_and_follows_changes() {
    for &congestion in if_pinned(&[Congestion::default()][..], &Congestion::ALL) {
        let mut net = Pair::new();
        net.cable.delay = millis(1);
        let (client, server) = net.connection(SERVER);
        net.a.keep_full(client, 256 << 10);
        let mut bytes_in_a_second = |max_pacing_rate| {
            net.a
                .set_options(client, Options { max_pacing_rate, congestion, ..Options::default() });
            net.run_for(millis(100));
            let before = net.b[server].received.len();
            net.run_for(secs(1));
            (net.b[server].received.len() - before) as u64
        };
        for rate in [200_000, 3_000_000, 50_000] {
            let got = bytes_in_a_second(rate);
            assert!(got.abs_diff(rate) < rate / 10, "{got} bytes for {rate} with {congestion:?}");
        }
    }
}
