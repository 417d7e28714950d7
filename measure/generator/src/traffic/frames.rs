//! Writing frames. Headers are prepared once, so a frame costs a copy, its varying fields, its
//! signature and the checksums' update (RFC 1624).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpAddress, IpProtocol, IpRepr, Ipv4Packet, UdpPacket,
};

use super::capture::Capture;
use super::field::Range;
use super::profile::Profile;
use super::signature::{self, Signature};
use super::sizes::{FCS, SMALLEST_FRAME};
use crate::link::Link;

const MACS: usize = 12;
const ETHERNET: usize = 14;
const UDP: usize = 8;
const IPV4_CHECKSUM: usize = ETHERNET + 10;
const HOP_LIMIT: u8 = 64;
/// The length of a template. Every frame is at least this long, and all its fields but IPv6's
/// signature start within it.
const HEAD: usize = SMALLEST_FRAME - FCS;
const MAX_CACHED: u128 = 65_536;
/// How many frames stand for a random field when they are cached.
const RANDOM_CACHED: u128 = 4096;

/// The header fields of one direction's frames.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Headers {
    /// The source and destination MAC addresses. `None` leaves a capture's as they are.
    pub macs: Option<[Range; 2]>,
    /// The source, then the destination. `ports` has the same order.
    pub ips: [Range; 2],
    pub ports: [Range; 2],
}

/// Signs one burst's frames.
pub(crate) struct Signer {
    pub next: Signature,
    /// Whether every frame gets the time stamp, rather than only the first.
    pub stamps_all: bool,
}

impl Signer {
    #[inline]
    fn sign(&mut self) -> Signature {
        let signature = self.next;
        self.next.sequence = signature.sequence.wrapping_add(1);
        self.next.stamp = if self.stamps_all { signature.stamp } else { 0 };
        signature
    }
}

/// An endless source of frames.
#[derive(Clone, Debug)]
pub(crate) struct Frames {
    source: Source,
    variation: Variation,
    next: usize,
}

#[derive(Clone, Debug)]
enum Source {
    Synthetic {
        templates: Arc<[Template]>,
        ipv6: bool,
    },
    /// A capture, and the MAC addresses that replace its frames' own.
    Replay(Arc<Capture>, Option<[u8; MACS]>),
}

impl Frames {
    /// With `cached`, the headers of all the different frames are built beforehand.
    pub(crate) fn new(profile: &Profile, headers: &Headers, cached: bool) -> Result<Self> {
        let ipv6 = headers.ips[0].is_ipv6();
        let (fixed, varying) = slots(headers).into_iter().partition(|slot| !slot.range.varies());
        let [mut fixed, mut variation] = [fixed, varying].map(Variation::new);
        if let Profile::Replay(capture) = profile {
            let mut head = [0; HEAD + UDP];
            fixed.apply(&mut head);
            let macs = headers.macs.and(head.first_chunk().copied());
            return Ok(Self { source: Source::Replay(capture.clone(), macs), variation, next: 0 });
        }
        let blank = |size| Template::blank(size - FCS, ipv6).with(&mut fixed);
        let mut templates: Vec<_> = profile.sizes(ipv6).into_iter().map(blank).collect();
        if cached {
            let count = variation.cache_size(templates.len())?;
            let cycle = templates.iter().cycle().take(count);
            templates = cycle.map(|template| template.with(&mut variation)).collect();
            variation.slots.clear();
        }
        Ok(Self {
            source: Source::Synthetic { templates: templates.into(), ipv6 },
            variation,
            next: 0,
        })
    }

    /// Starts again from the first frame. Sources with different seeds draw different values.
    pub(crate) fn rewind(&mut self, seed: u64) {
        self.next = 0;
        self.variation.random.seed(seed);
        self.variation.slots.iter_mut().for_each(|slot| slot.value = slot.range.start);
    }

