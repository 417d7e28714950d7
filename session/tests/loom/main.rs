//! Loom models of the wake-up protocol, the FIFO, the chunk pools and the lock. Each runs the real
//! code in every interleaving that loom can produce.
//!
//! Run them with `RUSTFLAGS="--cfg loom" cargo test -p fastsock-session --test loom --release`.
#![cfg(loom)]

mod fifo;
mod lock;
mod memory;
mod pool;
mod wake;
