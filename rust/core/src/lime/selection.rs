//! Choosing a few features for the surrogate, from the Gram matrix alone.

use nalgebra::DVector;

use super::design::Octet;
use super::ridge::{Regression, Response};

/// The small penalty of the regression whose largest terms are kept.
const HIGHEST_PENALTY: f64 = 0.01;
/// A feature, or a correlation, is used up when less than this share of it is left.
const USED_UP: f64 = 1e-9;

/// How features are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// One at a time, each the one that raises R² the most.
    Forward,
    /// Those that contribute most to the input in a regression on all.
    Highest,
    /// Those of the lasso, with its penalty lowered until one too many would enter.
    Lasso,
}

impl Selection {
    /// Up to `most` features, ascending.
    pub(super) fn choose<C: Octet>(
        self,
        regression: &Regression<'_, C>,
        response: &Response,
        most: usize,
    ) -> Vec<usize> {
        let mut chosen = match self {
            Self::Forward => forward(regression, response, most),
            Self::Highest => highest(regression, response, most),
            Self::Lasso => lasso(regression, response, most),
        };
        chosen.sort_unstable();
        chosen
    }
}

/// A Cholesky factorisation that pivots on the gain in R².
fn forward<C: Octet>(
    regression: &Regression<'_, C>,
    response: &Response,
    most: usize,
) -> Vec<usize> {
    let gram = &regression.gram;
    let (mut products, mut squares) = (DVector::from(response.products.clone()), gram.diagonal());
    let (mut chosen, mut columns) = (Vec::new(), Vec::<DVector<f64>>::new());
    while chosen.len() < most {
        let open =
            regression.varying().iter().filter(|&&at| squares[at] > USED_UP * gram[(at, at)]);
        let gains = open.map(|&at| (products[at].powi(2) / squares[at], at));
        let Some((_, best)) = gains.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        let (mut column, length) = (gram.column(best).into_owned(), squares[best].sqrt());
        columns.iter().for_each(|earlier| column.axpy(-earlier[best], earlier, 1.0));
        column /= length;
        products.axpy(-products[best] / length, &column, 1.0);
        squares -= column.component_mul(&column);
        chosen.push(best);
        columns.push(column);
    }
    chosen
}

fn highest<C: Octet>(
    regression: &Regression<'_, C>,
    response: &Response,
    most: usize,
) -> Vec<usize> {
    let all = regression.varying();
    let coefficients = regression.factor(all, HIGHEST_PENALTY).solve(&response.products_with(all));
    let size =
        |(&at, coefficient): (&usize, &f64)| (coefficient * regression.design.get(0, at), at);
    let mut sizes: Vec<_> = all.iter().zip(&coefficients).map(size).collect();
    sizes.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
    sizes.into_iter().take(most).map(|(_, at)| at).collect()
}

/// Least-angle regression, in which a coefficient that reaches zero leaves.
fn lasso<C: Octet>(regression: &Regression<'_, C>, response: &Response, most: usize) -> Vec<usize> {
    let (all, mut correlations) = (regression.varying(), DVector::from(response.products.clone()));
    let first = all[response.products_with(all).iamax()];
    let (mut active, mut coefficients) = (vec![first], vec![0.0]);
    let mut penalty = correlations[first].abs();
    let floor = USED_UP * penalty;
    // Features rarely leave, so only rounding could make the path this long.
    for _ in 0..8 * most + 8 {
        let signs = DVector::from_fn(active.len(), |at, _| correlations[active[at]].signum());
        let direction = regression.factor(&active, 0.0).solve(&signs);
        let slopes = regression.gram.select_columns(&active) * &direction;
        let entries = all.iter().filter(|at| !active.contains(at)).flat_map(|&at| {
            [1.0, -1.0].map(|s| ((penalty - s * correlations[at]) / (1.0 - s * slopes[at]), at))
        });
        let exits = (0..active.len()).map(|at| (-coefficients[at] / direction[at], active[at]));
        let ahead =
            entries.chain(exits).filter(|&(step, _)| step > floor && step < penalty - floor);
        let Some((step, feature)) = ahead.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        coefficients.iter_mut().zip(&direction).for_each(|(value, rate)| *value += step * rate);
        correlations.axpy(-step, &slopes, 1.0);
        penalty -= step;
        if let Some(place) = active.iter().position(|&at| at == feature) {
            active.remove(place);
            coefficients.remove(place);
        } else if active.len() < most {
            active.push(feature);
            coefficients.push(0.0);
        } else {
            break;
        }
    }
    active
}
