//! The first rule of one IP version that matches a tuple.
//!
//! Rules that do not fit one block are grouped with their neighbours in address space, whatever
//! their order. The top block then holds the groups' outlines, and says which few to look into.

use super::block::{self, Block, Rows};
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
            let top = Block::new(&areas, &everything, !areas.is_empty());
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

    /// The first half of a search. Done for a whole batch first, its cache misses overlap.
    #[inline(always)]
    pub fn begin(&self, tuple: &Tuple) -> Rows {
        self.top.rows_of(tuple)
    }

    #[inline(always)]
    pub fn finish(&self, rows: Rows, tuple: impl FnOnce() -> Option<Tuple>) -> Option<u32> {
        match &self.below {
            Below::Rules(rules) => self.top.matches(rows).next().map(|index| rules[index]),
            Below::Groups(groups) => self.search(groups, rows, &tuple()?),
        }
    }

    #[inline(never)]
    fn search(&self, groups: &[Group], rows: Rows, tuple: &Tuple) -> Option<u32> {
        let firsts = self.top.matches(rows).filter_map(|index| {
            let Group { block, rules } = &groups[index];
            block.matches(block.rows_of(tuple)).next().map(|index| rules[index])
        });
        firsts.min()
    }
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
