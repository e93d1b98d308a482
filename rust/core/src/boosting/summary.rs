//! From the bags' scores to a term's table: their mean, centred on the training rows.

use super::bags::BAGS;
use super::booster::Term;
use super::model::{Axis, TermTable};
use super::step::TermKind;

/// What is known of a term beside its scores.
#[derive(Clone, Debug)]
pub struct TermStatistics {
    /// For each score, the jackknife standard error over the bags.
    pub standard_errors: Vec<f64>,
    /// For each cell, its share of the training weight.
    pub shares: Vec<f64>,
}

/// Summarises a term, and adds its mean to the intercepts. Scores are multiplied by `unit`.
///
/// A position of an axis that no training row has, such as that of an unknown level, scores zero.
pub(super) fn summarise(
    term: &Term<'_>,
    axes: Vec<Axis>,
    weights: &[f32],
    unit: f64,
    intercepts: &mut [f64],
) -> (TermTable, TermStatistics) {
    let (outputs, fitted_width) = (intercepts.len(), term.grid.shape[1]);
    let mut fitted_shares = vec![0.0; term.grid.len()];
    for (cell, &weight) in term.grid.cells(0..weights.len()).zip(weights) {
        fitted_shares[cell] += f64::from(weight);
    }
    let total: f64 = fitted_shares.iter().sum();
    fitted_shares.iter_mut().for_each(|share| *share /= total);

    let width = axes[axes.len() - 1].positions();
    let cells: usize = axes.iter().map(Axis::positions).product();
    let place = |cell: usize| cell / fitted_width * width + cell % fitted_width;
    let (mut scores, mut shares) = (vec![0.0; cells * outputs], vec![0.0; cells]);
    let mut standard_errors = scores.clone();
    for (output, fitted) in term.scores.iter().enumerate() {
        let mean_of = |bag: usize| -> f64 {
            fitted.iter().zip(&fitted_shares).map(|(s, share)| f64::from(s.0[bag]) * share).sum()
        };
        let means: [f64; BAGS] = std::array::from_fn(mean_of);
        intercepts[output] += unit * means.iter().sum::<f64>() / BAGS as f64;
        for (cell, (score, &share)) in fitted.iter().zip(&fitted_shares).enumerate() {
            if axes.len() == 1 && share == 0.0 {
                continue;
            }
            let centred = (0..BAGS).map(|bag| unit * (f64::from(score.0[bag]) - means[bag]));
            let mean = centred.clone().sum::<f64>() / BAGS as f64;
            let squares: f64 = centred.map(|value| (value - mean).powi(2)).sum();
            let index = place(cell) * outputs + output;
            (scores[index], shares[place(cell)]) = (mean, share);
            standard_errors[index] = (squares * (BAGS - 1) as f64 / BAGS as f64).sqrt();
        }
    }
    if let TermKind::Numeric(sign @ (1.0 | -1.0)) = term.kind {
        // Rounding can leave a reversal in the last bits.
        for bin in 1..cells - 1 {
            if f64::from(sign) * (scores[bin] - scores[bin - 1]) < 0.0 {
                scores[bin] = scores[bin - 1];
            }
        }
    }
    (TermTable { axes, scores }, TermStatistics { standard_errors, shares })
}
