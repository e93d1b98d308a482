//! The training rows: binned, stored by column, and divided into folds.

use rand::RngExt;
use rayon::prelude::*;

use super::bags::BAGS;
use crate::data::matrix::{Rows, fingerprint};
use crate::runtime::rng;
use crate::surrogate::fit::Binned;

/// Up to this many rows with equal features share a fold, so that a copy of a row cannot vouch for
/// it. More of them are taken for separate observations, as in a table of a few categories.
const MAX_COPIES: usize = 8;

/// What the model is fitted to. Each has a value for each row.
#[derive(Clone, Copy)]
pub struct Outcomes<'a> {
    /// Numbers, or class indices.
    pub targets: &'a [f64],
    /// Positive weights.
    pub weights: &'a [f64],
    /// What is added to each row's margin.
    pub offsets: Option<&'a [f64]>,
}

/// Rows in an order that depends only on their content, with copies merged into one row.
pub(super) struct TrainingRows {
    /// The bins of each feature.
    pub columns: Vec<Vec<u8>>,
    /// The bag that holds each row out.
    pub folds: Vec<u8>,
    pub targets: Vec<f64>,
    pub offsets: Vec<f64>,
    /// Their mean is 1.
    pub weights: Vec<f32>,
}

impl TrainingRows {
    pub fn new(rows: Rows<'_>, binned: &Binned<'_>, outcomes: Outcomes<'_>, seed: u64) -> Self {
        let offset = |row: usize| outcomes.offsets.map_or(0.0, |offsets| offsets[row]);
        let key = |row| {
            let outcome = fingerprint(&[outcomes.targets[row], offset(row)]);
            (fingerprint(rows.row(row)), outcome, row)
        };
        let mut keys: Vec<_> = (0..rows.len()).into_par_iter().map(key).collect();
        keys.par_sort_unstable();

        let (mut kept, mut folds, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for equal in keys.chunk_by(|a, b| a.0 == b.0) {
            let mut rng = rng::stream(seed, &[equal[0].0]);
            let (shared, are_copies) = (rng.random_range(0..BAGS), equal.len() <= MAX_COPIES);
            for copies in equal.chunk_by(|a, b| are_copies && a.1 == b.1) {
                kept.push(copies[0].2);
                folds.push(if are_copies { shared } else { rng.random_range(0..BAGS) } as u8);
                weights.push(copies.iter().map(|key| outcomes.weights[key.2]).sum::<f64>());
            }
        }
        let mean = weights.iter().map(|weight| weight / kept.len() as f64).sum::<f64>();
        let column = |feature| kept.iter().map(|&row| binned.codes(row as u32)[feature]).collect();
        Self {
            columns: (0..rows.width()).into_par_iter().map(column).collect(),
            folds,
            targets: kept.iter().map(|&row| outcomes.targets[row]).collect(),
            offsets: kept.iter().map(|&row| offset(row)).collect(),
            weights: weights.iter().map(|weight| (weight / mean) as f32).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.folds.len()
    }

    /// The weighted mean of a function of each row's target and offset.
    pub fn mean(&self, of: impl Fn(f64, f64) -> f64) -> f64 {
        let rows = self.targets.iter().zip(&self.offsets).zip(&self.weights);
        let total: f64 = self.weights.iter().copied().map(f64::from).sum();
        rows.map(|((&y, &offset), &weight)| f64::from(weight) / total * of(y, offset)).sum()
    }
}
