//! Maps from every address to a small number. Routes and ACLs both cut the address space into
//! runs of equal value, and look addresses up here.

mod ipv4;
mod ipv6;

pub use ipv4::Ipv4Map;
pub use ipv6::Ipv6Map;

/// How many packets are looked up together. So many stay in the L1 cache from loop to loop.
pub const BATCH: usize = 64;

/// It lasts until the next run starts. A value has at most 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run<K> {
    pub start: K,
    pub value: u32,
}

pub trait Key: Copy + Ord {
    fn successor(self) -> Option<Self>;
}

impl Key for u32 {
    fn successor(self) -> Option<Self> {
        self.checked_add(1)
    }
}

impl Key for u128 {
    fn successor(self) -> Option<Self> {
        self.checked_add(1)
    }
}

/// The runs from `outside.start` on, in which each address has the value of the innermost prefix
/// around it. Prefixes are `(first, last, value)`, in rising order and outer before inner.
pub fn flatten<K: Key>(
    outside: Run<K>,
    prefixes: impl Iterator<Item = (K, K, u32)>,
) -> Vec<Run<K>> {
    let mut runs = vec![outside];
    // For each prefix that has begun: its last address, and the value that resumes after it.
    let mut open: Vec<(K, u32)> = Vec::new();
    for (first, last, value) in prefixes {
        while let Some((end, resumed)) = open.pop_if(|(end, _)| *end < first) {
            end.successor().inspect(|&start| begin(&mut runs, start, resumed));
        }
        open.push((last, runs[runs.len() - 1].value));
        begin(&mut runs, first, value);
    }
    for (end, resumed) in open.into_iter().rev() {
        end.successor().inspect(|&start| begin(&mut runs, start, resumed));
    }
    runs
}

fn begin<K: Key>(runs: &mut Vec<Run<K>>, start: K, value: u32) {
    runs.pop_if(|last| last.start == start);
    if runs.last().is_none_or(|last| last.value != value) {
        runs.push(Run { start, value });
    }
}
