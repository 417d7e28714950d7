//! Finds which of up to 1,024 tuple ranges contain a tuple, using bit vectors (Lakshman and
//! Stiliadis, 1998).
//!
//! Each field's value is looked up separately, and gives a row with one bit for each range that
//! includes the value. The AND of the five rows is the answer. A summary of each row says which of
//! its words are not zero, so that few need to be read (Baboescu and Varghese, 2001).

use std::collections::HashMap;

use fearless_simd::prelude::*;

use super::batch::Batch;
use super::rule::{ADDRESS_FIELDS, FIELDS, Tuple, TupleRange, UNKNOWN_PROTOCOL};
use crate::util::range_map::{BATCH, Interval, Ipv4Map, Ipv6Map};
use crate::util::simd::{Lanes, gather, groups};

pub(super) const CAPACITY: usize = 1024;
type Row = [u64; CAPACITY / 64];

/// The number of the row that each field's value maps to.
type Rows = [u32; FIELDS];
/// For each field, the row of each packet.
pub(super) type BatchRows = [Lanes; FIELDS];

pub(super) struct Block {
    fields: [Field; FIELDS],
    rows: Vec<Row>,
    summaries: Vec<u16>,
}

/// Maps one field's value to the number of its row.
enum Field {
    Table(Vec<u16>),
    Ipv4(Ipv4Map),
    Sorted(Ipv6Map),
}

impl Block {
    /// With `direct`, fields are looked up in tables. Without it they are searched for in sorted
    /// lists, which take a tenth of the memory.
    pub(super) fn new(ranges: &[TupleRange], full: &TupleRange, direct: bool) -> Self {
        let mut rows = RowSet::default();
        let fields = std::array::from_fn(|field| {
            let mut max = full.max[field];
            let mut intervals = sweep(ranges, field, max, &mut rows);
            if field >= ADDRESS_FIELDS {
                let value = rows.number(unknown_row(ranges, field, max));
                max += 1;
                intervals.push(Interval { start: max, value });
            }
            Field::new(&intervals, max, direct)
        });
        let summary =
            |row: &Row| row.iter().rfold(0, |bits, word| bits << 1 | u16::from(*word != 0));
        Self { fields, summaries: rows.list.iter().map(summary).collect(), rows: rows.list }
    }

    #[inline]
    pub(super) fn matches(&self, tuple: &Tuple) -> Matches<'_> {
        self.begin(std::array::from_fn(|field| self.fields[field].get(tuple[field])))
    }

    /// Looks up a batch's fields. The block must have been built with `direct`.
    #[inline(always)]
    pub(super) fn find_rows(&self, simd: impl Simd, batch: &Batch, rows: &mut BatchRows) {
        for (field, rows) in rows.iter_mut().enumerate() {
            self.fields[field].get_all(simd, batch, field, rows);
        }
    }

    #[inline(always)]
    pub(super) fn matches_in_batch(&self, rows: &BatchRows, index: usize) -> Matches<'_> {
        self.begin(rows.each_ref().map(|rows| rows[index]))
    }

    /// Finds most packets' first matches without a branch. A packet gets `u32::MAX` if the first word
    /// that its summaries allow has no match.
    #[inline(always)]
    pub(super) fn try_first_matches(&self, rows: &BatchRows, firsts: &mut [u32]) {
        // With equal lengths, each row needs only one bounds check.
        assert!(self.summaries.len() == self.rows.len());
        for (index, first) in (0..BATCH).zip(firsts) {
            let Matches { words, bits, .. } = self.matches_in_batch(rows, index);
            let lowest = words.trailing_zeros() * u64::BITS + bits.trailing_zeros();
            *first = std::hint::select_unpredictable(bits == 0, u32::MAX, lowest);
        }
    }

    #[inline(always)]
    fn begin(&self, rows: Rows) -> Matches<'_> {
        let words = rows.iter().fold(u16::MAX, |all, row| all & self.summaries[*row as usize]);
        Matches { block: self, rows, words, bits: self.lowest_word(rows, words) }
    }

    /// The AND of the rows' words at the lowest index set in `words`. If none is set, this reads
    /// word 0, whose AND is then zero.
    #[inline(always)]
    fn lowest_word(&self, rows: Rows, words: u16) -> u64 {
        let word = (words.trailing_zeros() % u16::BITS) as usize;
        rows.iter().fold(u64::MAX, |all, row| all & self.rows[*row as usize][word])
    }
}

/// The indexes of the ranges that contain a tuple, in ascending order.
pub(super) struct Matches<'b> {
    block: &'b Block,
    rows: Rows,
    /// A bit for each word that is non-zero in all rows. `bits` has the matches in the lowest such
    /// word that have not been returned yet.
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
    fn new(intervals: &[Interval<u128>], max: u128, direct: bool) -> Self {
        const IPV4: u128 = u32::MAX as u128;
        match max {
            ..IPV4 if direct || max <= UNKNOWN_PROTOCOL.into() => {
                let ends = intervals[1..].iter().map(|next| next.start).chain([max + 1]);
                let mut table = Vec::with_capacity(max as usize + 1);
                intervals
                    .iter()
                    .zip(ends)
                    .for_each(|(interval, end)| table.resize(end as _, interval.value as _));
                Self::Table(table)
            }
            IPV4 if direct => {
                let narrow = |interval: &Interval<u128>| Interval {
                    start: interval.start as u32,
                    value: interval.value,
                };
                Self::Ipv4(Ipv4Map::new(&intervals.iter().map(narrow).collect::<Vec<_>>(), 0))
            }
            _ => Self::Sorted(Ipv6Map::new(intervals)),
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

    #[inline(always)]
    fn get_all(&self, simd: impl Simd, batch: &Batch, field: usize, rows: &mut Lanes) {
        let (values, count) = (batch.narrow(field), batch.positions().len());
        match self {
            Self::Table(table) => {
                for group in groups(count) {
                    rows.store(group, gather(simd, table, values.load(simd, group)));
                }
            }
            Self::Ipv4(map) => map.get_all(simd, values, count, rows),
            Self::Sorted(map) => map.get_all(batch.wide(field), rows),
        }
    }
}

/// Splits a field's values into intervals that have the same row. It walks the values upwards, and
/// flips a range's bit where the range begins and after it ends.
fn sweep(ranges: &[TupleRange], field: usize, max: u128, rows: &mut RowSet) -> Vec<Interval<u128>> {
    let mut edges = vec![(0, None)];
    for (index, range) in ranges.iter().enumerate() {
        edges.push((range.min[field], Some(index)));
        edges.extend((range.max[field] < max).then(|| (range.max[field] + 1, Some(index))));
    }
    edges.sort_unstable();
    let mut row = Row::default();
    let intervals = edges.chunk_by(|one, other| one.0 == other.0).map(|edges| {
        for index in edges.iter().filter_map(|(_, index)| *index) {
            row[index / 64] ^= 1 << (index % 64);
        }
        Interval { start: edges[0].0, value: rows.number(row) }
    });
    intervals.collect()
}

/// The row for a non-first fragment, in which this field is unknown.
fn unknown_row(ranges: &[TupleRange], field: usize, max: u128) -> Row {
    let mut row = Row::default();
    for (index, range) in ranges.iter().enumerate() {
        let is_any = (range.min[field], range.max[field]) == (0, max);
        row[index / 64] |= u64::from(is_any || range.matches_unknown) << (index % 64);
    }
    row
}

/// The distinct rows, each stored once.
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
