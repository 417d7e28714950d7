//! The engine that a host's config has chosen.

use fastsock_session::{Options, TcpInfo, TcpState};

use super::engine::{
    Agreement, Engine, Landing, Limitation, Offer, Output, Segment, Verdict, Wait, Wishes,
};
use super::native::NativeEngine;
use super::segment::{Header, Seq};
use super::smol::SmolEngine;
use crate::host_config::TcpEngine;
use crate::ready::Turn;
use crate::seam::Stream;
use crate::time::Instant;

// A box would cost every segment a cache miss.
#[allow(clippy::large_enum_variant)]
pub enum Either {
    Smol(SmolEngine),
    Native(NativeEngine),
}

/// What a host's connections share.
pub struct Engines {
    chosen: TcpEngine,
    smol: <SmolEngine as Engine>::Shared,
    native: <NativeEngine as Engine>::Shared,
}

impl Engines {
    pub fn new(chosen: TcpEngine) -> Self {
        Self { chosen, smol: Default::default(), native: Default::default() }
    }
}

pub fn default_buffer(engine: TcpEngine) -> u32 {
    match engine {
        TcpEngine::Smoltcp => SmolEngine::DEFAULT_BUFFER,
        TcpEngine::Native => NativeEngine::DEFAULT_BUFFER,
    }
}

pub fn offer(engine: TcpEngine, receive_buffer: u32) -> Offer {
    match engine {
        TcpEngine::Smoltcp => SmolEngine::offer(receive_buffer),
        TcpEngine::Native => NativeEngine::offer(receive_buffer),
    }
}

/// Calls a method of the engine. `with` puts its part of `Engines` before the other arguments.
macro_rules! forward {
    ($either:ident.$method:ident($($argument:expr),*) $(with $shared:ident)?) => {
        match $either {
            Self::Smol(engine) => engine.$method($(&mut $shared.smol,)? $($argument),*),
            Self::Native(engine) => engine.$method($(&mut $shared.native,)? $($argument),*),
        }
    };
}

/// The methods of [`Engine`] that are about one connection.
impl Either {
    pub fn start(shared: &mut Engines, now: Instant, terms: &Agreement, options: &Options) -> Self {
        match shared.chosen {
            TcpEngine::Smoltcp => Self::Smol(Engine::start(&mut shared.smol, now, terms, options)),
            TcpEngine::Native => {
                Self::Native(Engine::start(&mut shared.native, now, terms, options))
            }
        }
    }

    pub fn kind(&self) -> TcpEngine {
        match self {
            Self::Smol(_) => TcpEngine::Smoltcp,
            Self::Native(_) => TcpEngine::Native,
        }
    }

    pub fn retire(self, shared: &mut Engines) {
        forward!(self.retire() with shared);
    }

    #[inline]
    pub fn landing(&self, seq: Seq) -> Landing {
        forward!(self.landing(seq))
    }

    #[inline]
    pub fn receive(
        &mut self,
        shared: &mut Engines,
        now: Instant,
        segment: Segment,
        stream: Option<&mut impl Stream>,
        output: &mut impl Output,
    ) -> Verdict {
        forward!(self.receive(now, segment, stream, output) with shared)
    }

    #[inline]
    pub fn has_undelivered(&self) -> bool {
        forward!(self.has_undelivered())
    }

    #[inline]
    pub fn deliver(&mut self, stream: &mut impl Stream) {
        forward!(self.deliver(stream));
    }

    #[inline]
    pub fn transmit(
        &mut self,
        shared: &mut Engines,
        now: Instant,
        wishes: Wishes,
        stream: &mut impl Stream,
        output: &mut impl Output,
    ) -> Turn {
        forward!(self.transmit(now, wishes, stream, output) with shared)
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        forward!(self.deadline())
    }

    #[inline]
    pub fn state(&self) -> TcpState {
        forward!(self.state())
    }

    #[inline]
    pub fn wait(&self) -> Wait {
        forward!(self.wait())
    }

    #[inline]
    pub fn limitation(&self) -> Limitation {
        forward!(self.limitation())
    }

    pub fn bare_ack(&self, now: Instant) -> Header {
        forward!(self.bare_ack(now))
    }

    pub fn is_in_flight(&self, seq: Seq) -> bool {
        forward!(self.is_in_flight(seq))
    }

    pub fn lower_mss(&mut self, mss: u16) {
        forward!(self.lower_mss(mss));
    }

    pub fn info(&self) -> TcpInfo {
        forward!(self.info())
    }
}
