//! Interventional values of one leaf, by counting background rows in bit sets.
//!
//! A row pairs with the background rows that pass every player that it fails. If it fails f players
//! and such a background row fails a, each of the a gains [B](super::betas)(a − 1, f). So the
//! background is sorted into *groups* with one a, and what remains is to count, for each group and
//! player, the paired rows that fail the player. A *word* is a byte with a bit for each of eight
//! background rows, and the SIMD lanes hold 64 explained rows: three instructions count 512 pairs.
//! What the f players lose follows from efficiency.
//!
//! The cost is linear in the path's length, where a [long leaf](super::long_leaf)'s is exponential,
//! and does not grow with the number of pairs that reach the leaf, as traversal's does. It needs
//! equal weights, and gives no interactions. On LightGBM trees of 255 leaves it makes a call 2 to 8
//! times as fast, against 100 or 1,000 background rows.

use std::array::from_fn;
use std::cmp::Reverse;

use fearless_simd::{f64x8, prelude::*, u8x16, u8x64, u32x16, u64x8};

use super::accumulator::{Columns, ShapAccumulator};
use super::subtree::{PatternSplit, Subtree, find_patterns};
use crate::trees::aligned::Aligned;
use crate::trees::bins::{BinBlock, TILE, VECTORS};

/// A pattern is a `u32`.
pub const MAX_PLAYERS: usize = 32;
/// A group's counts must fit a byte.
pub const GROUP_ROWS: usize = 248;
const GROUP_WORDS: usize = GROUP_ROWS / 8;
/// The vectors of eight rows whose sums stay in registers.
const SUMMED: usize = 4;

/// Background rows that fail the same number of players.
struct Group {
    fails: usize,
    words: usize,
}

/// The rows of one word of a group that fail a player.
struct Failing {
    word: u32,
    /// The bit set in each of four bytes, since a `u32` is broadcast by a plain load.
    rows: u32,
}

pub struct BitsetLeaf {
    splits: Vec<PatternSplit>,
    players: usize,
    /// Those that fail the most players come first.
    groups: Vec<Group>,
    /// For each word and each four players, the rows that pass each subset of the four.
    passing: Vec<[u8; 16]>,
    /// For each group and player in turn, the words in which some row fails it, and their number.
    failing: Vec<Failing>,
    failing_counts: Vec<u8>,
    /// The number of background rows that pass all players.
    reaching: usize,
    /// For each output, the leaf's value times a background row's weight, and its players' columns.
    outputs: Vec<(f64, Vec<usize>)>,
}

/// Buffers that all leaves of a block share.
pub struct Scratch {
    /// For each word of a group and each row of a tile, the background rows that it pairs with.
    paired: Aligned<u8>,
    /// For each group, player and row of a tile, how many of those fail the player.
    counts: Aligned<u8>,
}

impl Scratch {
    pub fn new(leaves: &[BitsetLeaf]) -> Self {
        let counts = leaves.iter().map(|leaf| leaf.failing_counts.len()).max().unwrap_or(0);
        Self { paired: Aligned::zeros(GROUP_WORDS * TILE), counts: Aligned::zeros(counts * TILE) }
    }
}

impl BitsetLeaf {
    /// The most memory that a leaf takes.
    pub fn bytes(players: usize, background: usize) -> usize {
        let word = players.div_ceil(4) * 16 + players * size_of::<Failing>();
        1024 + background * size_of::<u32>() + (background / 8 + players) * word
    }

    /// Builds it from a subtree that is one leaf, and the pattern of each background row.
    #[inline(always)]
    pub fn new(
        subtree: &Subtree,
        splits: Vec<PatternSplit>,
        mut patterns: Vec<u32>,
        columns: Columns,
    ) -> Self {
        let (players, background) = (subtree.players.len(), patterns.len());
        let columns_of = |output| subtree.players.iter().map(move |&p| columns.single(p, output));
        let outputs = subtree.leaf_values().filter(|&(_, value)| value != 0.0);
        let outputs =
            outputs.map(|(k, value)| (value / background as f64, columns_of(k).collect()));
        patterns.retain(|&pattern| pattern != 0);
        // Similar patterns share words, in which most players are then failed by no row.
        patterns.sort_unstable_by_key(|&all| {
            Reverse(u64::from(all.count_ones()) << 32 | u64::from(all))
        });
        let mut leaf = Self {
            splits,
            players,
            groups: Vec::new(),
            passing: Vec::new(),
            failing: Vec::new(),
            failing_counts: Vec::new(),
            reaching: background - patterns.len(),
            outputs: outputs.collect(),
        };
        for equal in patterns.chunk_by(|one, other| one.count_ones() == other.count_ones()) {
            for group in equal.chunks(GROUP_ROWS) {
                leaf.push_group(group);
            }
        }
        leaf
    }

