//! Each target takes any bytes, and panics if the stack does, spins, or leaks.

mod control_thread;
mod frames;
#[allow(dead_code, clippy::new_without_default)]
#[path = "../../stack/protocols/tests/protocols/harness/mod.rs"]
mod harness;
mod programs;
mod texts;

pub use frames::frames;
pub use programs::{control, shared_memory};
pub use texts::{acl, config, routes};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 6] = [
    Target { name: "acl", run: acl, seeds: texts::acl_seeds },
    Target { name: "config", run: config, seeds: texts::config_seeds },
    Target { name: "control", run: control, seeds: programs::scripts },
    Target { name: "frames", run: frames, seeds: frames::seeds },
    Target { name: "routes", run: routes, seeds: texts::route_seeds },
    Target { name: "shared_memory", run: shared_memory, seeds: programs::scripts },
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
