//! Path-dependent TreeSHAP by quadrature, in one traversal of a tree with rows in the SIMD lanes.
//! The integral is that of Quadrature-TreeSHAP (Wettenstein, Mitchell and Yu 2026).
//!
//! Let each player be present with probability t. A player's Shapley value is the integral over t
//! of the derivative of the expected output by that player's own probability. That is a polynomial,
//! which a Gauss-Legendre rule with half as many points as a path has players integrates exactly.
//!
//! At a split with right cover fraction r, whose player has the earlier fraction c, a row goes
//! right with probability ρ = r + δ·t/u, where u = t + c·(1 − t). δ is 0 if the row has failed an
//! earlier split on the player, and otherwise 1 − r or −r as the row goes right or left. Going
//! down, a node's *reach* probability A is divided between its children by ρ. Coming up, its *mean*
//! is M = M₀ + ρ·(M₁ − M₀), and by the chain rule its player gets A·(M₁ − M₀)·δ·c/u². That is seven
//! multiply-adds for each split and point, all on numbers that stay within the range of the leaves,
//! at any depth.
//!
//! The reach or the mean of a few vectors of rows stays in registers for the whole traversal.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::accumulator::ShapAccumulator;
use super::flat_tree::FlatTree;
use super::quadrature::QuadratureRules;
use super::traversal_plan::{Move, NodeConstants, TraversalPlan};
use crate::runtime::job::Watch;
use crate::trees::keys::KeyBlock;

/// A rule with more quadrature points takes several traversals.
const MAX_POINTS: usize = 7;

pub fn accumulate(
    simd: Level,
    trees: &[FlatTree],
    rules: &QuadratureRules,
    keys: &KeyBlock,
    totals: &mut ShapAccumulator,
    watch: &Watch,
) {
    dispatch!(simd, simd => traverse_all(simd, trees, rules, keys, totals, watch));
}

#[inline(always)]
fn traverse_all<S: Simd>(
    simd: S,
    trees: &[FlatTree],
    rules: &QuadratureRules,
    keys: &KeyBlock,
    totals: &mut ShapAccumulator,
    watch: &Watch,
) {
    let mut scratch = Vec::new();
    for tree in trees.iter().take_while(|_| !watch.stopped()) {
        let rule = rules.of(tree);
        let point_groups = rule.chunks(rule.len().div_ceil(rule.len().div_ceil(MAX_POINTS)));
        for points in point_groups.take_while(|_| !watch.stopped()) {
            // For each number of points, the vectors of rows that fit in 16 and in 32 registers.
            macro_rules! with_sizes {
                ($($points:literal: $few:literal $many:literal),*) => {
                    match points.len() {
                        $($points => {
                            let plan = &TraversalPlan::<$points>::new(tree, points, totals.columns);
                            let mut call = Call { plan, keys, totals, scratch: &mut scratch, watch };
                            if const { cfg!(target_arch = "aarch64") || S::f64s::LEN == 8 } {
                                call.run::<$many>(simd);
                            } else {
                                call.run::<$few>(simd);
                            }
                        })*
                        _ => unreachable!("a traversal has from 1 to {MAX_POINTS} points"),
                    }
                };
            }
            with_sizes!(1: 4 4, 2: 2 4, 3: 2 4, 4: 2 4, 5: 2 4, 6: 2 3, 7: 1 3);
        }
    }
}

/// The traversal of one tree at `Q` points.
struct Call<'a, S: Simd, const Q: usize> {
    plan: &'a TraversalPlan<'a, Q>,
    keys: &'a KeyBlock,
    totals: &'a mut ShapAccumulator,
    scratch: &'a mut Vec<S::f64s>,
    watch: &'a Watch,
}

