//! epoll, select and poll.

use std::ffi::{c_int, c_short};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::Sleeper;
use fastsock_session::wake::ones;
use libc::epoll_event;

use super::{slice, slice_mut, to_c};
use crate::abi::{vcl_poll_t, vcl_si_set};
use crate::epoll::{ERR, HUP, IN, OUT, READ_HUP};
use crate::waiting;
use crate::watch::Watch;
use crate::worker::{self, INDEX_MASK, Worker};

const MILLISECOND: f64 = 1e-3;
const WORD_BITS: usize = vcl_si_set::BITS as usize;

/// Converts a timeout in seconds. A negative one gives `None`, which means no timeout.
fn limit(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

/// Returns the handle of a new set, which is no kernel descriptor.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_epoll_create() -> c_int {
    to_c(worker::with(Worker::add_set))
}

/// As `epoll_ctl`. A session can be in one set, and a set in none.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_epoll_ctl(
    set: u32,
    operation: c_int,
    handle: u32,
    event: *mut epoll_event,
) -> c_int {
    to_c(worker::with(|worker| {
        let (set, index) = (set_index(worker, set)?, worker.index_of(handle)?);
        if worker.sets.contains_key(&index) {
            return Err(Errno::INVAL);
        }
        let session = worker.sessions.get_mut(index as usize).and_then(Option::as_mut);
        let session = session.ok_or(Errno::BADFD)?;
        let asked = || event.as_ref().map(|&event| Watch::new(set, event)).ok_or(Errno::INVAL);
        let before = session.watch;
        session.watch = match (operation, before) {
            (libc::EPOLL_CTL_ADD, None) => Some(asked()?),
            (libc::EPOLL_CTL_ADD, Some(_)) => return asked().and(Err(Errno::EXIST)),
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, None) => return Err(Errno::NOENT),
            (libc::EPOLL_CTL_MOD, Some(watch)) if watch.set == set => Some(asked()?),
            (libc::EPOLL_CTL_DEL, Some(watch)) if watch.set == set => {
                worker.sets.entry(set).and_modify(|set| set.disarm(index, session));
                None
            }
            _ => return Err(Errno::INVAL),
        };
        worker.rearm(index).inspect_err(|_| {
            worker.sessions[index as usize].iter_mut().for_each(|session| session.watch = before);
        })
    }))
}

fn set_index(worker: &Worker, handle: u32) -> Result<u32, Errno> {
    match worker.index_of(handle)? {
        index if worker.sets.contains_key(&index) => Ok(index),
        index if worker.session_at(index).is_some() => Err(Errno::INVAL),
        _ => Err(Errno::BADFD),
    }
}

/// Returns how many events there are. `milliseconds` is -1 to wait for ever, and 0 or -2 not to
/// wait. A session's end is reported once, after its data.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_epoll_wait(
    set: u32,
    events: *mut epoll_event,
    max_events: c_int,
    milliseconds: f64,
) -> c_int {
    let timeout = limit(if milliseconds == -2.0 { 0.0 } else { milliseconds * MILLISECOND });
    let check = |worker: &mut Worker| {
        let index = set_index(worker, set)?;
        let len = usize::try_from(max_events).ok().filter(|&len| len > 0).ok_or(Errno::INVAL)?;
        let (room, is_recovering) = (slice_mut(events, len)?, worker.app.config.use_mq_eventfd);
        let set = worker.sets.get_mut(&index).ok_or(Errno::BADFD)?;
        Ok(set.collect(&mut worker.sessions, room, is_recovering))
    };
    let watch = |worker: &mut Worker, sleeper: &mut Sleeper| {
        worker.sets.entry(set & INDEX_MASK).and_modify(|set| set.watch(sleeper));
    };
    to_c(waiting::for_events(timeout, check, watch))
}

