//! TLS between two hosts: what the sessions at both ends see, and in what order.

use std::process::Command;
use std::sync::LazyLock;

use fastsock_protocols::boundary::sessions::Event::{
    Connected, Failed, PeerFinished, Released, SendFinished,
};
use fastsock_protocols::boundary::sessions::Sockets;
use fastsock_protocols::tls::{Profile, Registry};
use fastsock_session::Errno;
use fastsock_session::tls::{Fault, MAX_PROFILES, MAX_TEXT, MAX_TOTAL, Side, TlsSettings};

use crate::harness::{Pair, SERVER, mac, noise, secs};

/// A key and a self-signed certificate for the server, in one PEM text.
fn identity() -> Vec<u8> {
    let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - \
                 -subj /CN=test -addext subjectAltName=IP:198.18.0.2,DNS:server.test";
    let output = Command::new("openssl").args(words.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

static OURS: LazyLock<Vec<u8>> = LazyLock::new(identity);
static UNTRUSTED: LazyLock<Vec<u8>> = LazyLock::new(identity);

fn server() -> TlsSettings<'static> {
    TlsSettings { side: Side::Server, certificate: &OURS, key: &OURS, ..TlsSettings::default() }
}

fn client() -> TlsSettings<'static> {
    TlsSettings { authorities: &OURS, ..TlsSettings::default() }
}

/// Returns both sessions as soon as TCP has connected. `None` leaves that end plain.
fn dial(net: &mut Pair, ours: Option<TlsSettings>, theirs: Option<TlsSettings>) -> (usize, usize) {
    net.b.options.reuse_address = true;
    let (listener, client) = (net.b.listen(SERVER).unwrap(), net.a.connect(SERVER));
    if let Some(settings) = theirs {
        let security = Profile::new(&settings).unwrap().to_listen().unwrap();
        net.b.host.secure(net.b[listener].id, security);
    }
    if let Some(settings) = ours {
        let security = Profile::new(&settings).unwrap().to_connect([198, 18, 0, 2].into()).unwrap();
        net.a.host.secure(net.a[client].id, security);
    }
    net.run_until(|net| !net.b[listener].accepted.is_empty());
    net.b.close(listener);
    (client, net.b.accept(listener))
}

/// Returns both sessions once the TLS handshake has had time to finish.
fn connect(net: &mut Pair) -> (usize, usize) {
    let ends = dial(net, Some(client()), Some(server()));
    net.settle();
    ends
}

fn connection() -> (Pair, usize, usize) {
    let mut net = Pair::new();
    let (client, server) = connect(&mut net);
    assert_eq!(net.a[client].events, [Connected]);
    (net, client, server)
}

#[test]
fn bytes_cross_both_ways_over_a_bad_cable_to_slow_readers() {
    for seed in 0..4 {
        let mut net = Pair::with(seed, |_| {});
        (net.cable.loss, net.cable.reordering) = (0.01, 0.01);
        let (client, server) = dial(&mut net, Some(client()), Some(server()));
        let (up, down) = (noise(seed, 700_001), noise(!seed, 900_001));
        net.a.set_room(client, 0);
        net.b.set_room(server, 0);
        net.a.write(client, &up);
        net.b.write(server, &down);
        net.a.shutdown(client);
        net.b.shutdown(server);
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..20 {
            net.run_for(secs(3));
            net.a.set_room(client, random.usize(..50_000));
            net.b.set_room(server, random.usize(..50_000));
        }
        net.a.set_room(client, usize::MAX);
        net.b.set_room(server, usize::MAX);
        net.run_until(|net| {
            [PeerFinished, SendFinished]
                .iter()
                .all(|&event| net.a.saw(client, event) && net.b.saw(server, event))
        });
        assert!(net.b[server].received == up && net.a[client].received == down, "seed {seed}");
    }
}

#[test]
fn an_idle_connection_has_no_timer_and_outlives_the_handshakes() {
    let (mut net, client, server) = connection();
    net.run_for(secs(1000));
    net.a.write(client, b"still here");
    net.settle();
    assert_eq!(net.b[server].received, b"still here");
}

#[test]
fn what_is_written_and_closed_before_the_handshake_ends_still_arrives() {
    let (mut net, bytes) = (Pair::new(), noise(1, 1 << 20));
    let (client, server) = dial(&mut net, Some(client()), Some(server()));
    net.b.write(server, &bytes);
    net.b.close(server);
    // The client's own `close_notify` must not draw a reset.
    net.a.shutdown(client);
    net.run_until(|net| net.a.saw(client, PeerFinished) && net.b.saw(server, Released));
    assert!(net.a[client].received == bytes);
    assert_eq!(net.a.failure(client), None);
}

