//! A seeded simulation between the engines, in every pairing. Each run is a *storm*: a period of
//! loss, reordering, duplication, corruption, ECN marks, blackouts, zero windows, old duplicates
//! and sequence wrap, with closes and changes of engine at any moment.
//!
//! Each connection must deliver exactly its bytes, or fail for a cause that the run gave it and
//! with that cause's errno. `SIMULATION_SEEDS=FIRST..END` chooses the seeds.

mod history;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use fastsock_protocols::boundary::device::Offloads;
use fastsock_protocols::boundary::sessions::Event;
use fastsock_protocols::host_config::{HostConfig, NeighborConfig, TcpEngine};
use fastsock_protocols::util::time::Instant;
use fastsock_session::{Congestion, Errno, Options, Protocol};

use crate::harness::node::Node;
use crate::harness::{Cable, Pair, SERVER, SERVER_V6, mac, noise, secs};

/// The storm's length. The cable is clean afterwards, so chance alone never reaches a retry limit.
const STORM: Duration = secs(15);
/// Time enough to finish after a storm, and to give up on a peer that is gone.
const TO_FINISH: Duration = secs(90);
const TO_GIVE_UP: Duration = secs(2500);

/// Each end sends a part of this text, from its own offset.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| noise(0, 1 << 20));

/// One end of a connection, as its program knows it.
#[derive(Debug, Default)]
struct End {
    /// `None` until the server has accepted.
    session: Option<usize>,
    text: Range<usize>,
    is_shut: bool,
    is_closed: bool,
    is_aborted: bool,
}

struct Simulation {
    net: Pair,
    random: Rng,
    address: &'static str,
    listener: usize,
    /// Both ends of each connection, by the client's port: the client, on `a`, then the server.
    connections: BTreeMap<u16, [End; 2]>,
    /// The MSS. The sizes of writes are in proportion to it.
    mss: usize,
    uses_cookies: bool,
    /// What the cable becomes once the calm start is over.
    stormy: Cable,
    began: Instant,
    /// How often each thing has happened, by name.
    tally: BTreeMap<String, u64>,
    /// The cable was cut for long enough to reach a retry limit.
    had_outage: bool,
}

/// A number from 1 to `most`, with every order of magnitude equally likely.
fn log_uniform(random: &mut Rng, most: u64) -> u64 {
    (most as f64).powf(random.f64()) as u64
}

fn chance(random: &mut Rng, one_in: u32) -> bool {
    random.u32(..one_in) == 0
}

impl Simulation {
    /// In half of the runs, the first connection's sequence numbers soon wrap in one direction.
    fn new(seed: u64) -> Self {
        let mut simulation = Self::at_time_zero(seed);
        if simulation.random.bool() {
            let mut dry_run = Self::at_time_zero(seed);
            dry_run.connect();
            dry_run.net.run_for(2 * dry_run.net.cable.delay);
            let (for_b, bytes) =
                (simulation.random.bool(), log_uniform(&mut simulation.random, 30_000) as u32);
            simulation.net.run_for(history::delay_to_wrap(&dry_run.net, for_b, bytes));
            simulation.began = simulation.net.now;
        }
        simulation
    }

