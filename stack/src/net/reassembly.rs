//! Joining IP fragments, in bounded memory.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use super::ip::{self, Fragment, Packet};
use crate::counters::{Counter, Counters};
use crate::time::Instant;

/// Of one datagram.
const MAX_LENGTH: usize = 65535;
const MAX_FRAGMENTS: usize = 256;
const LIFETIME: Duration = Duration::from_secs(30);
/// How much of the first fragment is kept for an ICMP error to quote.
const QUOTED: usize = 128;
/// Enough for the frames of the longest datagram, unless they are mostly headers.
const MAX_KEPT: usize = 2 * MAX_LENGTH;

#[derive(Clone)]
pub struct Datagram {
    key: (IpAddr, IpAddr, u32, Option<u8>),
    expiry: Instant,
    protocol: u8,
    quote: Vec<u8>,
    payload: Vec<u8>,
    pieces: Vec<Range<usize>>,
    length: Option<usize>,
    /// The frames that were to be kept, but for the one that completed it.
    pub earlier_frames: Vec<Vec<u8>>,
}

pub struct Reassembly {
    /// Oldest first.
    datagrams: VecDeque<Datagram>,
    limit: usize,
}

impl Reassembly {
    pub fn new(limit: usize) -> Self {
        Self { datagrams: VecDeque::new(), limit }
    }

    /// Returns the datagram that this fragment completes. Until then it keeps `frame` too.
    pub fn add(
        &mut self,
        now: Instant,
        packet: &Packet,
        fragment: Fragment,
        frame: Option<&[u8]>,
        counters: &mut Counters,
    ) -> Result<Option<Datagram>, Counter> {
        // RFC 8200 §4.5: in IPv6 only the first fragment's protocol counts.
        let protocol = packet.source.is_ipv4().then_some(packet.protocol);
        let key = (packet.source, packet.destination, fragment.id, protocol);
        let at =
            self.datagrams.iter().rposition(|datagram| datagram.key == key).unwrap_or_else(|| {
                if self.datagrams.len() == self.limit {
                    self.datagrams.pop_front();
                    counters.count(Counter::ReassemblyEvicted);
                }
                let (quote, payload, pieces) = Default::default();
                let (expiry, protocol) = (now + LIFETIME, ip::NO_NEXT_HEADER);
                self.datagrams.push_back(Datagram {
                    key,
                    expiry,
                    protocol,
                    quote,
                    payload,
                    pieces,
                    length: None,
                    earlier_frames: Vec::new(),
                });
                self.datagrams.len() - 1
            });
        match self.datagrams[at].add(packet, fragment) {
            Ok(true) => Ok(self.datagrams.remove(at)),
            Ok(false) => {
                let datagram = &mut self.datagrams[at];
                let kept = frame.filter(|_| datagram.kept() < MAX_KEPT);
                datagram.earlier_frames.extend(kept.map(<[u8]>::to_vec));
                Ok(None)
            }
            Err(Counter::FragmentDuplicate) => Err(Counter::FragmentDuplicate),
            Err(counter) => {
                self.datagrams.remove(at);
                Err(counter)
            }
        }
    }

    pub fn expire(&mut self, now: Instant, counters: &mut Counters) {
        while self.datagrams.pop_front_if(|datagram| datagram.expiry <= now).is_some() {
            counters.count(Counter::ReassemblyTimeout);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.datagrams.front().map_or(Instant::NEVER, |datagram| datagram.expiry)
    }
}

impl Datagram {
    pub fn len(&self) -> usize {
        self.payload.len() + self.kept()
    }

    fn kept(&self) -> usize {
        self.earlier_frames.iter().map(Vec::len).sum()
    }

    /// The whole packet, with the header fields of its `last` fragment.
    pub fn packet<'a>(&'a self, last: &Packet<'a>) -> Option<Packet<'a>> {
        let (protocol, payload, original) = (self.protocol, &self.payload[..], &self.quote[..]);
        let whole = Packet { protocol, payload, original, fragment: None, ..*last };
        whole.skip_extensions().filter(|whole| whole.fragment.is_none())
    }

    /// Returns whether the datagram is complete.
    fn add(&mut self, packet: &Packet, fragment: Fragment) -> Result<bool, Counter> {
        let piece = fragment.offset..fragment.offset + packet.payload.len();
        if self.pieces.contains(&piece) {
            return Err(Counter::FragmentDuplicate);
        }
        let is_placed_well = match fragment.more {
            true => piece.len().is_multiple_of(8) && self.length.is_none_or(|end| piece.end < end),
            false => self.length.is_none() && piece.end >= self.payload.len(),
        };
        // RFC 5722: an overlap spoils the whole datagram.
        let overlaps = self.pieces.iter().any(|it| it.start < piece.end && piece.start < it.end);
        let header = if packet.source.is_ipv4() { ip::IPV4_HEADER } else { 0 };
        let is_too_much = header + piece.end > MAX_LENGTH || self.pieces.len() == MAX_FRAGMENTS;
        if !is_placed_well || overlaps || is_too_much || piece.is_empty() {
            return Err(Counter::FragmentMalformed);
        }
        if !fragment.more {
            self.length = Some(piece.end);
        }
        if piece.start == 0 {
            self.protocol = packet.protocol;
            self.quote = packet.original[..packet.original.len().min(QUOTED)].to_vec();
        }
        self.payload.resize(piece.end.max(self.payload.len()), 0);
        self.payload[piece.clone()].copy_from_slice(packet.payload);
        self.pieces.push(piece);
        Ok(self.length == Some(self.pieces.iter().map(Range::len).sum()))
    }
}
