//! The tries against a plain list of prefixes, through seeded changes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use fearless_simd::{Level, dispatch};
use ipnet::{Ipv4Net, Ipv6Net};

use super::{BATCH, Interval, Ipv4Map, Ipv6Trie, flatten};
use crate::util::simd::{Lanes, levels};

/// What an earlier batch may have left in the lanes.
const STALE: Lanes = Lanes([u32::MAX; _]);

/// Each value by the first address and the length of its prefix. An IPv4 address is the
/// high 32 bits.
#[derive(Clone, Default)]
struct Model(BTreeMap<(u128, u8), u32>);

impl Model {
    fn get(&self, address: u128) -> u32 {
        let matching = |length| self.0.get(&(address & !host_mask(length), length));
        (0..=128).rev().find_map(matching).copied().unwrap_or(0)
    }

    /// The intervals from `first` on.
    fn intervals(&self, first: u128) -> Vec<Interval<u128>> {
        let prefixes =
            self.0.iter().map(|(&(at, length), value)| (at, at | host_mask(length), *value));
        let mut all = flatten(Interval { start: 0, value: 0 }, prefixes);
        all.drain(..all.partition_point(|it| it.start <= first) - 1);
        all[0].start = first;
        all
    }

    fn ipv4_intervals(&self, first: Ipv4Addr) -> Vec<Interval<u32>> {
        let narrow =
            |it: Interval<u128>| Interval { start: (it.start >> 96) as u32, value: it.value };
        self.intervals(u128::from(first.to_bits()) << 96).into_iter().map(narrow).collect()
    }

    /// Adds, replaces or withdraws some prefixes, and returns them in order. New prefixes resemble
    /// old ones for a random number of bits, so that nodes of every kind and depth arise.
    fn change(&mut self, random: &mut Rng, bits: u8, values: u32) -> Vec<(u128, u8)> {
        let mut changed = Vec::new();
        for _ in 0..random.choice([1, 1, 2, 5, 40]).unwrap() {
            let old = self.0.keys().nth(random.usize(..=self.0.len())).copied();
            if let Some(old) = old.filter(|_| random.u8(..4) == 0) {
                self.0.remove(&old);
                changed.push(old);
                continue;
            }
            let seeds = [0, u128::MAX, 0x2001 << 112, 0x2fff_ffff << 96, 0x3 << 124];
            let like = old.filter(|_| random.u8(..8) != 0).map(|(address, _)| address);
            let like = like.unwrap_or(random.choice(seeds).unwrap());
            let common = [random.u8(..=bits), bits / 4, bits / 4 + 4][random.usize(..3)];
            let length =
                [random.u8(..=bits), bits.min(common + random.u8(..20))][random.usize(..2)];
            let prefix =
                ((like ^ random.u128(..) & host_mask(common)) & !host_mask(length), length);
            self.0.insert(prefix, random.u32(1..values));
            changed.push(prefix);
        }
        changed.sort_unstable();
        changed
    }

    /// Addresses at the edges of some prefixes, on both sides, and within them.
    fn probes(&self, random: &mut Rng, changed: &[(u128, u8)]) -> Vec<u128> {
        let others = random.choose_multiple(self.0.keys().copied(), 20);
        let around = |&(first, length): &(u128, u8)| {
            let (last, within) = (first | host_mask(length), random.u128(..) & host_mask(length));
            [first, last, first.wrapping_sub(1), last.wrapping_add(1), first | within]
        };
        changed.iter().chain(&others).flat_map(around).collect()
    }
}

fn host_mask(length: u8) -> u128 {
    u128::MAX.unbounded_shr(length.into())
}

fn lanes(addresses: &[u128], shift: u32) -> Lanes {
    let mut lanes = STALE;
    lanes.iter_mut().zip(addresses).for_each(|(lane, address)| *lane = (address >> shift) as u32);
    lanes
}

/// Runs the changes of each seed. Every version must still agree with its own model after the next
/// has been made, and most versions must be patches.
fn check<M>(
    bits: u8,
    build: impl Fn(&Model) -> M,
    patch: impl Fn(&M, &Model, &[(u128, u8)]) -> Option<M>,
    look_up: impl Fn(Level, &M, &[u128]) -> [Vec<u32>; 2],
) {
    const STEPS: usize = 100;
    for (seed, level) in (0..12).zip(levels().collect::<Vec<_>>().into_iter().cycle()) {
        let (random, mut model, mut patches) = (&mut Rng::with_seed(seed), Model::default(), 0);
        // With few values, neighbouring prefixes often merge.
        let (mut map, values) = (build(&model), [1 << 24, 3, 4][seed as usize % 3]);
        for step in 0..STEPS {
            let old_model = model.clone();
            let changed = model.change(random, bits, values);
            let patched = patch(&map, &model, &changed).inspect(|_| patches += 1);
            let old_map = std::mem::replace(&mut map, patched.unwrap_or_else(|| build(&model)));
            for batch in model.probes(random, &changed).chunks(random.usize(1..=BATCH)) {
                for (map, model) in [(&map, &model), (&old_map, &old_model)] {
                    let expected: Vec<_> =
                        batch.iter().map(|address| model.get(*address)).collect();
                    let [singly, together] = look_up(level, map, batch);
                    assert_eq!(singly, expected, "seed {seed}, step {step}: {batch:x?}");
                    assert_eq!(together, expected, "seed {seed}, step {step}: {batch:x?}");
                }
            }
        }
        assert!((STEPS / 2..STEPS).contains(&patches), "seed {seed} has {patches} patches");
    }
}

