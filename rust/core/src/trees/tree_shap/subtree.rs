//! A subtree or leaf with the path to it, and the few bits of a row that decide its SHAP values.
//!
//! A row's *pattern* has one bit for each player above the subtree, set if the row fails that
//! player, and then one for each distinct split inside, set if the row goes right. A symmetric tree
//! has few distinct splits, so it is a single subtree.

use std::sync::Arc;

use fearless_simd::{prelude::*, u8x64, u32x16};

use super::accumulator::{Columns, PlayerOrPair};
use super::flat_tree::{FlatTree, SplitNode};
use super::superset_sums::sum_supersets;
use crate::trees::bins::{BinBlock, Bins, ByteColumn, ByteSplit, TILE, VECTORS};
use crate::trees::keys::KeySplit;

/// The index of a split node, and the side by which a path leaves it.
pub type PathStep = (u32, usize);

pub struct Subtree {
    pub tree: Arc<FlatTree>,
    /// The path to the subtree; empty for the whole tree.
    path: Vec<PathStep>,
    /// The number of players on that path.
    above: usize,
    /// The distinct splits inside.
    splits: Vec<KeySplit>,
    /// The players above, by path index, and then the others.
    pub players: Vec<u32>,
}

impl Subtree {
    pub fn new(tree: Arc<FlatTree>, path: Vec<PathStep>) -> Self {
        let (mut players, mut splits) = (Vec::new(), Vec::new());
        let mut add_player = |node: &SplitNode| {
            if !players.contains(&node.player) {
                players.push(node.player);
            }
        };
        path.iter().for_each(|&(node, _)| add_player(&tree.nodes[node as usize]));
        let last = path.last().map(|&(node, side)| (&tree.nodes[node as usize], side));
        let above = last.map_or(0, |(node, _)| node.players as usize);
        let root = last.map_or(0, |(node, side)| node.children[side] as usize);
        if root > 0 || path.is_empty() {
            let below = tree.nodes[root + 1..].iter().take_while(|node| node.depth() > path.len());
            for node in std::iter::once(&tree.nodes[root]).chain(below) {
                add_player(node);
                if !splits.contains(&node.split) {
                    splits.push(node.split);
                }
            }
        }
        Self { tree, path, above, splits, players }
    }

    pub fn bits(&self) -> usize {
        self.above + self.splits.len()
    }

    /// The column layout for its own players and outputs.
    pub fn columns(&self, all: Columns) -> Columns {
        Columns { players: self.players.len(), outputs: self.tree.outputs.len(), ..all }
    }

    /// The accumulator's column for each of its own.
    pub fn accumulator_columns(&self, all: Columns) -> Vec<usize> {
        let local = self.columns(all);
        let mut columns = vec![0; local.count()];
        for (output, k) in self.tree.outputs.clone().zip(0..) {
            for (one, other) in local.players_and_pairs(self.players.len()) {
                let player = |index: usize| self.players[index];
                columns[local.index(one as u32, other.map(|other| other as u32), k)] =
                    all.index(player(one), other.map(player), output);
            }
        }
        columns
    }

    /// Each split that a pattern depends on, with its bit and the side that sets it.
    pub fn splits_with_bits(&self) -> impl Iterator<Item = (KeySplit, usize, usize)> {
        let above = self.path.iter().map(|&(node, side)| {
            let node = &self.tree.nodes[node as usize];
            (node.split, node.path_index as usize, 1 - side)
        });
        above.chain(self.splits.iter().zip(self.above..).map(|(&split, bit)| (split, bit, 1)))
    }

    /// The pattern's splits on binned rows, sorted by the byte of the pattern that they set.
    pub fn pattern_splits(&self, bins: &Bins) -> Vec<PatternSplit> {
        let pattern_split = |(split, bit, side): (KeySplit, usize, usize)| {
            let mut side_bits = [0; 2];
            side_bits[side] = 1 << (bit % 8);
            PatternSplit { split: bins.narrow(split), side_bits, byte: (bit / 8) as u8 }
        };
        let mut pattern_splits: Vec<_> = self.splits_with_bits().map(pattern_split).collect();
        pattern_splits.sort_by_key(|split| split.byte);
        pattern_splits
    }

