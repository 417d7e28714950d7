//! Loss detection and recovery, against a scripted peer with a round-trip time of 10 ms.

use fastsock_session::Options;

use crate::harness::peer::{ACK, CWR, ECE, FIN, Peer, SYN, Segment, ack};
use crate::harness::{millis, sack_engine, secs};

/// A connected peer with a round-trip time of 10 ms. `syn` has the options to offer, except SACK.
pub(crate) fn distant_peer(syn: Segment, offers_sack: bool, options: Options) -> Peer {
    let mut peer = Peer::listening_on(sack_engine(), options);
    peer.offers_sack = offers_sack;
    peer.send(syn);
    peer.wait(millis(10));
    peer.send(ack(0, 0));
    peer.session = peer.net.b.accept(peer.listener);
    peer
}

pub(crate) fn syn() -> Segment {
    ack(-1, 0).flags(SYN)
}

/// A host that sent its first window, of ten segments of 1,000 bytes, a round trip ago.
fn sending(syn: Segment, offers_sack: bool, bytes: usize) -> Peer {
    let mut peer = distant_peer(syn, offers_sack, Options::default());
    assert_eq!(peer.write(&vec![7; bytes]).len(), 10, "RFC 6928");
    assert_eq!(peer.wait(millis(10)), []);
    peer
}

fn starts(segments: Vec<Segment>) -> Vec<i32> {
    segments.iter().map(|segment| segment.seq).collect()
}

fn window(peer: &Peer) -> u32 {
    peer.net.b.info(peer.session).congestion_window
}

#[test]
fn only_the_holes_are_sent_again_and_in_one_round_trip() {
    let mut peer = sending(syn(), true, 10_000);
    let answer = peer.send(ack(0, 1000).sack(&[(7000, 10_000), (4000, 6000), (2000, 3000)]));
    assert_eq!(starts(answer), [1000, 3000]);
    assert_eq!(starts(peer.wait(millis(5))), [6000], "the pace lets two go at a time");
    assert_eq!(peer.wait(millis(5)), []);
    assert_eq!(peer.send(ack(0, 10_000)), []);
    assert_eq!(window(&peer), 7000, "RFC 9438 §4.6, once for all three");
}

#[test]
fn a_segment_that_is_a_little_late_is_not_sent_again() {
    let mut peer = sending(syn(), true, 10_000);
    assert_eq!(peer.send(ack(0, 0).sack(&[(1000, 2000)])), []);
    assert_eq!(peer.wait(millis(2)), [], "RFC 8985 §6.2 allows a quarter of a round trip");
    assert_eq!(peer.send(ack(0, 2000)), []);
    // Now that the path is known to reorder, even many later segments do not prove a loss.
    assert_eq!(peer.send(ack(0, 2000).sack(&[(3000, 10_000)])), []);
    assert_eq!(starts(peer.wait(millis(3))), [2000]);
}

#[test]
fn a_lost_retransmission_is_found_without_a_timeout() {
    let mut peer = sending(syn(), true, 12_000);
    assert_eq!(starts(peer.send(ack(0, 0).sack(&[(1000, 10_000)]))), [0, 10_000]);
    assert_eq!(starts(peer.wait(millis(10))), [11_000]);
    assert_eq!(starts(peer.send(ack(0, 0).sack(&[(1000, 12_000)]))), [0]);
}

#[test]
fn prr_reduces_the_rate_in_proportion() {
    let mut peer = sending(syn(), true, 100_000);
    let mut sent = Vec::new();
    for end in (4000..=10_000).step_by(1000) {
        sent.push(peer.send(ack(0, 0).sack(&[(1000, end)])).len() + peer.wait(millis(1)).len());
    }
    assert_eq!(sent, [1; 7], "RFC 6937: seven for the ten that were out, and no burst");
}

#[test]
fn a_lost_tail_is_probed_after_two_round_trips() {
    let mut peer = sending(syn(), true, 10_000);
    assert_eq!([peer.send(ack(0, 5000)), peer.wait(millis(21))], [[], []]);
    assert_eq!(starts(peer.wait(millis(3))), [9000], "RFC 8985 §7.3");
    peer.wait(millis(10));
    assert_eq!(starts(peer.send(ack(0, 5000).sack(&[(9000, 10_000)])))[0], 5000);
    assert_eq!(peer.net.b.counter("tcp_retransmit_timeout"), 0);
}

#[test]
fn a_lost_fin_is_probed_once_a_delayed_ack_is_ruled_out() {
    let mut peer = distant_peer(syn(), true, Options::default());
    peer.net.b.shutdown(peer.session);
    assert_eq!(peer.wait(millis(69)).len(), 1);
    assert_eq!(peer.wait(millis(3))[0].flags, FIN | ACK);
}

