//! Why a stack does not start.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Dpdk(#[from] fastsock_dpdk::Error),
    #[error("cannot start the stack: {0}")]
    System(#[from] io::Error),
}
