//! Listing and counting sockets. An lcore looks at a few pages of them between two turns, since it
//! would hold up its programs if it looked at all of them at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fastsock_protocols::boundary::sessions::Tag;
use fastsock_protocols::summary::{SocketBrief, SocketCursor};
use fastsock_session::{Protocol, TcpState};
use serde::{Deserialize, Serialize};

use super::report::{self, SessionReport, TCP_STATES};
use super::stack::Stack;
use crate::dataplane::lcore::Lcore;

/// One job looks at no more than this many pages of 64 sockets.
const PAGES_PER_JOB: usize = 16;
/// A job also ends once it has this many rows, which cost far more than the sockets that it skips.
const ROWS_PER_JOB: usize = 256;

/// Which sockets to list. A socket must match one item of each set that is not empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionFilter {
    pub host: Option<String>,
    /// Local or remote ports.
    pub ports: BTreeSet<u16>,
    /// [`TcpState`]s, by number.
    pub states: BTreeSet<u32>,
    pub programs: BTreeSet<String>,
}

/// One host's TCP sockets, on all lcores.
pub struct TcpReport {
    pub host: String,
    /// The number of connections that have entered an accept queue since the stack started.
    pub accepts: u64,
    /// The number of sockets in each state, including the states that have none.
    pub states: Vec<(&'static str, u64)>,
    pub listeners: Vec<SessionReport>,
}

/// What is counted of every socket, whether the filter keeps it or not.
#[derive(Default)]
struct Counts {
    /// TCP sockets, indexed by the number of their state.
    by_state: [u64; TCP_STATES.len() + 1],
    /// Half-open connections, by their listener, which may be on another lcore.
    half_open: HashMap<Tag, usize>,
}

/// How far the walk over one host's sockets on one lcore has got.
struct Walk {
    host: usize,
    name: String,
    filter: Arc<SessionFilter>,
    /// `None` after the last socket.
    cursor: Option<SocketCursor>,
    counts: Counts,
}

impl Stack {
    pub fn sessions(&self) -> Vec<SessionReport> {
        self.find_sessions(SessionFilter::default(), usize::MAX)
    }

    /// The sessions that match `filter`: up to `most` of each host on each lcore.
    pub fn find_sessions(&self, filter: SessionFilter, most: usize) -> Vec<SessionReport> {
        /// glibc gives a block of this size its own mapping, and unmaps it when it is freed. A smaller
        /// one would stay resident in the heap. Only the pages that are written cost memory.
        const OWN_MAPPING: usize = 32 << 20;
        let mut all =
            Vec::with_capacity(most.min(OWN_MAPPING.div_ceil(size_of::<SessionReport>())));
        let filter = Arc::new(filter);
        for (index, host) in self.hosts.iter().enumerate() {
            if filter.host.as_ref().is_none_or(|name| *name == host.name) {
                self.walk(index, &filter, most, &mut all);
            }
        }
        all
    }

    pub fn tcp(&self) -> Vec<TcpReport> {
        let states = [TcpState::Listen as u32].into();
        let filter = Arc::new(SessionFilter { states, ..SessionFilter::default() });
        let report = |(index, host): (usize, String)| {
            let mut listeners = Vec::new();
            let counts = self.walk(index, &filter, usize::MAX, &mut listeners);
            let states = TCP_STATES.map(|(state, name)| (name, counts.by_state[state as usize]));
            let accepts = self.ask_all(move |lcore| lcore.hosts[index].accepts()).iter().sum();
            TcpReport { host, accepts, states: states.into(), listeners }
        };
        self.host_names().into_iter().enumerate().map(report).collect()
    }

    /// Appends a host's matching sessions to `rows`, up to `most` from each lcore.
    fn walk(
        &self,
        host: usize,
        filter: &Arc<SessionFilter>,
        most: usize,
        rows: &mut Vec<SessionReport>,
    ) -> Counts {
        let (name, first) = (self.hosts[host].name.clone(), rows.len());
        let mut walk =
            Walk { host, name, filter: filter.clone(), cursor: None, counts: Counts::default() };
        for lcore in &self.lcores {
            let end = rows.len().saturating_add(most);
            walk.cursor = Some(SocketCursor::default());
            while walk.cursor.is_some() && rows.len() < end {
                let batch;
                (batch, walk) = lcore.ask(move |lcore| (walk.advance(lcore), walk)).wait();
                rows.extend(batch);
            }
            rows.truncate(end);
        }
        for listener in rows[first..].iter_mut().filter_map(|row| row.listener.as_mut()) {
            listener.half_open = walk.counts.half_open.get(&listener.tag).copied().unwrap_or(0);
        }
        walk.counts
    }
}

impl Walk {
    /// Looks at the next few pages, and returns the rows of the sockets that match.
    fn advance(&mut self, lcore: &Lcore) -> Vec<SessionReport> {
        let Self { host, name, filter, cursor, counts } = self;
        let mut is_of_program = lcore.apps.program_matcher(&filter.programs);
        let mut keep = |socket: &SocketBrief| {
            counts.add(socket);
            filter.matches_port_and_state(socket)
                && (filter.programs.is_empty() || socket.tag.is_some_and(&mut is_of_program))
        };
        let mut rows = Vec::new();
        for _ in 0..PAGES_PER_JOB {
            let next = |cursor| lcore.hosts[*host].next_sockets(cursor, &mut keep);
            let Some(page) = cursor.as_mut().and_then(next) else {
                *cursor = None;
                break;
            };
            rows.extend(page.iter().map(|socket| {
                let view = socket.tag.and_then(|tag| lcore.apps.describe(tag));
                report::session(name, lcore.index, socket, view)
            }));
            if rows.len() >= ROWS_PER_JOB {
                break;
            }
        }
        rows
    }
}

impl SessionFilter {
    fn matches_port_and_state(&self, socket: &SocketBrief) -> bool {
        let mut ports = [socket.local_port, socket.remote_port].into_iter().flatten();
        (self.states.is_empty() || self.states.contains(&(socket.state as u32)))
            && (self.ports.is_empty() || ports.any(|port| self.ports.contains(&port)))
    }
}

impl Counts {
    fn add(&mut self, socket: &SocketBrief) {
        self.by_state[socket.state as usize] += u64::from(socket.protocol == Protocol::Tcp);
        if let Some(listener) = socket.half_open_for {
            *self.half_open.entry(listener).or_default() += 1;
        }
    }
}
