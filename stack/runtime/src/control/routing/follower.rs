//! Following the kernel's main table: by its notifications, and by a dump when they do not suffice.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::SharedTable;
use super::links::Links;
use super::message::{Event, NEXTHOP_HEADER, RTM_GETNEXTHOP, RTNLGRP_NEXTHOP};
use super::mirror::Mirror;
use super::resolve::Resolver;
use super::socket::{Message, Socket};

const GROUPS: [u32; 6] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    RTNLGRP_NEXTHOP,
];
/// The size of `struct rtmsg`.
const ROUTE_HEADER: usize = 12;
/// The most notifications in a batch. It is more than the socket holds, so that the batch after a
/// dump has all that were sent during it.
const MAX_BATCH: usize = 1 << 18;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Overruns come in runs, and only the first in this time is logged.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Follower {
    notifications: Socket,
    /// The port of each tap that is followed, by the kernel's index for it.
    ports: HashMap<u32, u16>,
    /// Which ports were down when the routes were last resolved.
    ports_down: Vec<bool>,
    mirror: Mirror,
    /// Dumps are as far apart as the last one was long, so that they cannot crowd out notifications.
    next_dump: Instant,
    /// The IPv6 prefixes that the last dump lacked, and that were kept in case it had skipped them.
    missed: HashSet<IpNet>,
    /// The prefixes for which the host's table had no room.
    left_out: Vec<IpNet>,
    last_warning: Option<Instant>,
}

impl Follower {
    /// `None` if no port has `kernel_routes`.
    pub(super) fn new(links: &Links) -> io::Result<Option<Self>> {
        let taps = links.taps().iter().filter(|tap| tap.spec.kernel_routes);
        let ports: HashMap<_, _> = taps.map(|tap| (tap.interface, tap.port)).collect();
        if ports.is_empty() {
            return Ok(None);
        }
        let mut follower = Self {
            notifications: Socket::subscribed(&GROUPS)?,
            ports,
            ports_down: Vec::new(),
            mirror: Mirror::default(),
            next_dump: Instant::now(),
            missed: HashSet::new(),
            left_out: Vec::new(),
            last_warning: None,
        };
        follower.dump(&mut || ())?;
        Ok(Some(follower))
    }

    pub(super) fn notifications(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }

    /// How soon [`Self::read`] must be called, even if no notification comes.
    pub(super) fn time_to_dump(&self) -> Option<Duration> {
        self.mirror.is_in_doubt.then(|| self.next_dump.saturating_duration_since(Instant::now()))
    }

    /// Brings the mirror up to date. It calls `meanwhile` often during a dump.
    pub(super) fn read(&mut self, meanwhile: &mut dyn FnMut()) {
        // A dump may take a second, so the batch that has called for it is applied first.
        let is_due = self.time_to_dump() == Some(Duration::ZERO);
        self.read_notifications();
        if is_due && let Err(error) = self.dump(meanwhile) {
            self.warn(&format!("cannot read the kernel's routes ({error}): trying again"));
            self.next_dump = Instant::now() + RETRY_INTERVAL;
        }
    }

    /// Passes the mirror's changes to the host. Returns whether there were any.
    pub(super) fn apply(&mut self, table: &SharedTable, ports_down: &[bool]) -> bool {
        let mirror = &mut self.mirror;
        let has_all_changed =
            std::mem::take(&mut mirror.has_all_changed) || self.ports_down != ports_down;
        let mut changed = std::mem::take(&mut mirror.changed);
        if changed.is_empty() && !has_all_changed {
            return false;
        }
        self.ports_down = ports_down.to_vec();
        let had_room = self.left_out.is_empty();
        changed.append(&mut self.left_out);
        changed.sort_unstable();
        changed.dedup();

        // Withdrawals go first, to make room.
        let routes = &mirror.routes;
        let gone = changed.iter().filter(|to| !routes.contains_key(to)).map(|to| (to, &[][..]));
        let some = changed.iter().filter(|_| !has_all_changed);
        let all = routes.iter().take(if has_all_changed { usize::MAX } else { 0 });
        let present = some.filter_map(|to| routes.get_key_value(to)).chain(all);
        let mut resolver = Resolver::new(&mirror.objects, &self.ports, ports_down);
        let resolved = gone
            .chain(present.map(|(to, candidates)| (to, &candidates[..])))
            .map(|(to, candidates)| (*to, resolver.best(candidates)));
        self.left_out = table.change(|table| table.learn(resolved));
        mirror.free_unused_vias();

        match (had_room, self.left_out.first()) {
            (true, Some(first)) => tracing::warn!(
                "the route table is full, so the kernel's route to {first} and any further ones are \
                 left out: have the routing daemon export fewer routes or next hops"
            ),
            (false, None) => {
                tracing::warn!("the route table has room for the kernel's routes again")
            }
            _ => {}
        }
        true
    }

