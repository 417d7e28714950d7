//! Finds the first rule of one IP version that matches a tuple.
//!
//! If the rules do not fit one block, rules that are close in address space are grouped, whatever
//! their order in the list. The top block then holds each group's bounding range, and selects the
//! few groups to search.

use fearless_simd::prelude::*;

use super::batch::Batch;
use super::block::{self, Block, Matches};
use super::rule::{FIELDS, Rule, Tuple, TupleRange};
use crate::util::range_map::BATCH;
use crate::util::simd::Lanes;

/// In place of a rule's index, for a packet that matches none.
pub(super) const NO_RULE: u32 = u32::MAX;

/// With more groups than this, direct tables would miss the cache and cost much memory.
const MAX_DIRECT_GROUPS: usize = 16;

pub(super) struct Classifier {
    top: Block,
    children: Children,
}

/// What the top block's ranges stand for: single rules, or groups of rules.
enum Children {
    Rules(Vec<u32>),
    Groups(Vec<Group>),
}

struct Group {
    block: Block,
    /// The index of the rule for each of the block's ranges, in ascending order.
    rules: Vec<u32>,
}

impl Classifier {
    pub(super) fn new(rules: &[Rule], is_ipv6: bool) -> Self {
        let full = TupleRange::full(is_ipv6);
        let mut ranges: Vec<(u32, TupleRange)> = (0..)
            .zip(rules)
            .filter_map(|(index, rule)| Some((index, rule.range(is_ipv6)?)))
            .collect();
        if ranges.len() <= block::CAPACITY {
            let (rules, ranges): (_, Vec<_>) = ranges.into_iter().unzip();
            let top = Block::new(&ranges, &full, true);
            return Self { top, children: Children::Rules(rules) };
        }

        let direct = ranges.len() <= MAX_DIRECT_GROUPS * block::CAPACITY;
        ranges.sort_by_cached_key(|(_, range)| grouping_key(range, &full));
        let groups = ranges.chunks_mut(block::CAPACITY).map(|members| {
            members.sort_unstable_by_key(|(index, _)| *index);
            let (rules, ranges): (_, Vec<_>) = members.iter().copied().unzip();
            let bounds = ranges.iter().copied().fold(ranges[0], TupleRange::bounding);
            (bounds, Group { block: Block::new(&ranges, &full, direct), rules })
        });
        let (group_bounds, groups): (Vec<_>, _) = groups.unzip();
        Self { top: Block::new(&group_bounds, &full, true), children: Children::Groups(groups) }
    }

    /// Finds the first rule that each packet matches, or [`NO_RULE`]. `confirm` is given a packet's
    /// index in the batch and a rule, to test conditions outside the 5-tuple.
    #[inline(always)]
    pub(super) fn classify(
        &self,
        simd: impl Simd,
        batch: &Batch,
        confirm: impl Fn(usize, u32) -> bool,
        found: &mut [u32; BATCH],
    ) {
        let found = &mut found[..batch.positions().len()];
        let mut rows = [Lanes::ZERO; _];
        simd.vectorize(
            #[inline(always)]
            || self.top.find_rows(simd, batch, &mut rows),
        );
        let search = |index: usize| {
            let (matches, confirm) =
                (self.top.matches_in_batch(&rows, index), |rule: &u32| confirm(index, *rule));
            self.descend(matches, || batch.tuple(index), confirm).unwrap_or(NO_RULE)
        };
        let Children::Rules(rules) = &self.children else {
            return found.iter_mut().enumerate().for_each(|(index, rule)| *rule = search(index));
        };
        self.top.try_first_matches(&rows, found);
        for (index, first) in found.iter_mut().enumerate() {
            *first = match rules.get(*first as usize) {
                Some(&rule) if confirm(index, rule) => rule,
                _ => {
                    std::hint::cold_path();
                    search(index)
                }
            };
        }
    }

    /// The first rule that matches a tuple. TCP's flags and ICMP's types are not tested, so the
    /// tuple must be another protocol's.
    pub(super) fn first_match(&self, tuple: &Tuple) -> Option<u32> {
        self.descend(self.top.matches(tuple), || *tuple, |_| true)
    }

    /// Finds a tuple's first rule, given its matches in the top block.
    #[inline(always)]
    fn descend(
        &self,
        matches: Matches,
        tuple: impl FnOnce() -> Tuple,
        confirm: impl Fn(&u32) -> bool,
    ) -> Option<u32> {
        match &self.children {
            Children::Rules(rules) => matches.map(|range| rules[range]).find(confirm),
            Children::Groups(groups) => search(groups, matches, &tuple(), confirm),
        }
    }
}

#[inline(never)]
fn search(
    groups: &[Group],
    candidates: Matches,
    tuple: &Tuple,
    confirm: impl Fn(&u32) -> bool,
) -> Option<u32> {
    let first_in =
        |group: &Group| group.block.matches(tuple).map(|range| group.rules[range]).find(&confirm);
    candidates.filter_map(|index| first_in(&groups[index])).min()
}

/// The key that rules are grouped by: the field in which a range is narrowest, and where the range
/// starts in that field.
fn grouping_key(range: &TupleRange, full: &TupleRange) -> (usize, u128) {
    let known_bits = |field: &usize| {
        let width = range.max[*field] - range.min[*field];
        width.leading_zeros() - full.max[*field].leading_zeros()
    };
    let field = (0..FIELDS).max_by_key(known_bits).unwrap_or(0);
    (field, range.min[field])
}