#[test]
fn data_for_a_closed_session_draws_a_reset() {
    let (mut net, client, server) = connection();
    net.b.close(server);
    net.settle();
    net.a.write(client, b"late");
    net.settle();
    assert_eq!(net.a[client].events, [Connected, PeerFinished, Failed(Errno::PIPE)]);
    assert_eq!(net.b[server].events, [Released]);
}

#[test]
fn a_reset_comes_after_the_data_before_it() {
    let (mut net, client, server) = connection();
    net.b.set_room(server, 0);
    net.a.write(client, b"last words");
    net.settle();
    net.a.abort(client);
    net.settle();
    assert_eq!(net.b[server].events, []);
    net.b.set_room(server, 100);
    net.settle();
    assert_eq!(net.b[server].received, b"last words");
    assert_eq!(net.b[server].events, [Failed(Errno::CONNRESET)]);
}

#[test]
fn a_closed_session_does_not_wait_for_ever_for_a_peer_that_has_gone() {
    for (unsent, limit) in [(0, 110), (4 << 20, 930)] {
        let (mut net, client, server) = connection();
        net.a.set_room(client, 0);
        net.b.write(server, &vec![0; unsent]);
        net.b.close(server);
        net.run_for(secs(1));
        net.cable.loss = 1.0;
        assert!(net.run_until(|net| net.b.saw(server, Released)) < secs(limit));
    }
}

#[test]
fn a_client_checks_the_issuer_and_the_name_unless_told_not_to() {
    let refused = Failed(Errno::KEYREJECTED);
    for (settings, outcome) in [
        (TlsSettings { server_name: b"server.test", ..client() }, Connected),
        (TlsSettings { server_name: b"other.test", ..client() }, refused),
        (TlsSettings { authorities: &UNTRUSTED, ..client() }, refused),
        (TlsSettings { side: Side::TrustingClient, ..TlsSettings::default() }, Connected),
    ] {
        let mut net = Pair::new();
        let (client, server) = dial(&mut net, Some(settings), Some(server()));
        net.a.write(client, b"secret");
        net.settle();
        assert_eq!(net.a[client].events, [outcome]);
        assert_eq!(net.b[server].received.is_empty(), outcome == refused);
        assert_eq!(net.a.counter("tls_bad_certificate"), (outcome == refused).into());
        assert_eq!(net.b.counter("tls_alert_received"), (outcome == refused).into());
    }
}

#[test]
fn a_peer_that_does_not_speak_tls_gets_an_alert_and_nothing_else() {
    for garbage in [b"GET / HTTP/1.1\r\n\r\n".to_vec(), noise(2, 1 << 20)] {
        let mut net = Pair::new();
        let (client, server) = dial(&mut net, None, Some(server()));
        net.b.write(server, b"a greeting that is secret");
        net.a.write(client, &garbage);
        net.run_until(|net| net.a.saw(client, PeerFinished));
        assert_eq!(net.b[server].events, [Failed(Errno::PROTO)]);
        assert_eq!(net.b[server].received, []);
        assert!(matches!(net.a[client].received[..], [21, 3, _, 0, 2, 2, _]));
    }
}

#[test]
fn a_fin_without_close_notify_is_a_truncation() {
    let mut net = Pair::new();
    let (client, server) = dial(&mut net, None, Some(server()));
    net.a.shutdown(client);
    net.settle();
    assert_eq!(net.b[server].events, [Failed(Errno::CONNRESET)]);
    assert_eq!(net.b.counter("tls_truncated"), 1);
}

#[test]
fn a_handshake_that_gets_no_answer_times_out() {
    let mut net = Pair::new();
    let (client, _) = dial(&mut net, Some(client()), None);
    let waited = net.run_until(|net| !net.a[client].events.is_empty());
    assert_eq!(net.a[client].events, [Failed(Errno::TIMEDOUT)]);
    assert!((secs(99)..secs(101)).contains(&waited), "{waited:?}");
}

