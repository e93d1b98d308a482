//! The SHAP values of one leaf for every set of its d players that a row can fail, in d·2ᵈ steps.
//! Woodelf-HD (Wettenstein, Nadel and Boker 2026) also brings this step from 3ᵈ down to 2ᵈ.
//!
//! Let G(T) be the probability that the absent players T all pass: the product of their cover
//! fractions, or the weight of the background rows that pass them. For a row that fails F, the
//! leaf's game is G(T) if T contains F, and else 0. Its Shapley sums therefore run over supersets
//! of F, and φᵢ = P(F) − M(F + i), where P and M are sums of G over supersets, weighted by their
//! size. Interactions take three such sums. Sets are bit masks.

use std::array::from_fn;

use fearless_simd::{f64x8, prelude::*};

use super::accumulator::PlayerOrPair;
use super::betas::Betas;
use super::leaf_game::LeafGame;
use super::patterns::MAX_BITS;
use crate::trees::aligned::Aligned;

/// The vectors whose low bits are summed first, while they are in the L1 cache.
const CACHED_VECTORS: usize = 128;

/// Replaces each entry by the sum over the supersets of its index. There are at least 16.
#[inline(always)]
fn sum_supersets<S: Simd>(simd: S, entries: &mut [f64]) {
    let vectors = entries.as_chunks_mut::<8>().0;
    for cached in vectors.chunks_mut(CACHED_VECTORS) {
        for pair in cached.as_chunks_mut::<2>().0 {
            let (mut low, mut high) =
                (f64x8::load_array(simd, pair[0]), f64x8::load_array(simd, pair[1]));
            // Each round sums over the lowest bit of the index, and rotates its four bits.
            for _ in 0..4 {
                (low, high) = low.deinterleave(high);
                low += high;
            }
            low.store_array(&mut pair[0]);
            high.store_array(&mut pair[1]);
        }
        sum_high_bits(simd, cached, 2);
    }
    sum_high_bits(simd, vectors, CACHED_VECTORS);
}

/// Sums over the bits of a vector's index from `step` on, up to three in one pass.
#[inline(always)]
fn sum_high_bits<S: Simd>(simd: S, vectors: &mut [[f64; 8]], mut step: usize) {
    while step < vectors.len() {
        match vectors.len() / step {
            2 => sum_bits::<S, 2>(simd, vectors, step),
            4 => sum_bits::<S, 4>(simd, vectors, step),
            _ => sum_bits::<S, 8>(simd, vectors, step),
        }
        step *= 8;
    }
}

/// Sums over the supersets within each `N` vectors that are `step` apart.
#[inline(always)]
fn sum_bits<S: Simd, const N: usize>(simd: S, vectors: &mut [[f64; 8]], step: usize) {
    for group in vectors.chunks_exact_mut(N * step) {
        for first in 0..step {
            let mut sums = [f64x8::splat(simd, 0.0); N];
            for set in 0..N {
                sums[set] = f64x8::load_array(simd, group[first + set * step]);
            }
            for level in 0..N.ilog2() {
                for set in 0..N {
                    if set >> level & 1 == 0 {
                        sums[set] += sums[set | 1 << level];
                    }
                }
            }
            for set in 0..N - 1 {
                sums[set].store_array(&mut group[first + set * step]);
            }
        }
    }
}

/// It is refilled for each leaf, to reuse its buffers.
#[derive(Default)]
pub struct SupersetSums {
    /// P and M, and with interactions three more sums, one after the other.
    sums: Aligned<f64>,
    sets: usize,
}

impl SupersetSums {
    /// The number of sums for each set.
    pub fn count(interactions: bool) -> usize {
        if interactions { 5 } else { 2 }
    }

    pub fn sets(&self) -> usize {
        self.sets
    }

