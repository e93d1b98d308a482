//! Every kind of split as one integer comparison, `key << shift > threshold`, on one of the few
//! 64-bit *keys* that a row is encoded as. So no kernel branches on a split's kind.
//!
//! A *threshold key* is the value's rank in the order of all floats, with NaN at the end to which
//! the split sends it. A *set key* holds one membership bit for each of 64 category sets on a
//! feature, found by one search, and the shift moves a bit into the sign.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use fearless_simd::prelude::*;
use rustc_hash::FxHashMap;

use super::aligned::{Aligned, PADDING, column_stride};
use super::{Predicate, Split};
use crate::data::matrix::{ColumnSet, Source};

/// A split, as a comparison of one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct KeySplit {
    /// The greatest shifted key that goes left.
    pub threshold: i64,
    /// The index of the key, times 64, plus the shift.
    key_and_shift: u32,
}

impl KeySplit {
    /// A split of [`KeyBlock::of_bits`], at which a row goes right if it has this bit set.
    pub fn on_bit(bit: usize) -> Self {
        Self { threshold: -1, key_and_shift: 63 - bit as u32 }
    }

    #[inline(always)]
    pub fn key(self) -> usize {
        self.key_and_shift as usize / 64
    }

    /// The index of the set among the 64 of its key, or 0 for a threshold.
    #[inline(always)]
    pub fn shift(self) -> u32 {
        self.key_and_shift % 64
    }

    #[inline(always)]
    pub fn goes_right(self, key: i64) -> bool {
        key << self.shift() > self.threshold
    }

    /// [`Self::goes_right`] for one vector of keys.
    #[inline(always)]
    pub fn go_right<S: Simd>(self, simd: S, keys: &[i64]) -> S::mask64s {
        (S::i64s::from_slice(simd, keys) << self.shift()).simd_gt(self.threshold)
    }
}

/// An integer that orders as the value does, with −0 equal to 0.
#[inline(always)]
fn ordered(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits().cast_signed();
    bits ^ (bits >> 63 & i64::MAX)
}

/// Sorted, distinct integers to rank keys among.
pub struct Cuts(Vec<i64>);

impl Cuts {
    pub fn new(mut cuts: Vec<i64>) -> Self {
        cuts.sort_unstable();
        cuts.dedup();
        // Padding to a power of two gives every search the same steps.
        cuts.resize((cuts.len() + 1).next_power_of_two(), i64::MAX);
        Self(cuts)
    }

    pub fn as_slice(&self) -> &[i64] {
        &self.0[..self.rank(i64::MAX)]
    }

    /// The number of cuts below a key.
    pub fn rank(&self, key: i64) -> usize {
        self.0.partition_point(|&cut| cut < key)
    }

    /// Replaces keys, a multiple of eight of them, by their ranks.
    // Inlined into a vector kernel, the loads would become gathers, which are slower.
    #[inline(never)]
    pub fn rank_all(&self, keys: &mut [i64]) {
        for keys in keys.as_chunks_mut::<8>().0 {
            // Eight searches run in lockstep to hide the latency of their loads.
            let mut ranks = [0; 8];
            let mut step = self.0.len() / 2;
            while step > 0 {
                for (rank, &key) in ranks.iter_mut().zip(&*keys) {
                    // SAFETY: the steps sum to one less than the length.
                    let cut = unsafe { *self.0.get_unchecked(*rank + step - 1) };
                    *rank = std::hint::select_unpredictable(cut < key, *rank + step, *rank);
                }
                step /= 2;
            }
            *keys = ranks.map(|rank| rank as i64);
        }
    }
}

struct KeySpec {
    feature: usize,
    /// What NaN orders as.
    missing: i64,
    /// For a set key: the cuts where a membership changes, and the bits at each rank (1 is left).
    sets: Option<(Cuts, Vec<i64>)>,
}

impl KeySpec {
    fn of_sets(splits: &[&Split]) -> Self {
        let mut flips = Vec::new();
        for (split, shift) in splits.iter().zip(0..) {
            let Predicate::Within(intervals) = &split.predicate else { continue };
            let bit = 1 << (63 - shift);
            let ends = intervals
                .iter()
                .flat_map(|interval| [ordered(interval.low) - 1, ordered(interval.high)]);
            let missing = split.missing_left.then_some(ordered(f64::INFINITY));
            flips.extend(ends.chain(missing).map(|cut| (cut, bit)));
        }
        let cuts = Cuts::new(flips.iter().map(|&(cut, _)| cut).collect());
        let mut memberships = vec![0; cuts.as_slice().len() + 1];
        flips.iter().for_each(|&(cut, bit)| memberships[cuts.rank(cut) + 1] ^= bit);
        (1..memberships.len()).for_each(|rank| memberships[rank] ^= memberships[rank - 1]);
        Self {
            feature: splits[0].feature as usize,
            missing: i64::MAX,
            sets: Some((cuts, memberships)),
        }
    }
}

pub struct Keys {
    specs: Vec<KeySpec>,
    /// The features that have keys, and the keys of each.
    features: ColumnSet,
    of_feature: Vec<Vec<usize>>,
}

impl Keys {
    pub fn count(&self) -> usize {
        self.specs.len()
    }

    pub fn features(&self) -> impl Iterator<Item = usize> {
        self.specs.iter().map(|spec| spec.feature)
    }

    pub fn is_set_key(&self, key: usize) -> bool {
        self.specs[key].sets.is_some()
    }