    fn read_notifications(&mut self) {
        for _ in 0..MAX_BATCH {
            let received = self.notifications.receive(RecvFlags::DONTWAIT).map(|messages| {
                messages.for_each(|it| apply_notification(&mut self.mirror, &self.ports, &it));
            });
            match received {
                Ok(()) => {}
                Err(Errno::AGAIN) => return,
                Err(error) => {
                    self.warn(&format!(
                        "some changes to the kernel's routes were lost ({error}): reading them all again"
                    ));
                    self.mirror.is_in_doubt = true;
                }
            }
        }
    }

    /// Replaces the mirror. On error it stays as it was.
    fn dump(&mut self, meanwhile: &mut dyn FnMut()) -> io::Result<()> {
        let (began, mut socket, mut fresh) = (Instant::now(), Socket::new()?, Mirror::default());
        self.ports.keys().take(1).for_each(|tap| socket.await_changes(*tap));
        let route_header = |family: i32| [&[family as u8][..], &[0; ROUTE_HEADER - 1]].concat();
        let requests = [
            (RTM_GETNEXTHOP, vec![0; NEXTHOP_HEADER]),
            (libc::RTM_GETROUTE, route_header(libc::AF_INET)),
            (libc::RTM_GETROUTE, route_header(libc::AF_INET6)),
        ];
        let mut is_interrupted = false;
        for (kind, header) in requests {
            // A kernel without IPv6 answers that request with the routes of the families that it has.
            let is_asked_for =
                |to: IpNet| to.addr().is_ipv4() == (header[0] == libc::AF_INET as u8);
            is_interrupted |= socket.dump(kind, &header, |message| {
                meanwhile();
                match Event::parse(message) {
                    Ok(Some(Event::NewRoute(route, _))) if is_asked_for(route.prefix) => {
                        fresh.append(route);
                    }
                    Ok(Some(Event::NewObject(id, object))) => fresh.set_object(id, object),
                    Ok(_) => {}
                    Err(error) => tracing::debug!("a route of the kernel's is left out: {error}"),
                }
            })?;
        }
        let old = std::mem::replace(&mut self.mirror, fresh);
        self.read_notifications();
        self.mirror.is_in_doubt |= is_interrupted;
        self.compare_with(old);
        self.next_dump = Instant::now() + began.elapsed();
        Ok(())
    }

    /// Notes what a dump has removed. While IPv6 routes are changing, the kernel's dump of them can
    /// skip others. So one that it lacks is then kept until the next dump lacks it too, and dumps go
    /// on until one brings no news.
    fn compare_with(&mut self, mut old: Mirror) {
        let (mirror, missed_before) = (&mut self.mirror, std::mem::take(&mut self.missed));
        let is_ipv6 = |prefix: &&IpNet| prefix.addr().is_ipv6();
        let announced: HashSet<_> = mirror.changed.iter().filter(is_ipv6).copied().collect();
        let may_have_skipped = !announced.is_empty();
        if may_have_skipped {
            let is_news = |to: &IpNet| !old.routes.contains_key(to) && !announced.contains(to);
            mirror.is_in_doubt |= mirror.routes.keys().filter(is_ipv6).any(is_news);
        }
        mirror.changed.append(&mut old.changed);
        for (prefix, candidates) in old.routes {
            if mirror.routes.contains_key(&prefix) {
                continue;
            }
            let is_settled = announced.contains(&prefix) || missed_before.contains(&prefix);
            if may_have_skipped && prefix.addr().is_ipv6() && !is_settled {
                mirror.routes.insert(prefix, candidates);
                mirror.is_in_doubt = true;
                self.missed.insert(prefix);
            } else {
                mirror.changed.push(prefix);
            }
        }
        mirror.has_all_changed = true;
    }

    fn warn(&mut self, text: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("{text}");
        }
    }
}

fn apply_notification(mirror: &mut Mirror, taps: &HashMap<u32, u16>, message: &Message) {
    match Event::parse(message) {
        Ok(Some(Event::NewRoute(route, position))) => mirror.add(route, position),
        Ok(Some(Event::DeletedRoute(route))) => mirror.delete(&route),
        Ok(Some(Event::NewObject(id, object))) => mirror.set_object(id, object),
        Ok(Some(Event::DeletedObject(id))) => mirror.delete_object(id),
        // Without a word, the kernel removes routes and next-hop objects when their link goes, marks
        // next hops dead or alive, and removes a route if any one of its interfaces is deleted.
        Ok(Some(Event::Link { interface, is_deleted })) => {
            mirror.is_in_doubt |=
                taps.contains_key(&interface) || is_deleted && mirror.has_multipath_by(interface);
        }
        // It does likewise for an interface's last or first address, and removes the IPv4 routes
        // whose `src` has gone from any interface.
        Ok(Some(Event::Address { interface, is_ipv4, is_deleted })) => {
            mirror.is_in_doubt |= match taps.contains_key(&interface) {
                true => is_ipv4 || is_deleted,
                false => is_ipv4 && is_deleted,
            };
        }
        Ok(None) => {}
        // It may have replaced a route that could be read.
        Err(_) => mirror.is_in_doubt = true,
    }
}
