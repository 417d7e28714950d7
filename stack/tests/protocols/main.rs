//! The protocols, between two hosts or against a scripted peer, in virtual time.

mod accounting;
mod closing;
mod congestion;
mod cookies;
mod guards;
mod harness;
mod hostile;
mod network;
mod opening;
mod receiving;
mod recovery;
mod router;
mod shortcut;
mod simulation;
mod timers;
mod tls;
mod transfer;
mod udp;