#[test]
fn the_ipv6_trie_agrees_with_a_list_through_any_changes() {
    let patch = |map: &Ipv6Trie, model: &Model, changed: &[(u128, u8)]| {
        let net = |&(first, length): &_| Ipv6Net::new_assert(Ipv6Addr::from_bits(first), length);
        let mut spans: Vec<_> = changed.iter().map(net).collect();
        spans.dedup_by(|inner, outer| outer.contains(&*inner));
        map.changed(&spans, &|span| {
            assert!(spans.iter().any(|it| it.contains(&span)), "{span} is more than has changed");
            model.intervals(span.network().to_bits())
        })
    };
    let look_up = |level: Level, map: &Ipv6Trie, addresses: &[u128]| {
        let (words, mut values) = ([96, 64, 32, 0].map(|it| lanes(addresses, it)), STALE);
        dispatch!(level, simd => map.get_all(simd, &words, addresses.len(), &mut values));
        [addresses.iter().map(|it| map.get(*it)).collect(), values[..addresses.len()].to_vec()]
    };
    check(128, |model| Ipv6Trie::new(&model.intervals(0), 0), patch, look_up);
}

#[test]
fn the_ipv4_map_agrees_with_a_list_through_any_changes() {
    let patch = |map: &Ipv4Map, model: &Model, changed: &[(u128, u8)]| {
        let span = |&(first, length): &(u128, u8)| {
            let address = Ipv4Addr::from_bits((first >> 96) as u32);
            Ipv4Net::new_assert(address, length.min(Ipv4Map::SPAN_LENGTH)).trunc()
        };
        let spans: Vec<_> = changed.iter().map(span).collect();
        map.changed(&spans, &|span| model.ipv4_intervals(span.network()))
    };
    let look_up = |level: Level, map: &Ipv4Map, addresses: &[u128]| {
        let (words, mut values, count) = (lanes(addresses, 96), STALE, addresses.len());
        dispatch!(level, simd => map.get_all(simd, &words, count, &mut values));
        [words[..count].iter().map(|it| map.get(*it)).collect(), values[..count].to_vec()]
    };
    check(
        32,
        |model| Ipv4Map::new(&model.ipv4_intervals(Ipv4Addr::UNSPECIFIED), 0),
        patch,
        look_up,
    );
}

#[test]
fn only_the_newest_version_can_be_changed() {
    let intervals = |span: Ipv4Net| vec![Interval { start: span.network().to_bits(), value: 7 }];
    let (first, span) = (Ipv4Map::new(&[Interval { start: 0, value: 1 }], 0), [Ipv4Net::default()]);
    let second = first.changed(&span, &intervals).unwrap();
    assert!(first.changed(&span, &intervals).is_none());
    assert_eq!([first.get(5), second.get(5)], [1, 7]);
}

#[test]
fn a_map_of_many_merged_prefixes_has_room_for_many_changes() {
    let intervals = |span: Ipv4Net| {
        let start = span.network().to_bits();
        vec![Interval { start, value: 7 }, Interval { start: start + 256, value: 1 }]
    };
    let (map, span) = (Ipv4Map::new(&[Interval { start: 0, value: 1 }], 10_000), "198.18.0.0/16");
    let versions =
        std::iter::successors(Some(map), |map| map.changed(&[span.parse().unwrap()], &intervals));
    assert!((300..500).contains(&versions.count()));
}

#[test]
fn a_map_of_few_intervals_gives_the_same_values_in_a_batch() {
    let random = &mut Rng::with_seed(9);
    for level in levels().flat_map(|level| [level; 40]) {
        let mut model = Model::default();
        for _ in 0..random.usize(..10) {
            let length = random.choice([1, 8, 16, 20, 24, 25, 32]).unwrap();
            let first = random.choice([0, u128::MAX, 198 << 120]).unwrap()
                ^ u128::from(random.u16(..1000)) << 96;
            model.0.insert((first & !host_mask(length), length), random.u32(1..5));
        }
        let map = Ipv4Map::new(&model.ipv4_intervals(Ipv4Addr::UNSPECIFIED), 0);
        let (probes, mut values) = (model.probes(random, &[(0, 0)]), STALE);
        dispatch!(level, simd => map.get_all(simd, &lanes(&probes, 96), probes.len(), &mut values));
        let expected: Vec<_> = probes.iter().map(|address| model.get(*address)).collect();
        assert_eq!(values[..probes.len()], expected, "{:x?}", model.0);
    }
}

#[test]
fn an_ipv6_change_copies_only_its_own_path_even_where_routes_merge() {
    let (subnet, mut model) = (0xfd00_0018_0001 << 80, Model::default());
    let host = |nth: u128| (subnet | 5 << 64 | nth << 1, 128);
    model.0.extend((0..10_000).map(|nth| (host(nth), 2)).chain([((subnet, 48), 1)]));
    let mut map = Ipv6Trie::new(&model.intervals(0), 0);
    // The arena has room for one copy of all the nodes, and a few paths more.
    let merging = (0..200).map(|nth| ((subnet | (nth + 9) << 64, 64), 1));
    for ((first, length), value) in (0..5).map(|nth| (host(nth), 3)).chain(merging) {
        let span = Ipv6Net::new_assert(Ipv6Addr::from_bits(first), length);
        map = map.changed(&[span], &|_| vec![Interval { start: first, value }]).unwrap();
        assert_eq!([first, first + 1].map(|it| map.get(it)), [value, 1]);
    }
}
