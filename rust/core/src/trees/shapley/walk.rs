//! Path-dependent values by one walk over a tree, with rows in the lanes of vectors.
//!
//! Let each player be present with probability t. A player's Shapley value is the integral over t
//! of the derivative of the expected output by that player's own probability, a polynomial that a
//! Gauss-Legendre rule with half as many points as a path has players integrates exactly.
//!
//! At a fork with right share r, whose player has the earlier share c, the walk goes right with
//! probability ρ = r + δ·t/u, where u = t + c·(1 − t). The *pull* δ is 0 if the row has failed an
//! earlier split on the player, and otherwise 1 − r or −r as the row goes right or left. Going
//! down, the *reach* A of a fork is divided by ρ; coming up, its *mean* is M = M₀ + ρ·(M₁ − M₀),
//! and by the chain rule its player gets A·(M₁ − M₀)·δ·c/u². That is seven multiply-adds for each
//! fork and point, all on numbers that stay within the range of the leaves, at any depth.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::ledger::Ledger;
use super::outline::{Edge, Fork, Outline, last_edges};
use super::quadrature::{Point, Rules};
use crate::job::Watch;
use crate::trees::keys::KeyBlock;

/// The most points in one walk; a longer rule takes several.
const MOST_POINTS: usize = 8;
/// The rows of one walk, whose state near the leaves stays in the first-level cache.
const TILE: usize = 64;

/// Credits the rows with the values of some trees.
#[inline(always)]
pub fn credit<S: Simd>(
    simd: S,
    (trees, rules): (&[Outline], &Rules),
    keys: &KeyBlock,
    ledger: &mut Ledger,
    watch: &Watch,
) {
    let mut room = Vec::new();
    for tree in trees {
        let rule = rules.of(tree);
        for points in rule.chunks(rule.len().div_ceil(rule.len().div_ceil(MOST_POINTS))) {
            macro_rules! with_points {
                ($($count:literal)*) => {
                    match points.len() {
                        $($count => simd.vectorize(
                            #[inline(always)]
                            || Walk::<S, $count>::new(simd, tree, points, keys, &mut room).run(ledger, watch),
                        ),)*
                        _ => unreachable!("a walk has from 1 to {MOST_POINTS} points"),
                    }
                };
            }
            with_points!(1 2 3 4 5 6 7 8);
        }
    }
}

/// The state of a walk with `Q` points. Each seat has `width` vectors of rows.
struct Walk<'a, S: Simd, const Q: usize> {
    simd: S,
    tree: &'a Outline,
    keys: &'a KeyBlock,
    points: [Point; Q],
    width: usize,
    /// The rows being walked.
    rows: Range<usize>,
    /// By seat, the reach until the walk has come back up, and then the mean.
    flows: &'a mut [[S::f64s; Q]],
    /// By seat, 1 for a row that has passed every split so far on the edge's player, and else 0.
    passes: &'a mut [S::f64s],
    /// By depth, δ.
    pulls: &'a mut [S::f64s],
    /// The forks that have been entered and not yet left.
    path: Vec<&'a Fork>,
    /// For each of them, the values of its leaves, and 1/u at each point.
    opened: Vec<([f64; 2], [f64; Q])>,
    /// The last fork's credit at each point, kept for interactions.
    credits: &'a mut [[S::f64s; Q]],
    edges: Vec<Edge<'a>>,
}

impl<'a, S: Simd, const Q: usize> Walk<'a, S, Q> {
    const LANES: usize = S::f64s::LEN;

    #[inline(always)]
    fn new(
        simd: S,
        tree: &'a Outline,
        points: &[Point],
        keys: &'a KeyBlock,
        room: &'a mut Vec<S::f64s>,
    ) -> Self {
        let width = keys.rows().min(TILE).div_ceil(Self::LANES);
        let (seated, one) = (tree.seats() * width, S::f64s::splat(simd, 1.0));
        room.resize(room.len().max(2 * seated + (seated + width) * Q), one);
        let (passes, room) = room.split_at_mut(seated);
        let (pulls, room) = room.split_at_mut(seated);
        let (flows, credits) = room.as_chunks_mut().0.split_at_mut(seated);
        passes[..width].fill(one);
        Self {
            simd,
            tree,
            keys,
            points: from_fn(|q| points[q]),
            width,
            rows: 0..0,
            flows,
            passes,
            pulls,
            path: Vec::with_capacity(tree.depth),
            opened: Vec::with_capacity(tree.depth),
            credits,
            edges: Vec::new(),
        }
    }

