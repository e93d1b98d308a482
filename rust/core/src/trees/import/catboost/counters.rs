//! CatBoost's counter (CTR) tables, and the target statistics that it computes from them.

use std::collections::HashSet;

use super::super::damaged;
use crate::Result;
use crate::trees::statistics::{BinTable, Condition, MAX_CONDITIONS, MULTIPLIER};

/// Newton's iteration doubles the number of correct low bits, of which there are three at first.
const INVERSE: u64 = {
    let (mut inverse, mut bits) = (MULTIPLIER, 3);
    while bits < 64 {
        inverse = inverse.wrapping_mul(2u64.wrapping_sub(MULTIPLIER.wrapping_mul(inverse)));
        bits *= 2;
    }
    inverse
};
/// The key of an empty bucket.
pub(super) const EMPTY: u64 = u64::MAX;
/// Each condition of a combination doubles the guesses in [`Counter::hashes`].
pub(super) const MAX_GUESSED_CONDITIONS: usize = 8;

/// What a table counts for each key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CounterKind {
    /// The rows in each class of the target. A statistic is the share above some class.
    Borders,
    /// The same counts. A statistic is the share of one class.
    Buckets,
    /// The sum of the target, and the rows.
    Mean,
    /// The rows. A statistic relates them to one number for the whole table.
    Frequency,
}

/// The kinds by CatBoost's names, in the order of their codes in the binary format.
pub(super) const KINDS: [(&str, CounterKind); 6] = [
    ("Borders", CounterKind::Borders),
    ("Buckets", CounterKind::Buckets),
    ("BinarizedTargetMeanValue", CounterKind::Mean),
    ("FloatTargetMeanValue", CounterKind::Mean),
    ("Counter", CounterKind::Frequency),
    ("FeatureFreq", CounterKind::Frequency),
];

/// A table, with the combination that it counts.
pub(super) struct Counter {
    /// The columns of the combination's categories.
    pub categories: Vec<u32>,
    pub conditions: Vec<Condition>,
    pub kind: CounterKind,
    pub keys: Vec<u64>,
    /// `width` counts for each key.
    pub counts: Vec<f64>,
    pub width: usize,
    /// The denominator of a frequency.
    pub denominator: f32,
}

/// A share, smoothed by a prior and rescaled.
pub(super) struct Statistic {
    /// The index of its table.
    pub counter: usize,
    pub class: usize,
    /// The numerator and the denominator.
    pub prior: [f32; 2],
    pub shift: f32,
    pub scale: f32,
    pub borders: Vec<f32>,
}

impl Counter {
    /// Tabulates the bins of some statistics, and takes their number from `budget`.
    pub fn bin_table(&self, statistics: &[&Statistic], budget: &mut usize) -> Result<BinTable> {
        let fits = |statistic: &&Statistic| {
            statistic.borders.len() <= u8::MAX.into()
                && statistic.borders.is_sorted()
                && (self.kind != CounterKind::Buckets || statistic.class < self.width)
        };
        let is_valid = self.width > usize::from(self.kind == CounterKind::Mean)
            && self.keys.len().checked_mul(self.width) == Some(self.counts.len())
            && !self.categories.is_empty()
            && self.conditions.len() <= MAX_CONDITIONS
            && statistics.iter().all(fits);
        let size = (self.keys.len() + 1) * statistics.len();
        match budget.checked_sub(size) {
            Some(rest) if is_valid && u32::try_from(size).is_ok() => *budget = rest,
            _ => return Err(damaged("a table of counts does not fit its statistics")),
        }
        let mut bins: Vec<_> = statistics.iter().map(|s| self.bin(s, &[])).collect();
        let mut table = BinTable::new(bins.clone());
        for (&key, counts) in self.keys.iter().zip(self.counts.chunks_exact(self.width)) {
            bins.iter_mut().zip(statistics).for_each(|(bin, s)| *bin = self.bin(s, counts));
            table.insert(key, &bins);
        }
        Ok(table)
    }

    /// The bin for a key's counts, of which an unseen key has none. CatBoost computes in `f32`.
    fn bin(&self, statistic: &Statistic, counts: &[f64]) -> u8 {
        let Statistic { class, prior, shift, scale, ref borders, .. } = *statistic;
        let count = |index: usize| counts.get(index).copied().unwrap_or(0.0);
        let sum_from = |first: usize| counts.iter().skip(first).sum::<f64>();
        let (part, whole) = match self.kind {
            CounterKind::Borders if self.width == 2 => (count(1), sum_from(0)),
            CounterKind::Borders => (sum_from(class + 1), sum_from(0)),
            CounterKind::Buckets => (count(class), sum_from(0)),
            CounterKind::Mean => (count(0), count(1)),
            CounterKind::Frequency => (count(0), self.denominator.into()),
        };
        let value = ((part as f32 + prior[0]) / (whole as f32 + prior[1]) + shift) * scale;
        borders.partition_point(|&border| value > border) as u8
    }

    /// Recovers the hashes of the labels in a table of one category.
    ///
    /// A key mixes in the hash and then each condition's bit by the step `key = M * (key + M *
    /// value)` modulo 2^64. `M` is odd, so each step can be inverted: a guess at the bits is right
    /// when what remains is a 32-bit hash.
    pub fn hashes(&self) -> HashSet<i32> {
        let steps = self.conditions.len();
        let undo = |key: u64, bit: u64| key.wrapping_mul(INVERSE).wrapping_sub(bit * MULTIPLIER);
        let hash = |key: u64| {
            (0..1u64 << steps).find_map(|bits| {
                let first = (0..steps).fold(key, |key, step| undo(key, bits >> step & 1));
                i32::try_from(first.wrapping_mul(INVERSE).wrapping_mul(INVERSE) as i64).ok()
            })
        };
        self.keys.iter().copied().filter_map(hash).collect()
    }
}
