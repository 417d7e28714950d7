//! The daemon's side of the session layer. It trusts nothing that a program can write.
//!
//! The control server ([`ControlThread`]) is a thread that attaches programs and notices when they
//! exit. Each lcore has an [`Apps`], which serves that lcore's share of their sessions.
//!
//! | To find | See |
//! |---|---|
//! | Attaching, forks and tokens | `control_server/`, `changes.rs` |
//! | What a dead process held | `processes.rs` |
//! | Giving memory back to the system | `reclaim.rs` |
//! | `bind`, `listen` and `connect` | `commands.rs` |
//! | The accept queue | `accept_queues.rs`, `listeners.rs` |
//! | The bytes that TCP sends and delivers | `queues.rs` |
//! | Datagrams and the error queue | `datagrams.rs` |
//! | Closing a session | `application.rs` |
//! | The wake-up protocol, as an lcore uses it | `wakeups.rs`, `apps.rs`, `lcore_channel.rs` |

mod accept_queues;
mod application;
mod apps;
mod bulk_copy;
mod changes;
mod commands;
mod control_server;
mod datagrams;
mod deferred_connects;
pub mod lcore_channel;
mod lcore_shard;
mod listeners;
mod message;
mod processes;
mod queues;
mod reclaim;
mod refusals;
mod retries;
mod route_publisher;
mod service;
mod session;
mod session_limits;
mod timed_work;
mod views;
mod wakeups;

use std::io;
use std::sync::Arc;

use fastsock_session::doorbell::Doorbell;

pub use self::accept_queues::AcceptQueueView;
pub use self::apps::Apps;
use self::apps::Channels;
pub use self::control_server::ControlThread;
use self::control_server::LcoreChannel;
use self::lcore_shard::LcoreShard;
use self::refusals::Refusals;
pub use self::route_publisher::RoutePublisher;
pub use self::service::{HostView, Service};
use self::session_limits::SessionLimits;
pub use self::views::{AppView, SessionView};

/// Like [`serve_with`], for lcores that never sleep and so have no doorbells of their own.
pub fn serve(service: Service) -> io::Result<(ControlThread, Vec<Apps>)> {
    let unused = Arc::new(Doorbell::new()?);
    serve_with(service, |_| unused.clone())
}

/// Starts the control server, and returns it with the [`Apps`] that each lcore must poll.
/// `doorbell_of` gives the doorbell of the lcore with that index.
pub fn serve_with(
    service: Service,
    doorbell_of: impl Fn(usize) -> Arc<Doorbell>,
) -> io::Result<(ControlThread, Vec<Apps>)> {
    let (eviction_senders, eviction_receivers): (Vec<_>, Vec<_>) =
        (0..service.lcores).map(|index| lcore_channel::unbounded(doorbell_of(index))).unzip();
    let eviction_senders: Arc<[_]> = eviction_senders.into();
    let (mut channels, mut all) = (Vec::new(), Vec::new());
    let (reclaimer, refusals) = (reclaim::start_reclaimer()?, Arc::<Refusals>::default());
    let limits = Arc::<SessionLimits>::default();
    limits.set(&service.limits);
    for (index, evictions) in eviction_receivers.into_iter().enumerate() {
        let (message_sender, messages) = lcore_channel::bounded(1, doorbell_of(index));
        let (answers, answer_receiver) = crossbeam::channel::bounded(1);
        channels.push(LcoreChannel { messages: message_sender, answers: answer_receiver });
        let shard = LcoreShard::new(
            index,
            eviction_senders.clone(),
            (limits.clone(), service.group.is_some()),
            refusals.clone(),
        );
        let host_names = service.hosts.iter().map(|host| host.name.clone()).collect();
        let ends = Channels { messages, answers, evictions, reclaimer: reclaimer.clone() };
        all.push(Apps::new(shard, host_names, ends)?);
    }
    Ok((ControlThread::open(service, channels, refusals, limits)?, all))
}