    #[inline(always)]
    pub fn set<S: Simd>(
        &mut self,
        simd: S,
        leaf: &LeafGame,
        interactions: bool,
        betas: &mut Betas,
    ) {
        let (players, count) = (leaf.players.len(), Self::count(interactions));
        self.sets = (1 << players).max(16);
        if self.sums.len() < count * self.sets {
            self.sums = Aligned::zeros(count * self.sets);
        }
        // The weights by the number of absent players, padded for the sets that fill a vector.
        let mut by_size = [[0.0; MAX_BITS + 4]; 5];
        for absent in 0..=players {
            let ([none, one, two], index) = (betas.around(absent, players), players - absent + 2);
            let (both, either, neither) = (none[index - 2], one[index - 1], two[index]);
            let pairs = [both, both + either, both + 2.0 * either + neither].map(|w| w / 2.0);
            let weights = [none[index - 1], none[index - 1] + one[index]].into_iter().chain(pairs);
            by_size.iter_mut().zip(weights).for_each(|(by_size, weight)| by_size[absent] = weight);
        }
        let (others, last) = self.sums[..count * self.sets].split_at_mut((count - 1) * self.sets);
        write_probabilities(simd, leaf, last);
        for (sums, by_size) in others.chunks_mut(self.sets).zip(&by_size) {
            sums.copy_from_slice(last);
            weigh_and_sum(simd, sums, by_size);
        }
        weigh_and_sum(simd, last, &by_size[count - 1]);
    }

    /// Calls `write` with each target and the value of a player, or half the interaction of two,
    /// for the target's failed set.
    #[inline(always)]
    pub fn write<T>(
        &self,
        players: PlayerOrPair,
        targets: impl Iterator<Item = (T, u32)>,
        write: impl Fn(T, f64),
    ) {
        // The lengths are powers of two, so masking by them removes the bounds checks.
        let Some(all_players) = self.sets.checked_sub(1) else { return };
        let sums = |index: usize| &self.sums[index * self.sets..][..=all_players];
        let one = 1 << players.0;
        if let Some(other) = players.1.map(|other| 1 << other) {
            let (neither, either, both) = (sums(2), sums(3), sums(4));
            for (target, failed) in targets {
                let with = |more: usize| (failed as usize | more) & all_players;
                let each = either[with(one)] + either[with(other)];
                write(target, neither[with(0)] - each + both[with(one | other)]);
            }
        } else {
            let (without, within) = (sums(0), sums(1));
            for (target, failed) in targets {
                let with = |more: usize| (failed as usize | more) & all_players;
                write(target, without[with(0)] - within[with(one)]);
            }
        }
    }
}

/// Writes G for each set of a leaf's players, and 0 for the other sets.
#[inline(always)]
fn write_probabilities<S: Simd>(simd: S, leaf: &LeafGame, probabilities: &mut [f64]) {
    probabilities.fill(0.0);
    if let Some(background) = &leaf.background {
        let all_players = (1 << leaf.players.len()) - 1;
        for (&failed, weight) in background.patterns.iter().zip(&background.weights) {
            probabilities[all_players ^ failed as usize] += weight;
        }
        sum_supersets(simd, probabilities);
    } else {
        probabilities[0] = 1.0;
        for (index, &(_, fraction)) in leaf.players.iter().enumerate() {
            let (without, with) = probabilities.split_at_mut(1 << index);
            with.iter_mut().zip(without).for_each(|(with, p)| *with = *p * fraction);
        }
    }
}

/// Weights each set's entry by the set's size, and sums over supersets.
#[inline(always)]
fn weigh_and_sum<S: Simd>(simd: S, entries: &mut [f64], by_size: &[f64; MAX_BITS + 4]) {
    let vectors = entries.as_chunks_mut::<8>().0;
    let mut by_high_size = [[0.0; 8]; MAX_BITS];
    for (size, weights) in
        by_high_size.iter_mut().enumerate().take(vectors.len().ilog2() as usize + 1)
    {
        *weights = from_fn(|low| by_size[size + low.count_ones() as usize]);
    }
    for (vector, high) in vectors.iter_mut().zip(0u32..) {
        let weights = f64x8::load_array(simd, by_high_size[high.count_ones() as usize % MAX_BITS]);
        (f64x8::load_array(simd, *vector) * weights).store_array(vector);
    }
    sum_supersets(simd, entries);
}