#[test]
fn unusable_settings_say_which_part() {
    let fault = |settings| Profile::new(&settings).err();
    assert_eq!(fault(TlsSettings { certificate: b"", ..server() }), Some(Fault::Certificate));
    assert_eq!(fault(TlsSettings { key: b"text", ..server() }), Some(Fault::Key));
    assert_eq!(fault(TlsSettings { key: &UNTRUSTED, ..server() }), Some(Fault::Mismatch));
    assert_eq!(fault(TlsSettings { authorities: b"", ..client() }), Some(Fault::Authorities));
    assert_eq!(fault(TlsSettings { server_name: b"a b", ..client() }), Some(Fault::ServerName));
    let crlf = str::from_utf8(&OURS).unwrap().replace('\n', "\r\n");
    let as_saved = format!("\u{feff}{crlf}\0").into_bytes().leak();
    assert_eq!(fault(TlsSettings { certificate: as_saved, key: as_saved, ..server() }), None);
}

#[test]
fn a_programs_profiles_are_limited_and_equal_ones_count_once() {
    for (padding, most) in [(0, MAX_PROFILES), (MAX_TEXT, MAX_TOTAL / MAX_TEXT - 1)] {
        let (registry, authorities) = (Registry::default(), &vec![0; padding][..]);
        let add = |number: usize| {
            let (side, name) = (Side::TrustingClient, format!("host{number}.test"));
            let settings =
                TlsSettings { side, authorities, server_name: name.as_bytes(), ..client() };
            registry.add(settings.to_file().unwrap())
        };
        (0..most).for_each(|number| assert_eq!(add(number), Ok(number as u32)));
        assert_eq!(add(7), Ok(7));
        for _ in 0..2 {
            assert_eq!(add(most), Err(Errno::NOSPC));
            registry.remove(7).unwrap();
        }
        assert_eq!(registry.get(7).err(), Some(Errno::NOKEY));
        assert_eq!(add(most), Ok(7));
    }
}

#[test]
fn a_closed_connection_waits_for_a_reader_that_pauses() {
    for length in [20_000, 400_000, 4 << 20] {
        let ((mut net, client, server), bytes) = (connection(), noise(1, length));
        net.a.set_room(client, 0);
        net.b.write(server, &bytes);
        net.b.close(server);
        net.run_for(secs(3000));
        net.a.set_room(client, usize::MAX);
        net.run_for(secs(1));
        assert!(net.a[client].received == bytes && net.a.saw(client, PeerFinished), "{length}");
    }
}

#[test]
fn closed_connections_that_are_never_read_give_way_to_new_ones() {
    const LIMIT: usize = 1 << 20;
    let mut net = Pair::with(0, |config| {
        config.limits.connection_memory =
            if config.ports[0].mac == mac(2) { LIMIT } else { 1 << 30 };
    });
    let is_scarce = |net: &Pair| net.b.host.connection_memory() > LIMIT / 8 * 7;
    let ends = [(); 20].map(|()| connect(&mut net));
    for (client, server) in ends {
        net.a.set_room(client, 0);
        net.a.shutdown(client);
        // Write until the client's window is zero, and the rest waits as TLS records.
        while net.b.info(server).send_window > 0 {
            net.b.write(server, &[7; 16_000]);
            net.run_for(secs(1));
        }
    }
    ends.iter().for_each(|(_, server)| net.b.write(*server, &[7; 16_000]));
    ends.iter().for_each(|(_, server)| net.b.close(*server));
    net.run_for(secs(1));
    assert!(is_scarce(&net), "{}", net.b.host.connection_memory());
    net.run_for(secs(200));
    assert!(!is_scarce(&net) && net.b.counter("tcp_no_memory") > 0);
}

#[test]
fn slow_readers_keep_to_the_memory_limit_and_all_finish() {
    const LIMIT: usize = 4 << 20;
    let mut net = Pair::with(0, |config| config.limits.connection_memory = LIMIT);
    let bytes = noise(1, 1 << 20);
    let ends = [(); 20].map(|()| connect(&mut net));
    for (client, server) in ends {
        net.a.set_room(client, 0);
        net.b.write(server, &bytes);
    }
    let held = |net: &Pair| net.a.host.connection_memory().max(net.b.host.connection_memory());
    assert!(!net.run(net.now + secs(10), |net| held(net) > LIMIT) && held(&net) > LIMIT / 4);
    ends.iter().for_each(|(client, _)| net.a.set_room(*client, usize::MAX));
    net.run_until(|net| {
        assert!(held(net) <= LIMIT);
        ends.iter().all(|(client, _)| net.a[*client].received.len() == bytes.len())
    });
    for (client, server) in ends {
        assert!(net.a[client].received == bytes);
        net.a.close(client);
        net.b.close(server);
    }
    net.run_for(secs(3));
    assert_eq!(held(&net), 0);
}