    /// Stages up to `count` frames on `link`, and returns how many it had buffers for.
    pub(crate) fn stage(&mut self, count: usize, signer: Signer, link: &mut impl Link) -> usize {
        let Self { source, variation, next } = self;
        match source {
            Source::Synthetic { templates, ipv6: false } => {
                stage_synthetic::<false>((templates, next), variation, signer, count, link)
            }
            Source::Synthetic { templates, ipv6: true } => {
                stage_synthetic::<true>((templates, next), variation, signer, count, link)
            }
            Source::Replay(capture, macs) => link.stage(count, |buffer| {
                let captured = take_next(&capture.frames, next);
                buffer[..captured.len()].copy_from_slice(captured);
                macs.inspect(|macs| buffer[..MACS].copy_from_slice(macs));
                captured.len()
            }),
        }
    }
}

/// Stages synthetic frames. Each IP version gets its own copy of this function, so that offsets are
/// constants and the loop's state stays in registers.
#[inline(never)]
fn stage_synthetic<const IPV6: bool>(
    (templates, next): (&[Template], &mut usize),
    variation: &mut Variation,
    mut signer: Signer,
    count: usize,
    link: &mut impl Link,
) -> usize {
    let mut index = *next;
    let staged = link.stage(count, |buffer| {
        let template = take_next(templates, &mut index);
        template.write(&mut buffer[..template.length.into()], IPV6, variation, signer.sign());
        template.length.into()
    });
    *next = index;
    staged
}

#[inline(always)]
fn take_next<'a, T>(cycle: &'a [T], index: &mut usize) -> &'a T {
    let item = &cycle[*index];
    *index = if *index + 1 == cycle.len() { 0 } else { *index + 1 };
    item
}

/// A frame's headers, with zeros in the fields that are still to be written.
#[derive(Clone, Copy, Debug)]
struct Template {
    head: [u8; HEAD],
    length: u16,
    sums: Sums,
}

/// Unfolded sums of the words that each checksum covers.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    ip: u64,
    udp: u64,
}

impl Template {
    fn blank(length: usize, ipv6: bool) -> Self {
        let (unspecified, ethertype): (IpAddress, _) = if ipv6 {
            (Ipv6Addr::UNSPECIFIED.into(), EthernetProtocol::Ipv6)
        } else {
            (Ipv4Addr::UNSPECIFIED.into(), EthernetProtocol::Ipv4)
        };
        let (mut frame, udp_length) = (vec![0; length], length - udp_offset(ipv6));
        EthernetFrame::new_unchecked(&mut frame).set_ethertype(ethertype);
        IpRepr::new(unspecified, unspecified, IpProtocol::Udp, udp_length, HOP_LIMIT)
            .emit(&mut frame[ETHERNET..], &ChecksumCapabilities::default());
        let mut udp = UdpPacket::new_unchecked(&mut frame[udp_offset(ipv6)..]);
        udp.set_len(udp_length as u16);
        udp.fill_checksum(&unspecified, &unspecified);
        let udp = (!udp.checksum()).into();
        let ip = (!Ipv4Packet::new_unchecked(&frame[ETHERNET..]).checksum()).into();
        let head = *frame.first_chunk().expect("no frame is shorter");
        Self { head, length: length as u16, sums: Sums { ip, udp } }
    }

    /// This template with the next values of `fields` written in.
    fn with(mut self, fields: &mut Variation) -> Self {
        let added = fields.apply(&mut self.head);
        Self { sums: Sums { ip: self.sums.ip + added.ip, udp: self.sums.udp + added.udp }, ..self }
    }

