use fastsock_protocols::route::RouteTable;
use proptest::prelude::*;

use super::*;
use crate::config::{IdleMode, Link};

const FULL: &str = r#"lcores = [3]
idle = "poll"
group = "root"
[tcp]
engine = "smoltcp"
send_buffer = "1M"
receive_buffer = 65_536
[[port]]
device = "3:00.0"
addresses = [
    "198.18.0.1/24",
    "fd00:18::1/64",
]
mtu = 9000
mac = "02-00-00-00-00-0A"
[[route]]
to = "198.19.0.0/16"
via = "198.18.0.2"
[[neighbor]]
address = "198.18.0.3"
mac = "02:00:00:00:00:02"
"#;

#[test]
fn every_key_is_read() {
    for text in [FULL.to_owned(), format!("\u{feff}{}", FULL.replace('\n', "\r\n"))] {
        let Config { stack, group, .. } = parse("f", &text).unwrap();
        assert_eq!((&stack.cpus[..], stack.idle, group), (&[3][..], IdleMode::Poll, Some(0)));
        assert_eq!(
            (stack.tcp.send_buffer, stack.tcp.receive_buffer),
            (Some(1 << 20), Some(65_536))
        );
        let (host, port) = (&stack.hosts[0], &stack.hosts[0].ports[0]);
        assert_eq!((host.name.as_str(), port.name.as_str(), port.mtu), ("default", "eth0", 9000));
        assert_eq!(port.link, Link::Device("0000:03:00.0".parse().unwrap()));
        assert_eq!(port.mac, Some([2, 0, 0, 0, 0, 10]));
        assert_eq!(format!("{:?}", port.addresses), "[198.18.0.1/24, fd00:18::1/64]");
        assert_eq!(host.routes[0].via.to_string(), "198.18.0.2");
        assert_eq!(host.neighbors[0].mac, [2, 0, 0, 0, 0, 2]);
    }
}

#[test]
fn a_routers_keys_are_read() {
    let port = "forwarding = true\nqueues = 4\nrx_descriptors = 512\ntx_descriptors = 2048";
    let text = FULL.replace("[3]", "[3, 1]\nbuffers = 5000").replace("mtu = 9000", port);
    let text = text.replace("\"198.18.0.2\"", "['198.18.0.2', '198.18.0.4']");
    let stack = parse("f", &text).unwrap().stack;
    let (host, port) = (&stack.hosts[0], &stack.hosts[0].ports[0]);
    assert_eq!((&stack.cpus[..], stack.buffers), (&[3, 1][..], Some(5000)));
    assert_eq!((port.forwarding, port.queues), (true, Some(4)));
    assert_eq!((port.descriptors.rx, port.descriptors.tx), (512, 2048));
    assert!(host.routes.iter().map(|it| it.via.to_string()).eq(["198.18.0.2", "198.18.0.4"]));
}

#[test]
fn spaces_among_a_devices_arguments_do_not_count() {
    let text = FULL.replace("3:00.0", "net_pcap0 , rx_pcap = /a b.pcap, infinite_rx=1");
    let expected = "net_pcap0,rx_pcap=/a b.pcap,infinite_rx=1".parse().unwrap();
    assert_eq!(parse("f", &text).unwrap().stack.hosts[0].ports[0].link, Link::Device(expected));
}

#[test]
fn two_ports_cannot_make_one_kernel_interface() {
    let two = |first: &str, second: &str| {
        let port = |n, keys| format!("[[port]]\naddresses = ['198.18.{n}.1/24']\n{keys}\n");
        parse("f", &(port(0, first) + &port(1, second))).map(drop).map_err(|it| it.to_string())
    };
    let (own, beside) = ("device = 'net_tap0,iface=a'", "device = '3:00.0'\ntap = 'a'");
    for (first, second, complaint) in [
        (own, "device = 'net_tap1,iface=a'", "is an earlier port's too"),
        (own, beside, "repeats \"a\""),
        (beside, own, "repeats \"a\""),
    ] {
        assert!(two(first, second).unwrap_err().contains(complaint), "{second}");
        assert_eq!(two(first, &second.replace("a'", "b'")), Ok(()));
    }
}

/// A config with a port for each of these sets of keys.
fn ports(keys: &[&str]) -> std::result::Result<StackConfig, String> {
    let port = |(n, keys)| format!("[[port]]\naddresses = ['fd00:18:{n:x}::1/64']\n{keys}\n");
    let text: String = keys.iter().enumerate().map(port).collect();
    parse("f", &text).map(|config| config.stack).map_err(|error| error.to_string())
}

