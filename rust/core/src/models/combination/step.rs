//! The steps that meta-estimators apply to a row's scores, other than sums and links.

use serde::{Deserialize, Serialize};

use crate::data::matrix::Rows;

/// A function of one row's values.
///
/// *Pairs* of classes are in the order (0, 1), (0, 2), ..., (1, 2), ..., and a pair's score is
/// positive where its first class wins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Linear interpolation of each value through ascending points, constant beyond their ends.
    Interpolation(Vec<(Vec<f64>, Vec<f64>)>),
    /// The logarithm of each value, taken as 0 below `noise`, clipped at `min`, plus `offset`.
    Logarithm {
        /// What rounding may leave of a zero.
        noise: f64,
        /// The lower bound.
        min: f64,
        /// What is added to each.
        offset: f64,
    },
    /// Each value's fraction of their total, or the given fraction where that is zero.
    Normalize(f64),
    /// The one-hot encoding of a class index, with this many classes.
    OneHot(usize),
    /// One-vs-one voting: each class's wins. If true, ties are broken by adding its total score,
    /// squashed to less than a third.
    Votes(bool),
    /// Pairwise coupling of the pairs' probabilities (Wu, Lin and Weng 2004, second method).
    Coupling,
    /// The smallest value at which the sum of these weights, one for each value, reaches a half.
    Median(Vec<f64>),
}

impl Step {
    /// The number of outputs for this number of inputs, if it is valid.
    pub(super) fn outputs(&self, inputs: usize) -> Option<usize> {
        match self {
            Self::Interpolation(curves) => {
                let is_valid = |(x, y): &(Vec<_>, Vec<_>)| !x.is_empty() && x.len() == y.len();
                (curves.len() == inputs && curves.iter().all(is_valid)).then_some(inputs)
            }
            Self::Logarithm { .. } | Self::Normalize(_) => Some(inputs),
            Self::Median(weights) => (inputs > 0 && weights.len() == inputs).then_some(1),
            Self::OneHot(classes) => (inputs == 1).then_some(*classes),
            Self::Votes(_) | Self::Coupling => (2..=inputs + 1).find(|k| k * (k - 1) == 2 * inputs),
        }
    }

    /// The `width` results of each row.
    pub(crate) fn apply(&self, rows: Rows<'_>, width: usize) -> Vec<f64> {
        let (mut results, mut buffer) = (vec![0.0; rows.len() * width], Vec::new());
        let mut sorted = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let (earlier, rest) = results.split_at_mut(index * width);
            let out = &mut rest[..width];
            // Neighbouring points of a curve of trees mostly have the same scores.
            if index > 0 && row == rows.row(index - 1) {
                out.copy_from_slice(&earlier[earlier.len() - width..]);
                continue;
            }
            let each = out.iter_mut().zip(row);
            match self {
                Self::Interpolation(curves) => {
                    each.zip(curves).for_each(|((out, &v), (x, y))| *out = interpolate(x, y, v));
                }
                &Self::Logarithm { noise, min, offset } => each.for_each(|(out, &value)| {
                    *out = (if value < noise { 0.0 } else { value }.max(min) + offset).ln();
                }),
                &Self::Normalize(otherwise) => {
                    let total: f64 = row.iter().sum();
                    each.for_each(|(out, v)| {
                        *out = if total == 0.0 { otherwise } else { v / total }
                    });
                }
                Self::OneHot(_) => out[(row[0] as usize).min(width - 1)] = 1.0,
                &Self::Votes(breaks_ties) => vote(row, breaks_ties, out, &mut buffer),
                Self::Coupling => couple(row, out, &mut buffer),
                Self::Median(weights) => out[0] = weighted_median(row, weights, &mut sorted),
            }
        }
        results
    }
}

fn interpolate(x: &[f64], y: &[f64], value: f64) -> f64 {
    match x.partition_point(|&point| point <= value) {
        0 => y[0],
        next if next == x.len() => y[next - 1],
        next => {
            y[next - 1] + (y[next] - y[next - 1]) * (value - x[next - 1]) / (x[next] - x[next - 1])
        }
    }
}

fn weighted_median(values: &[f64], weights: &[f64], sorted: &mut Vec<(f64, f64)>) -> f64 {
    sorted.clear();
    sorted.extend(values.iter().copied().zip(weights.iter().copied()));
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut total = 0.0;
    for (_, weight) in sorted.iter_mut() {
        total += *weight;
        *weight = total;
    }
    let below = sorted.partition_point(|&(_, cumulative)| cumulative < 0.5 * total);
    sorted[below.min(sorted.len() - 1)].0
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

fn vote(scores: &[f64], breaks_ties: bool, votes: &mut [f64], totals: &mut Vec<f64>) {
    totals.clear();
    totals.resize(votes.len(), 0.0);
    for ((first, second), &score) in pairs(votes.len()).zip(scores) {
        // At a score of zero, scikit-learn's decision function and libsvm's labels disagree.
        let first_wins = score > 0.0 || (score == 0.0 && breaks_ties);
        votes[if first_wins { first } else { second }] += 1.0;
        totals[first] += score;
        totals[second] -= score;
    }
    for (votes, total) in votes.iter_mut().zip(totals).filter(|_| breaks_ties) {
        *votes += *total / (3.0 * (total.abs() + 1.0));
    }
}

/// Minimises pᵀQp over distributions p, one class at a time.
///
/// The model's probabilities are where libsvm stops, short of the minimum, so its start, its bounds
/// on the pairs' probabilities and its tolerance all affect the result.
fn couple(pairwise: &[f64], p: &mut [f64], buffer: &mut Vec<f64>) {
    let classes = p.len();
    buffer.clear();
    buffer.resize(classes * (classes + 1), 0.0);
    let (gradient, q) = buffer.split_at_mut(classes);
    for ((first, second), r) in pairs(classes).zip(pairwise) {
        let r = r.clamp(1e-7, 1.0 - 1e-7);
        q[first * classes + first] += (1.0 - r).powi(2);
        q[second * classes + second] += r.powi(2);
        q[first * classes + second] = -r * (1.0 - r);
        q[second * classes + first] = -r * (1.0 - r);
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    p.fill(1.0 / classes as f64);
    for _ in 0..classes.max(100) {
        gradient.iter_mut().zip(q.chunks_exact(classes)).for_each(|(g, row)| *g = dot(row, p));
        let mut objective = dot(gradient, p);
        if gradient.iter().all(|g| (g - objective).abs() < 0.005 / classes as f64) {
            return;
        }
        for (class, row) in q.chunks_exact(classes).enumerate() {
            let change = (objective - gradient[class]) / row[class];
            let scale = 1.0 / (1.0 + change);
            objective += change * (change * row[class] + 2.0 * gradient[class]);
            objective = objective * scale * scale;
            p[class] += change;
            p.iter_mut().for_each(|p| *p *= scale);
            gradient.iter_mut().zip(row).for_each(|(g, q)| *g = (*g + change * q) * scale);
        }
    }
}