    /// The outputs and values of a subtree that is one leaf.
    pub fn leaf_values(&self) -> impl Iterator<Item = (usize, f64)> {
        let (node, side) = self.path[self.path.len() - 1];
        self.tree.outputs.clone().zip(self.tree.values(node as usize).iter().map(move |v| v[side]))
    }

    /// The path from the root to each leaf.
    pub fn leaves(&self) -> Vec<Vec<PathStep>> {
        let (mut leaves, mut pending) = (Vec::new(), vec![self.path.clone()]);
        while let Some(path) = pending.pop() {
            match path.last().map(|&(node, side)| self.tree.nodes[node as usize].children[side]) {
                Some(0) => leaves.push(path),
                node => {
                    let steps = [0, 1].map(|side| [(node.unwrap_or(0), side)]);
                    pending.extend(steps.map(|step| [&path[..], &step].concat()));
                }
            }
        }
        leaves
    }
}

/// One leaf of a subtree as a cooperative game. It is refilled for each leaf, to reuse its buffers.
#[derive(Default)]
pub struct LeafGame {
    /// Its value for each output of the tree.
    pub values: Vec<f64>,
    /// Its players, as indices into the subtree's, and the fraction of the cover that passes each.
    pub players: Vec<(u32, f64)>,
    /// For each pattern of the subtree, the set of the leaf's players that it fails.
    pub failed: Vec<u32>,
    /// For each set of its players, the probability that they all pass while absent. It is padded
    /// with zeros to eight entries.
    pub probabilities: Vec<f64>,
}

impl LeafGame {
    /// The subtree's columns that the leaf adds to, each with the leaf's value and its players.
    pub fn contributions(
        &self,
        columns: Columns,
    ) -> impl Iterator<Item = (usize, f64, PlayerOrPair)> {
        let player = |index: usize| self.players[index].0;
        let values = self.values.iter().enumerate().filter(|(_, value)| **value != 0.0);
        values.flat_map(move |(k, &value)| {
            columns.players_and_pairs(self.players.len()).map(move |(one, other)| {
                (columns.index(player(one), other.map(player), k), value, (one, other))
            })
        })
    }

    /// Loads the leaf at the end of `path`. `histogram` has the background's weight by pattern.
    #[inline(always)]
    pub fn set(&mut self, subtree: &Subtree, path: &[PathStep], histogram: Option<&[f64]>) {
        // For each bit of a pattern and each of its two values, the players that this fails.
        let mut fails = [[0; 2]; 32];
        (0..subtree.above).for_each(|bit| fails[bit][1] = 1 << bit);
        self.players.clear();
        for (depth, &(index, side)) in path.iter().enumerate() {
            let node = &subtree.tree.nodes[index as usize];
            let player = subtree.players.iter().take_while(|&&other| other != node.player).count();
            self.players.resize(node.players as usize, (0, 0.0));
            self.players[node.path_index as usize] = (player as u32, node.fraction(side));
            if depth >= subtree.path.len() {
                let inside =
                    subtree.splits.iter().take_while(|&&split| split != node.split).count();
                fails[subtree.above + inside][1 - side] |= 1 << node.path_index;
            }
        }
        let (index, side) = path[path.len() - 1];
        self.values.clear();
        self.values.extend(subtree.tree.values(index as usize).iter().map(|values| values[side]));

        self.failed.resize(1 << subtree.bits(), 0);
        self.failed[0] = 0;
        for (bit, fails) in fails[..subtree.bits()].iter().enumerate() {
            let (clear, set) = self.failed.split_at_mut(1 << bit);
            for (clear, set) in clear.iter_mut().zip(set) {
                (*clear, *set) = (*clear | fails[0], *clear | fails[1]);
            }
        }

        let all_players = (1 << self.players.len()) - 1;
        self.probabilities.clear();
        self.probabilities.resize((all_players + 1).max(8), 0.0);
        if let Some(histogram) = histogram {
            for (&failed, weight) in self.failed.iter().zip(histogram) {
                self.probabilities[all_players ^ failed as usize] += weight;
            }
            sum_supersets::<1>(self.probabilities.as_chunks_mut().0);
        } else {
            self.probabilities[0] = 1.0;
            for (index, &(_, fraction)) in self.players.iter().enumerate() {
                let (without, with) = self.probabilities.split_at_mut(1 << index);
                with.iter_mut().zip(without).for_each(|(with, p)| *with = *p * fraction);
            }
        }
    }
}