#[test]
fn ports_that_name_one_device_share_it_and_its_keys() {
    let stack = ports(&[
        "device = 'net_af_packet0,iface=a,qpairs=2'\nvlan = 10",
        "device = 'net_af_packet1,qpairs=2,iface=a'\nvlan = 20\nqueues = 2\nhost = 'b'",
        "device = 'net_af_packet0'\nrx_descriptors = 512\nqueues = 2",
    ]);
    let stack = stack.unwrap();
    assert!(stack.devices().map(DeviceSpec::name).eq(["net_af_packet0"]));
    assert!(stack.ports().all(|port| (port.queues, port.descriptors.rx) == (Some(2), 512)));

    let first = "device = 'net_af_packet0,iface=a'\nvlan = 10\nqueues = 1";
    for (second, complaint) in [
        ("device = 'net_af_packet1,iface=a'\nvlan = 10", "both have VLAN 10"),
        ("device = 'net_af_packet0,iface=b'\nvlan = 20", "with other arguments"),
        ("device = 'net_af_packet1,iface=a,qpairs=2'", "write \"net_af_packet0,iface=a\""),
        ("device = 'net_af_packet0'\nqueues = 2", "an earlier port has given it as 1"),
    ] {
        let error = ports(&[first, second]).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn every_vlan_of_two_trunks_fits_with_a_tap_each() {
    let port =
        |n| format!("device = 'net_null{}'\nvlan = {}\ntap = 't{n}'", n / 4094, n % 4094 + 1);
    let keys: Vec<_> = (0..8193).map(port).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    assert_eq!(ports(&keys[..8192]).unwrap().hosts[0].ports[8191].name, "eth8191");
    assert!(ports(&keys).unwrap_err().contains("8192 fit"));
}

#[test]
fn the_lab_is_two_hosts_on_one_cable() {
    let stack = lab().stack;
    assert!(stack.hosts.iter().map(|host| &host.name).eq(["a", "b"]));
    assert!(stack.ports().all(|port| port.link == Link::Cable("lab".into())));
}

#[test]
fn a_cables_impairments_are_read_and_checked() {
    let lab = |table: &str| parse("f", &format!("{}{table}", include_str!("lab.toml")));
    let all = "[cable.lab]\nrate = '2.5G'\ndelay = '5ms'\nloss = '50%'\nqueue = 64\nseed = 7";
    let cable = lab(all).unwrap().stack.cables["lab"];
    let values = (cable.rate, cable.delay.as_millis(), cable.loss, cable.queue, cable.seed);
    assert_eq!(values, (Some(2_500_000_000), 5, 0.5, Some(64), Some(7)));
    for (right, wrong) in [("lab", "lib"), ("G", "GB"), ("ms", ""), ("%", ""), ("64", "0")] {
        let error = lab(&all.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains("`cable.l"), "{error}");
    }
}

#[test]
fn the_manuals_examples_are_accepted() {
    let manual = concat!(
        include_str!("../../../../docs/configuration.md"),
        include_str!("../../../../docs/forwarding.md"),
        include_str!("../../../../docs/from-vpp.md"),
        include_str!("../../../../docs/nics.md"),
    );
    let examples: Vec<_> = manual.split("```toml").skip(1).collect();
    assert!(!examples.is_empty());
    let files =
        [("router.acl", "deny"), ("outside.acl", "deny"), ("router.routes", ""), ("blocked", "")];
    for example in examples {
        load_with_files(&files, example.split("```").next().unwrap()).unwrap();
    }
}

/// Loads a config from a folder that has these files too. An error leaves the folder out.
fn load_with_files(files: &[(&str, &str)], text: &str) -> std::result::Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files.iter().chain([&("f", text)]) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    load(&folder.path().join("f")).map_err(|error| error.to_string().replace(&prefix, ""))
}

#[test]
fn routes_and_acls_are_read_from_files_beside_the_config() {
    let files = [
        ("first", "198.19.0.0/16 drop\n198.19.1.0/24\n198.19.2.0/24\n198.19.3.0/24 198.18.0.3"),
        ("second", "\u{feff}198.19.2.0/24\r\n"),
        ("rules", "deny udp"),
    ];
    let tables = "[[route]]\nto = '198.19.3.0/24'\nvia = 'drop'\n\
                  [[route]]\nfile = 'first'\nvia = ['198.18.0.4', 'fd00:18::4']\n\
                  [[route]]\nfile = 'second'\nvia = 'prohibit'\n\
                  [[acl]]\nfile = 'rules'\n[[acl]]\nfile = 'rules'\nport = 'eth0'\ndirection = 'out'";
    let stack = load_with_files(&files, &format!("{FULL}{tables}")).unwrap().stack;
    let host = &stack.hosts[0];
    let mut table = RouteTable::new(&stack.host_config(host));
    host.more_routes.add_to(&mut table).unwrap();
    let hops =
        [0, 1, 2, 3].map(|third| table.get([198, 19, third, 1].into()).unwrap().via.concat());
    assert_eq!(hops, ["198.18.0.2", "198.18.0.4", "prohibit", "blackhole"]);
    let acls: Vec<_> = host.acls.iter().map(|(scope, acl)| format!("{scope}: {acl}")).collect();
    assert_eq!(
        acls,
        ["direction in on all ports: deny udp\n", "direction out on eth0: deny udp\n"]
    );
}

#[test]
fn a_mistake_in_a_file_gets_the_lines_of_both() {
    let files = [("bad", "deny\nallow"), ("bare", "\n198.19.1.0/24"), ("rules", "deny")];
    for (tables, expected) in [
        ("acl]]\nfile = 'bad'", "f:23: `acl.file` was not loaded: bad: line 2: expected `permit`"),
        ("acl]]\nfile = 'absent'", "f:23: `acl.file` was not loaded: cannot read absent"),
        ("acl]]\nport = 'eth0'", "f:22: `acl.file` is missing"),
        ("acl]]\nfile = 'rules'\nport = 'eth1'", "f:24: `acl.port` must be a port of host"),
        ("acl]]\nfile = 'rules'\ndirection = 'both'", "f:24: `acl.direction` must be \"in\" or"),
        ("acl]]\nfile = 'rules'\n[[acl]]\nfile = 'rules'", "f:25: `acl.file` is a second ACL"),
        ("route]]\nfile = 'bare'", "bare: line 2: 198.19.1.0/24 has no next hop"),
        ("route]]\nfile = 'bare'\nto = '::/0'", "f:23: `route.file` cannot go with `to`"),
        ("route]]\nto = '198.18.0.0/24'\nvia = 'drop'", "f:23: `route.to` cannot be dropped"),
        ("route]]\nto = '198.19.0.0/16'\nvia = 'drop'", "f:23: `route.to` repeats"),
    ] {
        let error = load_with_files(&files, &format!("{FULL}[[{tables}")).unwrap_err();
        assert!(error.contains(expected), "{error}\nis not\n{expected}");
    }
}

/// Each route has a neighbour and a subnet of its own. Checking each against all the others would
/// take billions of steps.
#[test]
fn a_long_config_is_read_up_to_the_limit_on_next_hops() {
    let config = |count: u32| {
        let each = |line: fn(String) -> String| -> String {
            (0..count).map(|n| line(format!("fd00:18:{:x}:{:x}", n >> 16, n & 0xffff))).collect()
        };
        let addresses = each(|net| format!("'{net}::1/112',"));
        let routes = each(|net| format!("{{to='{net}::/64',via='{net}::2'}},"));
        let neighbors = each(|net| format!("{{address='{net}::2',mac='02:00:00:00:00:02'}},"));
        let port = format!("[[port]]\ndevice='net_null0'\naddresses=[{addresses}]");
        parse("f", &format!("route=[{routes}]\nneighbor=[{neighbors}]\n{port}"))
    };
    let host = &config(60_000).unwrap().stack.hosts[0];
    assert_eq!(
        [host.routes.len(), host.neighbors.len(), host.ports[0].addresses.len()],
        [60_000; 3]
    );
    assert!(config(65_536).unwrap_err().to_string().contains("different next hops, and 65534 fit"));
}

#[test]
fn a_mistake_gets_its_line_its_key_and_what_is_allowed() {
    let second_port = "[[port]]\ndevice = \"03:00.0\"\n[[route]]";
    for (right, wrong, expected) in [
        ("[3]", "[3, 3]", "f:1: `lcores` must be a list of 1 to 64 different"),
        ("[3]", "[-1]", "f:1: `lcores` must be a list of 1 to 64 different"),
        ("\"poll\"", "true", "f:2: `idle` must be \"sleep\" or \"poll\""),
        ("\"poll\"", "poll", "f:2: this is not TOML"),
        ("\"root\"", "\"no such\"", "f:3: `group` must be a gid, or the name"),
        ("smoltcp", "bsd", "f:5: `tcp.engine` must be \"auto\""),
        ("1M", "4096M", "f:6: `tcp.send_buffer` must be a number of bytes, or a size from"),
        ("[[port]]", "[port]", "f:8: `port` must be tables that each start with [[port]]"),
        ("device = \"3:00.0\"", "", "f:8: `port.device` is missing"),
        ("device = \"3:00.0\"", "cable = \"x\"", "f:9: `port.cable` must be named by exactly 2"),
        ("3:00.0", "eth0", "f:9: `port.device` must be a PCI address"),
        ("addresses", "address", "f:10: `port.address` is not a key: the keys here are host,"),
        ("0.1/24", "0.0/24", "f:11: `port.addresses` must be a host's address"),
        ("0.1/24", "0.010/24", "f:11: `port.addresses` must be a unicast address with its"),
        ("::1/64", "::1", "f:12: `port.addresses` must be a unicast address with its"),
        ("fd00:18::1/64", "198.18.0.1/8", "f:12: `port.addresses` repeats 198.18.0.1"),
        ("9000", "1000", "f:14: `port.mtu` must be a number from 1280 to 9000"),
        ("mtu = 9000", "forwarding = 1", "f:14: `port.forwarding` must be true or false"),
        ("mtu = 9000", "queues = 0", "f:14: `port.queues` must be a number from 1 to 64"),
        ("mtu = 9000", "rx_descriptors = 9", "f:14: `port.rx_descriptors` must be a number from"),
        ("\"198.18.0.2\"", "[]", "f:18: `route.via` must be an address, or a list of 1 to 64"),
        ("02-00", "01-00", "f:15: `port.mac` must be a unicast MAC"),
        ("[[route]]", second_port, "f:17: `port.device` is an earlier port's too"),
        ("[[route]]", "[[route]]\nhost = \"b\"", "f:17: `route.host` must be a host that has"),
        ("19.0.0/16", "19.0.1/16", "f:17: `route.to` must be a prefix with no host bits"),
        ("198.18.0.2", "198.19.0.2", "f:18: `route.via` must be another machine on a subnet"),
        ("198.18.0.2", "fd00:18::2", "f:18: `route.via` must be of the same IP version"),
        ("198.18.0.2", "198.18.0.255", "f:18: `route.via` must be another machine on a subnet"),
        ("mtu = 9000", "metrics = 9464", "f:14: `metrics` is inside a table: move it to the top"),
        ("3:00.0", "net_tap0,ifname=a", "f:9: `port.device` has the argument `ifname`: those of"),
        ("3:00.0", "net_memif0,role=server,path=/a", "f:9: `port.device` has the argument `path`"),
        ("3:00.0\"", "net_tap0,iface=a\"\ntap = 'a'", "f:10: `port.tap` repeats \"a\""),
        ("mtu = 9000", "kernel_routes = true", "f:14: `port.kernel_routes` needs a tap"),
        ("198.18.0.3", "198.18.0.1", "f:20: `neighbor.address` must be another machine"),
    ] {
        let error = parse("f", &FULL.replacen(right, wrong, 1)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}\nis not\n{expected}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn a_damaged_config_is_read_or_refused_by_line(at in 0..FULL.len(), cut in 0..9usize, new: char) {
        let mut text = FULL.to_owned();
        text.replace_range(at..(at + cut).min(FULL.len()), &new.to_string());
        if let Err(error) = parse("f", &text) {
            let line: usize = error.to_string().split(':').nth(1).unwrap().parse().unwrap();
            prop_assert!((1..=text.lines().count() + 1).contains(&line));
        }
    }
}

/// Each edit, made alone, must be seen, and as the right kind.
#[test]
fn every_key_is_compared_for_a_reload() {
    let limits = ["sessions", "control_connections", "half_open", "neighbors", "reassemblies"];
    let memory = ["application_memory", "connection_memory"];
    let limits = limits.iter().map(|key| format!("limits.{key} = 9"));
    let live = limits.chain(memory.map(|key| format!("limits.{key} = '9M'")));
    let live =
        live.chain(["drain = 1".into(), "metrics = 9464".into()]).map(|it| format!("{it}\n{FULL}"));
    let edited = |(from, to)| FULL.replacen(from, to, 1);
    let live = live.chain([("smoltcp", "native"), ("1M", "2M"), ("65_536", "65_537")].map(edited));
    let fixed = [
        ("[3]", "[2]"),
        ("[3]", "[3]\nbuffers = 5000"),
        ("poll", "sleep"),
        ("\"root\"", "7"),
        ("3:00.0", "4:00.0"),
        ("9000", "8000"),
        ("0A", "0B"),
    ];
    let of_port =
        ["vlan = 1", "tap = 'a'", "forwarding = true", "queues = 2", "rx_descriptors = 64"];
    let of_port = of_port.map(|key| FULL.replace("mtu =", &format!("{key}\nmtu =")));
    let counts = |text: &str| {
        let found = Differences::between(&parse("f", FULL).unwrap(), &parse("f", text).unwrap());
        [found.live.len(), found.for_restart.len()]
    };
    live.for_each(|text| assert_eq!(counts(&text), [1, 0], "{text}"));
    fixed.map(edited).iter().chain(&of_port).for_each(|it| assert_eq!(counts(it), [0, 1], "{it}"));
    assert_eq!(counts(&edited(("0.1/24", "0.9/24"))), [0, 0]);
    assert_eq!(counts(&edited(("mtu =", "name = 'other'\nmtu ="))), [0, 2]);
}
