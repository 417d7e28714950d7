//! A connection's account of what limited its sending, and its counts of timeouts.

use fastsock_session::{Limit, Options};

use crate::harness::{Pair, SERVER, millis, secs};

/// A connection with a round-trip time of 10 ms.
fn connection(sender: Options, receiver: Options) -> (Pair, usize, usize) {
    let mut net = Pair::new();
    (net.a.options, net.b.options, net.cable.delay) = (sender, receiver, millis(5));
    let (client, server) = net.connection(SERVER);
    (net, client, server)
}

/// Runs for `span`. All of that time must be accounted for, and most of it under `limit`.
#[track_caller]
fn assert_mostly(limit: Limit, net: &mut Pair, session: usize, span: std::time::Duration) {
    let read = |net: &mut Pair| {
        net.a.host.set_time(net.now);
        net.a.info(session).limited_us
    };
    let before = read(net);
    net.run_for(span);
    let spent: Vec<_> =
        read(net).iter().zip(before).map(|(after, before)| after - before).collect();
    let total = span.as_micros() as u64;
    assert!(spent.iter().sum::<u64>().abs_diff(total) < 10, "{spent:?}");
    assert!(spent[limit as usize] > total * 3 / 4, "not {limit:?}: {spent:?}");
}

#[test]
fn a_connection_with_little_to_send_is_limited_by_its_program() {
    let (mut net, client, _) = connection(Options::default(), Options::default());
    net.a.write(client, &[0; 1000]);
    assert_mostly(Limit::Application, &mut net, client, secs(1));
}

#[test]
fn a_starting_connection_is_limited_by_its_congestion_window() {
    let (mut net, client, _) = connection(Options::default(), Options::default());
    net.a.write(client, &[0; 1 << 20]);
    assert_mostly(Limit::CongestionWindow, &mut net, client, millis(30));
}

#[test]
fn a_small_send_buffer_and_a_small_peer_window_are_told_apart() {
    let plain = Options::default();
    for (limit, sender, receiver) in [
        (Limit::PeerWindow, plain, Options { receive_buffer: 16 << 10, ..plain }),
        (Limit::SendBuffer, Options { send_buffer: 16 << 10, ..plain }, plain),
    ] {
        let (mut net, client, server) = connection(sender, receiver);
        net.a.keep_full(client, usize::MAX);
        assert_mostly(limit, &mut net, client, secs(1));
        assert!(net.b[server].received.len() > 1 << 20);
    }
}

#[test]
fn a_zero_window_counts_persist_timeouts() {
    let (mut net, client, server) = connection(Options::default(), Options::default());
    net.b.set_room(server, 0);
    net.a.write(client, &[0; 1 << 20]);
    assert_mostly(Limit::PeerWindow, &mut net, client, secs(5));
    let info = net.a.info(client);
    assert_eq!((info.persist_timeouts, info.retransmit_timeouts), (4, 0));
    assert_eq!(net.a.counter("tcp_persist_timeout"), 4);
}

#[test]
fn a_blackout_is_recovery_and_counts_retransmit_timeouts() {
    let (mut net, client, _) = connection(Options::default(), Options::default());
    net.cable.loss = 1.0;
    net.a.write(client, &[0; 1 << 20]);
    assert_mostly(Limit::Recovery, &mut net, client, secs(2));
    let info = net.a.info(client);
    assert_eq!((info.persist_timeouts, info.retransmit_timeouts), (0, 3));
    assert_eq!(net.a.counter("tcp_retransmit_timeout"), 3);
}
