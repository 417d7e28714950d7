//! Fuzz targets. Each takes arbitrary bytes, and panics if the stack panics, spins or leaks.

mod frames;
#[allow(dead_code, clippy::new_without_default)]
#[path = "../../stack/protocols/tests/protocols/harness/mod.rs"]
mod harness;
mod misbehaving_program;
mod netlink;
mod parsers;
mod session_server;

pub use frames::frames;
pub use misbehaving_program::{control, shared_memory};
pub use netlink::netlink;
pub use parsers::{acl, config, routes};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "acl", run: acl, seeds: parsers::acl_seeds },
    Target { name: "config", run: config, seeds: parsers::config_seeds },
    Target { name: "control", run: control, seeds: misbehaving_program::scripts },
    Target { name: "frames", run: frames, seeds: frames::seeds },
    Target { name: "netlink", run: netlink, seeds: netlink::seeds },
    Target { name: "routes", run: routes, seeds: parsers::route_seeds },
    Target { name: "shared_memory", run: shared_memory, seeds: misbehaving_program::scripts },
];

#[test]
fn every_target_survives_its_seeds_with_some_bytes_changed() {
    let mut random = fastrand::Rng::with_seed(1);
    for target in TARGETS {
        let seeds = (target.seeds)();
        for (round, seed) in seeds.iter().cycle().take(200).enumerate() {
            let mut input = seed.clone();
            for _ in 0..(round / seeds.len()).min(4) {
                input[random.usize(..seed.len())] = seed[random.usize(..seed.len())];
            }
            (target.run)(&input);
        }
    }
}
