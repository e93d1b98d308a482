//! The association of each pair of binned columns, of any types.
//!
//! It is the informational correlation √(1 − exp(−2 I)) of the mutual information I (Linfoot 1957),
//! which is |r| for normal columns, as a share of the most that the two columns' bins allow. What
//! independent columns would share by chance is taken off both first (Vinh, Epps and Bailey 2010).

use rayon::prelude::*;

use crate::data::matrix::{Matrix, Rows};
use crate::data::one_hot;
use crate::runtime::job::Job;
use crate::{Result, require};

/// Independent columns give an association above zero in about this share of tables, at most.
const FALSE_POSITIVE_RATE: f64 = 0.01;
/// From this expected count, a cell's chance information is given by its series in 1 / count.
const LARGE_COUNT: f64 = 6.0;

/// A column's codes, with the share of the weight at each.
struct Binned<'a> {
    codes: &'a [u8],
    shares: Vec<f64>,
    entropy: f64,
}

/// The symmetric matrix of associations from 0 to 1. Each column is a unit of progress.
///
/// `weights` sum to 1. An association that chance would explain is 0.
pub fn associations(columns: &[&[u8]], weights: Option<&[f64]>, job: &Job) -> Result<Matrix> {
    let rows = columns.first().map_or(0, |codes| codes.len());
    let fits = columns.iter().all(|codes| codes.len() == rows) && rows > 0;
    require!(fits && weights.is_none_or(|w| w.len() == rows), "The columns do not fit.");
    let count = columns.len();
    let effective_rows =
        weights.map_or(rows as f64, |w| 1.0 / w.iter().map(|w| w * w).sum::<f64>());
    let test = IndependenceTest {
        rows: effective_rows,
        threshold: (count.pow(2) as f64 / FALSE_POSITIVE_RATE).ln(),
    };
    let lower: Vec<Vec<f64>> = job.watched(|watch| {
        let binned: Vec<_> = columns.par_iter().map(|codes| Binned::new(codes, weights)).collect();
        let with_earlier = |(index, a): (usize, &Binned)| {
            let each = binned[..index].par_iter().filter(|_| !watch.stopped());
            let row = each.map(|b| test.association(a, b, &joint_shares(a, b, weights))).collect();
            watch.advance((2 * index + 1) as f64 / count as f64);
            row
        };
        binned.par_iter().enumerate().map(with_earlier).collect()
    })?;
    let cell = |a: usize, b: usize| if a == b { 1.0 } else { lower[a.max(b)][a.min(b)] };
    Ok(Matrix::new((0..count * count).map(|i| cell(i / count, i % count)).collect(), count))
}

/// The sets of 0/1 columns that exclude one another, which no single pair of them may reveal.
pub fn one_hot_sets(rows: Rows<'_>, job: &Job) -> Result<Vec<Vec<usize>>> {
    let columns: Vec<_> = (0..rows.width()).collect();
    job.watched(|watch| one_hot::find(rows, &columns, watch))
}

impl<'a> Binned<'a> {
    fn new(codes: &'a [u8], weights: Option<&[f64]>) -> Self {
        let bins = codes.iter().max().map_or(1, |&code| usize::from(code) + 1);
        let shares = cell_shares(codes.iter().map(|&code| usize::from(code)), bins, weights);
        Self { codes, entropy: entropy(&shares), shares }
    }
}

fn joint_shares(a: &Binned, b: &Binned, weights: Option<&[f64]>) -> Vec<f64> {
    let width = b.shares.len();
    let cells = a.codes.iter().zip(b.codes).map(|(&a, &b)| usize::from(a) * width + usize::from(b));
    cell_shares(cells, a.shares.len() * width, weights)
}

/// The share of the weight in each of `count` cells, given each row's.
fn cell_shares(
    cells: impl ExactSizeIterator<Item = usize>,
    count: usize,
    weights: Option<&[f64]>,
) -> Vec<f64> {
    let Some(weights) = weights else {
        let (mut counts, rows) = (vec![0usize; count], cells.len() as f64);
        cells.for_each(|cell| counts[cell] += 1);
        return counts.into_iter().map(|count| count as f64 / rows).collect();
    };
    let mut shares = vec![0.0; count];
    cells.zip(weights).for_each(|(cell, weight)| shares[cell] += weight);
    shares
}

fn entropy(shares: &[f64]) -> f64 {
    shares.iter().filter(|&&share| share > 0.0).map(|share| -share * share.ln()).sum()
}

/// Tells mutual information from what independent columns would show by chance.
struct IndependenceTest {
    /// The effective number of rows (Kish 1965).
    rows: f64,
    /// Minus the logarithm of the probability of a false positive in one pair.
    threshold: f64,
}

impl IndependenceTest {
    fn association(&self, a: &Binned, b: &Binned, joint: &[f64]) -> f64 {
        let information = a.entropy + b.entropy - entropy(joint);
        let of_cell =
            |p: f64, q: f64| (1.0 - p) * (1.0 - q) * poisson_information(self.rows * p * q);
        let of_row = |&p: &f64| b.shares.iter().map(|&q| of_cell(p, q)).sum::<f64>();
        let chance: f64 = a.shares.iter().map(of_row).sum();
        // Twice the rows times the information is about χ², with twice `chance` degrees of freedom.
        // This is the bound on its tail of Laurent and Massart (2000).
        let margin = (2.0 * chance * self.threshold).sqrt() + self.threshold;
        if self.rows * information <= chance + margin {
            return 0.0;
        }
        let squared = |information: f64| -(-2.0 * (information - chance / self.rows)).exp_m1();
        (squared(information) / squared(a.entropy.min(b.entropy))).min(1.0).sqrt()
    }
}

/// The mean of N ln(N / `mean`) for a Poisson count N.
fn poisson_information(mean: f64) -> f64 {
    if mean >= LARGE_COUNT {
        return 0.5 + (1.0 + 1.0 / mean) / (12.0 * mean);
    }
    let (mut probability, mut sum) = ((-mean).exp(), 0.0);
    for count in (1..(6.0 + 3.5 * mean) as u32).map(f64::from).filter(|_| mean > 0.0) {
        probability *= mean / count;
        sum += probability * count * (count / mean).ln();
    }
    sum
}
