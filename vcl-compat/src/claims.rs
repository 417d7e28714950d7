//! The endpoints that this program's workers listen on.

use std::net::SocketAddr;
use std::sync::Mutex;

use fastsock_session::Protocol;
use fastsock_session::client::{PeerListener, lock};

/// Records that one worker listens on one endpoint.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Claim {
    pub protocol: Protocol,
    pub address: SocketAddr,
    pub worker: u32,
}

pub(crate) static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

/// The state of a listening session. Dropping it removes its claim.
pub(crate) struct Listening {
    pub claim: Claim,
    pub peers: PeerListener,
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut claims = lock(&CLAIMS);
        let position = claims.iter().position(|claim| *claim == self.claim);
        position.map(|position| claims.swap_remove(position));
    }
}
