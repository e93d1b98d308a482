//! Sampled values of one game, from the effect of every player on random coalitions.
//!
//! A Shapley value is a player's mean effect on a coalition that holds each other player with
//! probability t, for t uniform in (0, 1) (Owen sampling: Okhrati and Lipani 2020). A *draw* has 16
//! coalitions, with t and each player's thresholds stratified, and their 16 complements. One pass
//! over the terms, with a lane for each coalition, gives their margins and what each player changes
//! in them: the work of 32 (d + 1) model rows.

use std::sync::LazyLock;

use fearless_simd::{f64x8, prelude::*, u16x16};
use rand::seq::SliceRandom;
use rand::{Rng as _, RngExt};

use super::game::{Game, Terms};
use crate::models::formula::{Formula, Registers};
use crate::runtime::rng::{self, Rng};
use crate::runtime::simd::{LANES_OF_BYTE, Lanes};

/// The number of coalitions in a draw.
pub const DRAW_COALITIONS: usize = 32;
const STRATA: usize = DRAW_COALITIONS / 2;
const VECTORS: usize = DRAW_COALITIONS / 8;

/// Evenly spaced thresholds in random orders. Under a random shift, each is uniform.
static THRESHOLDS: LazyLock<[[u16; STRATA]; 256]> = LazyLock::new(|| {
    let mut rng = rng::stream(0, &[]);
    std::array::from_fn(|_| {
        let mut thresholds = std::array::from_fn(|i| (i * (1 << 16) / STRATA) as u16);
        thresholds.shuffle(&mut rng);
        thresholds
    })
});

/// The memory of a draw, which the next one reuses.
#[derive(Default)]
pub struct Sampler {
    /// For each literal, the coalitions in which it holds.
    holds: Vec<u32>,
    /// For each literal, the sum of its terms in each coalition in which their other literals hold.
    sums: Vec<[Lanes; VECTORS]>,
    /// For each margin: the coalitions, and then the same with each slot's player switched.
    margins: Vec<Lanes>,
    outputs: Vec<Lanes>,
    registers: Registers,
}

impl Sampler {
    /// Writes an unbiased estimate for each slot and output.
    #[inline(always)]
    pub fn draw<S: Simd>(
        &mut self,
        simd: S,
        game: &Game,
        formula: &Formula,
        rng: &mut Rng,
        values: &mut [f64],
    ) {
        self.draw_coalitions(simd, &game.players, rng);
        let len = (game.players.len() + 1) * VECTORS;
        self.margins.resize(len * game.margins.len(), Lanes::default());
        self.sums.resize(self.holds.len(), Default::default());
        for (column, terms) in self.margins.chunks_exact_mut(len).zip(&game.margins) {
            game.players
                .iter()
                .for_each(|rank| self.sums[2 * rank..][..2].fill(Default::default()));
            let drawn = add_terms(simd, terms, &self.holds, &mut self.sums);
            let (first, switched) = column.split_at_mut(VECTORS);
            for (i, margin) in drawn.into_iter().enumerate() {
                margin.store_slice(&mut first[i].0);
                for (switched, rank) in switched.chunks_exact_mut(VECTORS).zip(&game.players) {
                    let gain =
                        self.sums[2 * rank][i].load(simd) - self.sums[2 * rank + 1][i].load(simd);
                    let sign = joining_sign(simd, self.holds[2 * rank], i);
                    gain.mul_add(sign, margin).store_slice(&mut switched[i].0);
                }
            }
        }
        formula.evaluate(simd, &self.margins, &mut self.outputs, &mut self.registers);
        for (output, column) in self.outputs.chunks_exact(len).enumerate() {
            let (drawn, switched) = column.split_at(VECTORS);
            let cells = values[output..].iter_mut().step_by(formula.outputs.len());
            for ((value, switched), rank) in
                cells.zip(switched.chunks_exact(VECTORS)).zip(&game.players)
            {
                let mut sum = f64x8::splat(simd, 0.0);
                for i in 0..VECTORS {
                    let change = switched[i].load(simd) - drawn[i].load(simd);
                    sum = change.mul_add(joining_sign(simd, self.holds[2 * rank], i), sum);
                }
                *value = sum.reduce_sum() / DRAW_COALITIONS as f64;
            }
        }
    }

    #[inline(always)]
    fn draw_coalitions<S: Simd>(&mut self, simd: S, players: &[usize], rng: &mut Rng) {
        const WIDTH: u16 = (1 << 15) / STRATA as u16;
        let chances: [u16; STRATA] =
            std::array::from_fn(|stratum| stratum as u16 * WIDTH + rng.random_range(0..=WIDTH));
        let (chances, thresholds) = (u16x16::from_slice(simd, &chances), &*THRESHOLDS);
        self.holds.resize(2 * players.last().map_or(0, |rank| rank + 1), 0);
        for rank in players {
            let random = rng.next_u32();
            let order = u16x16::from_slice(simd, &thresholds[(random >> 24) as usize]);
            let members = (order + random as u16).simd_lt(chances).to_bitmask() as u32;
            let members = members | !members << STRATA;
            self.holds[2 * rank..][..2].copy_from_slice(&[members, !members]);
        }
    }
}

/// Adds each term to the sums of its literals, and returns the margins of the coalitions.
#[inline(always)]
fn add_terms<S: Simd>(
    simd: S,
    terms: &Terms,
    holds: &[u32],
    sums: &mut [[Lanes; VECTORS]],
) -> [f64x8<S>; VECTORS] {
    let (mut margins, sums) =
        ([f64x8::splat(simd, terms.constant); VECTORS], &mut sums[..holds.len()]);
    for (size, list) in terms.lists.iter().enumerate().skip(1) {
        for (literals, &value) in list.literals.chunks_exact(size).zip(&list.values) {
            // The coalitions in which no literal fails, and those in which at most one does.
            let (mut all, mut all_but_one) = (u32::MAX, u32::MAX);
            for &literal in literals {
                all_but_one = all_but_one & holds[literal as usize] | all;
                all &= holds[literal as usize];
            }
            for (i, margin) in margins.iter_mut().enumerate() {
                *margin = ones(simd, all, i).mul_add(value, *margin);
            }
            for &literal in literals {
                let others = all | all_but_one & !holds[literal as usize];
                for (i, sum) in sums[literal as usize].iter_mut().enumerate() {
                    ones(simd, others, i).mul_add(value, sum.load(simd)).store_slice(&mut sum.0);
                }
            }
        }
    }
    margins
}

/// Eight of the coalitions' bits, as 0 or 1.
#[inline(always)]
fn ones<S: Simd>(simd: S, bits: u32, vector: usize) -> f64x8<S> {
    LANES_OF_BYTE[usize::from(bits.to_le_bytes()[vector])].load(simd)
}

/// 1 where a switch makes the player join the coalition, and −1 where it makes it leave.
#[inline(always)]
fn joining_sign<S: Simd>(simd: S, members: u32, vector: usize) -> f64x8<S> {
    ones(simd, members, vector).mul_add(-2.0, 1.0)
}
