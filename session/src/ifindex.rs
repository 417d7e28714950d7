//! Interface indexes, as programs see them.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The index of loopback, of one of the host's ports, or of one of the kernel's interfaces. The
/// stack has nothing behind the last kind, so no packet matches one.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(transparent)]
pub struct Interface(pub u32);

impl Interface {
    pub const ANY: Self = Self(0);
    pub const LOOPBACK: Self = Self(1);
    /// Well above the indexes of the kernel's interfaces.
    pub const FIRST_PORT: Self = Self(1 << 16);

    /// The interface of a port, which is counted from 0 within its host. `None` means loopback.
    #[inline]
    pub fn of(port: Option<u16>) -> Self {
        port.map_or(Self::LOOPBACK, |port| Self(Self::FIRST_PORT.0 + u32::from(port)))
    }

    #[inline]
    pub fn port(self) -> Option<u16> {
        self.0.checked_sub(Self::FIRST_PORT.0)?.try_into().ok()
    }

    #[inline]
    pub fn is_any(self) -> bool {
        self == Self::ANY
    }

    /// This interface, or `other` if this names none.
    #[inline]
    pub fn or(self, other: Self) -> Self {
        if self.is_any() { other } else { self }
    }

    /// Whether a socket that is bound to this interface takes packets from `other`.
    #[inline]
    pub fn admits(self, other: Self) -> bool {
        self.is_any() || self == other
    }
}
