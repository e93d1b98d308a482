//! The distinct splits of some trees, and the players that decide each.

use rustc_hash::FxHashMap;

use super::outcomes::BLOCK_ROWS;
use crate::data::players::Players;
use crate::models::transformed::{Derivation, Transformed};
use crate::trees::{Predicate, Split};
use crate::{Error, Result};

/// A split on this many players has 4,096 outcomes for each pair of rows.
const MAX_SPLIT_PLAYERS: usize = 12;

/// The players that each feature depends on.
pub struct FeaturePlayers {
    of_feature: Vec<Vec<usize>>,
    /// For a feature of several players, its derivation and its column in that one's result.
    derived: Vec<Option<(usize, usize)>>,
    derivations: Vec<DerivedSplits>,
}

/// A derivation, and the splits on its features.
#[derive(Clone)]
pub(super) struct DerivedSplits {
    pub derivation: Derivation,
    pub players: Vec<usize>,
    /// For each argument, the index of its player in `players`.
    pub argument_players: Vec<usize>,
    /// The index of each split, and the column of the derivation's result that it reads.
    pub splits: Vec<(usize, usize)>,
}

impl FeaturePlayers {
    /// For trees that read the user's columns.
    pub fn of_columns(players: &Players) -> Self {
        let of_feature: Vec<_> = players.of_column().iter().map(|&player| vec![player]).collect();
        Self { derived: vec![None; of_feature.len()], of_feature, derivations: Vec::new() }
    }

    /// For trees behind a transform, with players that partition its inputs.
    pub fn of_transformed(model: &Transformed, players: &Players) -> Self {
        let players_of = |inputs: &[usize]| {
            let found = players.of_columns(inputs);
            // A constant never differs between two rows, so any player can have it.
            if found.is_empty() { vec![0] } else { found }
        };
        let mut of_feature: Vec<_> = model.dependencies().iter().map(|d| players_of(d)).collect();
        let (mut derived, mut derivations) = (vec![None; of_feature.len()], Vec::new());
        for derivation in model.derivations() {
            let inputs: Vec<_> = derivation.arguments.iter().map(|&a| model.input_of(a)).collect();
            let members = players_of(&inputs);
            for (column, &feature) in derivation.features.iter().enumerate() {
                if of_feature[feature].len() > 1 {
                    of_feature[feature] = members.clone();
                    derived[feature] = Some((derivations.len(), column));
                }
            }
            let index = |&i: &usize| members.partition_point(|&p| p < players.of_column()[i]);
            derivations.push(DerivedSplits {
                derivation: derivation.clone(),
                argument_players: inputs.iter().map(index).collect(),
                players: members,
                splits: Vec::new(),
            });
        }
        Self { of_feature, derived, derivations }
    }

    /// The players of a feature, in rising order. There is at least one.
    pub fn of(&self, feature: usize) -> &[usize] {
        &self.of_feature[feature]
    }
}

/// A split, and where its outcomes start in a [`super::outcomes::RowOutcomes`].
pub(super) struct IndexedSplit {
    pub split: Split,
    pub players: usize,
    pub start: usize,
}

/// Distinct splits.
pub struct Splits {
    pub(super) all: Vec<IndexedSplit>,
    pub(super) derived: Vec<DerivedSplits>,
    /// The number of masks in the outcomes of all splits.
    pub(super) masks: usize,
    indices: FxHashMap<(u32, bool, Vec<u64>), usize>,
}

impl Splits {
    pub(super) fn new(players: &FeaturePlayers) -> Self {
        let derived = players.derivations.clone();
        Self { all: Vec::new(), derived, masks: 0, indices: FxHashMap::default() }
    }

    /// A bound on the memory of the mixes and the outcomes of one row against one block.
    pub(super) fn pair_bytes(&self) -> usize {
        let outputs = self.derived.iter().map(|derived| derived.derivation.features.len()).max();
        size_of::<f64>() * (self.masks + BLOCK_ROWS * outputs.unwrap_or(1))
    }

    /// Adds a split unless it is known, and returns where its outcomes start.
    pub(super) fn insert(&mut self, split: &Split, players: &FeaturePlayers) -> Result<usize> {
        let bounds = match &split.predicate {
            Predicate::AtMost(threshold) => vec![threshold.to_bits()],
            Predicate::Within(set) => {
                set.iter().flat_map(|range| [range.low, range.high].map(f64::to_bits)).collect()
            }
        };
        let key = (split.feature, split.missing_left, bounds);
        let index = *self.indices.entry(key).or_insert(self.all.len());
        if index == self.all.len() {
            let feature = split.feature as usize;
            let count = players.of(feature).len();
            match players.derived[feature] {
                _ if count == 1 => {}
                Some((derivation, column)) if count <= MAX_SPLIT_PLAYERS => {
                    self.derived[derivation].splits.push((index, column));
                }
                _ => {
                    return Err(Error::Cost(format!(
                        "The trees split on a column that is derived from {count} features."
                    )));
                }
            }
            self.all.push(IndexedSplit { split: split.clone(), players: count, start: self.masks });
            self.masks += 2 << count;
        }
        Ok(self.all[index].start)
    }
}
