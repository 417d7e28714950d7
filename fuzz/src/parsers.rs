//! The `config`, `routes` and `acl` targets, which fuzz the parsers of users' files. Input that
//! parses is then put to use.

use std::sync::LazyLock;

use fastsock_protocols::Host;
use fastsock_protocols::acl::{Acl, Filter};
use fastsock_protocols::route::RouteTable;

use crate::harness::peer::lone_host;
use crate::harness::samples::samples;

const LAB: &str = include_str!("../../stack/runtime/src/config/lab.toml");

pub fn config(input: &[u8]) {
    let Ok(config) = fastsock_runtime::config::parse("fuzz", &String::from_utf8_lossy(input))
    else {
        return;
    };
    for host in &config.stack.hosts {
        drop(Host::new(&config.stack.host_config(host)));
    }
}

/// A NUL byte separates the routes to add from those to withdraw.
pub fn routes(input: &[u8]) {
    static LAB_HOST: LazyLock<fastsock_protocols::host_config::HostConfig> = LazyLock::new(|| {
        let stack = fastsock_runtime::config::lab().stack;
        stack.host_config(&stack.hosts[0])
    });
    let (text, mut table) = (String::from_utf8_lossy(input), RouteTable::new(&LAB_HOST));
    let (added, withdrawn) = text.split_once('\0').unwrap_or((&text, &text));
    for adds in [true, false] {
        let before = table.list(None, usize::MAX);
        let outcome = if adds { table.add(added, "") } else { table.withdraw(withdrawn) };
        let after = table.list(None, usize::MAX);
        assert!(outcome.is_ok() || after == before, "a refused file has changed the table");
        for route in after {
            let first = route.prefix.split('/').next().and_then(|it| it.parse().ok());
            assert!(table.get(first.unwrap()).is_some(), "{route:?} is not found");
        }
    }
}

pub fn acl(input: &[u8]) {
    static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(samples);
    let Ok(acl) = Acl::parse(&String::from_utf8_lossy(input)) else { return };
    (0..acl.rule_count()).for_each(|index| drop(acl.report(index, 0)));
    let printed = acl.to_string();
    assert_eq!(Acl::parse(&printed).map(|it| it.to_string()), Ok(printed));
    let mut net = lone_host();
    net.b.host.set_filter(None, Some(Filter::new(acl.into())));
    net.inject(&SAMPLES);
}

pub(crate) fn config_seeds() -> Vec<Vec<u8>> {
    let rest = "lcores = [0]\nidle = 'poll'\nbuffers = 4096\ngroup = 0\n\
        tcp = { engine = 'native', send_buffer = '1M', receive_buffer = 65536 }\n\
        limits = { sessions = 9, application_memory = '8M', half_open = 0, neighbors = 9 }\n\
        cable.lab = { rate = '10G', delay = '5ms', loss = '0.1%', queue = 64 }\n\
        route = [{ to = '198.19.0.0/16', via = '198.18.0.2' }]\n\
        neighbor = [{ address = 'fd00:18::9', mac = '02:00:00:00:00:09' }]\n";
    let device = "[[port]]\ndevice = 'net_tap0,iface=fs0'\naddresses = ['198.18.0.1/31']\n\
        name = 'up'\nmtu = 9000\nforwarding = true\nqueues = 2\n[[port]]\ndevice = '0000:03:00.0'\n\
        addresses = ['fd00:18::1/127']\n";
    vec![LAB.into(), [rest, LAB].concat().into(), device.into()]
}

pub(crate) fn route_seeds() -> Vec<Vec<u8>> {
    let ours = "198.19.0.0/16 via 198.18.0.2\n198.19.1.128/25 198.18.0.3 # a remark\n\
        fd00:18:1::/48 fd00:18::2\n\x00198.19.0.0/16\n";
    let printed = "default via 198.18.0.2 dev eth0 proto static metric 100 onlink\n\
        blackhole 198.19.9.0/24\nunreachable fd00:18:9::/64\n198.19.2.0/24 proto bgp\n\
        \tnexthop via 198.18.0.2 dev eth0 weight 1\n\tnexthop via 198.18.0.3 weight 3\n";
    vec![ours.into(), printed.into()]
}

pub(crate) fn acl_seeds() -> Vec<Vec<u8>> {
    let ours = "permit tcp from 198.18.0.0/24 port 1024-65535 to port 80\n\
        deny 17 to fd00:18::/64 port 53 # a remark\npermit icmp\n\
        permit tcp established\ndeny tcp flags 0x02/0x12\npermit ethertype 0x8847\ndeny\n";
    let classbench =
        "@198.18.0.0/24\t198.18.0.2/32\t0 : 65535\t80 : 80\t0x06/0xFF\t0x0000/0x0000\n";
    vec![ours.into(), classbench.into()]
}
