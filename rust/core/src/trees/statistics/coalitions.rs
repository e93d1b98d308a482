//! Exact interventional SHAP values of a symmetric tree on combinations, from all its coalitions.
//!
//! CatBoost makes a combination from a tree's earlier splits and one more category, so a tree has
//! no more players than levels: 64 coalitions at the default depth. In a coalition, a level whose
//! players are all present takes the row's side, and one whose players are all absent takes the
//! background row's. The others are *mixed*, and are looked up.
//!
//! Rows that agree in what a coalition reads of them are evaluated once, on both sides. So the cost
//! grows more slowly than the rows and than the background.

use std::cell::RefCell;
use std::sync::OnceLock;

use fearless_simd::{Level as SimdLevel, dispatch};

use super::classes::{Classes, Refiner};
use super::symmetric::{LabelledRows, Level, MAX_DEPTH, Side, SymmetricTree};
use crate::runtime::job::Watch;
use crate::shapley::Order;

/// The maximum number of players in a tree.
pub(super) const MAX_PLAYERS: usize = 10;
/// The maximum number of rows times coalitions on one side, each of which may have a class.
const MAX_CLASSES: usize = 1 << 20;
/// The maximum number of outcomes of mixed levels that are held at a time.
const MAX_OUTCOMES: usize = 1 << 23;
/// The cells of a row are added in vectors of this many.
const LANES: usize = 8;

/// The rows to explain, and their background.
pub(super) struct Workload<'a> {
    pub rows: &'a LabelledRows<'a>,
    pub background: &'a LabelledRows<'a>,
    pub weights: &'a [f64],
    pub order: Order,
    pub factors: &'a ShapleyFactors,
    pub simd: SimdLevel,
    pub watch: &'a Watch,
}

/// One tree's values for each class of rows: for each output, its players or their pairs.
pub(super) struct TreeValues {
    pub classes: Classes,
    sums: Vec<[f64; LANES]>,
    /// The number of vectors for one class.
    width: usize,
}

impl TreeValues {
    /// The values of a row. Those of each output are padded to the same length.
    #[inline(always)]
    pub fn of_row(&self, row: usize) -> &[f64] {
        self.sums[self.classes.of_row[row] as usize * self.width..][..self.width].as_flattened()
    }
}

impl Workload<'_> {
    /// Explains one tree, on this thread.
    pub fn explain(&self, tree: &SymmetricTree, refiner: &RefCell<Refiner>) -> TreeValues {
        let [classes, background] =
            [self.rows, self.background].map(|rows| tree.classes(rows, &mut refiner.borrow_mut()));
        let weights = class_weights(&background, self.weights);
        let width = self.order.cells(tree.players.len()).div_ceil(LANES) * tree.outputs.len();
        let mut sums = vec![[0.0; LANES]; classes.len() * width];
        let size = MAX_CLASSES >> tree.players.len();
        for (firsts, weights) in background.firsts.chunks(size).zip(weights.chunks(size)) {
            let background = Side::new(tree, self.background, firsts, refiner);
            let mut pending: Vec<_> =
                classes.firsts.chunks(size).zip(sums.chunks_mut(size * width)).collect();
            while let Some((firsts, sums)) = pending.pop().filter(|_| !self.watch.stopped()) {
                let rows = Side::new(tree, self.rows, firsts, refiner);
                let sides = Sides { tree, rows: &rows, background: &background };
                match sides.outcome_count().div_ceil(MAX_OUTCOMES).min(firsts.len()) {
                    0 | 1 => self.add_coalitions(sides, weights, sums),
                    parts => {
                        let size = firsts.len().div_ceil(parts);
                        pending.extend(firsts.chunks(size).zip(sums.chunks_mut(size * width)));
                    }
                }
            }
        }
        TreeValues { classes, sums, width }
    }

    fn add_coalitions(&self, sides: Sides<'_>, weights: &[f64], sums: &mut [[f64; LANES]]) {
        let (tree, outcomes) = (sides.tree, sides.outcomes());
        let (players, outputs) = (tree.players.len(), tree.outputs.len());
        let coalitions = self.factors.of(players, self.order).iter().enumerate();
        for (coalition, factors) in coalitions.take_while(|_| !self.watch.stopped()) {
            let (classes, means) = sides.means(coalition, &outcomes, weights);
            let factors = factors.as_chunks::<LANES>().0;
            let add = |sums: &mut [f64; LANES], factors: &[f64; LANES], mean: f64| {
                *sums = std::array::from_fn(|lane| sums[lane] + factors[lane] * mean);
            };
            dispatch!(self.simd, _ => if let ([factors], 1) = (factors, outputs) {
                for (sums, &class) in sums.iter_mut().zip(&classes.of_row) {
                    add(sums, factors, means[class as usize]);
                }
            } else {
                let rows = sums.chunks_exact_mut(outputs * factors.len());
                for (sums, &class) in rows.zip(&classes.of_row) {
                    let means = &means[class as usize * outputs..];
                    for (sums, &mean) in sums.chunks_exact_mut(factors.len()).zip(means) {
                        sums.iter_mut().zip(factors).for_each(|(sums, f)| add(sums, f, mean));
                    }
                }
            });
        }
    }
}

