//! A leaf with too many players for a [look-up table](super::lookup). Its rows read its superset
//! sums instead: one load for each player, from an eighth of the memory or less.
//!
//! It is built once, so it serves repeated small calls against a large background, where a [sparse
//! table](super::sparse_lookup) would be built again for each.

use fearless_simd::prelude::*;

use super::accumulator::{Columns, ShapAccumulator};
use super::betas::Betas;
use super::leaf_game::{Contribution, LeafGame};
use super::lookup::CountedSubtree;
use super::patterns::{PatternSplit, find_pattern, find_patterns};
use super::superset_sums::SupersetSums;
use crate::trees::bins::{BinBlock, TILE};

pub struct LongLeaf {
    splits: Vec<PatternSplit>,
    superset_sums: SupersetSums,
    /// What it adds to the accumulator's columns.
    contributions: Vec<Contribution>,
}

impl LongLeaf {
    /// Builds it from a subtree that is one leaf.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, counted: CountedSubtree, columns: Columns) -> Self {
        let CountedSubtree { subtree, splits, background } = counted;
        let (mut leaf, mut superset_sums) = (LeafGame::default(), SupersetSums::default());
        leaf.set(&subtree, &subtree.leaves()[0], background.as_ref());
        superset_sums.set(simd, &leaf, columns.interactions, &mut Betas::default());
        let accumulator_columns = subtree.accumulator_columns(columns);
        let contributions = leaf.contributions(subtree.columns(columns));
        let contributions = contributions
            .map(|(column, value, players)| (accumulator_columns[column], value, players));
        Self { splits, superset_sums, contributions: contributions.collect() }
    }

    pub fn patterns(&self) -> usize {
        self.superset_sums.sets()
    }

    /// [`Self::accumulate`] for the bytes of one row.
    #[inline(always)]
    pub fn accumulate_row(&self, bytes: &[i8], row: usize, totals: &mut ShapAccumulator) {
        let pattern = find_pattern(&self.splits, bytes);
        for &(column, value, players) in &self.contributions {
            let target = [(&mut totals.column(column)[row], pattern)].into_iter();
            self.superset_sums.write(players, target, |sum, unit| *sum += value * unit);
        }
    }

    #[inline(always)]
    pub fn accumulate<S: Simd>(&self, simd: S, bins: &BinBlock, totals: &mut ShapAccumulator) {
        let (mut patterns, rows) = ([0; TILE], totals.rows);
        for (tile, first) in bins.tiles().zip((0..).step_by(TILE)) {
            find_patterns(simd, &self.splits, tile, (0, 0), &mut patterns);
            for &(column, value, players) in &self.contributions {
                let sums = totals.column(column)[first..rows].iter_mut();
                let targets = sums.zip(patterns.iter().copied());
                self.superset_sums.write(players, targets, |sum, unit| *sum += value * unit);
            }
        }
    }
}