    #[inline(always)]
    fn write(&self, frame: &mut [u8], ipv6: bool, fields: &mut Variation, signature: Signature) {
        let (head, payload) = frame.split_at_mut(HEAD);
        head.copy_from_slice(&self.head);
        if !payload.is_empty() {
            payload.fill(0);
        }
        let added = fields.apply(head);
        if !ipv6 {
            head[IPV4_CHECKSUM..][..2]
                .copy_from_slice(&checksum(self.sums.ip + added.ip).to_be_bytes());
        }
        // RFC 768: a checksum of zero is sent as all ones.
        let udp_checksum = match checksum(self.sums.udp + added.udp + signature.sum()) {
            0 => u16::MAX,
            other => other,
        };
        let (field, signed) =
            frame[udp_offset(ipv6) + 6..][..2 + signature::LENGTH].split_at_mut(2);
        field.copy_from_slice(&udp_checksum.to_be_bytes());
        signature.write(signed.try_into().expect("it was cut to that length"));
    }
}

#[inline]
fn udp_offset(ipv6: bool) -> usize {
    ETHERNET + if ipv6 { 40 } else { 20 }
}

#[inline]
fn checksum(sum: u64) -> u16 {
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    !((half.wrapping_add(half.rotate_left(16)) >> 16) as u16)
}

/// A header field: its offset in the frame, its range and its next value.
#[derive(Clone, Copy, Debug)]
struct FieldSlot {
    offset: usize,
    range: Range,
    value: u128,
}

fn slots(headers: &Headers) -> Vec<FieldSlot> {
    let ipv6 = headers.ips[0].is_ipv6();
    let (ports_at, address) = (udp_offset(ipv6), headers.ips[0].width);
    let macs = headers.macs.into_iter().flat_map(|macs| [6, 0].into_iter().zip(macs));
    let ips = [ports_at - 2 * address, ports_at - address].into_iter().zip(headers.ips);
    let ports = [ports_at, ports_at + 2].into_iter().zip(headers.ports);
    let slot = |(offset, range): (usize, Range)| FieldSlot { offset, range, value: range.start };
    macs.chain(ips).chain(ports).map(slot).collect()
}

/// Fields that all take a step with each frame.
#[derive(Clone, Debug)]
struct Variation {
    slots: Vec<FieldSlot>,
    random: fastrand::Rng,
}

impl Variation {
    fn new(slots: Vec<FieldSlot>) -> Self {
        Self { slots, random: fastrand::Rng::with_seed(0) }
    }

    /// Writes each field's value, and returns what that adds to the checksums.
    #[inline(always)]
    fn apply(&mut self, head: &mut [u8]) -> Sums {
        let mut sums = Sums::default();
        for slot in &mut self.slots {
            let (value, field) = (slot.value, &mut head[slot.offset..]);
            slot.value = slot.range.after(value, &mut self.random);
            match slot.range.width {
                2 => {
                    field[..2].copy_from_slice(&(value as u16).to_be_bytes());
                    sums.udp += value as u64;
                }
                4 => {
                    field[..4].copy_from_slice(&(value as u32).to_be_bytes());
                    sums.ip += value as u64;
                    sums.udp += value as u64;
                }
                6 => field[..6].copy_from_slice(&value.to_be_bytes()[10..]),
                _ => {
                    field[..16].copy_from_slice(&value.to_be_bytes());
                    let word = |shift: u32| u64::from((value >> shift) as u32);
                    sums.udp += word(0) + word(32) + word(64) + word(96);
                }
            }
        }
        sums
    }

    /// How many frames it takes for the fields and a cycle of sizes to repeat together.
    fn cache_size(&self, sizes: usize) -> Result<usize> {
        let mut count = sizes as u128;
        for period in self.slots.iter().filter_map(|slot| slot.range.period()) {
            let fits = |multiple: &u128| multiple.is_multiple_of(period);
            count = (count..=MAX_CACHED).step_by(count as usize).find(fits).unwrap_or(0);
            ensure!(
                count > 0,
                "these fields make more than {MAX_CACHED} different frames, which is all that \
                 can be cached: narrow their ranges, or leave out --cached"
            );
        }
        let is_random = self.slots.iter().any(|slot| slot.range.period().is_none());
        Ok(if is_random { RANDOM_CACHED.next_multiple_of(count) } else { count } as usize)
    }
}