    fn at_time_zero(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (mss, uses_cookies) =
            ([100, 100, 300, 1460][random.usize(..4)], chance(&mut random, 8));
        let hosts = [(); 2].map(|()| {
            let engine = TcpEngine::ALL.get(random.usize(..5)).copied().unwrap_or(TcpEngine::Auto);
            (engine, chance(&mut random, 4))
        });
        let mut net = Pair::with(seed, |config| {
            let (engine, offloads) = hosts[usize::from(config.ports[0].mac == mac(2))];
            configure(config, engine, offloads, uses_cookies);
        });
        let [loss, duplication, reordering, corruption, marking] = [0.2, 0.1, 0.4, 0.05, 0.2]
            .map(|most| if random.bool() { most * random.f64() } else { 0.0 });
        let delay = Duration::from_micros(5 * log_uniform(&mut random, 20_000));
        let bottleneck = chance(&mut random, 4)
            .then(|| (1_000_000 * log_uniform(&mut random, 1000), random.u32(2..20)));
        let stormy =
            Cable { delay, loss, duplication, reordering, corruption, marking, bottleneck };
        (net.cable, net.history) = (Cable { delay, ..Cable::default() }, Some(Vec::new()));
        for node in [&mut net.a, &mut net.b] {
            node.options = options(&mut random, mss);
        }
        let address = if random.bool() { SERVER } else { SERVER_V6 };
        let listener = net.b.listen(address).unwrap();
        let (connections, tally, began, had_outage) =
            (BTreeMap::new(), BTreeMap::new(), net.now, false);
        Self {
            net,
            random,
            address,
            listener,
            connections,
            mss,
            uses_cookies,
            stormy,
            began,
            tally,
            had_outage,
        }
    }

    fn storm(&mut self) {
        let (calm_at, steps) = (self.began + STORM, self.random.u32(5..50));
        // A connection leaves smoltcp at the first loss, so half of the runs start calm.
        let calm_steps = if self.random.bool() { self.random.u32(..steps) } else { 0 };
        for step in 0..steps {
            let is_calm = step < calm_steps;
            if !is_calm {
                self.net.cable = self.stormy;
            }
            match self.random.u8(..46) {
                _ if step == 0 => self.connect(),
                0 => self.connect(),
                1 | 2 => self.net.directions[self.random.usize(..2)].is_cut = !is_calm,
                3..8 => self.net.directions.iter_mut().for_each(|it| it.is_cut = false),
                8..10 if !is_calm => history::replay(&mut self.net, &mut self.random),
                // A cookie keeps no timestamp to compare with.
                10..12 if !self.uses_cookies => {
                    history::replay_from_before_the_wrap(&mut self.net, &mut self.random);
                }
                12..14 => self.force_move(),
                _ => self.act(),
            }
            let pause = match self.random.u8(..20) {
                0 => Duration::from_millis(log_uniform(&mut self.random, 5000)),
                1..8 => Duration::ZERO,
                _ => self.net.cable.delay.mul_f64(5.0 * self.random.f64()),
            };
            self.net.run_for(pause.min(calm_at - self.net.now));
            self.accept();
        }
        if chance(&mut self.random, 12) {
            self.had_outage = true;
            self.net.directions[self.random.usize(..2)].is_cut = true;
            self.net.run_for(secs(30 * log_uniform(&mut self.random, 50)));
        }
        self.net.directions.iter_mut().for_each(|it| it.is_cut = false);
    }

    fn connect(&mut self) {
        let session = self.net.a.open(Protocol::Tcp);
        let port = self.net.a.connect_socket(session, self.address).unwrap().port();
        let mut ends = [(); 2].map(|()| {
            let start = self.random.usize(..1 << 16);
            End { text: start..start, ..End::default() }
        });
        ends[0].session = Some(session);
        assert!(self.connections.insert(port, ends).is_none(), "ports go round");
    }

    fn accept(&mut self) {
        while !self.net.b[self.listener].accepted.is_empty() {
            let session = self.net.b.accept(self.listener);
            let port = self.net.b[session].remote.unwrap().port();
            match &mut self.connections.get_mut(&port).unwrap()[1].session {
                place @ None => *place = Some(session),
                // A cookie cannot tell a connection's first segment from a late copy of it.
                Some(_) if self.uses_cookies => self.net.b.abort(session),
                Some(_) => panic!("accepted twice"),
            }
        }
    }