    pub fn encode<'a>(&self, rows: impl Into<Source<'a>>) -> KeyBlock {
        let rows = rows.into();
        let (count, stride) = (rows.len(), column_stride(rows.len()));
        let mut keys = Aligned::zeros(self.count() * stride + PADDING);
        rows.for_each_column_chunk(&self.features, |feature, first, values| {
            for &index in &self.of_feature[feature] {
                let KeySpec { missing, ref sets, .. } = self.specs[index];
                let keys = &mut keys[index * stride + first..][..values.len().next_multiple_of(8)];
                for (key, &value) in keys.iter_mut().zip(values) {
                    *key = std::hint::select_unpredictable(value.is_nan(), missing, ordered(value));
                }
                if let Some((cuts, memberships)) = sets {
                    cuts.rank_all(keys);
                    keys.iter_mut().for_each(|key| *key = memberships[*key as usize]);
                }
            }
        });
        KeyBlock { keys, rows: count, stride }
    }
}

/// The keys of some rows, one column for each key.
pub struct KeyBlock {
    keys: Aligned<i64>,
    rows: usize,
    stride: usize,
}

impl KeyBlock {
    /// A copy of some of its rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let (stride, count) = (column_stride(rows.len()), self.keys.len() - PADDING);
        let mut keys = Aligned::zeros(count / self.stride * stride + PADDING);
        for (part, column) in keys.chunks_mut(stride).zip(self.keys[..count].chunks(self.stride)) {
            part[..rows.len()].copy_from_slice(&column[rows.clone()]);
        }
        Self { keys, rows: rows.len(), stride }
    }

    /// Rows that are sets of bits, each as one set key.
    pub fn of_bits(rows: &[u32]) -> Self {
        let stride = column_stride(rows.len());
        let mut keys = Aligned::zeros(stride + PADDING);
        keys.iter_mut().zip(rows).for_each(|(key, &bits)| *key = !i64::from(bits));
        Self { keys, rows: rows.len(), stride }
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// One key of each row, padded to a multiple of eight rows.
    #[inline(always)]
    pub fn column(&self, key: usize) -> &[i64] {
        &self.keys[key * self.stride..][..self.rows.next_multiple_of(8)]
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = i64> {
        self.keys[row..].iter().step_by(self.stride).copied()
    }

    /// All columns, and their stride.
    #[inline(always)]
    pub fn cells(&self) -> (&[i64], usize) {
        (&self.keys, self.stride)
    }
}

/// A split on a set, hashed and compared by content.
#[derive(PartialEq)]
struct BySet<'a>(&'a Split);

impl Eq for BySet<'_> {}

impl Hash for BySet<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.feature.hash(state);
        if let Predicate::Within(intervals) = &self.0.predicate {
            intervals.iter().for_each(|interval| ordered(interval.low).hash(state));
        }
    }
}

/// Converts splits to [`KeySplit`]s, and collects the keys that they need.
pub struct KeyBuilder<'a> {
    /// The splits that define each key: one for thresholds, up to 64 for sets.
    keys: Vec<Vec<&'a Split>>,
    /// For each feature: its threshold keys for NaN going right and left, and its latest set key.
    of_feature: Vec<[Option<u32>; 3]>,
    sets: FxHashMap<BySet<'a>, KeySplit>,
}

impl<'a> KeyBuilder<'a> {
    pub fn new(features: usize) -> Self {
        Self { keys: Vec::new(), of_feature: vec![[None; 3]; features], sets: <_>::default() }
    }

    pub fn add(&mut self, split: &'a Split) -> KeySplit {
        let feature_keys = &mut self.of_feature[split.feature as usize];
        let new_key = |keys: &mut Vec<_>, splits| {
            keys.push(splits);
            keys.len() as u32 - 1
        };
        if let Predicate::AtMost(threshold) = split.predicate {
            let key = &mut feature_keys[usize::from(split.missing_left)];
            let key = *key.get_or_insert_with(|| new_key(&mut self.keys, vec![split]));
            return KeySplit { threshold: ordered(threshold), key_and_shift: key * 64 };
        }
        *self.sets.entry(BySet(split)).or_insert_with(|| {
            let open = feature_keys[2].filter(|&key| self.keys[key as usize].len() < 64);
            let key = *feature_keys[2]
                .insert(open.unwrap_or_else(|| new_key(&mut self.keys, Vec::new())));
            let sets = &mut self.keys[key as usize];
            sets.push(split);
            KeySplit { threshold: -1, key_and_shift: key * 64 + sets.len() as u32 - 1 }
        })
    }

    pub fn finish(self) -> Keys {
        let spec = |splits: &Vec<&Split>| match splits[0] {
            Split { predicate: Predicate::Within(_), .. } => KeySpec::of_sets(splits),
            &Split { feature, missing_left, .. } => {
                let missing = if missing_left { i64::MIN } else { i64::MAX };
                KeySpec { feature: feature as usize, missing, sets: None }
            }
        };
        let specs: Vec<_> = self.keys.iter().map(spec).collect();
        let mut order: Vec<_> = (0..specs.len()).collect();
        order.sort_by_key(|&index| specs[index].feature);
        let by_feature = order.chunk_by(|&a, &b| specs[a].feature == specs[b].feature);
        let (features, of_feature) =
            by_feature.map(|indices| (specs[indices[0]].feature, indices.to_vec())).unzip();
        Keys { features: ColumnSet::new(features, self.of_feature.len()), of_feature, specs }
    }
}