/// A split, with the bits that its two sides set in one byte of a pattern.
#[derive(Clone, Copy)]
pub struct PatternSplit {
    split: ByteSplit,
    side_bits: [u8; 2],
    byte: u8,
}

/// The pattern of one row, from its bytes.
#[inline(always)]
pub fn find_pattern(splits: &[PatternSplit], row: &[i8]) -> u32 {
    splits.iter().fold(0, |pattern, split| {
        let bits = split.side_bits[usize::from(split.split.goes_right(row))];
        pattern | u32::from(bits) << (8 * split.byte)
    })
}

/// Writes `start + (pattern << scale)` for each row of a tile.
#[inline(always)]
pub fn find_patterns<S: Simd>(
    simd: S,
    splits: &[PatternSplit],
    tile: &[ByteColumn],
    (start, scale): (u32, u32),
    patterns: &mut [u32; TILE],
) {
    for splits in splits.chunk_by(|one, other| one.byte == other.byte) {
        let mut bits = [u8x64::splat(simd, 0); VECTORS];
        for &PatternSplit { split, side_bits: [left, right], .. } in splits {
            let (left, right) = (u8x64::splat(simd, left), u8x64::splat(simd, right));
            for (bits, goes_right) in bits.iter_mut().zip(split.go_right(simd, tile)) {
                *bits |= goes_right.select(right, left);
            }
        }
        let byte = u32::from(splits[0].byte);
        for (bits, patterns) in bits.iter().zip(patterns.as_chunks_mut::<64>().0) {
            let (low, high) = bits.widen();
            let ((first, second), (third, fourth)) = (low.widen(), high.widen());
            let quarters = [first, second, third, fourth];
            for (bits, patterns) in quarters.into_iter().zip(patterns.as_chunks_mut::<16>().0) {
                let bits = bits << (8 * byte + scale);
                let sum = if byte == 0 {
                    bits + start
                } else {
                    bits + u32x16::load_array(simd, *patterns)
                };
                sum.store_array(patterns);
            }
        }
    }
}

/// Appends the pattern of each row of some blocks.
#[inline(always)]
pub fn list_patterns<S: Simd>(
    simd: S,
    splits: &[PatternSplit],
    blocks: &[(BinBlock, &[f64])],
    list: &mut Vec<u32>,
) {
    let mut patterns = [0; TILE];
    for (bins, weights) in blocks {
        for (tile, weights) in bins.tiles().zip(weights.chunks(TILE)) {
            find_patterns(simd, splits, tile, (0, 0), &mut patterns);
            list.extend_from_slice(&patterns[..weights.len()]);
        }
    }
}

/// Adds the weight of each row of some blocks to its pattern's entry of `histogram`.
#[inline(always)]
pub fn count_patterns<S: Simd>(
    simd: S,
    splits: &[PatternSplit],
    blocks: &[(BinBlock, &[f64])],
    histogram: &mut [f64],
) {
    // Neighbouring rows often have the same pattern. Counting them in four copies avoids waiting
    // for each store, and makes a background of 50,000 rows 1.1 to 1.3 times as fast.
    let rows: usize = blocks.iter().map(|(_, weights)| weights.len()).sum();
    let scale = if histogram.len() * 8 <= rows { 2 } else { 0 };
    let mut copies = vec![0.0; if scale > 0 { histogram.len() << scale } else { 0 }];
    let counts = if scale > 0 { &mut copies[..] } else { &mut *histogram };
    let mut patterns = [0; TILE];
    for (tile, weights) in
        blocks.iter().flat_map(|(bins, weights)| bins.tiles().zip(weights.chunks(TILE)))
    {
        find_patterns(simd, splits, tile, (0, scale), &mut patterns);
        patterns
            .iter_mut()
            .zip(0..)
            .for_each(|(pattern, row)| *pattern += row & ((1 << scale) - 1));
        patterns.iter().zip(weights).for_each(|(&index, weight)| counts[index as usize] += weight);
    }
    for (total, copies) in histogram.iter_mut().zip(copies.chunks(1 << scale)) {
        *total += copies.iter().sum::<f64>();
    }
}
