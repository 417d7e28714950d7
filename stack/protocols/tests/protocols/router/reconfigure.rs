//! A table that adopts another's routes, against one that was built with them.

use fastrand::Rng;
use fastsock_protocols::host_config::HostConfig;
use fastsock_protocols::route::RouteTable;

use super::{config, ip};

/// Subnets and routes come from one small set of prefixes, so each often takes the other's place.
fn random_table(random: &mut Rng) -> (HostConfig, RouteTable) {
    let (mut config, mut thirds) = (config(), Vec::from_iter(0..8));
    random.shuffle(&mut thirds);
    let (subnets, others) = thirds.split_at(config.ports.len());
    for (port, n) in config.ports.iter_mut().zip(subnets) {
        let addresses = [format!("198.18.{n}.1/24"), format!("fd00:18:{n}::1/64")];
        port.addresses = addresses.map(|it| it.parse().unwrap()).into();
    }
    let mut table = RouteTable::new(&config);
    for n in others {
        for prefix in [format!("198.18.{n}.0/24"), format!("fd00:18:{n}::/64"), "0.0.0.0/0".into()]
        {
            let via = format!("198.18.{}.2", random.choice(subnets).unwrap());
            if let Some(hop) = random.choice([None, Some("drop"), Some(&via)]).unwrap() {
                table.add(&format!("{prefix} {hop}"), "").unwrap();
            }
        }
    }
    (config, table)
}

#[test]
fn a_table_that_has_adopted_another_lists_and_looks_up_the_same() {
    let random = &mut Rng::with_seed(1);
    let mut table = random_table(random).1;
    for round in 0..100 {
        let (config, wanted) = random_table(random);
        table.adopt(&wanted, &table.changes_towards(&wanted).unwrap(), &config.ports);
        assert_eq!(table.list(None, 1000), wanted.list(None, 1000), "{round}");
        for (n, last) in (0..9).flat_map(|n| [(n, 1), (n, 2), (n, 255)]) {
            for address in [ip(&format!("198.18.{n}.{last}")), ip(&format!("fd00:18:{n}::{last}"))]
            {
                assert_eq!(table.get(address), wanted.get(address), "{round}");
            }
        }
        assert_eq!(table.changes_towards(&wanted).unwrap().prefixes().count(), 0);
    }
}
