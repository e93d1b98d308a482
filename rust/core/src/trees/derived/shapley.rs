//! The SHAP values and interaction values of the leaves that a [walk](super::walk) reaches.
//!
//! A branch with a players from the row and b from the background is a game of its own, in which
//! each of the former gains B(a − 1, b) and each of the latter loses B(a, b − 1).

use std::sync::LazyLock;

use fearless_simd::{f64x8, prelude::*};

use super::outcomes::{BLOCK_ROWS, Mask};
use super::walk::{Branch, Leaf, MAX_PATH_PLAYERS};
use crate::runtime::simd::LANES_OF_BYTE;
use crate::trees::tree_shap::betas::Betas;

/// At `[b][a]`: B(a, b), B(a, b − 1) and B(a, b − 2), with a shifted by 2.
static BETAS: LazyLock<Vec<[[f64; 3]; MAX_PATH_PLAYERS + 3]>> = LazyLock::new(|| {
    let mut betas = Betas::default();
    let row = |b| {
        let around = betas.around(b, MAX_PATH_PLAYERS);
        std::array::from_fn(|a| around.map(|row| row[a]))
    };
    (0..=MAX_PATH_PLAYERS).map(row).collect()
});

/// Sums the weights of the background rows in a mask.
pub(super) enum MaskWeights {
    Equal(f64),
    /// The sum for each value of each byte of a mask.
    ByByte(Vec<[f64; 256]>),
}

impl MaskWeights {
    /// Takes the weights of one block.
    pub fn new(weights: &[f64]) -> Self {
        assert!(weights.len() <= BLOCK_ROWS);
        if weights.iter().all(|&weight| weight == weights[0]) {
            return Self::Equal(weights[0]);
        }
        let sum = |eight: &[f64], byte: usize| {
            eight.iter().zip(LANES_OF_BYTE[byte].0).map(|(weight, bit)| weight * bit).sum()
        };
        Self::ByByte(weights.chunks(8).map(|w| std::array::from_fn(|byte| sum(w, byte))).collect())
    }

    #[inline(always)]
    fn of(&self, mask: Mask) -> f64 {
        match self {
            Self::Equal(weight) => weight * f64::from(mask.count_ones()),
            Self::ByByte(sums) => {
                sums.iter().zip(mask.to_le_bytes()).map(|(sums, byte)| sums[byte as usize]).sum()
            }
        }
    }
}

/// Adds leaves to the values of one row.
pub(super) struct LeafSums<'a> {
    weights: &'a MaskWeights,
    betas: &'static [[[f64; 3]; MAX_PATH_PLAYERS + 3]],
    players: usize,
    outputs: usize,
    values: &'a mut [f64],
}

impl<'a> LeafSums<'a> {
    pub fn new(
        weights: &'a MaskWeights,
        [players, outputs]: [usize; 2],
        values: &'a mut [f64],
    ) -> Self {
        Self { weights, betas: &BETAS, players, outputs, values }
    }

    /// Adds a leaf's SHAP values, for eight players of its path at a time.
    #[inline(always)]
    pub fn add_values<S: Simd>(&mut self, simd: S, leaf: &Leaf<'_>, branches: &[Branch]) {
        for (players, shift) in leaf.players.chunks(8).zip((0..).step_by(8)) {
            let mut sums = f64x8::splat(simd, 0.0);
            for branch in branches {
                let (a, betas) = self.betas_of(branch);
                let weight = self.weights.of(branch.background);
                let gaining = LANES_OF_BYTE[(branch.from_row >> shift) as u8 as usize].load(simd);
                let losing =
                    LANES_OF_BYTE[(branch.from_background >> shift) as u8 as usize].load(simd);
                sums += gaining * (weight * betas[a + 1][0]) - losing * (weight * betas[a + 2][1]);
            }
            for (&player, &sum) in players.iter().zip(sums.as_slice()) {
                self.add(player as usize, sum, leaf);
            }
        }
    }

    /// Adds a leaf's interaction values.
    #[inline(always)]
    pub fn add_interactions(&mut self, leaf: &Leaf<'_>, branches: &[Branch]) {
        for branch in branches {
            let ((a, betas), weight) = (self.betas_of(branch), self.weights.of(branch.background));
            // By the number of the players concerned that come from the background.
            let single = [betas[a + 1][0], -betas[a + 2][1]];
            let pair = [betas[a][0], -betas[a + 1][1], betas[a + 2][2]];
            let chosen = leaf.players.iter().enumerate().filter_map(|(position, &player)| {
                let side = (branch.from_background >> position & 1) as usize;
                (side == 1 || branch.from_row >> position & 1 == 1)
                    .then_some((player as usize, side))
            });
            for (i, side) in chosen.clone() {
                let mut diagonal = single[side];
                for (j, other_side) in chosen.clone().filter(|&(j, _)| j != i) {
                    let half = pair[side + other_side] / 2.0;
                    self.add(i * self.players + j, weight * half, leaf);
                    diagonal -= half;
                }
                self.add(i * self.players + i, weight * diagonal, leaf);
            }
        }
    }

    /// The number of players from the row, and the betas for the number from the background.
    #[inline(always)]
    fn betas_of(&self, branch: &Branch) -> (usize, &'static [[f64; 3]]) {
        let [a, b] =
            [branch.from_row, branch.from_background].map(|bits| bits.count_ones() as usize);
        (a, &self.betas[b])
    }

    #[inline(always)]
    fn add(&mut self, cell: usize, share: f64, leaf: &Leaf<'_>) {
        let sums = &mut self.values[cell * self.outputs + leaf.first_output..];
        match leaf.values {
            [value] => sums[0] += share * value,
            values => sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += share * value),
        }
    }
}