#[test]
fn a_probe_that_repairs_a_loss_counts_as_congestion_and_a_needless_one_does_not() {
    for (duplicate, expected) in [(&[][..], 7000), (&[(9000, 10_000)], 10_000)] {
        let mut peer = sending(syn(), true, 10_000);
        assert_eq!(starts(peer.wait(millis(14))), [9000]);
        peer.send(ack(0, 10_000).sack(duplicate));
        peer.write(b"more");
        peer.send(ack(0, 10_004));
        assert_eq!(window(&peer), expected, "RFC 8985 §7.4");
    }
}

#[test]
fn a_retransmission_timeout_sends_one_segment_and_doubles_the_rto() {
    let mut peer = sending(syn(), false, 10_000);
    let sent = [195, 10, 410, 15].map(|span| starts(peer.wait(millis(span))));
    assert_eq!(sent, [vec![], vec![0], vec![], vec![0]]);
    assert_eq!(starts(peer.send(ack(0, 1000))), [1000, 2000]);
}

#[test]
fn sacked_data_is_retransmitted_if_the_peer_reneges() {
    let mut peer = sending(syn(), true, 10_000);
    peer.send(ack(0, 0).sack(&[(1000, 10_000)]));
    peer.send(ack(0, 1000));
    assert_eq!(starts(peer.wait(millis(500)))[0], 1000, "RFC 2018 §8");
}

#[test]
fn without_sack_three_duplicates_and_then_each_partial_ack_repair_a_hole() {
    let mut peer = sending(syn(), false, 10_000);
    let answers = [0, 0, 0, 0, 0, 0, 0, 0, 4000].map(|at| starts(peer.send(ack(0, at))));
    assert_eq!((answers[2].clone(), answers.concat()), (vec![0], vec![0, 4000]), "RFC 6582");
    peer.send(ack(0, 10_000));
    assert_eq!(window(&peer), 7000);
}

#[test]
fn a_spurious_recovery_is_undone_by_a_dsack() {
    let mut peer = sending(syn(), true, 10_000);
    assert_eq!(starts(peer.send(ack(0, 0).sack(&[(1000, 10_000)]))), [0]);
    peer.send(ack(0, 10_000));
    assert_eq!(window(&peer), 7000);
    peer.send(ack(0, 10_000).sack(&[(0, 1000)]));
    assert_eq!(window(&peer), 10_000, "RFC 3708");
}

#[test]
fn a_spurious_timeout_is_undone_by_the_timestamp() {
    for is_needless in [true, false] {
        let mut peer = distant_peer(syn().stamp(1, 0), false, Options::default());
        let original = peer.write(&[7; 9880])[0].stamp.unwrap().0;
        let copy = peer.wait(millis(250))[0].stamp.unwrap().0;
        let answer = peer.send(ack(0, 988).stamp(2, if is_needless { original } else { copy }));
        assert_eq!(
            (answer.is_empty(), window(&peer) >= 9880),
            (is_needless, is_needless),
            "RFC 3522"
        );
    }
}

#[test]
fn an_ecn_mark_reduces_cwnd_once_a_window_and_costs_no_retransmission() {
    let mut peer = sending(syn().flags(SYN | ECE | CWR), true, 100_000);
    let mut sent = Vec::new();
    for at in (1000..=10_000).step_by(1000) {
        sent.extend(peer.send(ack(0, at).flags(ACK | ECE)));
        sent.extend(peer.wait(millis(1)));
    }
    assert_eq!(window(&peer), 7000);
    assert!(sent.iter().all(|segment| segment.seq >= 10_000 && segment.ecn == 0b10));
    assert_eq!(sent.iter().filter(|segment| segment.flags & CWR != 0).count(), 1);
    let again = peer.wait(secs(2)).pop().unwrap();
    assert_eq!((again.seq, again.ecn), (10_000, 0), "RFC 3168 §6.1.5");
}

#[test]
fn an_idle_connection_returns_to_slow_start() {
    let mut peer = sending(syn(), true, 20_000);
    peer.send(ack(0, 10_000));
    peer.wait(millis(10));
    peer.send(ack(0, 20_000));
    assert_eq!(window(&peer), 20_000, "RFC 3465: one ACK counts for all its bytes");
    peer.wait(secs(1));
    let sent = peer.write(&[7; 20_000]).len() + peer.wait(millis(15)).len();
    assert_eq!(sent, 10, "RFC 5681 §4.1");
}