    /// Makes one end leave smoltcp in whatever state it is in, by asking for BBR for a moment.
    /// Often one program or both shut down just before.
    fn force_move(&mut self) {
        let port = *self.random.choice(self.connections.keys()).unwrap();
        let side = self.random.usize(..2);
        for side in [1 - side, side] {
            let (end, node) =
                (&mut self.connections.get_mut(&port).unwrap()[side], self.net.node(side));
            let session = end
                .session
                .filter(|it| !end.is_closed && (side == 1 || node.saw(*it, Event::Connected)));
            if let Some(session) = session.filter(|_| chance(&mut self.random, 3)) {
                end.is_shut = true;
                node.shutdown(session);
                self.net.run_for(self.net.cable.delay.mul_f64(1.5 * self.random.f64()));
            }
        }
        let end = &self.connections[&port][side];
        let Some(session) = end.session.filter(|_| !end.is_closed) else { return };
        let (options, moves) =
            (self.node(side).options, self.node(side).counter("tcp_moved_for_bbr"));
        let state = self.node(side).socket(session).state;
        self.net
            .node(side)
            .set_options(session, Options { congestion: Congestion::Bbr, ..options });
        self.net.run_for(Duration::ZERO);
        self.net.node(side).set_options(session, options);
        if self.node(side).counter("tcp_moved_for_bbr") > moves {
            *self.tally.entry(format!("moved in {state:?}")).or_default() += 1;
        }
    }

    /// A random program makes one random call.
    fn act(&mut self) {
        let random = &mut self.random;
        let (index, side) = (random.usize(..self.connections.len()), random.usize(..2));
        let end = &mut self.connections.values_mut().nth(index).unwrap()[side];
        let Some(session) = end.session.filter(|_| !end.is_closed) else { return };
        let node = self.net.node(side);
        // As in the product, a program writes only once it is connected.
        let is_connected = side == 1 || node.saw(session, Event::Connected);
        match random.u8(..60) {
            0 => {
                (end.is_closed, end.is_aborted) = (true, true);
                node.abort(session);
            }
            1..4 => {
                (end.is_closed, end.is_shut, end.is_aborted) = (true, true, !is_connected);
                node.close(session);
            }
            4..7 if is_connected => {
                end.is_shut = true;
                node.shutdown(session);
            }
            7..14 => node.set_room(session, 0),
            14..20 => node.set_room(session, log_uniform(random, 20_000) as usize),
            20..23 => node.set_room(session, usize::MAX),
            23 => {
                node.options.congestion = congestion(random);
                node.set_options(session, node.options);
            }
            _ if is_connected && !end.is_shut => {
                let most = if random.bool() { 3 * self.mss } else { (60 * self.mss).min(30_000) };
                let count = random.usize(1..most).min(TEXT.len() - end.text.end);
                node.write(session, &TEXT[end.text.end..][..count]);
                end.text.end += count;
            }
            _ => {}
        }
    }

    /// Every program reads everything and shuts down, and must be told how its connection ended.
    fn finish(&mut self) {
        let calm_at = self.net.now.max(self.began + STORM);
        let mut deadline = calm_at + TO_FINISH;
        if !self.wind_down(calm_at) {
            self.net.cable = Cable { delay: self.net.cable.delay, ..Cable::default() };
            if self.ends().any(|(side, ends)| self.may_lose_peer(side, ends)) {
                deadline = deadline + TO_GIVE_UP;
            }
            assert!(self.wind_down(deadline), "stalled: {}", self.describe());
        }
    }

    /// Returns whether all was over by `deadline`.
    fn wind_down(&mut self, deadline: Instant) -> bool {
        loop {
            self.accept();
            let (mut awaited, mut connecting) = (Vec::new(), Vec::new());
            for (port, side) in self.ports_and_sides() {
                let is_alone = self.may_lose_peer(side, &self.connections[&port]);
                let end = &mut self.connections.get_mut(&port).unwrap()[side];
                let Some(session) = end.session.filter(|_| !end.is_closed) else { continue };
                let node = self.net.node(side);
                node.set_room(session, usize::MAX);
                // Without a keepalive, an end with nothing to send never learns of a lost reset.
                if is_alone {
                    node.set_options(
                        session,
                        Options { keepalive: true, keepalive_idle_s: 200, ..node.options },
                    );
                }
                if side == 0 && !node.saw(session, Event::Connected) {
                    connecting.push(session);
                } else if !std::mem::replace(&mut end.is_shut, true) {
                    node.shutdown(session);
                }
                awaited.push((side, session));
            }
            let has_news = |net: &Pair| {
                !net.b[self.listener].accepted.is_empty()
                    || connecting.iter().any(|session| net.a.saw(*session, Event::Connected))
            };
            let are_over = |net: &Pair| {
                awaited.iter().all(|&(side, session)| is_over([&net.a, &net.b][side], session))
            };
            if !self.net.run(deadline, |net| has_news(net) || are_over(net)) {
                return false;
            }
            if !has_news(&self.net) {
                return true;
            }
        }
    }

