//! The sizes of the frames to send, and their rate.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::capture::Capture;
use super::sizes::{FCS, LARGEST_FRAME, SMALLEST_FRAME};

/// The smallest IPv6 frame that has room for UDP and the signature.
const SMALLEST_IPV6_FRAME: usize = 78;
/// The frame sizes of RFC 2544 §9.1, after the smallest.
const SWEEP: [usize; 6] = [128, 256, 512, 1024, 1280, 1518];
/// Seven small frames, four middling and one large, spread out.
const IMIX: [usize; 12] = [64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 64, 594];

#[derive(Clone, Debug)]
pub enum Profile {
    /// UDP frames of one size.
    Fixed(usize),
    Imix,
    Replay(Arc<Capture>),
}

impl Profile {
    pub fn smallest(ipv6: bool) -> Self {
        Self::Fixed(smallest_frame(ipv6))
    }

    pub fn rfc_2544(ipv6: bool) -> Vec<Self> {
        std::iter::once(Self::smallest(ipv6)).chain(SWEEP.map(Self::Fixed)).collect()
    }

    pub fn name(&self) -> String {
        match self {
            Self::Fixed(size) => size.to_string(),
            Self::Imix => "IMIX".to_owned(),
            Self::Replay(_) => "capture".to_owned(),
        }
    }

    /// The size of each frame until they repeat.
    pub fn sizes(&self, ipv6: bool) -> Vec<usize> {
        match self {
            Self::Fixed(size) => vec![*size],
            Self::Imix => IMIX.map(|size| size.max(smallest_frame(ipv6))).into(),
            Self::Replay(capture) => capture.frames.iter().map(|it| it.len() + FCS).collect(),
        }
    }

    pub(crate) fn check(&self, ipv6: bool) -> Result<()> {
        if let Self::Fixed(size) = *self {
            let smallest = smallest_frame(ipv6);
            ensure!(
                (smallest..=LARGEST_FRAME).contains(&size),
                "{size} bytes is no size for a test frame in IPv{}: give {smallest} to \
                 {LARGEST_FRAME}",
                if ipv6 { 6 } else { 4 }
            );
        }
        Ok(())
    }
}

fn smallest_frame(ipv6: bool) -> usize {
    if ipv6 { SMALLEST_IPV6_FRAME } else { SMALLEST_FRAME }
}

/// How fast to send, in each direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Frames per second.
    Frames(f64),
    /// Bit/s on the wire.
    L1(f64),
    /// Bit/s of frames, with their FCS.
    L2(f64),
    /// A share of the line rate, from 0 to 1.
    ShareOfLine(f64),
    /// As fast as the port takes them.
    Unpaced,
    /// With the gaps that the capture recorded.
    Captured,
}
