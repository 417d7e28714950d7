//! What an application could not have on the stack: the options that it was refused, and the sockets
//! that it has in the kernel.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::OptionName;

/// Why a socket was left to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelReason {
    Loopback,
    NoRoute,
    ForeignAddress,
    KernelInterface,
    KernelAddress,
    /// The kernel made the socket: it is of a protocol that the stack lacks, or is older than the daemon.
    KernelSocket,
}

impl KernelReason {
    pub const ALL: [Self; 6] = [
        Self::Loopback,
        Self::NoRoute,
        Self::ForeignAddress,
        Self::KernelInterface,
        Self::KernelAddress,
        Self::KernelSocket,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "loopback",
            Self::NoRoute => "no_route",
            Self::ForeignAddress => "foreign_address",
            Self::KernelInterface => "kernel_interface",
            Self::KernelAddress => "kernel_address",
            Self::KernelSocket => "kernel_socket",
        }
    }

    /// The reason as a clause, with the remedy if there is one.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Loopback => {
                "it is bound to loopback; bind it to the wildcard or to the stack's address"
            }
            Self::NoRoute => "the stack had no route to its first peer",
            Self::ForeignAddress => {
                "its local address is not the stack's; bind it to the wildcard or to the stack's address"
            }
            Self::KernelInterface => {
                "it is bound to one of the kernel's interfaces; name one of the stack's ports, or none"
            }
            Self::KernelAddress => "the peer is one of the kernel's own addresses",
            Self::KernelSocket => {
                "it is not a plain TCP or UDP socket that was opened while the daemon ran"
            }
        }
    }
}

/// Something that the user is told once for each application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    RefusedOption(OptionName),
    KernelListener(KernelReason),
    KernelConnection(KernelReason),
}

impl Notice {
    /// The numbers of the two kinds that are not options. No level of options is this high.
    const LISTENERS: u32 = 0xffff_0000;
    const CONNECTIONS: u32 = 0xffff_0100;

    pub fn number(self) -> u32 {
        match self {
            Self::RefusedOption(name) => name.0,
            Self::KernelListener(reason) => Self::LISTENERS + reason as u32,
            Self::KernelConnection(reason) => Self::CONNECTIONS + reason as u32,
        }
    }

    pub fn numbered(number: u32) -> Self {
        let reason = |first| KernelReason::ALL.get(number.wrapping_sub(first) as usize).copied();
        (reason(Self::LISTENERS).map(Self::KernelListener))
            .or(reason(Self::CONNECTIONS).map(Self::KernelConnection))
            .unwrap_or(Self::RefusedOption(OptionName(number)))
    }
}

impl std::fmt::Display for Notice {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::RefusedOption(name) => write!(
                out,
                "{name} is refused, since the stack lacks it; the socket stays on the stack without it"
            ),
            Self::KernelListener(reason) => {
                write!(out, "a listener does not hear the stack: {}", reason.explanation())
            }
            Self::KernelConnection(reason) => write!(
                out,
                "a connection to a routed address uses the kernel: {}",
                reason.explanation()
            ),
        }
    }
}

/// How often each notice has arisen. A word holds a notice's number above its count. The application
/// writes it.
#[repr(C)]
pub struct Notices([AtomicU64; Self::CAPACITY]);

impl Notices {
    pub const CAPACITY: usize = 64;

    /// Counts a notice, and returns whether it is the first of its kind.
    pub fn count(&self, notice: Notice) -> bool {
        let key = u64::from(notice.number()) << 32;
        let one_more = |word: u64| {
            (word == 0 || word >> 32 << 32 == key)
                .then(|| key | u64::from((word as u32).saturating_add(1)))
        };
        self.0.iter().find_map(|word| word.fetch_update(Relaxed, Relaxed, one_more).ok()) == Some(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Notice, u32)> {
        let words = self.0.iter().map(|word| word.load(Relaxed)).filter(|&word| word != 0);
        words.map(|word| (Notice::numbered((word >> 32) as u32), word as u32))
    }
}