impl<S: Simd, const Q: usize> Call<'_, S, Q> {
    /// Interactions have their own copy of the code, since they need registers that values can use.
    #[inline(always)]
    fn run<const W: usize>(&mut self, simd: S) {
        if self.totals.columns.interactions {
            simd.vectorize(
                #[inline(always)]
                || self.traverse::<W, true>(simd),
            );
        } else {
            simd.vectorize(
                #[inline(always)]
                || self.traverse::<W, false>(simd),
            );
        }
    }

    /// Takes `W` vectors of rows at a time.
    #[inline(always)]
    fn traverse<const W: usize, const INTERACTIONS: bool>(&mut self, simd: S) {
        let Self { plan, keys, ref mut totals, ref mut scratch, watch } = *self;
        let (tree, lanes, zero) = (plan.tree, S::f64s::LEN, S::f64s::splat(simd, 0.0));
        scratch.resize(scratch.len().max(tree.slots() * (2 + Q) * W), zero);
        let (passes, rest) = scratch.as_chunks_mut::<W>().0.split_at_mut(tree.slots());
        let (deltas, rest) = rest.split_at_mut(tree.depth);
        let frames = &mut rest.as_chunks_mut().0.as_chunks_mut().0[..tree.depth];
        passes[0] = [zero + 1.0; W];
        let ((key_columns, key_stride), outputs) = (keys.cells(), tree.outputs.len());
        let constants = &plan.constants[..];
        for row in (0..keys.rows()).step_by(W * lanes).take_while(|_| !watch.stopped()) {
            for k in 0..outputs {
                let mut traversal = Traversal::<S, Q, W, INTERACTIONS> {
                    simd,
                    plan,
                    keys: (&key_columns[row..], key_stride),
                    sums: (&mut totals.values[k * totals.stride + row..], totals.stride),
                    current: [[zero; W]; Q],
                    passes,
                    deltas,
                    frames,
                };
                // Vectors past the last row reach nothing, so they add zeros to the next column.
                for q in 0..Q {
                    for w in 0..W {
                        traversal.current[q][w] +=
                            plan.points[q].weight * f64::from(row + w * lanes < keys.rows());
                    }
                }
                let leaves = &tree.values[k..];
                let chain = if INTERACTIONS { &[] } else { &constants[..plan.chain] };
                traversal.enter_chain(chain);
                for &(step, index) in &plan.moves {
                    let node = &constants[index as usize];
                    let values = || &leaves[index as usize * outputs];
                    let second_leaf = || values()[usize::from(node.first_left)];
                    match step {
                        Move::TwoLeaves => traversal.two_leaves(node, *values()),
                        Move::EnterOneLeaf => traversal.enter(node, false),
                        Move::ExitOneLeaf => traversal.exit(node, Some(second_leaf())),
                        Move::EnterNoLeaf => traversal.enter(node, true),
                        Move::SecondChild => traversal.second_child(node),
                        Move::ExitNoLeaf => traversal.exit(node, None),
                    }
                }
                traversal.exit_chain(chain);
            }
        }
    }
}

/// Runs a statement for each point and each vector of rows, in loops that unroll.
macro_rules! each {
    ($q:ident, $w:ident => $statement:expr) => {
        for $q in 0..Q {
            for $w in 0..W {
                $statement;
            }
        }
    };
}

