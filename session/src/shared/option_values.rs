//! The values of one session's options, in shared memory.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use super::options::{
    ALL, CELL_COUNT, DEFAULT_BUFFER, LARGEST_BUFFER, Opt, SMALLEST_RECEIVE_BUFFER,
};
use crate::prefetch::{Access, prefetch};
use crate::wake::ones;
use crate::{Congestion, Errno, Interface, Options};

const WORDS: usize = ALL.len().div_ceil(64);
const _: () = assert!((Opt::TimestampIoctl as usize) < 64, "`wants_timestamps` looks at one word");

#[repr(C)]
pub struct OptionValues {
    /// Which options were set; the others have their defaults.
    chosen: [AtomicU64; WORDS],
    /// The values of the options that are flags.
    flags: [AtomicU64; WORDS],
    /// What the stack has grown the send and receive queues to, unless their sizes were chosen.
    grown: [AtomicI32; 2],
    cells: [AtomicI32; CELL_COUNT],
}

#[inline(always)]
fn word_and_bit(option: Opt) -> (usize, u64) {
    (option as usize / 64, 1 << (option as usize % 64))
}

impl OptionValues {
    /// Prefetches the line that has the flags, and says which options were set.
    #[inline]
    pub fn prefetch(&self, access: Access) {
        prefetch(&self.chosen, access);
    }

    #[inline(always)]
    pub fn get(&self, option: Opt) -> i32 {
        self.chosen_value(option).unwrap_or(option.default_value())
    }

    #[inline(always)]
    pub fn is_on(&self, option: Opt) -> bool {
        self.get(option) != 0
    }

    /// The option's value if the program has set it.
    #[inline(always)]
    pub fn chosen_value(&self, option: Opt) -> Option<i32> {
        let (word, bit) = word_and_bit(option);
        (self.chosen[word].load(Acquire) & bit != 0).then(|| match option.is_flag() {
            true => (self.flags[word].load(Relaxed) & bit != 0).into(),
            false => self.cells[option.cell()].load(Relaxed),
        })
    }

    pub fn set(&self, option: Opt, value: i32) -> Result<(), Errno> {
        let (word, bit) = word_and_bit(option);
        let Some(value) = option.validate(value)? else {
            self.chosen[word].fetch_and(!bit, Release);
            return Ok(());
        };
        match (option.is_flag(), value) {
            (true, 0) => drop(self.flags[word].fetch_and(!bit, Relaxed)),
            (true, _) => drop(self.flags[word].fetch_or(bit, Relaxed)),
            (false, _) => self.cells[option.cell()].store(value, Relaxed),
        }
        self.chosen[word].fetch_or(bit, Release);
        Ok(())
    }

    /// The options that the program has set.
    pub fn chosen(&self) -> impl Iterator<Item = Opt> + use<> {
        let words = self.chosen.each_ref().map(|word| word.load(Acquire));
        (0..WORDS).flat_map(move |word| options_in(word, words[word]))
    }

    pub fn inherit(&self, listener: &Self) {
        for word in 0..WORDS {
            let chosen = listener.chosen[word].load(Acquire);
            for cell in options_in(word, chosen).filter(|it| !it.is_flag()).map(Opt::cell) {
                self.cells[cell].store(listener.cells[cell].load(Relaxed), Relaxed);
            }
            self.flags[word].store(listener.flags[word].load(Relaxed), Relaxed);
            self.chosen[word].store(chosen, Release);
        }
    }

    pub(super) fn clear(&self) {
        for word in self.chosen.iter().filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
        for size in self.grown.iter().filter(|size| size.load(Relaxed) != 0) {
            size.store(0, Relaxed);
        }
    }

    /// How many bytes the queue behind `SendBuffer` or `ReceiveBuffer` holds.
    #[inline]
    pub fn capacity(&self, buffer: Opt) -> usize {
        let grown = || self.grown(buffer).load(Relaxed).max(DEFAULT_BUFFER);
        let size = self.chosen_value(buffer).unwrap_or_else(grown);
        2 * size.clamp(SMALLEST_RECEIVE_BUFFER, LARGEST_BUFFER) as usize
    }

    /// Raises the capacity of a queue whose size the program has not chosen.
    pub fn grow(&self, buffer: Opt, capacity: usize) {
        self.grown(buffer).fetch_max((capacity / 2).try_into().unwrap_or(i32::MAX), Relaxed);
    }

    #[inline]
    fn grown(&self, buffer: Opt) -> &AtomicI32 {
        &self.grown[usize::from(buffer == Opt::ReceiveBuffer)]
    }

    /// The value of `SO_RCVLOWAT`, within what the receive queue can hold.
    #[inline]
    pub fn low_water(&self) -> usize {
        let wanted = self.chosen_value(Opt::ReceiveLowWater);
        wanted.map_or(1, |it| (it.max(1) as usize).min(self.capacity(Opt::ReceiveBuffer) / 2))
    }

    /// The hop limit and traffic class for unicasts of one address family. A hop limit of 0 lets the
    /// stack choose, so a program's 0 becomes 1, which passes no router either.
    #[inline]
    pub fn marks(&self, ipv6: bool) -> (u8, u8) {
        let (hops, class) = match ipv6 {
            true => (self.chosen_value(Opt::HopLimit), self.get(Opt::TrafficClass)),
            false => (self.chosen_value(Opt::Ttl), self.get(Opt::Tos)),
        };
        (hops.map_or(0, |hops| hops.max(1) as u8), class as u8)
    }

