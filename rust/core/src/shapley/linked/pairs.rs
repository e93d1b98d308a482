//! Builds and solves the games of one row against references of one block.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::derived::{DerivedBuffers, DerivedValues};
use super::enumeration::Enumeration;
use super::game::{Game, Literal, Terms};
use super::parts::{PartRows, Parts, ReferenceBlock};
use super::sampling::Sampler;
use super::scan::ScanBuffers;
use super::sums::{Deviations, Sums};
use crate::models::formula::Formula;
use crate::runtime::job::Watch;
use crate::runtime::rng::{self, Rng};
use crate::shapley::Order;
use crate::shapley::bins::Bins;
use crate::trees::aligned::Aligned;
use crate::trees::derived::outcomes::{BLOCK_ROWS, Mask, Outcomes, RowOutcomes};
use crate::trees::derived::walk::WalkBuffers;

/// What is spent on each game.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Games with up to this many players are enumerated.
    pub max_enumerated: usize,
    /// The draws for any other game. With none, its size is only recorded.
    pub draws: usize,
}

/// Some rows, and a block of references.
pub struct Pairs<'a> {
    pub parts: &'a Parts,
    pub rows: &'a PartRows,
    pub block: &'a ReferenceBlock,
    pub weights: &'a [f64],
    /// As [`References::bins_of`](super::references::References::bins_of).
    pub bins: Option<(&'a Bins, usize)>,
    /// For each part that is made of trees.
    pub outcomes: Vec<Option<Outcomes<'a>>>,
    pub derived: Vec<DerivedValues<'a>>,
    pub order: Order,
}

/// The games of one row that are to be solved.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub row: usize,
    /// What is added to the row's margins; empty for nothing.
    pub offsets: &'a [f64],
    pub formula: &'a Formula,
    pub references: Mask,
    pub effort: Effort,
    /// With a reference's position, it selects a game's random stream.
    pub seed: u64,
}

/// The terms that walks find for one row, and the references that each belongs to.
#[derive(Default)]
struct WalkedTerms {
    /// A margin, a value, and a range of `literals`.
    terms: Vec<(usize, f64, Range<usize>)>,
    literals: Vec<Literal>,
    of_reference: Vec<Vec<u32>>,
    outcomes: RowOutcomes,
    buffers: WalkBuffers,
}

/// One worker's memory.
#[derive(Default)]
pub struct Workspace {
    constants: Vec<f64>,
    /// The row's patterns for each of the scanned trees' margins.
    patterns: Vec<Aligned<u16>>,
    walked: WalkedTerms,
    scan: ScanBuffers,
    derived: DerivedBuffers,
    game: Game,
    enumeration: Enumeration,
    sampler: Sampler,
    deviations: Deviations,
}

impl WalkedTerms {
    fn find(&mut self, pairs: &Pairs<'_>, task: &Task<'_>) {
        let Self { terms, literals, of_reference, outcomes, buffers } = self;
        terms.clear();
        literals.clear();
        of_reference.resize(BLOCK_ROWS, Vec::new());
        of_reference.iter_mut().for_each(Vec::clear);
        for (part, found) in pairs.parts.trees.iter().zip(&pairs.outcomes) {
            let (Some(trees), Some(found)) = (&part.sum.walked, found) else { continue };
            found.load(task.row, outcomes);
            trees.walk(outcomes, buffers, |leaf, branches| {
                for branch in branches.iter().filter(|b| b.background & task.references != 0) {
                    let start = literals.len();
                    literals.extend(bits((branch.from_row | branch.from_background).into()).map(
                        |i| {
                            let rank = pairs.parts.ranks[leaf.players[i] as usize];
                            2 * Literal::from(rank) + (branch.from_background >> i & 1) as Literal
                        },
                    ));
                    let values = (part.first_margin + leaf.first_output..).zip(leaf.values);
                    for (margin, &value) in values.filter(|(_, value)| **value != 0.0) {
                        let index = terms.len() as u32;
                        bits(branch.background & task.references)
                            .for_each(|i| of_reference[i].push(index));
                        terms.push((margin, value, start..literals.len()));
                    }
                }
            });
        }
    }
}

