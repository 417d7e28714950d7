//! Source filters against a model (RFC 3678 §4.1, RFC 3376 §3.2).

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastsock_session::Sources;

use super::wire::{Kind, Record, datagram, query, query_frame};
use super::{GROUPS, source};
use crate::harness::peer::lone_host;
use crate::harness::{millis, secs};

/// One socket's filter for the group.
#[derive(Debug, Default)]
enum Filter {
    #[default]
    None,
    Only(BTreeSet<IpAddr>),
    Except(BTreeSet<IpAddr>),
}

impl Filter {
    fn passes(&self, source: &IpAddr) -> bool {
        match self {
            Self::None => false,
            Self::Only(listed) => listed.contains(source),
            Self::Except(listed) => !listed.contains(source),
        }
    }

    /// Returns whether the call succeeds.
    fn join(&mut self, sources: Sources) -> bool {
        *self = match (&mut *self, sources) {
            (Self::Only(listed), Sources::Only(it)) => return listed.insert(it),
            (Self::Except(listed), Sources::Except(it)) => return listed.insert(it),
            (Self::None, Sources::Any) => Self::Except([].into()),
            (Self::None, Sources::Only(it)) => Self::Only([it].into()),
            // A filter that names no source may change its mode.
            (Self::Except(listed), Sources::Only(it)) if listed.is_empty() => {
                Self::Only([it].into())
            }
            _ => return false,
        };
        true
    }

    fn leave(&mut self, sources: Sources) -> bool {
        let succeeds = match (&mut *self, sources) {
            (_, Sources::Any) => !matches!(std::mem::take(self), Self::None),
            (Self::Only(listed), Sources::Only(it)) => listed.remove(&it),
            (Self::Except(listed), Sources::Except(it)) => listed.remove(&it),
            _ => false,
        };
        if matches!(self, Self::Only(listed) if listed.is_empty()) {
            *self = Self::None;
        }
        succeeds
    }
}

/// Updates which of the `senders` a router forwards, if the host is alone on its link.
fn follow(forwarded: &mut BTreeSet<IpAddr>, senders: &[IpAddr], (kind, _, listed): Record) {
    match kind {
        Kind::IsInclude | Kind::ToInclude => *forwarded = listed.into_iter().collect(),
        Kind::IsExclude | Kind::ToExclude => {
            *forwarded = senders.iter().copied().filter(|it| !listed.contains(it)).collect();
        }
        Kind::Allow => forwarded.extend(listed),
        Kind::Block => forwarded.retain(|it| !listed.contains(it)),
        older => panic!("{older:?} without an older querier"),
    }
}

fn run(seed: u64, group: IpAddr) {
    let (mut net, mut random) = (lone_host(), fastrand::Rng::with_seed(seed));
    net.b.options.hears_all_groups = [false; 2];
    let (sockets, mut filters) = ([(); 3].map(|()| net.b.receiver()), <[Filter; 3]>::default());
    // No filter ever names the last sender.
    let (senders, mut forwarded) = ([1, 2, 3, 4].map(|it| source(group, it)), BTreeSet::new());
    for step in 0..100 {
        // Several changes at one instant go into one report.
        for _ in 0..random.usize(1..4) {
            let (which, named) = (random.usize(..3), senders[random.usize(..3)]);
            let sources =
                [Sources::Any, Sources::Only(named), Sources::Except(named)][random.usize(..3)];
            let (outcome, expected) = match random.u8(..5) {
                ..3 => (net.b.join(sockets[which], group, sources), filters[which].join(sources)),
                _ => (net.b.leave(sockets[which], group, sources), filters[which].leave(sources)),
            };
            assert_eq!(outcome.is_ok(), expected, "seed {seed}, step {step}: {sources:?}");
        }
        let context = format!("seed {seed}, step {step}: {filters:?}");
        let is_wanted = |sender: &IpAddr| filters.iter().any(|it| it.passes(sender));
        let wanted: BTreeSet<_> = senders.into_iter().filter(is_wanted).collect();
        for record in net.reports(millis(random.u64(..700))) {
            follow(&mut forwarded, &senders, record);
        }
        assert_eq!(forwarded, wanted, "the changes reported, {context}");

        let before = sockets.map(|it| net.b[it].datagrams.len());
        net.inject(&senders.map(|sender| datagram(sender, 9, group, b"x")));
        for ((socket, filter), before) in sockets.into_iter().zip(&filters).zip(before) {
            let heard = net.b[socket].datagrams[before..].iter().map(|(info, _)| info.remote.ip());
            assert!(heard.eq(senders.into_iter().filter(|it| filter.passes(it))), "{context}");
        }

        if step % 10 == 9 {
            net.reports(secs(1));
            net.inject(&[query_frame(group, query(group, true, 1))]);
            let mut learnt = BTreeSet::new();
            net.reports(secs(1)).into_iter().for_each(|it| follow(&mut learnt, &senders, it));
            assert_eq!(learnt, wanted, "the answer to a query, {context}");
        }
    }
    sockets.into_iter().for_each(|socket| net.b.close(socket));
    net.reports(secs(2)).into_iter().for_each(|it| follow(&mut forwarded, &senders, it));
    assert!(forwarded.is_empty(), "seed {seed}: {forwarded:?} outlive the sockets");
}

#[test]
fn sockets_hear_and_routers_learn_what_the_model_says() {
    (0..20).for_each(|seed| GROUPS.into_iter().for_each(|group| run(seed, group)));
}
