//! Computes the features of many rows, column by column.
//!
//! A model has hundreds of combinations, but of few sets of categories, and a block of rows has
//! few distinct labels for most of those. So each distinct tuple of labels is looked up once for
//! every outcome of a combination's conditions, and a row then only indexes those results.

use std::io::Write;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::classes::Classes;
use super::{Combination, Condition, Statistics, hash, mix};
use crate::data::matrix::{Column, ColumnSet, Layout, Number, Source};
use crate::runtime::job::Job;
use crate::trees::{Interval, Predicate};

/// The rows that share their look-ups. Their base features should fit the L2 cache.
const BLOCK_ROWS: usize = 4096;
/// The maximum size of a block's features.
const BLOCK_BYTES: usize = 1 << 23;

/// An `f64` as the bytes that a [`Column`] reads.
type Cell = [u8; 8];

/// The features of some rows, one column after another.
#[derive(Default)]
pub(super) struct Features {
    rows: usize,
    base: Vec<Cell>,
    bins: Vec<u8>,
}

/// The part of each column that belongs to one block of rows.
#[derive(Default)]
pub(super) struct Block<'a> {
    pub base: Vec<&'a mut [Cell]>,
    pub bins: Vec<&'a mut [u8]>,
}

impl Features {
    /// Replaces these features by those of `rows`, on this thread alone.
    pub fn compute(&mut self, statistics: &Statistics, rows: Source<'_>, simd: Level) {
        let size = statistics.block_rows();
        let blocks = rows.blocks(size).zip(self.blocks(statistics, rows.len(), size));
        blocks.for_each(|(rows, block)| block.fill(statistics, rows, simd));
    }

    /// The same on the job's threads.
    pub fn compute_on_workers(&mut self, statistics: &Statistics, rows: Source<'_>, job: &Job) {
        let (simd, size) = (job.simd(), statistics.block_rows());
        if rows.len() <= size {
            return self.compute(statistics, rows, simd);
        }
        let blocks = rows.par_blocks(size).zip(self.blocks(statistics, rows.len(), size));
        job.parallel(|| blocks.for_each(|(rows, block)| block.fill(statistics, rows, simd)));
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// One feature of one row.
    #[inline(always)]
    pub fn value(&self, feature: u32, row: u32) -> f64 {
        let index = feature as usize * self.rows + row as usize;
        match self.base.get(index) {
            Some(&cell) => f64::from_ne_bytes(cell),
            None => self.bins[index - self.base.len()].into(),
        }
    }

    /// Shifts each row's code by a bit, which it sets if the condition holds.
    pub fn append_bits(&self, condition: &Condition, codes: &mut [u32]) {
        let cells = &self.base[condition.split.feature as usize * self.rows..];
        append_bits(condition, cells, codes);
    }

    /// Passes the features to `read` as a table. There must be at least one row.
    pub fn with_source<T>(&self, read: impl FnOnce(Source<'_>) -> T) -> T {
        let column =
            |bytes, stride, number| Column { bytes, first: 0, stride, number, lookup: None };
        let base = self.base.chunks(self.rows).map(|c| column(c.as_flattened(), 8, Number::F64));
        let bins = self.bins.chunks(self.rows).map(|bins| column(bins, 1, Number::U8));
        let columns: Vec<_> = base.chain(bins).collect();
        read(Source::new(Layout::Columns(&columns), self.rows, columns.len()))
    }

    /// Makes room for some rows, and divides them into blocks of a size.
    pub fn blocks(&mut self, statistics: &Statistics, rows: usize, size: usize) -> Vec<Block<'_>> {
        self.rows = rows;
        self.base.resize(statistics.base_features() * rows, [0; 8]);
        self.bins.resize(statistics.count() * rows, 0);
        let mut blocks: Vec<_> = (0..rows.div_ceil(size)).map(|_| Block::default()).collect();
        for column in self.base.chunks_mut(rows) {
            blocks.iter_mut().zip(column.chunks_mut(size)).for_each(|(b, part)| b.base.push(part));
        }
        for column in self.bins.chunks_mut(rows) {
            blocks.iter_mut().zip(column.chunks_mut(size)).for_each(|(b, part)| b.bins.push(part));
        }
        blocks
    }
}

impl Statistics {
    /// The number of bytes in the features of a row.
    pub(super) fn row_bytes(&self) -> usize {
        size_of::<Cell>() * self.base_features() + self.count()
    }

