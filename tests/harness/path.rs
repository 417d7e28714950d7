//! One impaired cable between two routers, with a host on the stack and a Linux host at each end.
//!
//! ```text
//! a     198.18.10.2 --.                       .-- 198.18.20.2 b
//!                      left --- path --- right
//! Linux 198.18.11.2 --'                       '-- 198.18.21.2 Linux
//! ```

use crate::daemon::Daemon;
use crate::shell::Shell;
use crate::stand::{Host, Stand};

pub struct Path {
    pub stack: Ends,
    /// It uses CUBIC.
    pub linux: Ends,
    pub daemon: Daemon,
}

pub struct Ends {
    pub client: Host,
    pub server: Host,
    /// The server's.
    pub address: &'static str,
}

impl Path {
    /// `cable` is the body of a config's `[cable.path]`. The daemon runs in `shell`.
    pub fn new(shell: &Shell, engine: &str, cable: &str) -> Self {
        let config =
            format!("{}{}[cable.path]\n{cable}", half("a", "left", 1), half("b", "right", 2));
        let daemon = Daemon::up_with(shell, engine, &config);
        let [client, server] = [1, 2].map(|side| {
            let shell = shell.hand_over(&format!("tap{side}"));
            for step in [
                format!("link set tap{side} name eth0 up"),
                format!("address add 198.18.{side}1.2/24 dev eth0"),
                format!("route add default via 198.18.{side}1.1 congctl cubic"),
            ] {
                shell.run(&format!("ip {step}"));
            }
            Host::on_kernel(shell)
        });
        let linux = Ends { client, server, address: "198.18.21.2" };
        let [client, server] = Stand::hosts(&daemon);
        Self { stack: Ends { client, server, address: "198.18.20.2" }, linux, daemon }
    }
}

/// A host and its router. The routers know each other, so that no lost ARP stalls a run.
fn half(host: &str, router: &str, side: u8) -> String {
    let other = 3 - side;
    format!(
        "[[port]]
         host = '{host}'
         cable = '{host}'
         addresses = ['198.18.{side}0.2/24']
         [[route]]
         host = '{host}'
         to = '198.18.0.0/15'
         via = '198.18.{side}0.1'

         [[port]]
         host = '{router}'
         cable = '{host}'
         addresses = ['198.18.{side}0.1/24']
         forwarding = true
         [[port]]
         host = '{router}'
         device = 'net_tap{side},iface=tap{side}'
         addresses = ['198.18.{side}1.1/24']
         forwarding = true
         [[port]]
         host = '{router}'
         cable = 'path'
         mac = '02:00:00:00:00:0{side}'
         addresses = ['198.18.0.{side}/24']
         forwarding = true
         [[route]]
         host = '{router}'
         to = '198.18.{other}0.0/23'
         via = '198.18.0.{other}'
         [[neighbor]]
         host = '{router}'
         address = '198.18.0.{other}'
         mac = '02:00:00:00:00:0{other}'\n"
    )
}
