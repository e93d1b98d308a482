//! CatBoost's target statistics (Prokhorenkova et al. 2018), and trees that split on them.
//!
//! A *combination* is a few categories and a few conditions on other columns. Its key is looked up
//! in a table that was counted in training, which gives some *statistics* of the target. The trees
//! only compare a statistic with a few borders, so a table holds its *bin*: the number of borders
//! below it.
//!
//! The trees read the table's columns, then the hashes of integers that are categories, and then
//! the statistics. Categories and conditions read the first two kinds, the *base features*.

mod classes;
mod coalitions;
mod explainer;
mod features;
mod leaves;
mod model;
mod reduction;
mod symmetric;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::explainer::Explainer;
pub use self::leaves::LeafExplainer;
pub use self::model::StatisticsModel;
pub use self::reduction::Reducer;
pub(super) use self::symmetric::MAX_DEPTH;
use super::Split;

/// The odd number by which [`mix`] multiplies.
pub(super) const MULTIPLIER: u64 = 0x4906_ba49_4954_cb65;
/// The maximum number of conditions in a combination. They come from the splits of one path.
pub(super) const MAX_CONDITIONS: usize = 16;

/// CatBoost's hash of a category's label.
pub fn hash(label: &[u8]) -> i32 {
    naive_cityhash::cityhash64(label) as i32
}

/// Extends a key, which starts at zero, by a category's hash or a condition's bit.
#[inline(always)]
fn mix(key: u64, value: i32) -> u64 {
    MULTIPLIER.wrapping_mul(key.wrapping_add(MULTIPLIER.wrapping_mul(value as u64)))
}

/// The features that trees read besides a table's columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub(super) columns: usize,
    /// The columns whose integers are hashed, as their digits.
    pub(super) integers: Vec<u32>,
    pub(super) categories: Vec<Category>,
    pub(super) combinations: Vec<Combination>,
}

/// Where the hashes of a category's labels come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Category {
    pub feature: u32,
    /// The start of each of the feature's steps, and the hash in each and then for NaN. Without
    /// steps, the feature is the hash.
    pub steps: Option<(Vec<f64>, Vec<f64>)>,
}

/// A split, and whether it holds for the values that go left rather than right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Condition {
    pub split: Split,
    pub holds_left: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Combination {
    /// Indices into [`Statistics::categories`].
    pub categories: Vec<usize>,
    pub conditions: Vec<Condition>,
    pub table: Arc<BinTable>,
}

/// The bins of a combination's statistics, by key.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct BinTable {
    /// The start in `bins` for each key whose bins are not those of an unseen key.
    starts: FxHashMap<u64, u32>,
    /// Groups of `width` bins. The first is for unseen keys.
    bins: Vec<u8>,
    width: usize,
}

impl BinTable {
    /// A table in which all keys have these bins.
    pub fn new(unseen: Vec<u8>) -> Self {
        Self { starts: FxHashMap::default(), width: unseen.len(), bins: unseen }
    }

    pub fn insert(&mut self, key: u64, bins: &[u8]) {
        if *bins != self.bins[..self.width] {
            self.starts.insert(key, self.bins.len() as u32);
            self.bins.extend(bins);
        }
    }

    /// The number of statistics.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The bins of a combination of these hashes and bits.
    pub fn bins(&self, values: impl IntoIterator<Item = i32>) -> &[u8] {
        &self.bins[self.start(values.into_iter().fold(0, mix)) as usize..][..self.width]
    }

    #[inline(always)]
    fn bin(&self, key: u64, statistic: usize) -> u8 {
        self.bins[self.start(key) as usize + statistic]
    }

    #[inline(always)]
    fn start(&self, key: u64) -> u32 {
        self.starts.get(&key).copied().unwrap_or(0)
    }
}

impl Category {
    fn hash(&self, value: f64) -> i32 {
        let Some((starts, hashes)) = &self.steps else { return value as i32 };
        let step = match starts.get(value as usize) {
            _ if value.is_nan() => starts.len(),
            // The steps of category codes start at 0, 1, 2, ...
            Some(&start) if start == value => value as usize,
            _ => starts.partition_point(|&start| start <= value).saturating_sub(1),
        };
        hashes[step] as i32
    }
}

impl Condition {
    fn holds(&self, value: f64) -> bool {
        self.split.goes_left(value) == self.holds_left
    }
}

impl Statistics {
    /// No features but the columns.
    pub fn none(columns: usize) -> Self {
        Self { columns, ..Self::default() }
    }

    /// The number of the table's columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of features that the trees read.
    pub fn features(&self) -> usize {
        self.base_features() + self.count()
    }

    pub(super) fn base_features(&self) -> usize {
        self.columns + self.integers.len()
    }

    /// The number of statistics.
    pub(super) fn count(&self) -> usize {
        self.combinations.iter().map(|combination| combination.table.width).sum()
    }

    /// The column that a base feature comes from.
    fn column_of(&self, feature: u32) -> usize {
        let integer = (feature as usize).checked_sub(self.columns);
        integer.map_or(feature, |integer| self.integers[integer]) as usize
    }

    /// The combination of a feature that is a statistic, and the statistic's index in its table.
    fn combination_of(&self, feature: u32) -> Option<(&Combination, usize)> {
        let mut index = (feature as usize).checked_sub(self.base_features())?;
        self.combinations.iter().find_map(|combination| {
            let found = (index < combination.table.width).then_some((combination, index));
            index = index.saturating_sub(combination.table.width);
            found
        })
    }

    /// The columns of each feature. A statistic has those of its categories, and maybe conditions.
    fn columns_by_feature(&self, with_conditions: bool) -> Vec<Vec<usize>> {
        let base = (0..self.base_features() as u32).map(|feature| vec![self.column_of(feature)]);
        let statistics = self.combinations.iter().flat_map(|combination| {
            let categories = combination.categories.iter().map(|&c| self.categories[c].feature);
            let conditions = combination.conditions.iter().filter(|_| with_conditions);
            let features = categories.chain(conditions.map(|condition| condition.split.feature));
            let columns = sorted_set(features.map(|feature| self.column_of(feature)).collect());
            std::iter::repeat_n(columns, combination.table.width)
        });
        base.chain(statistics).collect()
    }
}

fn sorted_set(mut items: Vec<usize>) -> Vec<usize> {
    items.sort_unstable();
    items.dedup();
    items
}
