//! Echoes on the embedded stack. Each lcore runs its share of the clients, and their servers.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use fastsock::Event;

use crate::lab::{self, Lab};
use crate::{IN_FLIGHT, MESSAGE, crowd, meeting, rate_of};

const NO_WAIT: Option<Duration> = Some(Duration::ZERO);

pub(crate) fn over_tcp(
    lab: &Lab,
    idle: usize,
    meet: Option<PathBuf>,
    span: Duration,
) -> io::Result<f64> {
    lab.total(move |lcore, all| {
        lab::listen(lcore)?;
        all.wait();
        // The busy connections are scattered among the idle ones, as they would be in a real
        // server.
        let (busy, idle) = (IN_FLIGHT / lcore.count(), idle / lcore.count());
        let clients = crowd::establish(lcore, busy + idle)?;
        if let Some(folder) = &meet {
            meeting::meet(folder, lcore)?;
        }
        for &client in clients.iter().step_by(clients.len() / busy).take(busy) {
            lcore.send(client, vec![b'x'; MESSAGE])?;
        }
        // Clients too send back what they get, so an exchange is two messages.
        let bytes = rate_of(span, || {
            lcore.poll(NO_WAIT);
            let mut bytes = 0;
            while let Some(event) = lcore.next_event() {
                match event {
                    Event::Received(socket) => bytes += lab::echo(lcore, socket)?,
                    Event::Failed(_, error) => return Err(error),
                    _ => {}
                }
            }
            Ok(bytes)
        });
        Ok(bytes? / (2 * MESSAGE) as f64)
    })
}

pub(crate) fn over_udp(lab: &Lab, length: usize, span: Duration) -> io::Result<f64> {
    lab.total(move |lcore, all| {
        let server = lcore.bind_udp("b", lab::server(0))?;
        all.wait();
        let client = lcore.bind_udp("a", ([0; 4], 0).into())?;
        for _ in 0..IN_FLIGHT / lcore.count() {
            lcore.send_to(client, vec![b'x'; length], lab::server(0))?;
        }
        rate_of(span, || {
            lcore.poll(NO_WAIT);
            while lcore.next_event().is_some() {}
            let mut answers = 0;
            for socket in [server, client] {
                while let Some((buffer, sender)) = lcore.receive_from(socket) {
                    lcore.send_to(socket, buffer, sender)?;
                    answers += usize::from(socket == client);
                }
            }
            Ok(answers)
        })
    })
}
