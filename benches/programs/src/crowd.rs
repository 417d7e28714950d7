//! The time and memory that it takes to open and hold very many connections.

use std::io;
use std::time::Instant;

use fastsock::{Event, Lcore, Socket};
use serde_json::{Value, json};

use crate::lab::{self, Lab};
use crate::{MESSAGE, resident_bytes};

/// The most connections that are being opened at once.
const CONNECTING: usize = 256;

/// Makes connections that have each had one message echoed. Returns their client ends.
pub(crate) fn establish(lcore: &mut Lcore, count: usize) -> io::Result<Vec<Socket>> {
    let (mut clients, mut echoed) = (Vec::with_capacity(count), 0);
    while echoed < count {
        while clients.len() < count.min(echoed + CONNECTING) {
            let client = lcore.connect("a", lab::server(clients.len()))?;
            lcore.send(client, vec![b'x'; MESSAGE])?;
            clients.push(client);
        }
        lcore.poll(None);
        while let Some(event) = lcore.next_event() {
            match event {
                Event::Received(socket) if is_client(lcore, socket) => {
                    echoed += usize::from(lcore.receive(socket).is_some());
                }
                Event::Received(socket) => _ = lab::echo(lcore, socket)?,
                Event::Failed(_, error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(clients)
}

pub(crate) fn is_client(lcore: &Lcore, socket: Socket) -> bool {
    lcore.peer_addr(socket).is_some_and(|peer| peer.port() == lab::server(0).port())
}

pub(crate) fn measure(lab: &Lab, count: usize) -> io::Result<Value> {
    let mut figures = lab.start()?.run(move |lcore| {
        lab::listen(lcore)?;
        // These first connections touch the memory that the stack needs whatever the count.
        establish(lcore, 2 * CONNECTING)?;
        let (start, before) = (Instant::now(), resident_bytes()?);
        establish(lcore, count)?;
        let (seconds, bytes) = (start.elapsed().as_secs_f64(), resident_bytes()? - before);
        Ok(json!({
            "microseconds_each": seconds * 1e6 / count as f64,
            "bytes_an_end": bytes / (2 * count as u64),
        }))
    });
    figures.remove(0)
}
