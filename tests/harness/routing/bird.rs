//! Debian's BIRD 2.

use super::{Protocol, Speaker};
use crate::process::Process;
use crate::shell::Shell;

/// Its control socket is `NAME.ctl`.
pub fn start_bird(shell: &Shell, name: &str, config: &str) -> Process {
    shell
        .write(&format!("{name}.conf"), format!("log stderr all;\nprotocol device {{}}\n{config}"));
    shell.start(&format!("bird -f -c {name}.conf -s {name}.ctl"))
}

pub(super) fn start(
    shell: &Shell,
    Speaker { number, lan }: Speaker,
    protocol: Protocol,
) -> Process {
    let mut config = format!("router id 198.18.1.{number};\n");
    for (family, version, subnet) in [("ipv4", 2, "198.18.N."), ("ipv6", 3, "fd00:18:N::")] {
        config += &format!(
            "protocol kernel {{ merge paths on; {family} {{ export where source != RTS_DEVICE; }}; }}\n"
        );
        let session = |link: &str| {
            let (subnet, other) = (subnet.replace('N', link), 3 - number);
            format!(
                "protocol bgp {{
                     local {subnet}{number} as 6500{number};
                     neighbor {subnet}{other} as 6500{other};
                     connect delay time 1;
                     connect retry time 1;
                     error wait time 1, 2;
                     {family} {{ import all; export where source = RTS_DEVICE; }};
                 }}\n"
            )
        };
        config += &match protocol {
            Protocol::Bgp => format!(
                "protocol direct {{ {family}; interface \"link{lan}\"; }}\n{}",
                ["1", "2"].map(session).concat()
            ),
            Protocol::Ospf => format!(
                "protocol ospf v{version} {{
                     area 0 {{
                         interface \"link{lan}\" {{ stub; }};
                         interface \"link1\" {{ type broadcast; hello 1; wait 2; retransmit 2; dead 10; }};
                         interface \"link2\" {{ type ptp; hello 1; retransmit 2; dead 10; }};
                     }};
                 }}\n"
            ),
        };
    }
    start_bird(shell, &format!("bird{number}"), &config)
}
