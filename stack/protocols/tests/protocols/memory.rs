//! `limits.connection_memory`: what counts against it, and what happens when it runs out.

use fastsock_protocols::host_config::TcpEngine::{self, Native, Smoltcp};
use fastsock_protocols::summary::MoveReason;
use fastsock_session::{Errno, Protocol, TcpState};

use crate::harness::{Pair, SERVER, mac, millis, noise, secs};

const LIMIT: usize = 1 << 20;

/// Two hosts, of which only `b` has the low memory limit.
fn limited(engine: TcpEngine) -> Pair {
    Pair::with(0, |config| {
        if config.ports[0].mac == mac(2) {
            (config.tcp.engine, config.limits.connection_memory) = (engine, LIMIT);
        }
    })
}

fn connect_many(net: &mut Pair, count: usize) -> Vec<(usize, usize)> {
    let listener = net.b.listen(SERVER).unwrap();
    let connect = |_| {
        let client = net.a.connect(SERVER);
        net.run_until(|net| !net.b[listener].accepted.is_empty());
        (client, net.b.accept(listener))
    };
    (0..count).map(connect).collect()
}

#[test]
fn connections_beyond_the_limit_use_the_native_engine_and_leak_nothing() {
    for engine in [TcpEngine::Auto, Smoltcp] {
        let (mut net, bytes) = (limited(engine), noise(1, 20_000));
        let ends = connect_many(&mut net, 200);
        assert_eq!(net.b.engine(ends[0].1), (Smoltcp, None));
        assert_eq!(net.b.engine(ends[199].1), (Native, Some(MoveReason::Memory)));
        net.cable.loss = 0.05;
        ends.iter().for_each(|(client, _)| net.a.write(*client, &bytes));
        net.run_until(|net| {
            assert!(net.b.host.connection_memory() <= LIMIT);
            ends.iter().all(|(_, server)| net.b[*server].received.len() == bytes.len())
        });
        assert!(ends.iter().all(|(_, server)| net.b[*server].received == bytes));
        ends.iter().for_each(|(_, server)| net.b.abort(*server));
        net.run_for(secs(3));
        assert_eq!(net.b.host.connection_memory(), 0);
    }
}

#[test]
fn closed_sockets_that_wait_for_their_peers_count_and_keep_new_connections_out() {
    let mut net = limited(Native);
    let ends = connect_many(&mut net, 1000);
    ends.iter().for_each(|(_, server)| net.b.close(*server));
    net.run_for(millis(100));
    let waiting = net.b.states().iter().filter(|state| **state == TcpState::FinWait2).count();
    assert!((500..1000).contains(&waiting) && net.b.host.connection_memory() <= LIMIT, "{waiting}");
    let refusals = net.b.counter("tcp_no_memory");
    assert_eq!(refusals as usize, 1000 - waiting);

    let (outgoing, late) = (net.b.open(Protocol::Tcp), net.a.connect(SERVER));
    assert_eq!(net.b.connect_socket(outgoing, "198.18.0.1:80"), Err(Errno::NOBUFS));
    net.run_for(millis(100));
    assert!(net.a[late].events.is_empty() && net.b.counter("tcp_no_memory") == refusals + 2);
    ends.iter().for_each(|(client, _)| net.a.close(*client));
    net.run_until(|net| !net.a[late].events.is_empty());
    assert_eq!(net.a.failure(late), None, "its next SYN finds room");
}
