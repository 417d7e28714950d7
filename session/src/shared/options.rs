//! The socket options that a session keeps, with Linux's defaults and ranges.
//!
//! A new option is a row in the `options!` table. If the stack acts on it, it also needs a field in
//! [`Options`], which [`OptionValues::for_stack`] fills in.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use libc::{IPPROTO_IP as IP, IPPROTO_IPV6 as IPV6, IPPROTO_TCP as TCP, SOL_SOCKET as SOCKET};

use crate::wake::ones;
use crate::{Congestion, Errno, Options};

/// Who acts on an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Stack,
    Client,
    /// Nobody acts on it. It reads back as it was set, and on Linux it would change only timing.
    Hint,
}

/// The values that an option accepts.
enum Values {
    Flag,
    /// Values outside the range are refused.
    Within(RangeInclusive<i32>),
    /// Values outside the range are moved to its nearest end.
    Clamped(RangeInclusive<i32>),
    /// Like `Within`, but -1 restores the default.
    Resettable(RangeInclusive<i32>),
}

struct Rule {
    level: i32,
    name: i32,
    scope: Scope,
    default: i32,
    values: Values,
}

macro_rules! options {
    ($($option:ident: $level:expr, $name:ident, $scope:ident, $default:expr, $values:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Opt { $($option),* }

        const ALL: &[Opt] = &[$(Opt::$option),*];
        static RULES: [Rule; ALL.len()] = {
            use Values::*;
            [$(Rule {
                level: $level,
                name: libc::$name,
                scope: Scope::$scope,
                default: $default,
                values: $values,
            }),*]
        };
    };
}

const ANY: RangeInclusive<i32> = i32::MIN..=i32::MAX;
const NATURAL: RangeInclusive<i32> = 0..=i32::MAX;
/// Buffer sizes are kept as the program gave them, and count double, as on Linux.
const BUFFER_SIZES: RangeInclusive<i32> = 2304..=16 << 20;
const DEFAULT_BUFFER: i32 = 512 << 10;

// Timeouts are in milliseconds, with 0 for none. `Linger` is in seconds, with -1 for off.
options! {
    ReuseAddress: SOCKET, SO_REUSEADDR, Stack, 0, Flag;
    ReusePort: SOCKET, SO_REUSEPORT, Stack, 0, Flag;
    Broadcast: SOCKET, SO_BROADCAST, Stack, 0, Flag;
    Keepalive: SOCKET, SO_KEEPALIVE, Stack, 0, Flag;
    SendBuffer: SOCKET, SO_SNDBUF, Stack, DEFAULT_BUFFER, Clamped(BUFFER_SIZES);
    ReceiveBuffer: SOCKET, SO_RCVBUF, Stack, DEFAULT_BUFFER, Clamped(BUFFER_SIZES);
    ReceiveLowWater: SOCKET, SO_RCVLOWAT, Client, 1, Clamped(1..=i32::MAX);
    Linger: SOCKET, SO_LINGER, Client, -1, Resettable(NATURAL);
    ReceiveTimeout: SOCKET, SO_RCVTIMEO, Client, 0, Within(NATURAL);
    SendTimeout: SOCKET, SO_SNDTIMEO, Client, 0, Within(NATURAL);
    Priority: SOCKET, SO_PRIORITY, Hint, 0, Within(ANY);
    Debug: SOCKET, SO_DEBUG, Hint, 0, Flag;
    UrgentInline: SOCKET, SO_OOBINLINE, Hint, 0, Flag;
    BusyPoll: SOCKET, SO_BUSY_POLL, Hint, 0, Within(NATURAL);
    IncomingCpu: SOCKET, SO_INCOMING_CPU, Hint, -1, Within(ANY);
    NoDelay: TCP, TCP_NODELAY, Stack, 0, Flag;
    Cork: TCP, TCP_CORK, Stack, 0, Flag;
    MaxSegment: TCP, TCP_MAXSEG, Stack, 0, Within(88..=32767);
    KeepaliveIdle: TCP, TCP_KEEPIDLE, Stack, 7200, Within(1..=32767);
    KeepaliveInterval: TCP, TCP_KEEPINTVL, Stack, 75, Within(1..=32767);
    KeepaliveCount: TCP, TCP_KEEPCNT, Stack, 9, Within(1..=127);
    UserTimeout: TCP, TCP_USER_TIMEOUT, Stack, 0, Within(NATURAL);
    Congestion: TCP, TCP_CONGESTION, Stack, 0, Within(0..=Congestion::ALL.len() as i32 - 1);
    QuickAck: TCP, TCP_QUICKACK, Hint, 1, Flag;
    DeferAccept: TCP, TCP_DEFER_ACCEPT, Hint, 0, Clamped(NATURAL);
    FastOpen: TCP, TCP_FASTOPEN, Hint, 0, Within(NATURAL);
    NotSentLowWater: TCP, TCP_NOTSENT_LOWAT, Hint, 0, Within(ANY);
    SynCount: TCP, TCP_SYNCNT, Hint, 6, Within(1..=127);
    OrphanLifetime: TCP, TCP_LINGER2, Hint, 60, Within(ANY);
    WindowClamp: TCP, TCP_WINDOW_CLAMP, Hint, 0, Within(ANY);
    Tos: IP, IP_TOS, Stack, 0, Clamped(0..=255);
    Ttl: IP, IP_TTL, Stack, 64, Resettable(1..=255);
    PacketInfo: IP, IP_PKTINFO, Client, 0, Flag;
    ReceiveTtl: IP, IP_RECVTTL, Client, 0, Flag;
    ReceiveTos: IP, IP_RECVTOS, Client, 0, Flag;
    MtuDiscovery: IP, IP_MTU_DISCOVER, Hint, 1, Within(0..=5);
    BindWithoutPort: IP, IP_BIND_ADDRESS_NO_PORT, Hint, 0, Flag;
    V6Only: IPV6, IPV6_V6ONLY, Stack, 0, Flag;
    HopLimit: IPV6, IPV6_UNICAST_HOPS, Stack, 64, Resettable(1..=255);
    TrafficClass: IPV6, IPV6_TCLASS, Stack, 0, Resettable(0..=255);
    PacketInfo6: IPV6, IPV6_RECVPKTINFO, Client, 0, Flag;
    ReceiveHopLimit: IPV6, IPV6_RECVHOPLIMIT, Client, 0, Flag;
    ReceiveTrafficClass: IPV6, IPV6_RECVTCLASS, Client, 0, Flag;
    MtuDiscovery6: IPV6, IPV6_MTU_DISCOVER, Hint, 1, Within(0..=5);
}

impl Opt {
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().copied()
    }

    pub fn find(level: i32, name: i32) -> Option<Self> {
        Self::all().find(|option| option.level_and_name() == (level, name))
    }

    pub fn level_and_name(self) -> (i32, i32) {
        (self.rule().level, self.rule().name)
    }

    pub fn scope(self) -> Scope {
        self.rule().scope
    }

    #[inline]
    fn rule(self) -> &'static Rule {
        &RULES[self as usize]
    }

    /// The value to keep, or `None` to go back to the default.
    fn validate(self, value: i32) -> Result<Option<i32>, Errno> {
        match &self.rule().values {
            Values::Flag => Ok(Some((value != 0).into())),
            Values::Clamped(range) => Ok(Some(value.clamp(*range.start(), *range.end()))),
            Values::Within(range) | Values::Resettable(range) if range.contains(&value) => {
                Ok(Some(value))
            }
            Values::Resettable(_) if value == -1 => Ok(None),
            Values::Within(_) if self == Self::MaxSegment && value == 0 => Ok(None),
            _ => Err(Errno::INVAL),
        }
    }
}

