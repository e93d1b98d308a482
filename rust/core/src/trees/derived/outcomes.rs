//! Which way each split sends each mix of a row and a block of background rows.
//!
//! The outcome of a [pattern](crate::models::mixes) of a split's players is a [`Mask`] of the
//! background rows whose mix goes left.

use rayon::prelude::*;

use super::splits::{DerivedSplits, Splits};
use crate::Result;
use crate::data::matrix::Rows;
use crate::models::mixes::{Arguments, Mixes};
use crate::models::transformed::Derivation;
use crate::runtime::job::Job;

/// A bit for each row of a [`BackgroundBlock`].
pub type Mask = u128;

/// The maximum number of rows in a [`BackgroundBlock`].
pub const BLOCK_ROWS: usize = Mask::BITS as usize;

/// The minimum number of comparisons that is worth handing to another thread.
const TASK_COMPARISONS: usize = 1 << 16;

/// Some rows, as the user's columns and as the features that the trees read.
#[derive(Clone, Copy)]
pub struct FeatureRows<'a> {
    /// The user's columns.
    pub inputs: Rows<'a>,
    /// The features. Without a transform, these are the inputs.
    pub features: Rows<'a>,
}

impl FeatureRows<'_> {
    /// The distinct arguments of a derivation.
    pub(crate) fn arguments(self, derivation: &Derivation) -> Arguments {
        Arguments::of(derivation.read(self.inputs, self.features).view())
    }
}

/// Up to [`BLOCK_ROWS`] background rows, as some splits see them.
pub struct BackgroundBlock {
    len: usize,
    /// For each split, the rows that go left.
    left: Vec<Mask>,
    /// For each derivation.
    arguments: Vec<Arguments>,
}

impl BackgroundBlock {
    /// Applies the splits to at least one row.
    pub fn new(splits: &Splits, rows: FeatureRows<'_>) -> Self {
        let len = rows.inputs.len();
        assert!((1..=BLOCK_ROWS).contains(&len));
        let columns = rows.features.transposed();
        let left = splits.all.iter().map(|indexed| {
            let values = columns.row(indexed.split.feature as usize).iter().rev();
            values.fold(0, |mask, &value| mask << 1 | Mask::from(indexed.split.goes_left(value)))
        });
        let arguments = splits.derived.iter().map(|derived| rows.arguments(&derived.derivation));
        Self { len, left: left.collect(), arguments: arguments.collect() }
    }
}

/// The outcomes of one pattern of one derivation, for each of its splits.
struct PatternOutcomes {
    /// For each distinct restriction of the rows, and each split.
    masks: Vec<Mask>,
    of_row: Vec<usize>,
}

impl PatternOutcomes {
    fn new(
        splits: &Splits,
        derived: &DerivedSplits,
        pattern: usize,
        sides: [&Arguments; 2],
        job: &Job,
    ) -> Result<Self> {
        let function = &*derived.derivation.function;
        let mixes = Mixes::new((function, &derived.argument_players), pattern, sides, job)?;
        let (outputs, count, results) =
            (function.outputs(), derived.splits.len(), mixes.outputs.view());
        let (width, height, results) = (results.width() / outputs, results.len(), results.cells());
        let mut copies: Vec<Mask> = vec![0; width];
        mixes.of_background.iter().enumerate().for_each(|(row, &i)| copies[i] |= 1 << row);
        let compare = |(masks, results): (&mut [Mask], &[f64])| {
            for (mask, &(split, column)) in masks.iter_mut().zip(&derived.splits) {
                let split = &splits.all[split].split;
                for (value, copies) in Rows::new(results, outputs).column(column).zip(&copies) {
                    *mask |= copies & broadcast(split.goes_left(value));
                }
            }
        };
        let mut masks = vec![0; height * count];
        if masks.len() * width <= TASK_COMPARISONS {
            masks.chunks_mut(count).zip(results.chunks(width * outputs)).for_each(compare);
        } else {
            let tasks = masks.par_chunks_mut(count).zip(results.par_chunks(width * outputs));
            job.parallel(|| tasks.for_each(compare));
        }
        Ok(Self { masks, of_row: mixes.of_row })
    }
}

/// The outcomes of all splits, for some rows against a block of background rows.
pub struct Outcomes<'a> {
    splits: &'a Splits,
    features: Rows<'a>,
    background: &'a BackgroundBlock,
    /// For each derivation, the patterns that take players from both sides.
    mixed: Vec<Vec<PatternOutcomes>>,
}

/// The outcomes of all splits for one row. It is a buffer that [`Outcomes::load`] fills.
///
/// A split of k players has 2^k outcomes. After them, at 2^k + 2^j + s, are the background rows for
/// which player j can change the outcome, given the pattern s of the players before it.
#[derive(Default)]
pub struct RowOutcomes {
    pub(super) masks: Vec<Mask>,
    pub(super) background: Mask,
}

impl<'a> Outcomes<'a> {
    /// Calls the derivations on this thread. There must be at least one row.
    pub fn new(
        splits: &'a Splits,
        rows: FeatureRows<'a>,
        background: &'a BackgroundBlock,
        job: &Job,
    ) -> Result<Self> {
        let patterns = |(derived, others): (&DerivedSplits, &Arguments)| {
            if derived.splits.is_empty() {
                return Ok(Vec::new());
            }
            let sides = [&rows.arguments(&derived.derivation), others];
            let mixed = 1..(1 << derived.players.len()) - 1;
            mixed
                .map(|pattern| PatternOutcomes::new(splits, derived, pattern, sides, job))
                .collect()
        };
        let mixed = splits.derived.iter().zip(&background.arguments).map(patterns);
        Ok(Self {
            splits,
            features: rows.features,
            background,
            mixed: mixed.collect::<Result<_>>()?,
        })
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let bytes = |p: &PatternOutcomes| size_of_val(&p.masks[..]) + size_of_val(&p.of_row[..]);
        self.mixed.iter().flatten().map(bytes).sum()
    }

    /// Writes the outcomes for one of the rows.
    pub fn load(&self, row: usize, outcomes: &mut RowOutcomes) {
        outcomes.background = Mask::MAX >> (BLOCK_ROWS - self.background.len);
        let (masks, features) = (&mut outcomes.masks, self.features.row(row));
        masks.resize(self.splits.masks, 0);
        for (derived, patterns) in self.splits.derived.iter().zip(&self.mixed) {
            for (pattern, mixed) in (1..).zip(patterns) {
                let found = &mixed.masks[mixed.of_row[row] * derived.splits.len()..];
                for (&(split, _), &mask) in derived.splits.iter().zip(found) {
                    masks[self.splits.all[split].start + pattern] = mask;
                }
            }
        }
        for (indexed, &left) in self.splits.all.iter().zip(&self.background.left) {
            let (split, patterns) = (&indexed.split, 1 << indexed.players);
            let (outcome, changes) = masks[indexed.start..][..2 * patterns].split_at_mut(patterns);
            outcome[0] = left;
            outcome[patterns - 1] = broadcast(split.goes_left(features[split.feature as usize]));
            for bit in (0..indexed.players).map(|player| 1 << player) {
                for earlier in 0..bit {
                    let without = (earlier..patterns).step_by(2 * bit);
                    changes[bit + earlier] =
                        without.fold(0, |mask, s| mask | (outcome[s] ^ outcome[s + bit]));
                }
            }
        }
    }
}

/// All rows, or none.
#[inline(always)]
pub(super) fn broadcast(all: bool) -> Mask {
    Mask::from(all).wrapping_neg()
}