/// Rows and background rows, for one tree.
#[derive(Clone, Copy)]
struct Sides<'a> {
    tree: &'a SymmetricTree,
    rows: &'a Side<'a>,
    background: &'a Side<'a>,
}

/// A mixed level, with 1 for each class of rows and each class of the background that go right.
#[derive(Clone, Copy)]
struct MixedLevel<'a> {
    bit: usize,
    outcomes: &'a [u8],
    rows: &'a Classes,
    background: &'a Classes,
}

impl Sides<'_> {
    fn outcome_count(self) -> usize {
        let counts = self.tree.levels.iter().flat_map(|level| {
            proper_subsets(level.players).map(|present| {
                self.rows.classes(present).len()
                    * self.background.classes(level.players ^ present).len()
            })
        });
        counts.sum()
    }

    /// For each level, and each set of its players that makes it mixed, the outcomes.
    fn outcomes(self) -> Vec<Vec<Vec<u8>>> {
        let of_level = |level: &Level| {
            let Some((table, statistic)) = &level.statistic else { return Vec::new() };
            let goes_right: [u8; 256] =
                std::array::from_fn(|bin| u8::from(!level.split.goes_left(bin as f64)));
            let mut by_present = vec![Vec::new(); level.players];
            for present in proper_subsets(level.players) {
                let row_keys = self.rows.partial_keys(level, present);
                let background_keys = self.background.partial_keys(level, level.players ^ present);
                by_present[present].reserve_exact(row_keys.len() * background_keys.len());
                for row_key in row_keys {
                    let bin = |key: &u64| table.bin(row_key.wrapping_add(*key), *statistic);
                    let outcomes = background_keys.iter().map(|key| goes_right[bin(key) as usize]);
                    by_present[present].extend(outcomes);
                }
            }
            by_present
        };
        self.tree.levels.iter().map(of_level).collect()
    }

    /// The classes of rows that a coalition tells apart, and the tree's mean outputs for each.
    fn means(
        self,
        coalition: usize,
        outcomes: &[Vec<Vec<u8>>],
        weights: &[f64],
    ) -> (Classes, Vec<f64>) {
        let (mut mixed, mut mixed_players) = (Vec::with_capacity(outcomes.len()), 0);
        let (mut row_levels, mut background_levels) = (0, 0);
        for (bit, (level, outcomes)) in self.tree.levels.iter().zip(outcomes).enumerate() {
            match (level.players & coalition, level.players & !coalition) {
                (_, 0) => row_levels |= 1 << bit,
                (0, _) => background_levels |= 1 << bit,
                (present, absent) => {
                    let (rows, background) =
                        (self.rows.classes(present), self.background.classes(absent));
                    mixed.push(MixedLevel { bit, outcomes: &outcomes[present], rows, background });
                    mixed_players |= level.players;
                }
            }
        }
        let rows = self.rows.classes_with_levels(mixed_players & coalition, row_levels);
        let background =
            self.background.classes_with_levels(mixed_players & !coalition, background_levels);
        let pairs = Pairs {
            sides: self,
            firsts: [&rows.firsts, &background.firsts],
            levels: [row_levels, background_levels],
            weights: &class_weights(&background, weights),
            mixed: &mixed,
        };
        let means = match mixed.len() {
            0 => pairs.means::<0>(),
            1 => pairs.means::<1>(),
            2 => pairs.means::<2>(),
            3 => pairs.means::<3>(),
            4 => pairs.means::<4>(),
            5..=6 => pairs.means::<6>(),
            7..=9 => pairs.means::<9>(),
            _ => pairs.means::<MAX_DEPTH>(),
        };
        (rows, means)
    }
}