    #[inline(always)]
    fn push_group(&mut self, patterns: &[u32]) {
        let mut words = [[0u8; MAX_PLAYERS]; GROUP_WORDS];
        let words = &mut words[..patterns.len().div_ceil(8)];
        for (by_player, patterns) in words.iter_mut().zip(patterns.chunks(8)) {
            for (&pattern, row) in patterns.iter().zip(0..8) {
                for (rows, player) in by_player.iter_mut().zip(0..) {
                    *rows |= ((pattern >> player & 1) << row) as u8;
                }
            }
            for four in &by_player.as_chunks::<4>().0[..self.players.div_ceil(4)] {
                let failing = |subset: usize, i: usize| four[i] * (subset >> i & 1) as u8;
                self.passing.push(from_fn(|set| !(0..4).fold(0, |rows, i| rows | failing(set, i))));
            }
        }
        for player in 0..self.players {
            let all = words.iter().zip(0..).map(|(by_player, word)| Failing {
                word,
                rows: u32::from_ne_bytes([by_player[player]; 4]),
            });
            let before = self.failing.len();
            self.failing.extend(all.filter(|failing| failing.rows != 0));
            self.failing_counts.push((self.failing.len() - before) as u8);
        }
        self.groups.push(Group { fails: patterns[0].count_ones() as usize, words: words.len() });
    }

    #[inline(always)]
    pub fn accumulate<S: Simd>(
        &self,
        simd: S,
        bins: &BinBlock,
        totals: &mut ShapAccumulator,
        scratch: &mut Scratch,
    ) {
        let mut patterns = [0; TILE];
        let mut gains = [[f64x8::splat(simd, 0.0); SUMMED]; MAX_PLAYERS];
        let mut weights = gains;
        for (tile, first) in bins.tiles().zip((0..).step_by(TILE)) {
            find_patterns(simd, &self.splits, tile, (0, 0), &mut patterns);
            self.count(simd, &patterns, scratch);
            let counts = scratch.counts.as_chunks::<TILE>().0;
            for row in (0..TILE.min(totals.rows - first)).step_by(8 * SUMMED) {
                let patterns: [[u32; 8]; SUMMED] =
                    from_fn(|v| from_fn(|r| patterns[row + 8 * v + r]));
                let (mut fails, mut failed) = (gains[0], [u64x8::splat(simd, 0); SUMMED]);
                for v in 0..SUMMED {
                    failed[v] = u64x8::load_array(simd, patterns[v].map(u64::from));
                    fails[v] = failed[v].count_ones().to_float();
                }
                let scale = self.weigh(simd, fails, &mut weights);
                let total = self.sum_gains(simd, counts, row, &weights, &mut gains);
                for v in 0..SUMMED.min((totals.rows - first - row).div_ceil(8)) {
                    // A row that fails no player has no loss, and the quotient is not used.
                    let loss = total[v].mul_add(scale[v], self.reaching as f64) / -fails[v];
                    for (value, columns) in &self.outputs {
                        let (scale, loss) = (scale[v] * *value, loss * *value);
                        for ((&column, gains), player) in columns.iter().zip(&gains).zip(0..) {
                            let passes = (failed[v] & (1u64 << player)).simd_eq(0);
                            let sums = &mut totals.column(column)[first + row + 8 * v..][..8];
                            let term = passes.select(gains[v] * scale, loss);
                            (f64x8::from_slice(simd, sums) + term).store_slice(sums);
                        }
                    }
                }
            }
        }
    }

