//! SHAP values by look-up, in a table of only the patterns that occur in a block of rows.
//!
//! Splits are seldom even, so most of a [`Subtree`]'s possible patterns never occur: with eight
//! leaves of a tuned booster, 16,000 rows have about 2,000. The subtree is evaluated once for each,
//! and the rows then read the results as from a [full table](super::lookup). Nothing is kept from
//! one block to the next, so the table stays in the processor's cache. A pattern's values do not
//! depend on the other patterns, so neither do a row's on its block.

use std::slice::from_ref;

use fearless_simd::{dispatch, prelude::*};

use super::accumulator::{Columns, ShapAccumulator};
use super::betas::Betas;
use super::flat_tree::FlatTree;
use super::leaf_game::LeafGame;
use super::lookup::{CountedSubtree, EntryTarget, WIDTH, transpose};
use super::patterns::{DistinctPatterns, PatternSplit, PatternWeights};
use super::quadrature::QuadratureRules;
use super::stage::KernelContext;
use super::subtree::Subtree;
use super::superset_sums::SupersetSums;
use super::{disjoint_sets, path_dependent};
use crate::trees::aligned::Aligned;
use crate::trees::bins::BinBlock;
use crate::trees::keys::KeyBlock;

pub struct SparseLookup {
    splits: Vec<PatternSplit>,
    bits: usize,
    /// The subtree's own column layout, and the accumulator's column for each of its columns.
    local: Columns,
    columns: Vec<usize>,
    game: Game,
}

enum Game {
    /// The subtree as a [tree on patterns](Subtree::pattern_tree).
    PathDependent(FlatTree),
    /// With the number of distinct patterns that the plan expects of a block.
    Interventional { subtree: Subtree, background: PatternWeights, expected: f64 },
}

/// Buffers that all subtrees of a block share.
#[derive(Default)]
pub struct Scratch {
    distinct: DistinctPatterns,
    entries: Aligned<f64>,
    leaf: LeafGame,
    failed_sets: Vec<u32>,
    sums: SupersetSums,
    betas: Betas,
}

impl SparseLookup {
    pub fn new(counted: CountedSubtree, expected: f64, all: Columns) -> Self {
        let CountedSubtree { subtree, splits, background } = counted;
        let (bits, local) = (subtree.bits(), subtree.columns(all));
        let columns = subtree.accumulator_columns(all);
        let game = match background {
            Some(background) => Game::Interventional { subtree, background, expected },
            None => Game::PathDependent(subtree.pattern_tree()),
        };
        Self { splits, bits, local, columns, game }
    }

    /// The tree that it traverses, if it has no background.
    pub fn traversed(&self) -> Option<&FlatTree> {
        if let Game::PathDependent(tree) = &self.game { Some(tree) } else { None }
    }

    pub fn accumulate(
        &self,
        bins: &BinBlock,
        rules: &QuadratureRules,
        totals: &mut ShapAccumulator,
        scratch: &mut Scratch,
        context: &KernelContext,
    ) {
        let KernelContext { simd, watch, .. } = *context;
        let (splits, distinct) = (&self.splits[..], &mut scratch.distinct);
        dispatch!(simd, simd => distinct.set(simd, (splits, self.bits), bins.tiles(), totals.rows));
        let mut by_pattern = ShapAccumulator::new(self.local, distinct.patterns.len());
        match &self.game {
            Game::PathDependent(tree) => {
                let (trees, keys) = (from_ref(tree), &KeyBlock::of_bits(&distinct.patterns));
                path_dependent::accumulate(simd, trees, rules, keys, &mut by_pattern, watch);
            }
            Game::Interventional { subtree, background, expected } => {
                for path in subtree.leaves().iter().take_while(|_| !watch.stopped()) {
                    dispatch!(simd, _ => scratch.leaf.set(subtree, path, Some(background)));
                    scratch.add_leaf(*expected, &mut by_pattern, context);
                }
            }
        }
        dispatch!(simd, simd => self.look_up(simd, &by_pattern, totals, scratch));
    }

    /// Adds to each row the values of its pattern, eight columns at a time.
    #[inline(always)]
    fn look_up<S: Simd>(
        &self,
        simd: S,
        by_pattern: &ShapAccumulator,
        totals: &mut ShapAccumulator,
        scratch: &mut Scratch,
    ) {
        let (lanes, rows, len) = (S::f64s::LEN, totals.rows, by_pattern.stride * WIDTH);
        if scratch.entries.len() < len {
            scratch.entries = Aligned::zeros(2 * len);
        }
        let (entries, offsets) = (&mut scratch.entries[..len], &mut scratch.distinct.indices[..]);
        offsets.iter_mut().for_each(|index| *index *= WIDTH as u32);
        for (columns, sources) in self.columns.chunks(WIDTH).zip(by_pattern.values.chunks(len)) {
            for (entries, first) in
                entries.chunks_exact_mut(lanes * WIDTH).zip((0..).step_by(lanes))
            {
                let mut vectors = [S::f64s::splat(simd, 0.0); WIDTH];
                for (lane, vector) in vectors.iter_mut().enumerate() {
                    // Lanes without a column repeat the last one, and are never read.
                    let start = lane.min(columns.len() - 1) * by_pattern.stride + first;
                    *vector = S::f64s::from_slice(simd, &sources[start..][..lanes]);
                }
                for (index, vector) in transpose::<S>(vectors).iter().enumerate() {
                    let (r, part) = (index % lanes, index / lanes * lanes);
                    vector.store_slice(&mut entries[r * WIDTH + part..][..lanes]);
                }
            }
            let mut target = EntryTarget::new(totals, columns);
            for (offsets, row) in offsets.chunks_exact(lanes).zip((0..rows).step_by(lanes)) {
                // SAFETY: each offset is that of one of the patterns, which all have an entry.
                unsafe { target.add(simd, entries, [offsets], row) };
            }
        }
    }
}

impl Scratch {
    /// Adds the interventional values of the loaded leaf for each distinct pattern.
    fn add_leaf(
        &mut self,
        expected: f64,
        by_pattern: &mut ShapAccumulator,
        context: &KernelContext,
    ) {
        let KernelContext { workload, simd, watch, .. } = *context;
        let Self { distinct, leaf, failed_sets, sums, betas, .. } = self;
        let (local, players) = (by_pattern.columns, leaf.players.len());
        let Some(background) = &mut leaf.background else { return };
        let costs =
            workload.sparse_leaf_costs(players, local.outputs, background.patterns.len() as f64);
        let [summed, listed] = costs.map(|cost| cost.total(expected));
        if listed < summed {
            background.sort_and_merge();
        }
        dispatch!(simd, simd => {
            leaf.failed_sets(&distinct.patterns, failed_sets);
            if let Some(background) = leaf.background.as_ref().filter(|_| listed < summed) {
                return disjoint_sets::accumulate(simd, leaf, background, failed_sets, by_pattern, watch);
            }
            sums.set(simd, leaf, local.interactions, betas);
            for (column, value, players) in leaf.contributions(local) {
                let targets = by_pattern.column(column).iter_mut().zip(failed_sets.iter().copied());
                sums.write(players, targets, |sum, unit| *sum += value * unit);
            }
        })
    }
}
