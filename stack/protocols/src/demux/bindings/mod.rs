//! Who holds each local port of one protocol, across the lcores.
//!
//! Each lcore has a table under a lock that it alone takes often. Bound sockets and listeners are
//! entered in every table, connections only in their own lcore's. `bind` and `listen` lock them
//! all, in order, so that two lcores cannot both take a port.

mod claim;
mod table;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crossbeam::utils::CachePadded;
use fastsock_session::{Errno, Options};
use parking_lot::{Mutex, MutexGuard};

pub use self::claim::{Claim, Place, Role};
pub use self::table::{Listener, Table};
use crate::demux::rss;
use crate::net::Net;
use crate::net::flow::{FlowKey, Purpose};

/// Linux's default `ip_local_port_range`.
const FIRST_EPHEMERAL: u32 = 32768;
const EPHEMERAL_COUNT: u32 = 61000 - FIRST_EPHEMERAL;

pub struct Bindings {
    tables: Arc<[CachePadded<Mutex<Table>>]>,
    lcore: usize,
    picks: Picks,
}

#[derive(Default)]
struct Picks(u32);

impl Picks {
    /// The next ephemeral port that `suits`, counting from a secret start (RFC 6056 §3.3.3).
    fn next(&mut self, secret: u32, suits: impl Fn(u16) -> bool) -> Option<u16> {
        (0..EPHEMERAL_COUNT).find_map(|_| {
            self.0 = (self.0 + 1) % EPHEMERAL_COUNT;
            let port = FIRST_EPHEMERAL + (secret % EPHEMERAL_COUNT + self.0) % EPHEMERAL_COUNT;
            suits(port as u16).then_some(port as u16)
        })
    }
}

impl Bindings {
    /// One for each lcore.
    pub fn for_lcores(lcores: usize) -> impl Iterator<Item = Self> {
        let tables: Arc<[_]> = (0..lcores).map(|_| CachePadded::default()).collect();
        (0..lcores).map(move |lcore| Self {
            tables: tables.clone(),
            lcore,
            picks: Picks::default(),
        })
    }

    /// Names one of this lcore's sockets.
    pub fn place(&self, index: u32) -> Place {
        Place { lcore: self.lcore as u16, index }
    }

    pub fn is_here(&self, place: Place) -> bool {
        usize::from(place.lcore) == self.lcore
    }

