//! The first rule of one IP version that matches a tuple.
//!
//! Rules that do not fit one block are grouped with their neighbours in address space, whatever
//! their order. The top block then holds the groups' outlines, and says which few to look into.

use super::batch::Batch;
use super::block::{self, Block, Matches};
use super::rule::{Area, FIELDS, Rule, Tuple};

/// With more groups than this, direct tables would miss the cache and cost much memory.
const MOST_DIRECT_GROUPS: usize = 16;

pub struct Classifier {
    top: Block,
    below: Below,
}

/// What the top block's areas stand for.
enum Below {
    Rules(Vec<u32>),
    Groups(Vec<Group>),
}

struct Group {
    block: Block,
    /// In rising order.
    rules: Vec<u32>,
}

impl Classifier {
    pub fn new(rules: &[Rule], is_ipv6: bool) -> Self {
        let everything = Area::everything(is_ipv6);
        let mut areas: Vec<(u32, Area)> = (0..)
            .zip(rules)
            .filter_map(|(index, rule)| Some((index, rule.area(is_ipv6)?)))
            .collect();
        if areas.len() <= block::CAPACITY {
            let (rules, areas): (_, Vec<_>) = areas.into_iter().unzip();
            let top = Block::new(&areas, &everything, true);
            return Self { top, below: Below::Rules(rules) };
        }

        let direct = areas.len() <= MOST_DIRECT_GROUPS * block::CAPACITY;
        areas.sort_by_cached_key(|(_, area)| place(area, &everything));
        let groups = areas.chunks_mut(block::CAPACITY).map(|members| {
            members.sort_unstable_by_key(|(index, _)| *index);
            let (rules, areas): (_, Vec<_>) = members.iter().copied().unzip();
            let outline = areas.iter().copied().fold(areas[0], Area::around);
            (outline, Group { block: Block::new(&areas, &everything, direct), rules })
        });
        let (outlines, groups): (Vec<_>, _) = groups.unzip();
        Self { top: Block::new(&outlines, &everything, true), below: Below::Groups(groups) }
    }

    /// Calls `hit` with the index in the batch and the rule of each packet that matches one.
    /// `confirm` is asked the same first, for conditions outside the 5-tuple.
    #[inline(always)]
    pub fn classify(
        &self,
        batch: &Batch,
        confirm: impl Fn(usize, u32) -> bool,
        mut hit: impl FnMut(usize, u32),
    ) {
        self.top.match_all(batch, |index, matches| {
            let confirm = |rule: &u32| confirm(index, *rule);
            self.descend(matches, || batch.tuple(index), confirm).inspect(|rule| hit(index, *rule));
        });
    }

    /// For a tuple that is not TCP's, so that no rule has more to confirm.
    pub fn first_match(&self, tuple: &Tuple) -> Option<u32> {
        self.descend(self.top.matches(tuple), || *tuple, |_| true)
    }

    /// From the top block's areas that hold a tuple to its first rule.
    #[inline(always)]
    fn descend(
        &self,
        matches: Matches,
        tuple: impl FnOnce() -> Tuple,
        confirm: impl Fn(&u32) -> bool,
    ) -> Option<u32> {
        match &self.below {
            Below::Rules(rules) => matches.map(|area| rules[area]).find(confirm),
            Below::Groups(groups) => search(groups, matches, &tuple(), confirm),
        }
    }
}

#[inline(never)]
fn search(
    groups: &[Group],
    outlines: Matches,
    tuple: &Tuple,
    confirm: impl Fn(&u32) -> bool,
) -> Option<u32> {
    let first_in =
        |group: &Group| group.block.matches(tuple).map(|area| group.rules[area]).find(&confirm);
    outlines.filter_map(|outline| first_in(&groups[outline])).min()
}

/// The field in which an area is narrowest, and where it lies in that.
fn place(area: &Area, everything: &Area) -> (usize, u128) {
    let known_bits = |field: &usize| {
        let width = area.most[*field] - area.least[*field];
        width.leading_zeros() - everything.most[*field].leading_zeros()
    };
    let field = (0..FIELDS).max_by_key(known_bits).unwrap_or(0);
    (field, area.least[field])
}