    fn ports_and_sides(&self) -> Vec<(u16, usize)> {
        self.connections.keys().flat_map(|port| [(*port, 0), (*port, 1)]).collect()
    }

    fn ends(&self) -> impl Iterator<Item = (usize, &[End; 2])> {
        self.connections.values().flat_map(|ends| [(0, ends), (1, ends)])
    }

    fn node(&self, side: usize) -> &Node {
        [&self.net.a, &self.net.b][side]
    }

    fn received(&self, side: usize, end: &End) -> &[u8] {
        end.session.map_or(&[], |session| &self.node(side)[session].received)
    }

    /// Whether the other end has had reason to drop the connection.
    fn may_lose_peer(&self, side: usize, ends: &[End; 2]) -> bool {
        let (ours, theirs) = (&ends[side], &ends[1 - side]);
        let has_left_data =
            theirs.is_closed && self.received(1 - side, theirs).len() < ours.text.len();
        self.had_outage || theirs.is_aborted || has_left_data
    }

    /// Checks how each connection ended, and counts the outcomes in `tally`.
    fn check_outcomes(&self, tally: &mut BTreeMap<String, u64>) {
        for (side, ends) in self.ends() {
            let (ours, theirs, node) = (&ends[side], &ends[1 - side], self.node(side));
            let (received, sent) = (self.received(side, ours), &TEXT[theirs.text.clone()]);
            assert!(sent.starts_with(received), "wrong bytes: {}", self.describe());
            let Some(session) = ours.session.filter(|_| !ours.is_closed) else { continue };
            let is_whole = theirs.is_shut && received.len() == sent.len();
            assert!(
                is_whole || !node.saw(session, Event::PeerFinished),
                "cut short: {}",
                self.describe()
            );
            let is_alone = self.may_lose_peer(side, ends);
            let (outcome, is_right) = match node.failure(session) {
                None => ("delivered", is_whole),
                Some(Errno::CONNRESET) => ("reset", is_alone),
                Some(Errno::PIPE) => ("broken pipe", is_alone && theirs.is_shut),
                // While cookies are outstanding, a stray segment draws no reset.
                Some(Errno::TIMEDOUT) => {
                    ("timed out", self.had_outage || is_alone && self.uses_cookies)
                }
                Some(_) => ("another errno", false),
            };
            assert!(is_right, "wrongly {outcome}: {}", self.describe());
            *tally.entry(outcome.into()).or_default() += 1;
        }
    }

    /// Once all is closed, nothing may be left: no socket, timer or memory, and no session unreleased.
    fn check_for_leaks(&mut self) {
        for (port, side) in self.ports_and_sides() {
            let end = &self.connections[&port][side];
            let node = self.net.node(side);
            end.session.filter(|_| !end.is_closed).inspect(|session| node.close(*session));
        }
        self.net.b.close(self.listener);
        self.net.run_for(TO_GIVE_UP);
        for node in [&self.net.a, &self.net.b] {
            let is_clean = node.states().is_empty() && node.host.next_deadline().is_none();
            let is_clean = is_clean && node.host.connection_memory() == 0;
            assert!(is_clean && node.has_released_all(), "leaked: {}", self.describe());
        }
    }

