//! Who holds each local port of one protocol, under Linux's rules for sharing it (socket(7)).

use std::net::{IpAddr, SocketAddr};

use fastsock_session::{Errno, Options};
use foldhash::HashMap;

use crate::flow::Purpose;
use crate::net::Net;

/// Linux's default `ip_local_port_range`.
const FIRST_EPHEMERAL: u32 = 32768;
const EPHEMERAL_COUNT: u32 = 61000 - FIRST_EPHEMERAL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Bound(u32),
    Listening(u32),
    /// A connection, or its TIME-WAIT record, on a port that was bound.
    Connection,
    /// The same on a port that `connect` picked. Others may pick it too, for other peers.
    Outgoing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub address: IpAddr,
    pub port: u16,
    pub role: Role,
    owner: u32,
    v6_only: bool,
    reuse_address: bool,
    reuse_port: bool,
}

impl Claim {
    pub fn new(local: SocketAddr, role: Role, owner: u32, options: &Options) -> Self {
        let Options { v6_only, reuse_address, reuse_port, .. } = *options;
        let (address, port) = (local.ip(), local.port());
        Self { address, port, role, owner, v6_only, reuse_address, reuse_port }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn local(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }

    pub fn covers(&self, address: IpAddr) -> bool {
        let has_family = match self.address {
            IpAddr::V4(_) => address.is_ipv4(),
            IpAddr::V6(_) => address.is_ipv6() || !self.v6_only,
        };
        self.address == address || (self.address.is_unspecified() && has_family)
    }

    /// Of two claims that cover an address, the higher one gets its packets.
    pub fn rank(&self) -> u8 {
        u8::from(!self.address.is_unspecified()) * 2 + u8::from(self.address.is_ipv4())
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.covers(other.address) || other.covers(self.address)
    }

    fn conflicts_with(&self, held: &Self) -> bool {
        let listens = matches!(held.role, Role::Listening(_));
        let by_address = self.reuse_address && held.reuse_address && !listens;
        let by_port = self.reuse_port && held.reuse_port && self.owner == held.owner;
        self.overlaps(held) && !by_address && !by_port
    }
}

#[derive(Default)]
pub struct Bindings {
    /// Equal claims are counted, so a listener's connections take one entry. An emptied list is
    /// kept, so that a port's next use allocates nothing.
    ports: HashMap<u16, Vec<(Claim, u32)>>,
    picks: u32,
}

impl Bindings {
    /// Takes the claim's port if it may be shared, or for port 0 a free one.
    pub fn bind(&mut self, mut claim: Claim, net: &Net) -> Result<Claim, Errno> {
        let (address, routes) = (claim.address, &net.routes);
        if !(address.is_unspecified() || routes.is_local(address) || routes.is_group(address)) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        if claim.port == 0 {
            let secret = net.secret.hash(Purpose::Port, self.picks);
            let free = |all: &Self, port| !all.on(port).any(|held| claim.overlaps(held));
            claim.port = self.pick(secret, free).ok_or(Errno::ADDRINUSE)?;
        } else if self.conflicts(&claim) {
            return Err(Errno::ADDRINUSE);
        }
        self.add(claim);
        Ok(claim)
    }

    /// Whether anyone but the claim's own socket stands in its way.
    pub fn conflicts(&self, claim: &Claim) -> bool {
        self.on(claim.port).any(|held| held.role != claim.role && claim.conflicts_with(held))
    }

    /// The next ephemeral port that `suits`, counting from a secret start (RFC 6056 §3.3.3).
    pub fn pick(&mut self, secret: u32, suits: impl Fn(&Self, u16) -> bool) -> Option<u16> {
        (0..EPHEMERAL_COUNT).find_map(|_| {
            self.picks = (self.picks + 1) % EPHEMERAL_COUNT;
            let port = FIRST_EPHEMERAL + (secret % EPHEMERAL_COUNT + self.picks) % EPHEMERAL_COUNT;
            suits(self, port as u16).then_some(port as u16)
        })
    }

    pub fn add(&mut self, claim: Claim) {
        let claims = self.ports.entry(claim.port).or_insert_with(|| Vec::with_capacity(1));
        match claims.iter_mut().find(|(held, _)| *held == claim) {
            Some((_, count)) => *count += 1,
            None => claims.push((claim, 1)),
        }
    }

    pub fn remove(&mut self, claim: &Claim) {
        let Some(claims) = self.ports.get_mut(&claim.port) else { return };
        let Some(at) = claims.iter().position(|(held, _)| held == claim) else { return };
        claims[at].1 -= 1;
        if claims[at].1 == 0 {
            claims.remove(at);
        }
    }

    pub fn replace(&mut self, held: &mut Claim, new: Claim) {
        if *held != new {
            self.remove(held);
            self.add(new);
            *held = new;
        }
    }

    /// A socket may change its mind about sharing after it is bound.
    pub fn set_options(&mut self, held: Option<&mut Claim>, options: &Options) {
        if let Some(held) = held {
            self.replace(held, Claim::new(held.local(), held.role, held.owner, options));
        }
    }

    /// Changes the claim's address, and returns it with the port.
    pub fn move_to(&mut self, held: &mut Claim, address: IpAddr) -> SocketAddr {
        self.replace(held, Claim { address, ..*held });
        held.local()
    }

    /// Oldest first.
    pub fn on(&self, port: u16) -> impl Iterator<Item = &Claim> + Clone {
        self.ports.get(&port).map_or(&[][..], Vec::as_slice).iter().map(|(claim, _)| claim)
    }

    /// The socket that gets a packet: the one that `score` rates highest. Among equals that is
    /// the newest, or in an `SO_REUSEPORT` group the one that the flow's hash names.
    pub fn choose(
        &self,
        port: u16,
        score: impl Fn(&Claim) -> Option<(u8, u32)>,
        flow_hash: impl FnOnce() -> u32,
    ) -> Option<u32> {
        let rated = self.on(port).filter_map(|claim| Some((score(claim)?, claim.reuse_port)));
        let ((best, newest), grouped) = rated.clone().max_by_key(|((score, _), _)| *score)?;
        let mut group = rated.filter(|((score, _), grouped)| *score == best && *grouped);
        match group.clone().count() {
            size if grouped && size > 1 => group.nth(flow_hash() as usize % size).map(|it| it.0.1),
            _ => Some(newest),
        }
    }
}