/// The classes of both sides in one coalition. Each array has the rows and then the background.
struct Pairs<'a> {
    sides: Sides<'a>,
    firsts: [&'a [u32]; 2],
    /// The levels that each side decides alone.
    levels: [u32; 2],
    weights: &'a [f64],
    mixed: &'a [MixedLevel<'a>],
}

impl Pairs<'_> {
    /// Unrolls the loop over the mixed levels, of which there are at most `N`.
    fn means<const N: usize>(&self) -> Vec<f64> {
        // Repeating a level changes no leaf.
        let mixed: [_; N] = std::array::from_fn(|index| self.mixed[index % self.mixed.len()]);
        let Sides { tree, rows, background } = self.sides;
        let partners = self.firsts[1].iter().zip(self.weights).map(|(&row, &weight)| {
            let columns = mixed.map(|level| level.background.of_row[row as usize]);
            (background.leaves[row as usize] & self.levels[1], columns, weight)
        });
        let (partners, outputs) = (partners.collect::<Vec<_>>(), tree.outputs.len());
        let mut means = vec![0.0; self.firsts[0].len() * outputs];
        for (&row, means) in self.firsts[0].iter().zip(means.chunks_exact_mut(outputs)) {
            let row_bits = rows.leaves[row as usize] & self.levels[0];
            let outcomes: [&[u8]; N] = std::array::from_fn(|index| {
                let level = &mixed[index];
                &level.outcomes[level.rows.of_row[row as usize] as usize * level.background.len()..]
            });
            let leaves = partners.iter().map(|(partner, columns, weight)| {
                let bit = |i: usize| usize::from(outcomes[i][columns[i] as usize]) << mixed[i].bit;
                ((0..N).fold((row_bits | partner) as usize, |leaf, i| leaf | bit(i)), weight)
            });
            if let [mean] = means {
                *mean = leaves.map(|(leaf, weight)| weight * tree.values[leaf]).sum();
                continue;
            }
            for (leaf, weight) in leaves {
                let values = &tree.values[leaf * outputs..];
                means.iter_mut().zip(values).for_each(|(mean, value)| *mean += weight * value);
            }
        }
        means
    }
}

fn class_weights(classes: &Classes, weights: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; classes.len()];
    classes.of_row.iter().zip(weights).for_each(|(&class, weight)| sums[class as usize] += weight);
    sums
}

/// The subsets of a set but itself and the empty one.
fn proper_subsets(set: usize) -> impl Iterator<Item = usize> {
    let next = move |subset: &usize| Some((subset - 1) & set).filter(|&next| next != 0);
    std::iter::successors(next(&set), next)
}

/// The [`shapley_factors`] of all coalitions, by order and number of players, made on first use.
#[derive(Default)]
pub(super) struct ShapleyFactors([[OnceLock<Vec<Vec<f64>>>; MAX_PLAYERS + 1]; 2]);

impl ShapleyFactors {
    fn of(&self, players: usize, order: Order) -> &[Vec<f64>] {
        self.0[order as usize][players].get_or_init(|| {
            (0..1 << players).map(|coalition| shapley_factors(coalition, players, order)).collect()
        })
    }
}

/// The factor on a coalition's mean in each player's value or each pair's, padded to whole vectors.
fn shapley_factors(coalition: usize, players: usize, order: Order) -> Vec<f64> {
    // The weight in the Shapley interaction index of a set, with the sign of its differences.
    let factor = |set: usize| {
        let present = (coalition & !set).count_ones();
        let absent = players as u32 - (coalition | set).count_ones();
        let binomial: f64 = (1..=absent).map(|k| f64::from(present + k) / f64::from(k)).product();
        let sign = if (set & !coalition).count_ones() % 2 == 1 { -1.0 } else { 1.0 };
        sign / (binomial * f64::from(present + absent + 1))
    };
    let mut factors = vec![0.0; order.cells(players).next_multiple_of(LANES)];
    for one in 0..players {
        if order == Order::Values {
            factors[one] = factor(1 << one);
            continue;
        }
        let row = &mut factors[one * players..][..players];
        for other in (0..players).filter(|&other| other != one) {
            row[other] = factor(1 << one | 1 << other) / 2.0;
        }
        row[one] = factor(1 << one) - row.iter().sum::<f64>();
    }
    factors
}