    fn describe(&self) -> String {
        let mut text =
            format!("at {:?}, {:?}\n{:#?}\n", self.net.now, self.net.cable, self.connections);
        for node in [&self.net.a, &self.net.b] {
            let counters: Vec<_> = node.host.counters().filter(|(_, count)| *count > 0).collect();
            text += &format!("{:?}\n{counters:?}\n", node.options);
            node.host.sockets().for_each(|socket| text += &format!("{socket:?}\n"));
        }
        text
    }
}

fn is_over(node: &Node, session: usize) -> bool {
    let has_finished =
        node.saw(session, Event::PeerFinished) && node.saw(session, Event::SendFinished);
    has_finished || node.failure(session).is_some()
}

fn configure(config: &mut HostConfig, engine: TcpEngine, offloads: bool, uses_cookies: bool) {
    let other = 3 - config.ports[0].mac[5];
    let addresses =
        [[198, 18, 0, other].into(), [0xfd00, 0x18, 0, 0, 0, 0, 0, u16::from(other)].into()];
    config.neighbors = addresses.map(|address| NeighborConfig { address, mac: mac(other) }).into();
    config.ports[0].offloads =
        Offloads { tcp_checksum: offloads, tcp_segmentation: offloads, ..Offloads::default() }
            .into();
    config.tcp.engine = engine;
    (config.tcp.send_buffer, config.tcp.receive_buffer) = (Some(64 << 10), Some(64 << 10));
    if uses_cookies {
        config.tcp.max_half_open = 0;
    }
}

fn options(random: &mut Rng, mss: usize) -> Options {
    let [send_buffer, receive_buffer] =
        [(); 2].map(|()| if chance(random, 3) { 0 } else { 4608 << random.u8(..3) });
    Options {
        send_buffer,
        receive_buffer,
        max_segment: mss as u16,
        no_delay: random.bool(),
        cork: chance(random, 10),
        congestion: congestion(random),
        ..Options::default()
    }
}

fn congestion(random: &mut Rng) -> Congestion {
    use Congestion::{Bbr, Cubic, Reno};
    [Cubic, Cubic, Cubic, Reno, Reno, Bbr][random.usize(..6)]
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return 0..2000 };
    let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_connection_delivers_its_bytes_or_fails_with_the_right_errno() {
    let (mut tally, mut failed) = (BTreeMap::new(), Vec::new());
    for seed in seeds() {
        let run = std::panic::AssertUnwindSafe(|| {
            let mut simulation = Simulation::new(seed);
            simulation.storm();
            simulation.finish();
            simulation.check_outcomes(&mut tally);
            simulation.check_for_leaks();
            let counters = simulation.net.a.host.counters().chain(simulation.net.b.host.counters());
            let others = [
                ("frames", simulation.net.frames_sent),
                ("wrapped", history::has_wrapped(&simulation.net).into()),
            ];
            let counts = counters.chain(others).map(|(name, count)| (name.to_owned(), count));
            for (name, count) in counts.chain(simulation.tally.clone()).filter(|it| it.1 > 0) {
                *tally.entry(name).or_default() += count;
            }
        });
        failed.extend(std::panic::catch_unwind(run).err().map(|_| seed));
        assert!(failed.len() < 10, "these seeds failed, and maybe more: {failed:?}");
    }
    println!("{tally:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let outcomes = ["delivered", "reset", "broken pipe", "timed out"];
    let troubles =
        ["tcp_bad_checksum", "tcp_retransmit_timeout", "tcp_persist_timeout", "tcp_bad_cookie"];
    let names = [&outcomes[..], &troubles, &["wrapped", "tcp_old_timestamp"]].concat();
    let reasons =
        ["loss", "reordering", "ecn", "idle", "bbr"].map(|it| format!("tcp_moved_for_{it}"));
    let states = ["Established", "FinWait1", "FinWait2", "CloseWait", "Closing", "LastAck"];
    let moves = reasons.into_iter().chain(states.map(|state| format!("moved in {state}")));
    for name in names.into_iter().map(String::from).chain(moves).filter(|_| seeds().count() >= 2000)
    {
        assert!(tally.contains_key(&name), "the storms never brought {name}");
    }
}
