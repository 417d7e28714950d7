//! Tests of the protocols, between two hosts or against a scripted peer, in virtual time.

mod accounting;
mod closing;
mod congestion;
mod cookies;
mod fragments;
mod guards;
mod harness;
mod hostile;
mod listing;
mod memory;
mod moving;
mod neighbors;
mod network;
mod opening;
mod ping;
mod pinned;
mod receiving;
mod recovery;
mod router;
mod simulation;
mod stopping;
mod timers;
mod tls;
mod transfer;
mod udp;
