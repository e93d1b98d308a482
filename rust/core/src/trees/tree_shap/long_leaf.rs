//! A leaf with too many players for a [look-up table](super::lookup). Its rows read its superset
//! sums instead: one load for each player, from an eighth of the memory or less.
//!
//! It matters for deep trees and a large or weighted background, since its cost does not grow with
//! the background's size. On trees of depth 6 or 31 leaves it changes little.

use fearless_simd::prelude::*;

use super::accumulator::{Columns, PlayerOrPair, ShapAccumulator};
use super::betas::Betas;
use super::lookup::CountedSubtree;
use super::subtree::{LeafGame, PatternSplit, find_pattern, find_patterns};
use super::superset_sums::SupersetSums;
use crate::trees::bins::{BinBlock, TILE};

pub struct LongLeaf {
    splits: Vec<PatternSplit>,
    superset_sums: SupersetSums,
    /// The accumulator's columns that it adds to, each with the leaf's value and its players.
    contributions: Vec<(usize, f64, PlayerOrPair)>,
}

impl LongLeaf {
    /// Builds it from a subtree that is one leaf.
    #[inline(always)]
    pub fn new(counted: CountedSubtree, columns: Columns) -> Self {
        let CountedSubtree { subtree, splits, histogram } = counted;
        let (mut leaf, mut superset_sums) = (LeafGame::default(), SupersetSums::default());
        leaf.set(&subtree, &subtree.leaves()[0], histogram.as_deref());
        superset_sums.set(&leaf, columns.interactions, &mut Betas::default());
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