    #[inline(always)]
    fn run(mut self, ledger: &mut Ledger, watch: &Watch) {
        let (tree, rows) = (self.tree, self.keys.rows().next_multiple_of(Self::LANES));
        for first in (0..rows).step_by(TILE).take_while(|_| !watch.stopped()) {
            self.rows = first..rows.min(first + TILE);
            for (k, output) in tree.outputs.clone().enumerate() {
                let weights = self.splat(from_fn(|q| self.points[q].weight));
                self.flows[..self.width].fill(weights);
                for (number, fork) in tree.forks.iter().enumerate() {
                    self.enter(fork, tree.values(number)[k]);
                    let next_depth = tree.forks.get(number + 1).map_or(0, Fork::depth);
                    while self.path.len() > next_depth {
                        self.leave(output, ledger);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn splat(&self, numbers: [f64; Q]) -> [S::f64s; Q] {
        let mut vectors = [S::f64s::splat(self.simd, 0.0); Q];
        for q in 0..Q {
            vectors[q] = S::f64s::splat(self.simd, numbers[q]);
        }
        vectors
    }

    /// Finds a fork's pulls, and divides its reach among its children.
    #[inline(always)]
    fn enter(&mut self, fork: &'a Fork, values: [f64; 2]) {
        let Self { simd, width, points, .. } = *self;
        let inverses =
            from_fn(|q| 1.0 / (points[q].at + fork.earlier_share * (1.0 - points[q].at)));
        self.path.push(fork);
        self.opened.push((values, inverses));
        let presence = self.splat(from_fn(|q| points[q].at * inverses[q]));
        let (zero, share) = (S::f64s::splat(simd, 0.0), S::f64s::splat(simd, fork.right_share));

        let keys = &self.keys.column(fork.check.key())[self.rows.clone()];
        let count = keys.len() / Self::LANES;
        let [passed, left_passes, right_passes] =
            seats(self.passes, fork.previous, fork, width, count);
        let [reach, left, right] = seats(self.flows, fork.seat, fork, width, count);
        let pulls = &mut self.pulls[fork.depth() * width..][..count];
        for (v, keys) in (0..count).zip(keys.chunks_exact(Self::LANES)) {
            let passes_right = fork.check.go_right(simd, keys).select(passed[v], zero);
            let pull = passes_right - passed[v] * share;
            pulls[v] = pull;
            if fork.children != [0, 0] {
                (left_passes[v], right_passes[v]) = (passed[v] - passes_right, passes_right);
                for q in 0..Q {
                    let rightward = reach[v][q] * pull.mul_add(presence[q], share);
                    (left[v][q], right[v][q]) = (reach[v][q] - rightward, rightward);
                }
            }
        }
    }

    /// Credits the last fork's player, and replaces the fork's reach by its mean.
    #[inline(always)]
    fn leave(&mut self, output: usize, ledger: &mut Ledger) {
        let Self { simd, width, points, .. } = *self;
        let (Some(fork), Some((values, inverses))) = (self.path.pop(), self.opened.pop()) else {
            return;
        };
        let presence = self.splat(from_fn(|q| points[q].at * inverses[q]));
        let slope = self.splat(from_fn(|q| fork.earlier_share * inverses[q] * inverses[q]));
        let share = S::f64s::splat(simd, fork.right_share);
        let leaves = [self.splat([values[0]; Q]), self.splat([values[1]; Q])];

        let columns = ledger.columns;
        let sums = &mut ledger.column(columns.single(fork.player, output))[self.rows.clone()];
        let count = sums.len() / Self::LANES;
        let [flows, left, right] = seats(self.flows, fork.seat, fork, width, count);
        let pulls = &self.pulls[fork.depth() * width..][..count];
        for (v, sums) in (0..count).zip(sums.chunks_exact_mut(Self::LANES)) {
            let left = if fork.children[0] == 0 { &leaves[0] } else { &left[v] };
            let right = if fork.children[1] == 0 { &leaves[1] } else { &right[v] };
            let (pull, flow) = (pulls[v], &mut flows[v]);
            if columns.interactions {
                for q in 0..Q {
                    self.credits[v][q] = flow[q] * (right[q] - left[q]) * slope[q] * pull;
                }
            }
            let mut credit = S::f64s::splat(simd, 0.0);
            for q in 0..Q {
                let gap = right[q] - left[q];
                credit = (flow[q] * gap).mul_add(slope[q], credit);
                flow[q] = pull.mul_add(presence[q], share).mul_add(gap, left[q]);
            }
            credit.mul_add(pull, S::f64s::from_slice(simd, sums)).store_slice(sums);
        }
        if columns.interactions {
            self.credit_pairs(fork, output, ledger);
        }
    }

    /// Shares a fork's credit with each other player above it, by the derivative of the logarithm
    /// of its reach: (1 − c)/u if the row passes that player, and else −1/(1 − t).
    #[inline(always)]
    fn credit_pairs(&mut self, fork: &Fork, output: usize, ledger: &mut Ledger) {
        let Self { simd, width, points, .. } = *self;
        last_edges(&self.path, fork.seat as usize % 2, &mut self.edges);
        let failing = self.splat(from_fn(|q| -0.5 / (1.0 - points[q].at)));
        for &(above, side) in self.edges.iter().filter(|(above, _)| above.player != fork.player) {
            let share = above.share(side);
            let half = |t: f64| 0.5 * (1.0 - share) / (t + share * (1.0 - t));
            let passing = self.splat(from_fn(|q| half(points[q].at)));
            let column = ledger.columns.pair(fork.player, above.player, output);
            let sums = ledger.column(column)[self.rows.clone()].chunks_exact_mut(Self::LANES);
            let passes = &self.passes[above.child_seat(side) * width..];
            for ((sums, credits), passes) in sums.zip(&*self.credits).zip(passes) {
                let mut passed = S::f64s::from_slice(simd, sums);
                let mut failed = passed;
                for q in 0..Q {
                    passed = credits[q].mul_add(passing[q], passed);
                    failed = credits[q].mul_add(failing[q], failed);
                }
                passes.simd_gt(0.0).select(passed, failed).store_slice(sums);
            }
        }
    }
}

/// The first `count` of the `width` entries of a seat above a fork's children, and of theirs.
#[inline(always)]
pub fn seats<'a, T>(
    state: &'a mut [T],
    seat: u32,
    fork: &Fork,
    width: usize,
    count: usize,
) -> [&'a mut [T]; 3] {
    let (above, below) = state.split_at_mut(fork.child_seat(0) * width);
    let (left, right) = below.split_at_mut(width);
    [&mut above[seat as usize * width..][..count], &mut left[..count], &mut right[..count]]
}
