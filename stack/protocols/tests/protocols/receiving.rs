//! The ACKs, SACK blocks, timestamps and windows that a host sends for the segments it receives.

use fastsock_protocols::boundary::sessions::Event;
use fastsock_session::Options;

use crate::harness::peer::{ACK, CWR, ECE, FIN, Peer, SYN, Segment, ack};
use crate::harness::{millis, noise, secs};
use crate::recovery::{distant_peer, syn};

fn plain_peer() -> Peer {
    distant_peer(syn(), true, Options::default())
}

#[test]
fn sack_blocks_give_the_latest_range_first() {
    let (mut peer, bytes) = (plain_peer(), noise(1, 800));
    let mut send = |at: usize| peer.send(ack(at as i32, 0).data(&bytes[at..at + 100])).remove(0);
    assert_eq!(send(300).sack, [(300, 400)]);
    assert_eq!(send(100).sack, [(100, 200), (300, 400)]);
    send(700);
    assert_eq!(send(500).sack, [(500, 600), (700, 800), (100, 200)], "RFC 2018 §4");
    assert_eq!(send(200).sack, [(100, 400), (500, 600), (700, 800)]);
    assert_eq!(send(200).sack[..2], [(200, 300), (100, 400)], "RFC 2883 §4");
    assert_eq!([0, 400, 600].map(|at| send(at).ack), [400, 600, 800]);
    assert_eq!(send(0).sack, [(0, 100)]);
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn a_damaged_copy_does_not_spoil_what_is_held() {
    let mut peer = plain_peer();
    peer.send(ack(3, 0).data(b"def"));
    for segment in [ack(3, 0).data(b"def"), ack(0, 0).data(b"abcdef")] {
        let mut frame = peer.frame(&segment);
        *frame.last_mut().unwrap() ^= 1;
        peer.net.inject(&[frame]);
    }
    peer.send(ack(0, 0).data(b"abc"));
    assert_eq!(peer.net.b[peer.session].received, b"abcdef");
}

#[test]
fn a_fin_that_overtakes_data_is_kept() {
    let mut peer = plain_peer();
    assert_eq!(peer.send(ack(3, 0).flags(FIN | ACK))[0].sack, [(3, 4)]);
    assert!(!peer.net.b.saw(peer.session, Event::PeerFinished));
    assert_eq!(peer.send(ack(0, 0).data(b"abc"))[0].ack, 4);
    assert!(peer.net.b.saw(peer.session, Event::PeerFinished));
}

#[test]
fn holes_are_bounded_and_the_stream_still_completes() {
    let (mut peer, bytes) = (plain_peer(), noise(2, 9000));
    for first in [1, 0] {
        for at in (first..bytes.len()).step_by(2) {
            peer.send(ack(at as i32, 0).data(&bytes[at..=at]));
        }
    }
    assert!(peer.net.b.counter("tcp_too_many_holes") >= 4500 - 4096);
    peer.send(ack(8000, 0).data(&bytes[8000..]));
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn an_old_timestamp_is_refused_until_the_clock_may_have_wrapped() {
    let mut peer = distant_peer(syn().stamp(u32::MAX, 0), true, Options::default());
    peer.send(ack(0, 0).data(b"abc").stamp(5, 0));
    let answer = peer.send(ack(3, 0).data(b"old").stamp(4, 0)).remove(0);
    assert_eq!((answer.ack, answer.stamp.unwrap().1), (3, 5), "RFC 7323 §5.3");
    assert_eq!(peer.net.b.counter("tcp_old_timestamp"), 1);
    peer.wait(secs(25 * 24 * 3600));
    peer.send(ack(3, 0).data(b"def").stamp(4, 0));
    assert_eq!(peer.net.b[peer.session].received, b"abcdef");
}

#[test]
fn the_timestamp_echoed_is_that_of_the_first_segment_unacknowledged() {
    let mut peer = distant_peer(syn().stamp(1, 0), true, Options::default());
    let mut echo = |segment: Segment| peer.send(segment).pop().map(|it| it.stamp.unwrap().1);
    assert_eq!(echo(ack(0, 0).data(&[0; 900]).stamp(2, 0)), None);
    assert_eq!(echo(ack(900, 0).data(&[0; 900]).stamp(3, 0)), Some(2), "RFC 7323 §4.3");
    assert_eq!(echo(ack(2000, 0).data(&[0; 900]).stamp(4, 0)), Some(2));
    assert_eq!(echo(ack(1800, 0).data(&[0; 200]).stamp(5, 0)), Some(5));
}

#[test]
fn a_newer_timestamp_reuses_time_wait_whatever_the_sequence_number() {
    let mut peer = distant_peer(syn().stamp(10, 0), true, Options::default());
    peer.net.b.close(peer.session);
    peer.wait(millis(0));
    peer.send(ack(0, 1).flags(FIN | ACK).stamp(20, 0));
    assert_eq!(peer.send(ack(900, 0).flags(SYN).stamp(19, 0))[0].flags, ACK);
    assert_eq!(peer.send(ack(-900, 0).flags(SYN).stamp(21, 0))[0].flags, SYN | ACK, "RFC 6191");
}

#[test]
fn an_ecn_mark_is_echoed_until_cwr_arrives() {
    let mut peer = distant_peer(syn().flags(SYN | ECE | CWR), true, Options::default());
    let mut answer = |at: i32, flags: u8, ecn: u8| {
        peer.send(Segment { ecn, ..ack(at * 1400, 0).flags(flags).data(&[0; 1400]) })[0].flags
    };
    let flags = [
        answer(0, ACK, 0b10),
        answer(1, ACK, 0b11),
        answer(2, ACK, 0b10),
        answer(3, ACK | CWR, 0b10),
    ];
    assert_eq!(flags, [ACK, ACK | ECE, ACK | ECE, ACK], "RFC 3168 §6.1.3");
}

#[test]
fn the_window_is_the_queues_room_and_reopens_only_by_a_useful_amount() {
    let mut peer =
        distant_peer(syn(), true, Options { receive_buffer: 8000, ..Options::default() });
    peer.net.b.set_room(peer.session, 0);
    assert_eq!(peer.send(ack(0, 0).data(&[0; 8000]))[0].window, 0);
    let mut read = |count| {
        peer.net.b.set_room(peer.session, count);
        peer.wait(millis(0)).pop().map(|update| update.window)
    };
    assert_eq!(
        [999, 1, 500, 500, 6000].map(&mut read),
        [None, Some(1000), None, Some(2000), Some(8000)]
    );
}