/// As `select`, over session indices. `except_map` reports peers that have closed or reset.
/// `timeout` is in seconds, but with `use-mq-eventfd` in milliseconds; -1 is for ever.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_select(
    bits: c_int,
    read_map: *mut vcl_si_set,
    write_map: *mut vcl_si_set,
    except_map: *mut vcl_si_set,
    timeout: f64,
) -> c_int {
    let prepare = |worker: &mut Worker| {
        let bits = usize::try_from(bits).map_err(|_| Errno::INVAL)?;
        let words = bits.div_ceil(WORD_BITS);
        let mut maps = [read_map, write_map, except_map].map(|map| slice_mut(map, words).ok());
        // Each entry holds the number of a map, a session's index, and the events that set its bit.
        let mut asked = Vec::new();
        for (number, events) in [IN | ERR, OUT | ERR, READ_HUP | ERR].into_iter().enumerate() {
            let words = maps[number].iter().flat_map(|map| map.iter().enumerate());
            let indices =
                words.flat_map(|(at, &word)| ones(word).map(move |bit| at * WORD_BITS + bit));
            asked.extend(indices.filter(|&index| index < bits).map(|it| (number, it, events)));
        }
        check_open(worker, &asked)?;
        maps.iter_mut().flatten().for_each(|map| map.fill(0));
        let unit = if worker.app.config.use_mq_eventfd { MILLISECOND } else { 1.0 };
        Ok((maps, asked, limit(timeout * unit)))
    };
    to_c(worker::with(prepare).and_then(|(mut maps, asked, timeout)| {
        let check = |worker: &mut Worker| {
            let is_ready =
                |&&(_, index, events): &&_| readiness(worker, index as u32, events) & events != 0;
            let mark = |&(number, index, _): &(usize, usize, _)| {
                maps[number].as_mut().map(|map| map[index / WORD_BITS] |= 1 << (index % WORD_BITS))
            };
            match asked.iter().filter(is_ready).filter_map(mark).count() {
                // A signal handler may have closed one of the sessions in the meantime.
                0 => check_open(worker, &asked).map(|()| 0),
                count => Ok(count),
            }
        };
        let watch = |worker: &mut Worker, sleeper: &mut Sleeper| {
            watch_all(worker, sleeper, asked.iter().map(|&(_, index, _)| index as u32));
        };
        waiting::for_events(timeout, check, watch)
    }))
}

fn check_open(worker: &Worker, asked: &[(usize, usize, u32)]) -> Result<(), Errno> {
    let are_open = asked.iter().all(|&(_, index, _)| worker.session_at(index as u32).is_some());
    are_open.then_some(()).ok_or(Errno::BADFD)
}

/// As `poll`, but an entry that is both readable and writable counts twice. `seconds` is -1 to
/// wait for ever.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_poll(
    entries: *mut vcl_poll_t,
    count: u32,
    seconds: f64,
) -> c_int {
    let check = |worker: &mut Worker| {
        let entries = slice_mut(entries, count as usize)?;
        Ok(entries.iter_mut().map(|entry| poll_one(worker, entry)).sum())
    };
    let watch = |worker: &mut Worker, sleeper: &mut Sleeper| {
        let entries = slice(entries, count as usize).unwrap_or_default();
        watch_all(worker, sleeper, entries.iter().flat_map(|entry| worker.index_of(entry.sh)));
    };
    to_c(waiting::for_events(limit(seconds), check, watch))
}

/// Sets `revents`, and returns how much the entry adds to the result of `vppcom_poll`.
fn poll_one(worker: &Worker, entry: &mut vcl_poll_t) -> usize {
    use fastsock_session::client::ConnectState::{Broken, Refused};
    let asked = entry.events as u32 & (IN | OUT);
    let index = worker.index_of(entry.sh).unwrap_or(u32::MAX);
    let events = match worker.session_at(index) {
        None => HUP,
        Some(session) if !session.has_started() => ERR,
        Some(session) => match (session.socket.connect_state(), readiness(worker, index, asked)) {
            (Refused, _) => ERR,
            (Broken, _) if session.has_unseen_data() => HUP | asked & IN,
            (Broken, _) => HUP,
            (_, ready) if ready & ERR != 0 => HUP,
            (_, ready) => ready & asked,
        },
    };
    entry.revents = events as c_short;
    (events & (IN | OUT)).count_ones().max((events != 0).into()) as usize
}

/// The events that are ready on a session. A listener that is waiting for a new daemon has none.
fn readiness(worker: &Worker, index: u32, interest: u32) -> u32 {
    let is_recovering = worker.app.config.use_mq_eventfd && worker.attachment.is_dead();
    let session = worker.session_at(index).filter(|it| !is_recovering || it.listening.is_none());
    session.map_or(0, |session| session.readiness(interest))
}

fn watch_all(worker: &Worker, sleeper: &mut Sleeper, indices: impl Iterator<Item = u32>) {
    let sessions = indices.filter_map(|index| worker.session_at(index));
    sessions.for_each(|session| sleeper.watch(&session.socket));
}