impl Workspace {
    /// Does what all games of a task share.
    pub fn load(&mut self, pairs: &Pairs<'_>, task: &Task<'_>) {
        let (parts, constants) = (pairs.parts, &mut self.constants);
        constants.resize(parts.formula.margins(), 0.0);
        parts.write_linear_margins(pairs.rows, task.row, constants);
        for part in &parts.trees {
            let intercepts = part.sum.model.ensemble().intercepts();
            constants[part.first_margin..][..intercepts.len()].copy_from_slice(intercepts);
        }
        self.game.margins.resize_with(constants.len(), Terms::default);
        self.patterns.clear();
        for (trees, table, margin) in parts.scanned() {
            let (mut patterns, terms) =
                (Aligned::zeros(trees.len()), &mut self.game.margins[margin]);
            let features = pairs.rows.features(table).features.row(task.row);
            constants[margin] += trees.load(features, &mut patterns, terms, &mut self.scan);
            self.patterns.push(patterns);
        }
        constants.iter_mut().zip(task.offsets).for_each(|(constant, offset)| *constant += offset);
        self.walked.find(pairs, task);
    }

    /// Adds the games against some of the loaded task's references to `sums`.
    #[inline(always)]
    pub fn solve<S: Simd>(
        &mut self,
        simd: S,
        (pairs, task): (&Pairs<'_>, &Task<'_>),
        references: Mask,
        sums: &mut Sums,
        watch: &Watch,
    ) {
        for reference in bits(references).take_while(|_| !watch.stopped()) {
            self.build_game(simd, pairs, task.row, reference);
            let (players, weight) = (self.game.players.len(), pairs.weights[reference]);
            if players <= task.effort.max_enumerated {
                self.enumerate(simd, (pairs, task), weight, sums);
            } else {
                sums.record_sampled(reference, players);
                if task.effort.draws > 0 {
                    self.sample(simd, task, rng::stream(task.seed, &[reference as u64]), watch);
                    let players = self.game.players.iter().map(|&rank| pairs.parts.players[rank]);
                    sums.add_sampled(players, &self.deviations, weight);
                }
            }
            sums.finish_game(weight, pairs.bins.map(|(bins, first)| (bins, first + reference)));
        }
    }

    #[inline(always)]
    fn build_game<S: Simd>(&mut self, simd: S, pairs: &Pairs<'_>, row: usize, reference: usize) {
        let (parts, game) = (pairs.parts, &mut self.game);
        game.reset(parts.players.len(), &self.constants);
        let mut patterns = pairs.block.patterns(reference);
        for ((trees, _, margin), row) in parts.scanned().zip(&self.patterns) {
            let of_reference =
                patterns.split_off(..trees.len()).expect("the block has all patterns");
            trees.add_terms(simd, [row, of_reference], (&mut *game, margin), &mut self.scan);
        }
        for &index in &self.walked.of_reference[reference] {
            let (margin, value, literals) = &self.walked.terms[index as usize];
            game.push(*margin, *value, &self.walked.literals[literals.clone()]);
        }
        for (index, part) in parts.linear.iter().enumerate() {
            let margins = part.sum.model.intercepts().len();
            let of_row = pairs.rows.terms[index].row(row).chunks_exact(margins);
            let other = pairs.block.rows.terms[index].row(reference).chunks_exact(margins);
            for ((of_row, other), rank) in of_row.zip(other).zip(0..parts.players.len() as Literal)
            {
                for k in (0..margins).filter(|&k| of_row[k] != other[k]) {
                    game.push(part.first_margin + k, other[k] - of_row[k], &[2 * rank + 1]);
                }
            }
        }
        for values in &pairs.derived {
            values.add_terms([row, reference], &parts.ranks, game, &mut self.derived);
        }
        game.find_players(simd);
    }

    #[inline(always)]
    fn enumerate<S: Simd>(
        &mut self,
        simd: S,
        (pairs, task): (&Pairs<'_>, &Task<'_>),
        weight: f64,
        sums: &mut Sums,
    ) {
        let mut players = [0; super::enumeration::MAX_PLAYERS];
        players
            .iter_mut()
            .zip(&self.game.players)
            .for_each(|(p, &rank)| *p = pairs.parts.players[rank]);
        let (count, outputs) = (pairs.parts.ranks.len(), task.formula.outputs.len());
        let stride = if pairs.order == Order::Interactions { count } else { 0 };
        let add = |[i, j]: [usize; 2], output, value: f64| {
            let pair = players[i] * stride + players[j];
            sums.add_enumerated(pair * outputs + output, weight * value);
        };
        self.enumeration.solve(simd, &mut self.game, task.formula, pairs.order, add);
    }

    #[inline(always)]
    fn sample<S: Simd>(&mut self, simd: S, task: &Task<'_>, mut rng: Rng, watch: &Watch) {
        self.deviations.reset(self.game.players.len(), task.formula.outputs.len());
        for _ in (0..task.effort.draws).take_while(|_| !watch.stopped()) {
            self.sampler.draw(simd, &self.game, task.formula, &mut rng, &mut self.deviations.draw);
            self.deviations.add_draw();
        }
    }
}

/// The positions of the set bits, rising.
#[inline(always)]
fn bits(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        position
    })
}
