//! Debian's FRR, started by its own script in a mount namespace that has private copies of its
//! folders.

use super::{Protocol, Speaker};
use crate::process::Process;
use crate::shell::Shell;

/// Its argument is the file that becomes `frr.conf`.
const START: &str = r#"
    set -e
    cp -a /etc/frr "$1.etc"
    cp "$1" "$1.etc/frr.conf"
    sed -i -E 's/^(bgpd|ospfd|ospf6d)=no/\1=yes/' "$1.etc/daemons"
    mount --bind "$1.etc" /etc/frr
    for folder in /run /var/tmp /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done
    install -d -o frr -g frr /run/frr /var/log/frr /var/lib/frr
    /usr/lib/frr/frrinit.sh start
"#;

pub(super) fn start(shell: &Shell, speaker: Speaker, protocol: Protocol) -> Process {
    let name = format!("frr{}.conf", speaker.number);
    let config = match protocol {
        Protocol::Bgp => bgp(speaker),
        Protocol::Ospf => ospf(speaker),
    };
    shell.write(&name, format!("frr defaults datacenter\n{config}"));
    shell.write(&format!("{name}.sh"), START);
    shell.start(&format!("unshare --mount sh {name}.sh {name}"))
}

fn bgp(Speaker { number, lan }: Speaker) -> String {
    let other = 3 - number;
    let family = |family: &str, network: String, neighbors: [String; 2]| {
        let each =
            |line: &str| neighbors.each_ref().map(|it| format!("neighbor {it} {line}\n")).concat();
        let sessions = each(&format!("remote-as 6500{other}")) + &each("timers connect 1");
        format!(
            "{sessions}address-family {family} unicast\nnetwork {network}\n{}exit-address-family\n",
            each("activate")
        )
    };
    [
        format!("router bgp 6500{number}\nbgp router-id 198.18.1.{number}\n"),
        "no bgp default ipv4-unicast\n".to_owned(),
        family("ipv4", format!("198.18.{lan}.0/24"), [1, 2].map(|n| format!("198.18.{n}.{other}"))),
        family(
            "ipv6",
            format!("fd00:18:{lan}::/64"),
            [1, 2].map(|n| format!("fd00:18:{n}::{other}")),
        ),
    ]
    .concat()
}

fn ospf(Speaker { number, lan }: Speaker) -> String {
    let mut config = ["ospf", "ospf6"]
        .map(|name| format!("router {name}\n{name} router-id 198.18.1.{number}\nexit\n"))
        .concat();
    for (link, kind) in [(lan, "passive"), (1, "network broadcast"), (2, "network point-to-point")]
    {
        config += &format!("interface link{link}\n");
        for line in ["hello-interval 1", "dead-interval 4", kind, "area 0.0.0.0"] {
            config += &format!("ip ospf {line}\nipv6 ospf6 {line}\n");
        }
        config += "exit\n";
    }
    config
}
