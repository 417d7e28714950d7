//! Which of up to 1,024 areas hold a tuple, by bit vectors (Lakshman and Stiliadis, 1998).
//!
//! Each field's value is looked up by itself, and gives a row with a bit for each area that spans
//! it. The bits that all five rows have are the answer. A summary of each row says which of its
//! words are not zero, so that few are read (Baboescu and Varghese, 2001).

use std::collections::HashMap;

use super::rule::{Area, FIELDS, Tuple};
use crate::runs::{Ipv4Map, Ipv6Map, Run};

pub const CAPACITY: usize = 1024;
type Row = [u64; CAPACITY / 64];

/// The row of each field.
pub type Rows = [u16; FIELDS];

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
            let most = everything.most[field];
            Field::new(&sweep(areas, field, most, &mut rows), most, direct)
        });
        let summary =
            |row: &Row| row.iter().rfold(0, |bits, word| bits << 1 | u16::from(*word != 0));
        Self { fields, summaries: rows.list.iter().map(summary).collect(), rows: rows.list }
    }

    #[inline(always)]
    pub fn rows_of(&self, tuple: &Tuple) -> Rows {
        let row = |field: usize| self.fields[field].get(tuple[field]);
        [row(0), row(1), row(2), row(3), row(4)]
    }

    /// The indexes of the areas, in rising order.
    #[inline(always)]
    pub fn matches(&self, rows: Rows) -> impl Iterator<Item = usize> {
        let rows = rows.map(usize::from);
        let mut words = rows.iter().fold(u16::MAX, |all, row| all & self.summaries[*row]);
        let (mut word, mut bits) = (0, 0u64);
        std::iter::from_fn(move || {
            while bits == 0 {
                word = (words != 0).then(|| words.trailing_zeros() as usize)?;
                words &= words - 1;
                bits = rows.iter().fold(u64::MAX, |all, row| all & self.rows[*row][word]);
            }
            let bit = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            Some(word * 64 + bit)
        })
    }
}

impl Field {
    fn new(runs: &[Run<u128>], most: u128, direct: bool) -> Self {
        const IPV4: u128 = u32::MAX as u128;
        match most {
            ..IPV4 if direct || most <= u8::MAX.into() => {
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
    fn get(&self, value: u128) -> u16 {
        match self {
            Self::Table(table) => table[value as usize],
            Self::Ipv4(map) => map.get(value as u32) as u16,
            Self::Sorted(map) => map.get(value) as u16,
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
