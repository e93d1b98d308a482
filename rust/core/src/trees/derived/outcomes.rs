//! Which way each split sends each mix of a row and a block of background rows.
//!
//! The outcome of a [pattern](crate::models::mixes) of a split's players is a [`Mask`] of the
//! background rows whose mix goes left.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::splits::{DerivedSplits, Splits};
use crate::Result;
use crate::data::matrix::Rows;
use crate::models::mixes::{Arguments, Mixes};
use crate::models::transformed::Derivation;
use crate::runtime::job::Job;
use crate::trees::{Predicate, Split};

/// A bit for each row of a [`BackgroundBlock`].
pub type Mask = u128;

/// The maximum number of rows in a [`BackgroundBlock`].
pub const BLOCK_ROWS: usize = Mask::BITS as usize;

/// The minimum number of comparisons that is worth handing to another thread.
const TASK_COMPARISONS: usize = 1 << 16;
/// From this many splits on a feature, sorting its values is faster than comparing them with each.
const MIN_SORTED_SPLITS: usize = 16;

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
    /// Compares the mixes with one block, whose rows have these `parts` among the mixes'.
    fn new(
        splits: &Splits,
        derived: &DerivedSplits,
        (mixes, parts): (&Mixes, &[usize]),
        job: &Job,
    ) -> Self {
        let mut copies = FxHashMap::<usize, Mask>::default();
        for (row, &part) in parts.iter().enumerate() {
            *copies.entry(part).or_default() |= 1 << row;
        }
        let copies: Vec<_> = copies.into_iter().collect();
        let (outputs, count, results) =
            (derived.derivation.features.len(), derived.splits.len(), mixes.outputs.view());
        let is_sorted = count >= MIN_SORTED_SPLITS * outputs;
        let compare = |sorted: &mut Vec<SortedValues>, (masks, results): (&mut [Mask], &[f64])| {
            let values = |column: usize| {
                copies.iter().map(move |&(part, rows)| (results[part * outputs + column], rows))
            };
            sorted.resize_with(if is_sorted { outputs } else { 0 }, Default::default);
            sorted.iter_mut().enumerate().for_each(|(column, sorted)| sorted.set(values(column)));
            for (mask, &(split, column)) in masks.iter_mut().zip(&derived.splits) {
                let split = &splits.all[split].split;
                let add = |mask, (value, rows)| mask | (rows & broadcast(split.goes_left(value)));
                *mask = match sorted.get(column) {
                    Some(sorted) => sorted.going_left(split),
                    None => values(column).fold(0, add),
                };
            }
        };
        let mut masks = vec![0; results.len() * count];
        if masks.len() * copies.len() <= TASK_COMPARISONS {
            let mut sorted = Vec::new();
            masks.chunks_mut(count).zip(results.iter()).for_each(|task| compare(&mut sorted, task));
        } else {
            let results = results.cells().par_chunks(results.width());
            let tasks = masks.par_chunks_mut(count).zip(results);
            job.parallel(|| tasks.for_each_init(Vec::new, compare));
        }
        Self { masks, of_row: mixes.of_row.clone() }
    }
}

/// A feature's values in a block, in order, so that a threshold needs only a binary search.
#[derive(Default)]
struct SortedValues {
    /// Each value, and the rows with that or an earlier one.
    values: Vec<(f64, Mask)>,
    missing: Mask,
}

impl SortedValues {
    /// Takes values, each with its rows.
    fn set(&mut self, values: impl Iterator<Item = (f64, Mask)>) {
        self.values.clear();
        self.missing = 0;
        for (value, rows) in values {
            if value.is_nan() { self.missing |= rows } else { self.values.push((value, rows)) }
        }
        self.values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        (1..self.values.len()).for_each(|i| self.values[i].1 |= self.values[i - 1].1);
    }

    fn going_left(&self, split: &Split) -> Mask {
        let present = match &split.predicate {
            Predicate::AtMost(threshold) => self.first(|value| value <= *threshold),
            Predicate::Within(intervals) => intervals.iter().fold(0, |mask, interval| {
                let below = self.first(|value| value < interval.low);
                mask | (self.first(|value| value <= interval.high) ^ below)
            }),
        };
        present | (self.missing & broadcast(split.missing_left))
    }

    /// The rows with the smallest values, as long as those meet a condition.
    fn first(&self, meets: impl Fn(f64) -> bool) -> Mask {
        let count = self.values.partition_point(|&(value, _)| meets(value));
        count.checked_sub(1).map_or(0, |last| self.values[last].1)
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
        Ok(Self::of_blocks(splits, rows, &[background], job)?.remove(0))
    }

    /// The same for each of several blocks, which share the calls.
    pub fn of_blocks(
        splits: &'a Splits,
        rows: FeatureRows<'a>,
        blocks: &[&'a BackgroundBlock],
        job: &Job,
    ) -> Result<Vec<Self>> {
        let empty = |&background| {
            let mixed = splits.derived.iter().map(|_| Vec::new()).collect();
            Self { splits, features: rows.features, background, mixed }
        };
        let mut all: Vec<_> = blocks.iter().map(empty).collect();
        let used = splits.derived.iter().enumerate().filter(|(_, each)| !each.splits.is_empty());
        for (index, derived) in used {
            let others: Vec<_> = blocks.iter().map(|block| &block.arguments[index]).collect();
            let sides = [&rows.arguments(&derived.derivation), &Arguments::concat(&others)];
            let function = &*derived.derivation.function;
            for pattern in 1..(1 << derived.players.len()) - 1 {
                let mixes = Mixes::new((function, &derived.argument_players), pattern, sides, job)?;
                let mut rest = &mixes.of_background[..];
                for outcomes in &mut all {
                    let parts;
                    (parts, rest) = rest.split_at(outcomes.background.len);
                    let found = PatternOutcomes::new(splits, derived, (&mixes, parts), job);
                    outcomes.mixed[index].push(found);
                }
            }
        }
        Ok(all)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::rng;
    use crate::trees::perturb::splits;
    use crate::trees::random::EnsembleSpec;

    #[test]
    fn sorted_values_go_the_way_of_each_value() {
        let (spec, rng) = (EnsembleSpec::SMALL, &mut rng::stream(0, &[]));
        let mut sorted = SortedValues::default();
        for _ in 0..20 {
            let (ensemble, rows) = (spec.ensemble(rng), spec.rows(BLOCK_ROWS, rng));
            for split in splits(ensemble.trees()) {
                let bits = (0..BLOCK_ROWS).map(|row| 1 << row);
                let values: Vec<_> = rows.view().column(split.feature as usize).zip(bits).collect();
                sorted.set(values.iter().copied());
                let left = values.iter().filter(|(value, _)| split.goes_left(*value));
                assert_eq!(sorted.going_left(split), left.map(|(_, bit)| bit).sum::<Mask>());
            }
        }
    }
}
