//! Exact values of one game, from a table of all its coalitions.
//!
//! Bit i of a cell's index is set if the player in slot i comes from the reference. The three
//! lowest bits select a lane of a vector. The formula turns the tables of [margins](super::margins)
//! into outputs, and folding those in halves gives all values.

use std::sync::LazyLock;

use fearless_simd::{f64x8, prelude::*};

use super::game::Game;
use super::margins::{MIN_VECTORS, MarginWriter};
use super::masks::MASK_PLAYERS;
use crate::models::formula::{Formula, Registers};
use crate::runtime::simd::{LANES_OF_BYTE, Lanes, separately};
use crate::shapley::Order;
use crate::shapley::exact::size_weights;

/// The number of players within a vector. A smaller game is padded with players of no effect.
const LANE_PLAYERS: usize = 3;
/// The most players that any table has.
pub const MAX_PLAYERS: usize = 24;
/// For each player within a vector, the lanes in which its bit is set.
const LANES_WITH: [usize; LANE_PLAYERS] = [0xAA, 0xCC, 0xF0];

/// The weights of coalitions, by the number of bits in their vector's index.
type SizeWeights = [Lanes; MAX_PLAYERS - LANE_PLAYERS + 1];

/// At `[players][order - 1][k]`: the weights of the coalitions in the part of a value (order 1) or
/// an interaction (order 2) that sums over the coalitions with k given members.
static WEIGHTS: LazyLock<Vec<[[SizeWeights; 3]; 2]>> = LazyLock::new(|| {
    let of_order = |players: usize, order: usize| {
        let by_size = size_weights(players.max(LANE_PLAYERS) + 1 - order);
        let at =
            |size: usize, less| size.checked_sub(less).and_then(|s| by_size.get(s)).unwrap_or(&0.0);
        [[1.0, 0.0, 0.0], [1.0, 1.0, 0.0], [1.0, 2.0, 1.0]].map(|binomials| {
            let weight = |size| (0..3).map(|less| binomials[less] * at(size, less)).sum::<f64>();
            let lanes =
                |high: usize| std::array::from_fn(|lane| weight(high + lane.count_ones() as usize));
            std::array::from_fn(|high| Lanes(lanes(high)))
        })
    };
    (0..=MAX_PLAYERS).map(|players| [1, 2].map(|order| of_order(players, order))).collect()
});

/// The memory of an enumeration, which the next one reuses.
#[derive(Default)]
pub struct Enumeration {
    margins: Vec<Lanes>,
    outputs: Vec<Lanes>,
    weighted: Vec<Lanes>,
    half: Vec<Lanes>,
    writer: MarginWriter,
    registers: Registers,
}

impl Enumeration {
    /// Passes each value to `add`, with its pair of slots and its output. Without interactions, the
    /// two slots are equal.
    #[inline(always)]
    pub fn solve<S: Simd>(
        &mut self,
        simd: S,
        game: &mut Game,
        formula: &Formula,
        order: Order,
        mut add: impl FnMut([usize; 2], usize, f64),
    ) {
        let players = game.players.len();
        let len = 1 << players.saturating_sub(LANE_PLAYERS);
        let (cells, part) = (len * game.margins.len(), len.min(1 << (MASK_PLAYERS - LANE_PLAYERS)));
        if self.margins.len() < cells + MIN_VECTORS {
            self.margins.resize(cells + MIN_VECTORS, Lanes::default());
        }
        // The players beyond a mask cut a table into parts. A short table runs into the next one.
        for beyond in 0..len / part {
            let moves = game.write_masks(beyond);
            for (margin, terms) in game.margins.iter().enumerate() {
                let table = &mut self.margins[margin * len + beyond * part..];
                self.writer.write(simd, (terms, moves), &mut table[..part.max(MIN_VECTORS)]);
            }
        }
        let (margins, outputs) = (&self.margins[..cells], &mut self.outputs);
        separately!(simd, formula.evaluate(simd, margins, outputs, &mut self.registers));
        let [value_weights, pair_weights] = &WEIGHTS[players];
        for (output, table) in self.outputs.chunks_exact(len).enumerate() {
            let common = weighted_total(simd, table, &value_weights[0]);
            weigh(simd, table, &value_weights[1], &mut self.weighted);
            // A set bit stands for a player's absence, which reverses the sign of its value.
            let mut values = sums_by_bit(simd, &mut self.weighted).map(|sum| common - sum);
            if order == Order::Interactions {
                let common = weighted_total(simd, table, &pair_weights[0]);
                weigh(simd, table, &pair_weights[1], &mut self.weighted);
                let singles = sums_by_bit(simd, &mut self.weighted);
                weigh(simd, table, &pair_weights[2], &mut self.weighted);
                for i in (0..players).rev() {
                    let pairs = sums_by_bit_and(simd, i, &mut self.weighted, &mut self.half);
                    for j in 0..i {
                        let half = (common - singles[i] - singles[j] + pairs[j]) / 2.0;
                        for [first, second] in [[i, j], [j, i]] {
                            add([first, second], output, half);
                            values[first] -= half;
                        }
                    }
                }
            }
            (0..players).for_each(|slot| add([slot, slot], output, values[slot]));
        }
    }
}

