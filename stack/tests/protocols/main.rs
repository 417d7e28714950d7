//! The protocols, between two hosts or against a scripted peer, in virtual time.

mod closing;
mod guards;
mod harness;
mod hostile;
mod network;
mod opening;
mod timers;
mod tls;
mod transfer;
mod udp;