struct Traversal<'a, S: Simd, const Q: usize, const W: usize, const INTERACTIONS: bool> {
    simd: S,
    plan: &'a TraversalPlan<'a, Q>,
    /// The keys and the sums from these rows on, each with its column stride.
    keys: (&'a [i64], usize),
    sums: (&'a mut [f64], usize),
    /// The reach on the way down, and the mean on the way up.
    current: [[S::f64s; W]; Q],
    /// By slot: 1 for a row that has passed every split so far on the edge's player, and else 0.
    passes: &'a mut [[S::f64s; W]],
    /// By depth: δ.
    deltas: &'a mut [[S::f64s; W]],
    /// By depth: the reach; and with no leaf, the first child's mean.
    frames: &'a mut [[[[S::f64s; W]; Q]; 2]],
}

#[expect(clippy::needless_range_loop, reason = "the arrays are registers, indexed in step")]
impl<S: Simd, const Q: usize, const W: usize, const INTERACTIONS: bool>
    Traversal<'_, S, Q, W, INTERACTIONS>
{
    const LANES: usize = S::f64s::LEN;

    /// δ at a split, and which rows pass on to its first and its second child.
    #[inline(always)]
    fn evaluate(&self, node: &NodeConstants<Q>) -> [[S::f64s; W]; 3] {
        let keys = &self.keys.0[node.split.key() * self.keys.1..][..W * Self::LANES];
        let flip = S::mask64s::splat(self.simd, node.first_left);
        let passed = self.passes[node.previous_slot];
        let [mut delta, mut first, mut second] = [passed; 3];
        for w in 0..W {
            let goes =
                node.split.go_right(self.simd, &keys[w * Self::LANES..][..Self::LANES]) ^ flip;
            first[w] = goes.select(passed[w], S::f64s::splat(self.simd, 0.0));
            second[w] = passed[w] - first[w];
            delta[w] = passed[w].mul_add(-node.fraction, first[w]);
        }
        [delta, first, second]
    }

    #[inline(always)]
    fn enter(&mut self, node: &NodeConstants<Q>, no_leaf: bool) {
        let [delta, first, second] = self.evaluate(node);
        (self.deltas[node.depth], self.passes[node.first]) = (delta, first);
        if no_leaf {
            self.passes[node.first + 1] = second;
        }
        // Copies of the constants need not be loaded again after each store.
        let NodeConstants { presence, fraction, .. } = *node;
        let [reach, _] = &mut self.frames[node.depth];
        each!(q, w => {
            reach[q][w] = self.current[q][w];
            self.current[q][w] *= delta[w].mul_add(presence[q], fraction);
        });
    }

    #[inline(always)]
    fn second_child(&mut self, node: &NodeConstants<Q>) {
        let (delta, [reach, first]) = (self.deltas[node.depth], &mut self.frames[node.depth]);
        let NodeConstants { presence, fraction, .. } = *node;
        each!(q, w => {
            first[q][w] = self.current[q][w];
            self.current[q][w] = reach[q][w] * delta[w].mul_add(-presence[q], 1.0 - fraction);
        });
    }

    /// Exits a node. `leaf` is the value of its second child, if that is a leaf.
    #[inline(always)]
    fn exit(&mut self, node: &NodeConstants<Q>, leaf: Option<f64>) {
        let (delta, [reach, other]) = (self.deltas[node.depth], &self.frames[node.depth]);
        let mut contribution = [S::f64s::splat(self.simd, 0.0); W];
        if INTERACTIONS && !node.partners.is_empty() {
            let mut terms = *reach;
            each!(q, w => terms[q][w] *= match leaf {
                Some(value) => self.current[q][w] - value,
                None => other[q][w] - self.current[q][w],
            });
            self.add_interactions(node, terms, delta);
        }
        let [reach, other] = &self.frames[node.depth];
        macro_rules! go_up {
            ($is_first_split:literal) => {
                each!(q, w => {
                    let (first, second) = match leaf {
                        Some(value) => (self.current[q][w], S::f64s::splat(self.simd, value)),
                        None => (other[q][w], self.current[q][w]),
                    };
                    let (gap, reach) = (first - second, reach[q][w]);
                    let reach = if $is_first_split { reach } else { reach * node.slope[q] };
                    contribution[w] = reach.mul_add(gap, contribution[w]);
                    self.current[q][w] = delta[w].mul_add(node.presence[q], node.fraction).mul_add(gap, second);
                })
            };
        }
        // The slope is 1 at a player's first split.
        if !INTERACTIONS && node.previous_slot == 0 {
            go_up!(true);
        } else {
            go_up!(false);
        }
        self.add_product(node.column, contribution, delta);
    }

    /// Enters all nodes of the [chain](TraversalPlan::chain), and keeps only the reach at its end.
    #[inline(always)]
    fn enter_chain(&mut self, chain: &[NodeConstants<Q>]) {
        for node in chain {
            let [delta, first, _] = self.evaluate(node);
            each!(q, w => self.current[q][w] *= delta[w].mul_add(node.presence[q], node.fraction));
            self.passes[node.first] = first;
        }
        if !chain.is_empty() {
            self.frames[0][0] = self.current;
        }
    }

    /// Exits the chain. Its players scale the whole output, so each gets that output times the
    /// derivative of the logarithm of its own factor, as a partner does in an interaction.
    #[inline(always)]
    fn exit_chain(&mut self, chain: &[NodeConstants<Q>]) {
        if chain.is_empty() {
            return;
        }
        let mut terms = self.frames[0][0];
        each!(q, w => terms[q][w] *= self.current[q][w]);
        self.add_to_partners(0..chain.len(), terms, [S::f64s::splat(self.simd, 2.0); W]);
    }

    /// Enters and exits a node with two leaves. The right one counts as its first child.
    #[inline(always)]
    fn two_leaves(&mut self, node: &NodeConstants<Q>, [second, first]: [f64; 2]) {
        let ([mut delta, ..], gap) = (self.evaluate(node), first - second);
        for w in 0..W {
            delta[w] *= gap;
        }
        if INTERACTIONS && !node.partners.is_empty() {
            self.add_interactions(node, self.current, delta);
        }
        let mut contribution = [S::f64s::splat(self.simd, 0.0); W];
        each!(q, w => {
            contribution[w] = self.current[q][w].mul_add(node.slope[q], contribution[w]);
            self.current[q][w] = delta[w].mul_add(node.presence[q], second + node.fraction * gap);
        });
        self.add_product(node.column, contribution, delta);
    }

    /// Adds the product of two factors to a column.
    #[inline(always)]
    fn add_product(&mut self, column: usize, one: [S::f64s; W], other: [S::f64s; W]) {
        let sums = &mut self.sums.0[column * self.sums.1..][..W * Self::LANES];
        for w in 0..W {
            let sums = &mut sums[w * Self::LANES..][..Self::LANES];
            one[w].mul_add(other[w], S::f64s::from_slice(self.simd, sums)).store_slice(sums);
        }
    }

    /// Adds the interactions of a split's contribution, `terms` · c/u² · δ, with each player above.
    #[inline(always)]
    fn add_interactions(
        &mut self,
        node: &NodeConstants<Q>,
        mut terms: [[S::f64s; W]; Q],
        delta: [S::f64s; W],
    ) {
        each!(q, w => terms[q][w] *= node.slope[q]);
        self.add_to_partners(node.partners.clone(), terms, delta);
    }

    /// Adds to each of some partners half its part of the contribution `terms` · `factor`.
    #[inline(always)]
    fn add_to_partners(
        &mut self,
        partners: Range<usize>,
        terms: [[S::f64s; W]; Q],
        factor: [S::f64s; W],
    ) {
        let (plan, zero) = (self.plan, S::f64s::splat(self.simd, 0.0));
        let mut failing = [zero; W];
        each!(q, w => failing[w] = terms[q][w].mul_add(plan.failing[q], failing[w]));
        for partner in &plan.partners[partners] {
            let (surplus, passes) =
                (&plan.surplus[partner.edge as usize], &self.passes[partner.slot as usize]);
            let mut contribution = [zero; W];
            each!(q, w => contribution[w] = terms[q][w].mul_add(surplus[q], contribution[w]));
            for w in 0..W {
                contribution[w] = contribution[w].mul_add(passes[w], failing[w]);
            }
            self.add_product(partner.column, contribution, factor);
        }
    }
}
