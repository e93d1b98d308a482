//! From the bags' scores to a term's table: their mean, centred on the training rows.

use std::ops::Range;

use super::bags::BAGS;
use super::booster::{Evidence, Term};
use super::model::{Axis, TermTable};
use super::step::{MIN_EVENTS, TermKind};

/// A numeric bin's neighbours are the bins within this fraction of its axis, on either side.
const NEIGHBOURHOOD: f64 = 1.0 / 16.0;

/// What is known of a term beside its scores.
#[derive(Clone, Debug)]
pub struct TermStatistics {
    /// For each score, the jackknife standard error over the bags, or that of its rows if larger.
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
    evidence: &[Evidence],
    unit: f64,
    intercepts: &mut [f64],
) -> (TermTable, TermStatistics) {
    let (outputs, fitted_width) = (intercepts.len(), term.grid.shape[1]);
    let mut fitted_shares = term.grid.sums(weights.iter().copied().map(f64::from));
    let total: f64 = fitted_shares.iter().sum();
    fitted_shares.iter_mut().for_each(|share| *share /= total);

    let width = axes[axes.len() - 1].positions();
    let cells: usize = axes.iter().map(Axis::positions).product();
    let position = |cell: usize| cell / fitted_width * width + cell % fitted_width;
    let (mut scores, mut shares) = (vec![0.0; cells * outputs], vec![0.0; cells]);
    let mut standard_errors = scores.clone();
    for (output, fitted) in term.scores.iter().enumerate() {
        let mean_of = |bag: usize| -> f64 {
            fitted.iter().zip(&fitted_shares).map(|(s, share)| f64::from(s.0[bag]) * share).sum()
        };
        let min_errors = min_errors(term, &evidence[output]);
        let means: [f64; BAGS] = std::array::from_fn(mean_of);
        intercepts[output] += unit * means.iter().sum::<f64>() / BAGS as f64;
        for (cell, (score, &share)) in fitted.iter().zip(&fitted_shares).enumerate() {
            if axes.len() == 1 && share == 0.0 {
                continue;
            }
            let centred = (0..BAGS).map(|bag| unit * (f64::from(score.0[bag]) - means[bag]));
            let mean = centred.clone().sum::<f64>() / BAGS as f64;
            let squares: f64 = centred.map(|value| (value - mean).powi(2)).sum();
            let index = position(cell) * outputs + output;
            (scores[index], shares[position(cell)]) = (mean, share);
            let jackknife = (squares * (BAGS - 1) as f64 / BAGS as f64).sqrt();
            standard_errors[index] = jackknife.max(unit * min_errors[cell]);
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

/// For each cell, the standard error of one centred score that is fitted freely to the cell and its
/// neighbours; or the Newton step towards that score, if it is longer.
///
/// The bags agree on a small group, whose score is shrunk or has no event to vary with, so their
/// spread says too little. Half an event keeps the variance of such a group finite.
fn min_errors(term: &Term<'_>, evidence: &Evidence) -> Vec<f64> {
    let ([height, width], Evidence { gradients, information, max_step }) =
        (term.grid.shape, evidence);
    // The number of bins on each axis that have an order. A feature's missing values come last.
    let ordered = match term.kind {
        TermKind::Numeric(_) => [0, width - 1],
        TermKind::Category => [0, 0],
        TermKind::Pair([first, second]) => {
            [if first { 0 } else { height }, if second { 0 } else { width }]
        }
    };
    let variance = |information: f64| 1.0 / (information + f64::from(MIN_EVENTS));
    let of_mean = variance(information.iter().sum());
    let of_cell = |cell: usize| {
        let [gradient, information] = [gradients, information].map(|sums| {
            let of_row = |row: usize| &sums[row * width..][neighbours(cell % width, ordered[1])];
            neighbours(cell / width, ordered[0]).flat_map(of_row).sum::<f64>()
        });
        let step = (gradient * variance(information)).abs().min(*max_step);
        (variance(information) - of_mean).max(0.0).sqrt().max(step)
    };
    (0..information.len()).map(of_cell).collect()
}

/// A bin with its neighbours, if it is among the first `ordered` bins, and otherwise alone.
fn neighbours(bin: usize, ordered: usize) -> Range<usize> {
    let reach = if bin < ordered { (ordered as f64 * NEIGHBOURHOOD) as usize } else { 0 };
    bin.saturating_sub(reach)..(bin + reach + 1).min(ordered.max(bin + 1))
}
