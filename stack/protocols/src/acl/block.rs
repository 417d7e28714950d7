//! Which of up to 1,024 areas hold a tuple, by bit vectors (Lakshman and Stiliadis, 1998).
//!
//! Each field's value is looked up by itself, and gives a row with a bit for each area that spans
//! it. The bits that all five rows have are the answer. A summary of each row says which of its
//! words are not zero, so that few are read (Baboescu and Varghese, 2001).

use std::collections::HashMap;

use super::batch::Batch;
use super::rule::{ADDRESS_FIELDS, Area, FIELDS, Tuple, UNKNOWN_PROTOCOL};
use crate::util::range_map::{BATCH, Ipv4Map, Ipv6Map, Run};

pub const CAPACITY: usize = 1024;
type Row = [u64; CAPACITY / 64];

/// The row of each field.
type Rows = [u32; FIELDS];

pub struct Block {
    fields: [Field; FIELDS],
    rows: Vec<Row>,
    summaries: Vec<u16>,
}

/// From a value to its row.
enum Field {
    Table(Vec<u16>),
    Ipv4(Ipv4Map),
    Sorted(Ipv6Map),
}

impl Block {
    /// Without `direct` it searches sorted lists, which take a tenth of the memory.
    pub fn new(areas: &[Area], everything: &Area, direct: bool) -> Self {
        let mut rows = RowSet::default();
        let fields = std::array::from_fn(|field| {
            let mut most = everything.most[field];
            let mut runs = sweep(areas, field, most, &mut rows);
            if field >= ADDRESS_FIELDS {
                let value = rows.number(unknown_row(areas, field, most));
                most += 1;
                runs.push(Run { start: most, value });
            }
            Field::new(&runs, most, direct)
        });
        let summary =
            |row: &Row| row.iter().rfold(0, |bits, word| bits << 1 | u16::from(*word != 0));
        Self { fields, summaries: rows.list.iter().map(summary).collect(), rows: rows.list }
    }

    #[inline]
    pub fn matches(&self, tuple: &Tuple) -> Matches<'_> {
        self.begin(std::array::from_fn(|field| self.fields[field].get(tuple[field])))
    }

    /// Only for a block made with `direct`. Each step is taken for all packets before the next, so
    /// that their cache misses overlap.
    #[inline(always)]
    pub fn match_all(&self, batch: &Batch, mut each: impl FnMut(usize, Matches)) {
        let mut rows = [[0; BATCH]; FIELDS];
        for (field, rows) in rows.iter_mut().enumerate() {
            self.fields[field].get_all(batch, field, rows);
        }
        let rows_of = |index: usize| std::array::from_fn(|field| rows[field][index]);
        let (count, mut begun) = (batch.positions().len(), [(0, 0); BATCH]);
        for (index, place) in begun[..count].iter_mut().enumerate() {
            let Matches { words, bits, .. } = self.begin(rows_of(index));
            *place = (words, bits);
        }
        for (index, &(words, bits)) in begun[..count].iter().enumerate() {
            each(index, Matches { block: self, rows: rows_of(index), words, bits });
        }
    }

    #[inline(always)]
    fn begin(&self, rows: Rows) -> Matches<'_> {
        let words = rows.iter().fold(u16::MAX, |all, row| all & self.summaries[*row as usize]);
        Matches { block: self, rows, words, bits: self.lowest_word(rows, words) }
    }

    /// What the rows share in the lowest of `words`. With none it reads the first, which is zero.
    #[inline(always)]
    fn lowest_word(&self, rows: Rows, words: u16) -> u64 {
        let word = (words.trailing_zeros() % u16::BITS) as usize;
        rows.iter().fold(u64::MAX, |all, row| all & self.rows[*row as usize][word])
    }
}

/// The indexes of the areas that hold a tuple, in rising order.
pub struct Matches<'b> {
    block: &'b Block,
    rows: Rows,
    /// The words in which all rows have bits, and what is left of the lowest.
    words: u16,
    bits: u64,
}

impl Iterator for Matches<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.words &= self.words.wrapping_sub(1);
            if self.words == 0 {
                return None;
            }
            self.bits = self.block.lowest_word(self.rows, self.words);
        }
        let index = self.words.trailing_zeros() * u64::BITS + self.bits.trailing_zeros();
        self.bits &= self.bits - 1;
        Some(index as usize)
    }
}

impl Field {
    fn new(runs: &[Run<u128>], most: u128, direct: bool) -> Self {
        const IPV4: u128 = u32::MAX as u128;
        match most {
            ..IPV4 if direct || most <= UNKNOWN_PROTOCOL.into() => {
                let ends = runs[1..].iter().map(|next| next.start).chain([most + 1]);
                let mut table = Vec::with_capacity(most as usize + 1);
                runs.iter().zip(ends).for_each(|(run, end)| table.resize(end as _, run.value as _));
                Self::Table(table)
            }
            IPV4 if direct => {
                let narrow = |run: &Run<u128>| Run { start: run.start as u32, value: run.value };
                Self::Ipv4(Ipv4Map::new(&runs.iter().map(narrow).collect::<Vec<_>>()))
            }
            _ => Self::Sorted(Ipv6Map::new(runs)),
        }
    }

    #[inline(always)]
    fn get(&self, value: u128) -> u32 {
        match self {
            Self::Table(table) => table[value as usize].into(),
            Self::Ipv4(map) => map.get(value as u32),
            Self::Sorted(map) => map.get(value),
        }
    }

    fn get_all(&self, batch: &Batch, field: usize, rows: &mut [u32; BATCH]) {
        match self {
            Self::Table(table) => {
                let values = batch.narrow(field).iter();
                rows.iter_mut().zip(values).for_each(|(row, it)| *row = table[*it as usize].into());
            }
            Self::Ipv4(map) => map.get_all(batch.narrow(field), rows),
            Self::Sorted(map) => map.get_all(batch.wide(field), rows),
        }
    }
}

/// Walks a field's values upwards, flipping an area's bit where it begins and after it ends.
fn sweep(areas: &[Area], field: usize, most: u128, rows: &mut RowSet) -> Vec<Run<u128>> {
    let mut edges = vec![(0, None)];
    for (index, area) in areas.iter().enumerate() {
        edges.push((area.least[field], Some(index)));
        edges.extend((area.most[field] < most).then(|| (area.most[field] + 1, Some(index))));
    }
    edges.sort_unstable();
    let mut row = Row::default();
    let runs = edges.chunk_by(|one, other| one.0 == other.0).map(|edges| {
        for index in edges.iter().filter_map(|(_, index)| *index) {
            row[index / 64] ^= 1 << (index % 64);
        }
        Run { start: edges[0].0, value: rows.number(row) }
    });
    runs.collect()
}

/// The areas that hold a later fragment, which does not show this field.
fn unknown_row(areas: &[Area], field: usize, most: u128) -> Row {
    let mut row = Row::default();
    for (index, area) in areas.iter().enumerate() {
        let is_any = (area.least[field], area.most[field]) == (0, most);
        row[index / 64] |= u64::from(is_any || area.holds_unknown) << (index % 64);
    }
    row
}

/// Keeps equal rows once.
#[derive(Default)]
struct RowSet {
    list: Vec<Row>,
    numbers: HashMap<Row, u32, foldhash::fast::RandomState>,
}

impl RowSet {
    fn number(&mut self, row: Row) -> u32 {
        *self.numbers.entry(row).or_insert_with(|| {
            self.list.push(row);
            self.list.len() as u32 - 1
        })
    }
}
