//! The test harness: two hosts on a cable, in virtual time that jumps to the next event.

pub(crate) mod cable;
pub(crate) mod node;
pub(crate) mod peer;
pub(crate) mod samples;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use fastsock_protocols::boundary::sessions::Event;
use fastsock_protocols::host_config::{HostConfig, PortConfig, TcpEngine};
use fastsock_protocols::util::time::Instant;

pub(crate) use cable::Cable;
use cable::Direction;
use node::Node;
use wire::Chain;

pub(crate) const SERVER: &str = "198.18.0.2:80";
pub(crate) const SERVER_V6: &str = "[fd00:18::2]:80";
/// More steps than this in one call are a livelock.
const STEP_LIMIT: usize = 1_000_000;

pub(crate) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) const fn mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

/// The port of the host at 198.18.0.`host` and fd00:18::`host`.
pub(crate) fn port_config(host: u8) -> PortConfig {
    let addresses = [format!("198.18.0.{host}/24"), format!("fd00:18::{host}/64")];
    PortConfig {
        name: "eth0".into(),
        mac: mac(host),
        mtu: 1500,
        addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
        offloads: Default::default(),
        forwarding: false,
        kernel_tap: None,
    }
}

/// The engine for tests that do not choose one. `FASTSOCK_TEST_ENGINE` overrides the default.
pub(crate) fn engine() -> TcpEngine {
    let named = |name: String| TcpEngine::named(&name).expect("no such engine");
    std::env::var("FASTSOCK_TEST_ENGINE").map_or(TcpEngine::default(), named)
}

/// Picks an expected value that differs when connections are pinned to smoltcp.
pub(crate) fn if_pinned<T>(pinned: T, otherwise: T) -> T {
    if engine() == TcpEngine::Smoltcp { pinned } else { otherwise }
}

/// Like `engine`, but native in place of smoltcp, which reads no SACK blocks.
pub(crate) fn sack_engine() -> TcpEngine {
    if_pinned(TcpEngine::Native, engine())
}

pub(crate) struct Pair {
    /// The host at 198.18.0.1 and fd00:18::1.
    pub a: Node,
    /// The host at 198.18.0.2 and fd00:18::2.
    pub b: Node,
    pub now: Instant,
    pub cable: Cable,
    /// The state of the cable towards `a`, and towards `b`.
    pub directions: [Direction; 2],
    /// If present, `a` is unplugged and what `b` sends ends up here.
    pub captured: Option<Vec<Vec<u8>>>,
    /// If present, every frame sent is added. The flag says that it was for `b`.
    pub history: Option<Vec<(bool, Vec<u8>)>>,
    /// Frames on the cable, by arrival time and then order of sending. The flag means "for `b`".
    in_flight: BTreeMap<(Instant, u64), (bool, Vec<u8>)>,
    pub frames_sent: u64,
    random: fastrand::Rng,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self::with(0, |_| {})
    }

    pub(crate) fn with(seed: u64, adjust: impl Fn(&mut HostConfig)) -> Self {
        let node = |host: u8| {
            let ports = vec![port_config(host)];
            let seed = u128::from(seed) << 8 | u128::from(host);
            let mut config = HostConfig { ports, seed, ..HostConfig::default() };
            config.tcp.engine = engine();
            adjust(&mut config);
            Node::new(&config)
        };
        Self {
            a: node(1),
            b: node(2),
            now: Instant::ZERO,
            cable: Cable { delay: Duration::from_micros(50), ..Cable::default() },
            directions: Default::default(),
            captured: None,
            history: None,
            in_flight: BTreeMap::new(),
            frames_sent: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Side 0 is `a`, and side 1 is `b`.
    pub(crate) fn node(&mut self, side: usize) -> &mut Node {
        if side == 0 { &mut self.a } else { &mut self.b }
    }

    /// Connects `a` to `b` by way of a listener that is then closed. Returns both sessions.
    pub(crate) fn connection(&mut self, address: &str) -> (usize, usize) {
        let (listener, client) = (self.b.listen(address).unwrap(), self.a.connect(address));
        self.run_until(|net| !net.b[listener].accepted.is_empty());
        assert_eq!(self.a[client].events, [Event::Connected]);
        self.b.close(listener);
        (client, self.b.accept(listener))
    }

    /// Runs until `is_done`, and returns how long that took. Panics if both hosts go idle first.
    #[track_caller]
    pub(crate) fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        assert!(self.run(start + secs(100_000), is_done), "stalled");
        self.now - start
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        self.run(end, |_| false);
        self.now = end;
    }

    /// Runs long enough for frames and delayed ACKs, but not for a retransmission timeout.
    pub(crate) fn settle(&mut self) {
        self.run_for(millis(20));
    }

    /// Delivers the frames to `b` as one burst.
    pub(crate) fn inject(&mut self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.arrive(true, frame.clone()));
        self.run_for(Duration::ZERO);
    }

    /// Makes the frame arrive at the next step.
    pub(crate) fn arrive(&mut self, for_b: bool, frame: Vec<u8>) {
        self.frames_sent += 1;
        self.in_flight.insert((self.now, 2 * self.frames_sent), (for_b, frame));
    }

    /// Runs until `is_done` or `end`. Returns whether `is_done` came first.
    pub(crate) fn run(&mut self, end: Instant, is_done: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..STEP_LIMIT {
            if is_done(self) {
                return true;
            }
            let arrival = self.in_flight.first_key_value().map(|((at, _), _)| *at);
            let next = [arrival, self.a.host.next_deadline(), self.b.host.next_deadline()];
            match next.into_iter().flatten().min() {
                Some(next) if next <= end => self.now = self.now.max(next),
                _ => return false,
            }
            self.step();
        }
        panic!("livelock at {:?}", self.now);
    }

    /// One turn of both hosts, at `now`.
    pub(crate) fn step(&mut self) {
        let (now, mut bursts) = (self.now, [Vec::new(), Vec::new()]);
        while let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= now) {
            let (for_b, frame) = entry.remove();
            bursts[usize::from(for_b)].push(Chain::new(&frame));
        }
        for (is_b, mut burst) in [false, true].into_iter().zip(bursts) {
            let Node { host, port, programs, .. } = if is_b { &mut self.b } else { &mut self.a };
            host.receive(now, 0, &mut burst, port, programs);
            host.poll(now, port, programs);
            for frame in std::mem::take(&mut port.sent) {
                match &mut self.captured {
                    Some(captured) => captured.push(frame),
                    None => self.carry(!is_b, frame),
                }
            }
        }
    }

    fn carry(&mut self, for_b: bool, frame: Vec<u8>) {
        self.history.iter_mut().for_each(|history| history.push((for_b, frame.clone())));
        let direction = &mut self.directions[usize::from(for_b)];
        self.frames_sent += 1;
        direction.carry(&self.cable, &mut self.random, self.now, frame, |arrival, copy, frame| {
            self.in_flight.insert((arrival, 2 * self.frames_sent + copy), (for_b, frame));
        });
    }
}