    /// Fills the scratch's counts for the patterns of a tile.
    #[inline(always)]
    fn count<S: Simd>(&self, simd: S, patterns: &[u32; TILE], scratch: &mut Scratch) {
        let fours = self.players.div_ceil(4);
        let mut subsets = [[0u8; TILE]; MAX_PLAYERS / 4];
        for (subsets, shift) in subsets[..fours].iter_mut().zip((0..).step_by(4)) {
            subsets
                .iter_mut()
                .zip(patterns)
                .for_each(|(set, all)| *set = (all >> shift & 15) as u8);
        }
        let paired = scratch.paired.as_chunks_mut::<64>().0.as_chunks_mut::<VECTORS>().0;
        let counts = scratch.counts.as_chunks_mut::<64>().0.as_chunks_mut::<VECTORS>().0;
        let (mut passing, mut failing) = (self.passing.chunks_exact(fours), self.failing.iter());
        let by_group =
            counts.chunks_mut(self.players).zip(self.failing_counts.chunks(self.players));
        for (group, (counts, lengths)) in self.groups.iter().zip(by_group) {
            for (paired, tables) in paired[..group.words].iter_mut().zip(&mut passing) {
                let mut rows = [u8x64::splat(simd, u8::MAX); VECTORS];
                for (&table, subsets) in tables.iter().zip(&subsets) {
                    let table = u8x64::block_splat(u8x16::load_array(simd, table));
                    for (rows, &subsets) in rows.iter_mut().zip(subsets.as_chunks::<64>().0) {
                        *rows &= table.swizzle_dyn_within_blocks(u8x64::load_array(simd, subsets));
                    }
                }
                rows.iter().zip(paired).for_each(|(rows, paired)| rows.store_array(paired));
            }
            for (counts, &length) in counts.iter_mut().zip(lengths) {
                let mut sums = [u8x64::splat(simd, 0); VECTORS];
                for &Failing { word, rows } in failing.by_ref().take(length.into()) {
                    let rows: u8x64<S> = u32x16::splat(simd, rows).bitcast();
                    for (sum, &paired) in sums.iter_mut().zip(&paired[word as usize]) {
                        *sum += (u8x64::load_array(simd, paired) & rows).count_ones();
                    }
                }
                sums.iter().zip(counts).for_each(|(sum, counts)| sum.store_array(counts));
            }
        }
    }

    /// Writes B(a − 1, f) at a − 1 for each a in use, up to a factor, which it returns. This takes
    /// one division, where the weights themselves would take one each.
    #[inline(always)]
    fn weigh<S: Simd>(
        &self,
        simd: S,
        fails: [f64x8<S>; SUMMED],
        weights: &mut [[f64x8<S>; SUMMED]],
    ) -> [f64x8<S>; SUMMED] {
        let mut weight = [f64x8::splat(simd, 1.0); SUMMED];
        for a in (1..=self.groups.first().map_or(0, |group| group.fails)).rev() {
            weights[a - 1] = weight;
            // B(a − 2, f) = B(a − 1, f)·(a + f)/(a − 1), and B(0, f)·(1 + f) = 1.
            let inverse = 1.0 / (a - 1).max(1) as f64;
            for v in 0..SUMMED {
                weight[v] *= fails[v].mul_add(inverse, a as f64 * inverse);
            }
        }
        for weight in &mut weight {
            *weight = f64x8::splat(simd, 1.0) / *weight;
        }
        weight
    }

    /// Writes each player's weighted counts for the rows from `row` on, and returns their sum.
    #[inline(always)]
    fn sum_gains<S: Simd>(
        &self,
        simd: S,
        counts: &[[u8; TILE]],
        row: usize,
        weights: &[[f64x8<S>; SUMMED]; MAX_PLAYERS],
        gains: &mut [[f64x8<S>; SUMMED]],
    ) -> [f64x8<S>; SUMMED] {
        let mut total = [f64x8::splat(simd, 0.0); SUMMED];
        for (player, gains) in gains[..self.players].iter_mut().enumerate() {
            let mut sums = [f64x8::splat(simd, 0.0); SUMMED];
            for (index, group) in self.groups.iter().enumerate() {
                let counts = &counts[index * self.players + player][row..][..8 * SUMMED];
                for v in 0..SUMMED {
                    let counts = f64x8::load_array(simd, from_fn(|r| f64::from(counts[8 * v + r])));
                    sums[v] = counts.mul_add(weights[group.fails - 1][v], sums[v]);
                }
            }
            *gains = sums;
            for v in 0..SUMMED {
                total[v] += sums[v];
            }
        }
        total
    }
}