/// Weighs the cells' differences from the first, so that a constant game has values of exactly 0.
#[inline(always)]
fn weigh<S: Simd>(simd: S, table: &[Lanes], weights: &SizeWeights, weighted: &mut Vec<Lanes>) {
    weighted.resize(table.len(), Lanes::default());
    let first = table[0].0[0];
    for (index, (cells, result)) in table.iter().zip(weighted).enumerate() {
        let weight = weights[index.count_ones() as usize].load(simd);
        ((cells.load(simd) - first) * weight).store_slice(&mut result.0);
    }
}

/// The sum of what [`weigh`] would write.
#[inline(always)]
fn weighted_total<S: Simd>(simd: S, table: &[Lanes], weights: &SizeWeights) -> f64 {
    let (first, mut total) = (table[0].0[0], f64x8::splat(simd, 0.0));
    for (index, cells) in table.iter().enumerate() {
        total += (cells.load(simd) - first) * weights[index.count_ones() as usize].load(simd);
    }
    total.reduce_sum()
}

/// For each bit, the sum of the cells whose index has it. The table is overwritten.
#[inline(always)]
fn sums_by_bit<S: Simd>(simd: S, mut table: &mut [Lanes]) -> [f64; MAX_PLAYERS] {
    let mut sums = [0.0; MAX_PLAYERS];
    while table.len() > 1 {
        let (low, high) = table.split_at_mut(table.len() / 2);
        let mut sum = f64x8::splat(simd, 0.0);
        for (low, high) in low.iter_mut().zip(&*high) {
            sum += high.load(simd);
            low.add(simd, high.load(simd));
        }
        sums[low.len().ilog2() as usize + LANE_PLAYERS] = sum.reduce_sum();
        table = low;
    }
    for (sum, lanes) in sums.iter_mut().zip(LANES_WITH) {
        *sum = (table[0].load(simd) * LANES_OF_BYTE[lanes].load(simd)).reduce_sum();
    }
    sums
}

/// [`sums_by_bit`] among the cells that have `bit`, the highest. That bit is then summed out.
#[inline(always)]
fn sums_by_bit_and<S: Simd>(
    simd: S,
    bit: usize,
    table: &mut Vec<Lanes>,
    half: &mut Vec<Lanes>,
) -> [f64; MAX_PLAYERS] {
    half.clear();
    if let Some(&lanes) = LANES_WITH.get(bit) {
        half.push(Lanes((table[0].load(simd) * LANES_OF_BYTE[lanes].load(simd)).to_array()));
    } else {
        half.extend(table.drain(table.len() / 2..));
        add_vectors(simd, table, half);
    }
    sums_by_bit(simd, half)
}

#[inline(always)]
fn add_vectors<S: Simd>(simd: S, sums: &mut [Lanes], terms: &[Lanes]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        sum.add(simd, term.load(simd));
    }
}
