//! Gauss-Legendre rules on [0, 1]: n points integrate a polynomial of degree 2n − 1 exactly.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::flat_tree::FlatTree;
use crate::runtime::job::Watch;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub t: f64,
    pub weight: f64,
}

/// The rules that some trees need, by their number of points.
pub struct QuadratureRules(Vec<Vec<Point>>);

impl QuadratureRules {
    pub fn new<'a>(trees: impl Iterator<Item = &'a FlatTree>, watch: &Watch) -> Self {
        let mut needed = Vec::new();
        for points in trees.map(|tree| Self::points(tree.players)) {
            needed.resize(needed.len().max(points + 1), false);
            needed[points] = true;
        }
        let compute =
            |(count, needed)| if needed && !watch.stopped() { rule(count) } else { Vec::new() };
        Self(needed.into_par_iter().enumerate().map(compute).collect())
    }

    /// The number of points that integrate paths of so many players exactly.
    pub fn points(players: usize) -> usize {
        players.div_ceil(2)
    }

    #[inline(always)]
    pub fn of(&self, tree: &FlatTree) -> &[Point] {
        &self.0[Self::points(tree.players)]
    }
}

/// The rule with `count` points, by Newton's method on the Legendre polynomial: O(count²).
fn rule(count: usize) -> Vec<Point> {
    let n = count as f64;
    let value_and_slope = |x: f64| {
        let next = |(below, value): (f64, f64), k: usize| {
            let k = k as f64;
            (value, ((2.0 * k + 1.0) * x * value - k * below) / (k + 1.0))
        };
        let (below, value) = (0..count).fold((0.0, 1.0), next);
        (value, n * (below - x * value) / (1.0 - x * x))
    };
    let point = |index: usize| {
        let mut root = (PI * (index as f64 + 0.75) / (n + 0.5)).cos();
        // The guess has two digits, and each step doubles them.
        for _ in 0..5 {
            let (value, slope) = value_and_slope(root);
            root -= value / slope;
        }
        let (_, slope) = value_and_slope(root);
        Point { t: (1.0 - root) / 2.0, weight: 1.0 / ((1.0 - root * root) * slope * slope) }
    };
    (0..count).map(point).collect()
}