#[repr(C)]
pub struct OptionValues {
    /// Which options were set; the others have their defaults.
    chosen: AtomicU64,
    /// What the stack has grown the send and receive queues to, unless their sizes were chosen.
    grown: [AtomicI32; 2],
    values: [AtomicI32; ALL.len()],
}

impl OptionValues {
    #[inline]
    pub fn get(&self, option: Opt) -> i32 {
        self.chosen_value(option).unwrap_or(option.rule().default)
    }

    #[inline]
    pub fn is_on(&self, option: Opt) -> bool {
        self.get(option) != 0
    }

    /// The option's value if the program has set it.
    #[inline]
    pub fn chosen_value(&self, option: Opt) -> Option<i32> {
        let is_chosen = self.chosen.load(Acquire) >> option as u32 & 1 == 1;
        is_chosen.then(|| self.values[option as usize].load(Relaxed))
    }

    pub fn set(&self, option: Opt, value: i32) -> Result<(), Errno> {
        let bit = 1 << option as u32;
        match option.validate(value)? {
            Some(value) => {
                self.values[option as usize].store(value, Relaxed);
                self.chosen.fetch_or(bit, Release)
            }
            None => self.chosen.fetch_and(!bit, Release),
        };
        Ok(())
    }

    /// The options that the program has set.
    pub fn chosen(&self) -> impl Iterator<Item = Opt> + use<> {
        ones(self.chosen.load(Acquire)).filter_map(|index| ALL.get(index).copied())
    }

    pub fn inherit(&self, listener: &Self) {
        let mut chosen = 0;
        for option in listener.chosen() {
            self.values[option as usize].store(listener.get(option), Relaxed);
            chosen |= 1 << option as u32;
        }
        self.chosen.store(chosen, Release);
    }

    pub(super) fn clear(&self) {
        if self.chosen.load(Relaxed) != 0 {
            self.chosen.store(0, Relaxed);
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
        2 * size.clamp(*BUFFER_SIZES.start(), *BUFFER_SIZES.end()) as usize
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

    /// The hop limit and traffic class for packets of one address family. A hop limit of 0 lets the
    /// stack choose.
    pub fn marks(&self, ipv6: bool) -> (u8, u8) {
        let chosen = |option| self.chosen_value(option).unwrap_or(0) as u8;
        let (hops, class) =
            if ipv6 { (Opt::HopLimit, Opt::TrafficClass) } else { (Opt::Ttl, Opt::Tos) };
        (chosen(hops), chosen(class))
    }

    /// The options that the stack acts on. `ipv6` gives the family of the packets, which on a
    /// dual-stack socket is the peer's.
    pub fn for_stack(&self, ipv6: bool) -> Options {
        let number = |option| self.get(option).max(0).unsigned_abs();
        let buffer = |option| self.chosen_value(option).map_or(0, |_| self.capacity(option) as u32);
        let (hop_limit, traffic_class) = self.marks(ipv6);
        Options {
            reuse_address: self.is_on(Opt::ReuseAddress),
            reuse_port: self.is_on(Opt::ReusePort),
            v6_only: self.is_on(Opt::V6Only),
            broadcast: self.is_on(Opt::Broadcast),
            no_delay: self.is_on(Opt::NoDelay),
            cork: self.is_on(Opt::Cork),
            keepalive: self.is_on(Opt::Keepalive),
            keepalive_idle_s: number(Opt::KeepaliveIdle),
            keepalive_interval_s: number(Opt::KeepaliveInterval),
            keepalive_count: number(Opt::KeepaliveCount),
            user_timeout_ms: number(Opt::UserTimeout),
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