    pub(super) fn block_rows(&self) -> usize {
        (BLOCK_BYTES / self.row_bytes()).clamp(1, BLOCK_ROWS)
    }
}

impl Block<'_> {
    fn fill(mut self, statistics: &Statistics, rows: Source<'_>, simd: Level) {
        let (columns, integers) = self.base.split_at_mut(statistics.columns);
        let all = ColumnSet::new((0..columns.len()).collect(), columns.len());
        rows.for_each_column_chunk(&all, |column, first, values| {
            let cells = columns[column][first..].iter_mut();
            cells.zip(values).for_each(|(cell, value)| *cell = value.to_ne_bytes());
        });
        for (hashes, &column) in integers.iter_mut().zip(&statistics.integers) {
            for (hash, integer) in hashes.iter_mut().zip(values(columns[column as usize])) {
                *hash = f64::from(hash_digits(integer)).to_ne_bytes();
            }
        }
        let hashes = statistics.categories.iter().map(|category| {
            values(self.base[category.feature as usize]).map(|value| category.hash(value)).collect()
        });
        let hashes: Vec<Vec<i32>> = hashes.collect();
        let (mut lookup, mut unfilled) = (Lookup::default(), &mut self.bins[..]);
        for same_categories in statistics.combinations.chunk_by(|a, b| a.categories == b.categories)
        {
            let categories = &same_categories[0].categories;
            lookup.set_labels(categories.iter().map(|&index| &hashes[index][..]), rows.len());
            for combination in same_categories {
                let bins = unfilled.split_off_mut(..combination.table.width);
                let bins = bins.expect("each statistic has a column");
                dispatch!(simd, _ => lookup.set_cases(&combination.conditions, &self.base));
                lookup.write_bins(combination, bins);
            }
        }
    }
}

/// Looks up the combinations of one set of categories for a block of rows.
#[derive(Default)]
struct Lookup {
    /// The key of each distinct tuple of labels, and each row's index among those.
    keys: Vec<u64>,
    tuples: Vec<u32>,
    /// For each row, the index of its tuple followed by a bit for each condition.
    cases: Vec<u32>,
    /// The key of each case, where it starts in the table, and one of its bins.
    case_keys: Vec<u64>,
    starts: Vec<u32>,
    case_bins: Vec<u8>,
}

impl Lookup {
    fn set_labels<'a>(&mut self, hashes: impl Iterator<Item = &'a [i32]>, rows: usize) {
        let mut keys = vec![0; rows];
        for hashes in hashes {
            keys.iter_mut().zip(hashes).for_each(|(key, &hash)| *key = mix(*key, hash));
        }
        let Classes { of_row, firsts } = Classes::of_keys(keys.iter().copied());
        self.keys = firsts.into_iter().map(|row| keys[row as usize]).collect();
        self.tuples = of_row;
    }

    #[inline(always)]
    fn set_cases(&mut self, conditions: &[Condition], base: &[&mut [Cell]]) {
        self.cases.clone_from(&self.tuples);
        for condition in conditions {
            append_bits(condition, base[condition.split.feature as usize], &mut self.cases);
        }
    }

    fn write_bins(&mut self, combination: &Combination, columns: &mut [&mut [u8]]) {
        let (table, bits) = (&*combination.table, combination.conditions.len());
        let has_few_cases = self.keys.len() << bits < self.cases.len();
        self.case_keys.clear();
        if has_few_cases {
            self.case_keys.extend(&self.keys);
            for _ in 0..bits {
                self.case_keys.resize(2 * self.case_keys.len(), 0);
                for case in (0..self.case_keys.len()).rev() {
                    self.case_keys[case] = mix(self.case_keys[case / 2], case as i32 % 2);
                }
            }
        } else {
            self.case_keys.extend(self.cases.iter().map(|&case| {
                let outcomes = (0..bits).rev().map(|bit| (case >> bit & 1) as i32);
                outcomes.fold(self.keys[case as usize >> bits], mix)
            }));
        }
        self.starts.clear();
        self.starts.extend(self.case_keys.iter().map(|&key| table.start(key)));
        for (statistic, column) in columns.iter_mut().enumerate() {
            self.case_bins.clear();
            self.case_bins
                .extend(self.starts.iter().map(|&at| table.bins[at as usize + statistic]));
            if has_few_cases {
                let (rows, case_bins) = (column.iter_mut().zip(&self.cases), &self.case_bins[..]);
                rows.for_each(|(bin, &case)| *bin = case_bins[case as usize]);
            } else {
                column.copy_from_slice(&self.case_bins);
            }
        }
    }
}

#[inline(always)]
fn append_bits(condition: &Condition, cells: &[Cell], codes: &mut [u32]) {
    let Condition { ref split, holds_left } = *condition;
    let codes = codes.iter_mut().zip(values(cells));
    let Interval { low, high } = match &split.predicate {
        Predicate::AtMost(high) => Interval { low: f64::NEG_INFINITY, high: *high },
        Predicate::Within(intervals) if intervals.len() == 1 => intervals[0],
        Predicate::Within(_) => {
            return codes.for_each(|(code, x)| *code = 2 * *code + u32::from(condition.holds(x)));
        }
    };
    // Without branches, this becomes vector instructions.
    let missing_left = split.missing_left;
    for (code, x) in codes {
        let goes_left = (low <= x) & (x <= high) | x.is_nan() & missing_left;
        *code = 2 * *code + u32::from(goes_left == holds_left);
    }
}

#[inline(always)]
fn values(cells: &[Cell]) -> impl Iterator<Item = f64> {
    cells.iter().map(|&cell| f64::from_ne_bytes(cell))
}

/// The hash of an integer's digits. A fraction counts as a label that the model has not seen.
fn hash_digits(number: f64) -> i32 {
    let integer = number as i64;
    if integer as f64 != number {
        return i32::MAX;
    }
    let mut digits = [0; 20];
    let mut unused = &mut digits[..];
    write!(unused, "{integer}").expect("an i64 has at most 20 characters");
    let unused = unused.len();
    hash(&digits[..digits.len() - unused])
}
