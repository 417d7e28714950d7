//! Seeded storms of processes that fork, stall and die, after which nothing may be left.

use fastrand::Rng;
use fastsock_session::client::{Attachment, EventSet, Flags, PendingFork, Registration, Socket};
use fastsock_session::shared::CHUNK_SIZE;

use crate::harness::{millis, secs};
use crate::server::{Listener, MIB, Server, open, read_all};

struct Process {
    attachment: &'static Attachment,
    sockets: Vec<Socket>,
    sets: Vec<EventSet>,
}

impl Process {
    fn holding(socket: Socket) -> Self {
        Self { attachment: socket.attachment(), sockets: vec![socket], sets: Vec::new() }
    }
}

/// A process dies without closing anything.
impl Drop for Process {
    fn drop(&mut self) {
        self.attachment.detach();
    }
}

struct Storm {
    server: Server,
    random: Rng,
    /// Its process outlives the storm, and so does its application.
    listener: Listener,
    processes: Vec<Process>,
    /// Children that have been forked and never run.
    stopped: Vec<PendingFork>,
}

impl Storm {
    fn step(&mut self) {
        let Self { server, random, listener, processes, stopped } = self;
        if processes.len() < 3 {
            return processes.push(Process::holding(server.hand_over(&listener.socket)));
        }
        let chosen = random.usize(..processes.len());
        let Process { attachment, sockets, sets } = &mut processes[chosen];
        let any = random.usize(..sockets.len());
        match random.u8(..32) {
            0 => drop(processes.swap_remove(chosen)),
            1 | 2 => stopped.push(attachment.prepare_fork(sockets.iter().map(Socket::handle))),
            3 if !stopped.is_empty() => drop(stopped.swap_remove(random.usize(..stopped.len()))),
            4 => {
                let heir = Process::holding(server.hand_over(&sockets[any]));
                processes.push(heir);
            }
            5..10 => {
                let socket = open(attachment);
                // Some sockets are never used, and some connections never accepted.
                _ = random.bool().then(|| socket.connect(listener.address));
                sockets.push(socket);
            }
            10..14 => sockets.extend(sockets[0].accept(true, || Ok(())).ok().map(|it| it.0)),
            14..16 if any > 0 => drop(sockets.swap_remove(any)),
            16 => {
                let mut set = EventSet::new(attachment);
                set.add(&sockets[any], Registration { key: 0, interest: 1, data: 0 }).unwrap();
                sets.push(set);
            }
            17..24 => {
                let flags = Flags { dont_wait: true, ..Flags::default() };
                _ = sockets[any].send(&mut &vec![0; random.usize(..MIB / 2)][..], flags);
            }
            24..26 => {
                sockets[any].set_nonblocking(true);
                read_all(&sockets[any]);
            }
            26 => server.run_for(millis(random.u64(..3000))),
            _ => _ = server.turn(),
        }
    }
}

#[test]
fn a_storm_leaves_memory_and_slots_as_they_were() {
    for seed in 0..12 {
        let mut server = Server::with_memory([2, 64][seed % 2] * MIB);
        let program = server.attach();
        let (listener, random) = (server.listen(program), Rng::with_seed(seed as u64));
        let mut storm =
            Storm { server, random, listener, processes: Vec::new(), stopped: Vec::new() };
        (0..600).for_each(|_| storm.step());
        let Storm { mut server, listener, processes, stopped, .. } = storm;
        drop((processes, stopped));
        server.run_until(&format!("seed {seed} has left nothing"), secs(5), |server| {
            while listener.socket.accept(true, || Ok(())).is_ok() {}
            (
                server.total(|app| app.pids.len()),
                server.total(|app| app.sessions),
                server.host_sockets(),
            ) == (1, 1, 1)
                && server.total(|app| app.buffer_bytes) <= 16 * CHUNK_SIZE
        });
        let (client, served) = server.connect(program, &listener);
        server.transfer(&client, &served, MIB);
    }
}
