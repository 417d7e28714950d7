//! The two paths into a session's queue on a pinned connection: direct, and through smoltcp's ring.

use fastsock_protocols::boundary::sessions::Event;
use fastsock_protocols::host_config::TcpEngine;
use fastsock_session::Options;

use crate::harness::noise;
use crate::harness::peer::{ACK, FIN, Peer, ack};

fn smoltcp_peer(receive_buffer: u32) -> Peer {
    let options = Options { receive_buffer, ..Options::default() };
    let mut peer = Peer::listening_on(TcpEngine::Smoltcp, options);
    peer.offers_sack = true;
    peer.connect();
    peer
}

#[test]
fn acks_and_sack_blocks_count_the_bytes_that_smoltcp_never_saw() {
    let (mut peer, bytes) = (smoltcp_peer(0), noise(1, 10_000));
    let mut send = |at: usize| peer.send(ack(at as i32, 0).data(&bytes[at..at + 2000])).remove(0);
    assert_eq!(send(0).ack, 2000);
    let early = send(6000);
    assert_eq!((early.ack, early.sack), (2000, vec![(6000, 8000)]));
    assert_eq!([2000, 4000, 8000].map(|at| send(at).ack), [4000, 8000, 10_000]);
    assert_eq!(peer.write(b"thanks")[0].ack, 10_000);
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn what_waits_in_the_ring_for_memory_is_not_acknowledged_until_it_is_delivered() {
    let (mut peer, bytes) = (smoltcp_peer(8192), noise(3, 4000));
    let send = |peer: &mut Peer, at: usize| {
        let answer = peer.send(ack(at as i32, 0).data(&bytes[at..at + 2000])).remove(0);
        (answer.ack, answer.window)
    };
    send(&mut peer, 2000);
    peer.net.b.set_lacking_memory(peer.session, true);
    assert_eq!(send(&mut peer, 0), (0, 0));
    peer.net.b.set_lacking_memory(peer.session, false);
    assert_eq!(send(&mut peer, 0).0, 4000);
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn a_refused_segment_leaves_nothing_in_the_queue() {
    let mut peer = smoltcp_peer(0);
    peer.send(ack(0, 0).data(b"abc"));
    let mut damaged = peer.frame(&ack(3, 0).data(b"damaged"));
    *damaged.last_mut().unwrap() ^= 1;
    peer.net.inject(&[damaged]);
    peer.send(ack(3, 5000).data(b"acknowledges too much"));
    peer.send(ack(6, 0).data(b"ghi"));
    peer.send(ack(1, 0).data(b"bcdef"));
    assert_eq!(peer.net.b[peer.session].received, b"abcdefghi");
}

#[test]
fn a_fin_is_accepted_after_data_that_bypassed_the_ring() {
    let mut peer = smoltcp_peer(0);
    peer.send(ack(0, 0).data(b"abc"));
    peer.send(ack(3, 0).flags(FIN | ACK).data(b"def"));
    assert!(peer.net.b.saw(peer.session, Event::PeerFinished));
    assert_eq!(peer.write(b"bye")[0].ack, 7);
    assert_eq!(peer.net.b[peer.session].received, b"abcdef");
}
