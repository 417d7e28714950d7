//! The storage of one version of a trie: a root of its own, and nodes that it shares with others.

use super::arena::Arena;

/// On small pages, nearly every lookup among this many words of nodes would miss the TLB.
const MIN_WORDS_FOR_HUGE_PAGES: usize = 1 << 18;
/// Changes may append as many words as the nodes first had, and this many more.
const MIN_SPARE: usize = 1 << 14;
/// Building afresh visits every prefix, however few nodes result. So that it stays rare, changes may
/// append at least this many words for each.
const SPARE_PER_PREFIX: usize = 8;

pub(super) struct Levels<const ROOT: usize> {
    /// The last `ROOT` words are this version's. Successive roots share a huge page.
    roots: Arena,
    nodes: Arena,
}

impl<const ROOT: usize> Levels<ROOT> {
    /// `max_words` is the most that the trie's pointers can address.
    pub(super) fn new(root: &[u32], nodes: &[u32], prefixes: usize, max_words: usize) -> Self {
        let is_large = nodes.len() >= MIN_WORDS_FOR_HUGE_PAGES;
        let spare = nodes.len().max(prefixes * SPARE_PER_PREFIX) + MIN_SPARE;
        let capacity = (nodes.len() + spare).min(max_words);
        Self {
            roots: Arena::new(root, ROOT, is_large),
            nodes: Arena::new(nodes, capacity, is_large),
        }
    }

    /// The next version. `None` if the nodes have no room, or this is not the newest version.
    pub(super) fn changed(&self, root: &[u32], more_nodes: &[u32]) -> Option<Self> {
        let nodes = self.nodes.extended(more_nodes)?;
        let is_large = nodes.words().len() >= MIN_WORDS_FOR_HUGE_PAGES;
        let roots = self.roots.extended(root).unwrap_or_else(|| Arena::new(root, ROOT, is_large));
        Some(Self { roots, nodes })
    }

    #[inline(always)]
    pub(super) fn root(&self) -> &[u32; ROOT] {
        self.roots.words().last_chunk().expect("each version has appended a root")
    }

    #[inline(always)]
    pub(super) fn nodes(&self) -> &[u32] {
        self.nodes.words()
    }
}
