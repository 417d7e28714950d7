//! The embedded stack that the programs run on, with clients on host `a` and servers on `b`.

use std::io;
use std::net::SocketAddr;
use std::sync::Barrier;

use clap::Args;
use fastsock::{Lcore, Socket, Stack};

pub(crate) const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// Each server address gives the client some 28,000 more connections.
const SERVER_ADDRESSES: usize = 100;
const PORT: u16 = 7000;

#[derive(Args)]
pub(crate) struct Lab {
    #[arg(long, value_delimiter = ',')]
    lcores: Vec<usize>,
    #[arg(long, default_value = "auto")]
    engine: String,
}

/// The server's address with this number. The server on Linux has only the first.
pub(crate) fn server(number: usize) -> SocketAddr {
    ([198, 18, 0, 2 + (number % SERVER_ADDRESSES) as u8], PORT).into()
}

impl Lab {
    pub(crate) fn is_wanted(&self) -> bool {
        !self.lcores.is_empty()
    }

    pub(crate) fn start(&self) -> io::Result<Stack> {
        let Self { lcores, engine } = self;
        let lcores = if self.is_wanted() { format!("lcores = {lcores:?}") } else { String::new() };
        let addresses = (0..SERVER_ADDRESSES).map(|it| format!("{}/16", server(it).ip()));
        let addresses: Vec<_> = addresses.collect();
        let [a, b] =
            [CLIENT_MAC, SERVER_MAC].map(|mac| mac.map(|it| format!("{it:02x}")).join(":"));
        let config = format!(
            "{lcores}
             tcp.engine = {engine:?}
             port = [
                 {{ host = 'a', cable = 'lab', mac = '{a}', addresses = ['198.18.0.1/24'] }},
                 {{ host = 'b', cable = 'lab', mac = '{b}', addresses = {addresses:?} }},
             ]
             route = [{{ host = 'b', to = '198.19.0.0/16', via = '198.18.0.1' }}]"
        );
        Stack::start(&config.parse()?)
    }

    /// The sum of the lcores' figures. `program` gets a barrier for them all to meet at.
    pub(crate) fn total(
        &self,
        program: impl Fn(&mut Lcore, &Barrier) -> io::Result<f64> + Send + Sync + 'static,
    ) -> io::Result<f64> {
        let barrier = Barrier::new(self.lcores.len());
        self.start()?.run(move |lcore| program(lcore, &barrier)).into_iter().sum()
    }
}

pub(crate) fn listen(lcore: &mut Lcore) -> io::Result<Socket> {
    lcore.listen("b", ([0; 4], PORT).into())
}

/// Sends back all that has come, and returns how many bytes that was.
#[inline]
pub(crate) fn echo(lcore: &mut Lcore, socket: Socket) -> io::Result<usize> {
    let mut bytes = 0;
    while let Some(buffer) = lcore.receive(socket) {
        bytes += buffer.len();
        lcore.send(socket, buffer)?;
    }
    Ok(bytes)
}