    #[inline]
    pub fn bound_interface(&self) -> Interface {
        Interface(self.get(Opt::BoundInterface) as u32)
    }

    /// The interface by which datagrams to `destination` must leave.
    #[inline]
    pub fn egress(&self, destination: IpAddr) -> Interface {
        let chosen = match (destination.is_multicast(), destination.is_ipv6()) {
            (true, false) => self.get(Opt::MulticastInterface),
            (true, true) => self.get(Opt::MulticastInterface6),
            // These two options are in network byte order.
            (false, false) => i32::from_be(self.get(Opt::UnicastInterface)),
            (false, true) => i32::from_be(self.get(Opt::UnicastInterface6)),
        };
        self.bound_interface().or(Interface(chosen as u32))
    }

    /// `SO_MAX_PACING_RATE`, in bytes per second.
    #[inline]
    pub fn max_pacing_rate(&self) -> u64 {
        let half = |option| u64::from(self.get(option) as u32);
        half(Opt::MaxPacingRateHigh) << 32 | half(Opt::MaxPacingRate)
    }

    #[inline]
    pub fn queues_errors(&self, ipv6: bool) -> bool {
        self.is_on(if ipv6 { Opt::ReceiveErrors6 } else { Opt::ReceiveErrors })
    }

    /// Whether the program can ask when a datagram arrived.
    #[inline]
    pub fn wants_timestamps(&self) -> bool {
        const ANY: [Opt; 4] =
            [Opt::Timestamp, Opt::TimestampNs, Opt::Timestamping, Opt::TimestampIoctl];
        // Every read asks, so the usual answer takes one load.
        let mask = ANY.iter().fold(0, |mask, &option| mask | word_and_bit(option).1);
        self.chosen[0].load(Relaxed) & mask != 0 && ANY.iter().any(|&option| self.is_on(option))
    }

    /// The options that the stack acts on. `ipv6` gives the family of the packets, which on a
    /// dual-stack socket is that of the `peer`.
    pub fn for_stack(&self, ipv6: bool, peer: Option<SocketAddr>) -> Options {
        let number = |option| self.get(option).max(0).unsigned_abs();
        let buffer = |option| self.chosen_value(option).map_or(0, |_| self.capacity(option) as u32);
        let (hop_limit, traffic_class) = self.marks(ipv6);
        Options {
            reuse_address: self.is_on(Opt::ReuseAddress),
            reuse_port: self.is_on(Opt::ReusePort),
            v6_only: self.is_on(Opt::V6Only),
            broadcast: self.is_on(Opt::Broadcast),
            interface: self.bound_interface(),
            egress: peer.map_or(self.bound_interface(), |peer| self.egress(peer.ip())),
            free_bind: self.is_on(Opt::FreeBind) || self.is_on(Opt::Transparent),
            defers_port: self.is_on(Opt::BindWithoutPort),
            hears_all_groups: [self.is_on(Opt::MulticastAll), self.is_on(Opt::MulticastAll6)],
            no_delay: self.is_on(Opt::NoDelay),
            cork: self.is_on(Opt::Cork),
            keepalive: self.is_on(Opt::Keepalive),
            keepalive_idle_s: number(Opt::KeepaliveIdle),
            keepalive_interval_s: number(Opt::KeepaliveInterval),
            keepalive_count: number(Opt::KeepaliveCount),
            user_timeout_ms: number(Opt::UserTimeout),
            syn_retries: self.chosen_value(Opt::SynCount).unwrap_or(0) as u8,
            defer_accept_s: number(Opt::DeferAccept) as u16,
            fin_wait_2_s: self.get(Opt::OrphanLifetime) as i8,
            max_pacing_rate: self.max_pacing_rate(),
            max_segment: number(Opt::MaxSegment) as u16,
            send_buffer: buffer(Opt::SendBuffer),
            receive_buffer: buffer(Opt::ReceiveBuffer),
            hop_limit,
            traffic_class,
            congestion: Congestion::numbered(self.get(Opt::Congestion)),
            stays_on_lcore: false,
        }
    }
}

#[inline]
fn options_in(word: usize, bits: u64) -> impl Iterator<Item = Opt> {
    ones(bits).filter_map(move |bit| ALL.get(word * 64 + bit).copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unset() -> OptionValues {
        let (chosen, flags, grown) = Default::default();
        OptionValues { chosen, flags, grown, cells: [const { AtomicI32::new(0) }; CELL_COUNT] }
    }

    #[test]
    fn a_new_socket_has_the_stacks_defaults() {
        assert_eq!(unset().for_stack(false, None), Options::default());
    }

    #[test]
    fn options_keep_their_own_values_and_are_inherited() {
        let (values, mut random) = (unset(), fastrand::Rng::with_seed(1));
        let mut model: Vec<_> = ALL.iter().map(|option| option.default_value()).collect();
        for _ in 0..5000 {
            let option = ALL[random.usize(..ALL.len())];
            let value = [0, 1, -1, random.i32(0..2000), random.i32(..)][random.usize(..5)];
            if values.set(option, value).is_ok() {
                model[option as usize] =
                    option.validate(value).unwrap().unwrap_or(option.default_value());
            }
            let heir = unset();
            heir.inherit(&values);
            for copy in [&values, &heir] {
                assert!(ALL.iter().map(|&option| copy.get(option)).eq(model.iter().copied()));
            }
        }
    }
}