    #[inline]
    pub fn own(&self) -> MutexGuard<'_, Table> {
        self.tables[self.lcore].lock()
    }

    /// Takes the claim's port if it may be shared, or for port 0 a free one.
    pub fn bind(&mut self, mut claim: Claim, net: &Net) -> Result<Claim, Errno> {
        let (address, routes) = (claim.address, &net.routes);
        if !(address.is_unspecified() || routes.is_local(address) || routes.is_group(address)) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        let mut all: Vec<_> = self.tables.iter().map(|table| table.lock()).collect();
        if claim.port == 0 {
            let secret = net.secret.hash(Purpose::Port, (self.lcore, self.picks.0));
            let free =
                |port| !all.iter().flat_map(|it| it.on(port)).any(|held| claim.overlaps(held));
            claim.port = self.picks.next(secret, free).ok_or(Errno::ADDRINUSE)?;
        } else if all.iter().any(|table| table.conflicts(&claim)) {
            return Err(Errno::ADDRINUSE);
        }
        all.iter_mut().for_each(|table| table.add(claim));
        Ok(claim)
    }

    /// Sockets may share a port by `SO_REUSEADDR` only until one of them listens.
    pub fn listen(&self, held: &mut Claim, listener: Listener) -> Result<(), Errno> {
        let mut all: Vec<_> = self.tables.iter().map(|table| table.lock()).collect();
        if all.iter().any(|table| table.conflicts(held)) {
            return Err(Errno::ADDRINUSE);
        }
        let bound = std::mem::replace(held, held.with_role(Role::Listening(listener.place)));
        for table in &mut all {
            table.remove(&bound);
            table.add(*held);
            table.listeners.insert(listener.place, listener);
        }
        Ok(())
    }

    /// A port for `key`, which has none yet, whose replies come to this lcore.
    pub fn pick(
        &mut self,
        net: &Net,
        key: FlowKey,
        is_free: impl Fn(&FlowKey) -> bool,
    ) -> Option<u16> {
        let (table, lcores) = (self.tables[self.lcore].lock(), self.tables.len());
        self.picks.next(net.secret.hash(Purpose::Port, key), |local_port| {
            let key = FlowKey { local_port, ..key };
            rss::lcore_of(&key, lcores) == self.lcore
                && is_free(&key)
                && !table.strays.contains_key(&key)
                && table.on(local_port).all(|claim| claim.role == Role::Outgoing)
        })
    }

    pub fn add(&self, claim: Claim) {
        self.tables_of(&claim).for_each(|mut table| table.add(claim));
    }

    pub fn remove(&self, claim: &Claim) {
        for mut table in self.tables_of(claim) {
            table.remove(claim);
            table.forget_listener(claim);
        }
    }

    /// The port is held throughout. A listener must stay one.
    pub fn replace(&self, held: &mut Claim, new: Claim) {
        if *held != new {
            self.add(new);
            self.tables_of(held).for_each(|mut table| table.remove(held));
            *held = new;
        }
    }

    /// A socket may change its mind about sharing after it is bound.
    pub fn set_options(&self, held: Option<&mut Claim>, options: &Options) {
        let Some(held) = held else { return };
        self.replace(held, held.with_options(options));
        if let Role::Listening(place) = held.role {
            for mut table in self.tables_of(held) {
                table.listeners.entry(place).and_modify(|listener| listener.options = *options);
            }
        }
    }

    /// Changes the claim's address, and returns it with the port.
    pub fn move_to(&self, held: &mut Claim, address: IpAddr) -> SocketAddr {
        let mut moved = *held;
        moved.address = address;
        self.replace(held, moved);
        held.local()
    }

    /// Of listeners that stay on their lcores, this lcore's is preferred.
    pub fn listener(&self, net: &Net, key: &FlowKey) -> Option<Listener> {
        let score = |claim: &Claim| match claim.role {
            Role::Listening(place) if claim.covers(key.local_address) => {
                Some(claim.rank() * 2 + u8::from(claim.stays_on_lcore && self.is_here(place)))
            }
            _ => None,
        };
        let (table, hash) = (self.own(), || net.secret.hash(Purpose::Group, key));
        table.listeners.get(&table.choose(key.local_port, score, hash)?).copied()
    }

    /// Tells the lcore that the flow's hash names that it is served here, or no longer.
    #[inline]
    pub fn announce(&self, key: &FlowKey, is_here: bool) {
        let home = rss::lcore_of(key, self.tables.len());
        if home != self.lcore {
            let strays = &mut self.tables[home].lock().strays;
            let _ =
                if is_here { strays.insert(*key, self.lcore as u16) } else { strays.remove(key) };
        }
    }

    /// Whether another lcore serves this very flow.
    pub fn is_served_elsewhere(&self, key: &FlowKey) -> bool {
        let home = rss::lcore_of(key, self.tables.len());
        let server = self.tables[home].lock().strays.get(key).copied();
        server.is_some_and(|lcore| usize::from(lcore) != self.lcore)
    }

    /// The lcore that should have a segment which no socket here expects. A segment goes to the
    /// lcore that its hash names, which knows whether yet another serves it.
    #[inline]
    pub fn redirect(&self, net: &Net, key: &FlowKey, hops: u8) -> Option<usize> {
        if self.tables.len() == 1 {
            return None;
        }
        let home = rss::lcore_of(key, self.tables.len());
        if home != self.lcore {
            return (hops == 0).then_some(home);
        }
        let stray = self.own().strays.get(key).copied();
        let listener = || self.listener(net, key).filter(|it| it.options.stays_on_lcore);
        let server = stray.or_else(|| Some(listener()?.place.lcore))?;
        Some(usize::from(server)).filter(|&lcore| lcore != self.lcore)
    }

    /// Locks one at a time.
    fn tables_of(&self, claim: &Claim) -> impl Iterator<Item = MutexGuard<'_, Table>> + use<'_> {
        let span =
            if claim.place().is_some() { 0..self.tables.len() } else { self.lcore..self.lcore + 1 };
        self.tables[span].iter().map(|table| table.lock())
    }
}
