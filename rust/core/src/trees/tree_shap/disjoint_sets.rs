//! Interventional values of one leaf, from the list of the sets of players that background rows
//! fail. Its cost is linear in the path's length, where that of [superset
//! sums](super::superset_sums) is exponential. It gives no interactions.
//!
//! A row pairs with each listed set that is disjoint from the set that it fails itself. If it fails
//! f players and the listed set has a, each of the a gains [B](super::betas)(a − 1, f) times the
//! set's weight. What the f players lose follows from efficiency. The rows are in the SIMD lanes.
//! The list is sorted, so the sets that hold a player form runs, and the sum over a run is the
//! difference of two cumulative sums.

use fearless_simd::{f64x8, prelude::*, u64x8};

use super::accumulator::ShapAccumulator;
use super::leaf_game::LeafGame;
use super::patterns::{MAX_BITS, PatternWeights};
use crate::runtime::job::Watch;

/// The vectors of eight rows whose sums stay in registers.
const VECTORS: usize = 4;
/// The sets of a chunk, whose cumulative sums fit the L1 cache and whose run ends fit a `u64`.
const CHUNK_SETS: usize = 63;

/// One number for each of 32 rows.
type PerRow<S> = [f64x8<S>; VECTORS];

/// Adds a leaf's values for rows that fail these sets. `background` must be sorted.
#[inline(always)]
pub fn accumulate<S: Simd>(
    simd: S,
    leaf: &LeafGame,
    background: &PatternWeights,
    failed_sets: &[u32],
    totals: &mut ShapAccumulator,
    watch: &Watch,
) {
    let (players, columns) = (leaf.players.len(), totals.columns);
    // The background rows that fail nothing give no player a gain.
    let first = usize::from(background.patterns.first() == Some(&0));
    let reaching = if first == 1 { background.weights[0] } else { 0.0 };
    let (sets, weights) = (&background.patterns[first..], &background.weights[first..]);
    let run_ends: Vec<_> = sets.chunks(CHUNK_SETS).map(find_run_ends).collect();
    let max_size = sets.iter().map(|set| set.count_ones()).max().unwrap_or(0) as usize;

    let zeros = [f64x8::splat(simd, 0.0); VECTORS];
    let (mut gains, mut betas) = ([zeros; MAX_BITS], [zeros; MAX_BITS]);
    let mut cumulative = [zeros; CHUNK_SETS + 1];
    let groups = failed_sets.chunks(8 * VECTORS).take_while(|_| !watch.stopped());
    for (rows, row) in groups.zip((0..).step_by(8 * VECTORS)) {
        let mut padded = [0; 8 * VECTORS];
        padded.iter_mut().zip(rows).for_each(|(padded, &set)| *padded = u64::from(set));
        let (mut failed, mut fails) = ([u64x8::splat(simd, 0); VECTORS], zeros);
        for v in 0..VECTORS {
            failed[v] = u64x8::from_slice(simd, &padded[8 * v..][..8]);
            fails[v] = failed[v].count_ones().to_float();
        }
        let scale = write_betas(simd, fails, &mut betas[..max_size]);
        gains[..players].fill(zeros);
        let chunks = sets.chunks(CHUNK_SETS).zip(weights.chunks(CHUNK_SETS));
        for ((sets, weights), run_ends) in chunks.zip(&run_ends) {
            let mut sums = zeros;
            for ((&set, &weight), after) in sets.iter().zip(weights).zip(&mut cumulative[1..]) {
                let betas = &betas[(set.count_ones() as usize - 1) % MAX_BITS];
                for v in 0..VECTORS {
                    let disjoint = (failed[v] & u64::from(set)).simd_eq(0);
                    sums[v] = disjoint.select(betas[v].mul_add(weight, sums[v]), sums[v]);
                }
                *after = sums;
            }
            for (gains, &run_ends) in gains[..players].iter_mut().zip(run_ends) {
                *gains = add_runs(*gains, run_ends, &cumulative);
            }
        }
        for v in 0..rows.len().div_ceil(8).min(VECTORS) {
            let mut total = zeros[0];
            for gains in &gains[..players] {
                total += gains[v];
            }
            // A row that fails no player has no loss, and the quotient is not used.
            let loss = total.mul_add(scale[v], reaching) / -fails[v];
            for (k, &value) in leaf.values.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                let (scale, loss) = (scale[v] * value, loss * value);
                for ((&(player, _), gains), index) in leaf.players.iter().zip(&gains).zip(0..) {
                    let passes = (failed[v] & (1u64 << index)).simd_eq(0);
                    let sums = &mut totals.column(columns.single(player, k))[row + 8 * v..][..8];
                    let term = passes.select(gains[v] * scale, loss);
                    (f64x8::from_slice(simd, sums) + term).store_slice(sums);
                }
            }
        }
    }
}

/// For each player, a bit at the start and one past the end of each run of sets that hold it.
#[inline(always)]
fn find_run_ends(sets: &[u32]) -> [u64; MAX_BITS] {
    let mut holding = [0u64; MAX_BITS];
    for (&set, index) in sets.iter().zip(0..) {
        for (holding, player) in holding.iter_mut().zip(0..) {
            *holding |= (u64::from(set) >> player & 1) << index;
        }
    }
    holding.map(|holding| holding ^ holding << 1)
}

#[inline(always)]
fn add_runs<S: Simd>(
    mut sums: PerRow<S>,
    mut run_ends: u64,
    cumulative: &[PerRow<S>; CHUNK_SETS + 1],
) -> PerRow<S> {
    while run_ends != 0 {
        let [start, end] = [(); 2].map(|()| {
            let index = run_ends.trailing_zeros() as usize % 64;
            run_ends &= run_ends.wrapping_sub(1);
            &cumulative[index]
        });
        for v in 0..VECTORS {
            sums[v] += end[v] - start[v];
        }
    }
    sums
}

/// Writes B(a − 1, f) at a − 1 up to a factor, which it returns. This takes one division, where
/// the weights themselves would take one each.
#[inline(always)]
fn write_betas<S: Simd>(simd: S, fails: PerRow<S>, betas: &mut [PerRow<S>]) -> PerRow<S> {
    let mut beta = [f64x8::splat(simd, 1.0); VECTORS];
    for a in (1..=betas.len()).rev() {
        betas[a - 1] = beta;
        // B(a − 2, f) = B(a − 1, f)·(a + f)/(a − 1), and B(0, f)·(1 + f) = 1.
        let inverse = 1.0 / (a - 1).max(1) as f64;
        for v in 0..VECTORS {
            beta[v] *= fails[v].mul_add(inverse, a as f64 * inverse);
        }
    }
    for beta in &mut beta {
        *beta = f64x8::splat(simd, 1.0) / *beta;
    }
    beta
}
