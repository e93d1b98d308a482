//! Standard errors that hold on rare events and heavy tails.
//!
//! The variance of a sample is too small just when the sample missed the rare, large terms, which
//! is also when its mean is furthest off. So an error is widened by the shape of the terms that
//! were seen, made to allow for one more term where none varied, and NaN where the sample says nothing.
//! Zero is left to what is exact.

mod floor;

pub(crate) use floor::{MIN_PERMUTATIONS, VarianceFloor};

use crate::models::model::Model;
use crate::trees::Node;

/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.96;
/// The skewness of a count of 16, from which the whole correction applies.
const SLIGHT_SKEWNESS: f64 = 0.25;

/// The factor on the standard error of a sum of independent terms that makes ±1.96 errors a 95%
/// interval. It tends to 1 as the terms get many and alike.
///
/// For centred terms u, `skewness` is Σu³ / (Σu²)^(3/2) and `kurtosis` is Σu⁴ / (Σu²)².
///
/// Skewness makes the variance grow with the true value, at the rate Σu³ / Σu². The first factor is
/// the longer side of the score interval under that rate, which for a count is the interval of
/// Wilson (1927). A slight skewness cancels between the two tails (Hall, 1988), so it is faded out.
/// The second is Student's quantile over the normal one, by its series in 1 / df,
/// for the 2 / `kurtosis` degrees of freedom of Satterthwaite (1946).
pub fn error_inflation(skewness: f64, kurtosis: f64) -> f64 {
    let skewness = skewness.abs().min(1.0);
    let shift = Z_95 * skewness * (skewness / SLIGHT_SKEWNESS).min(1.0) / 2.0;
    let squared = Z_95 * Z_95;
    let inverse_df = kurtosis.clamp(0.0, 1.0) / 2.0;
    let second_order = (5.0 * squared * squared + 16.0 * squared + 3.0) / 96.0;
    let student = 1.0 + inverse_df * ((squared + 1.0) / 4.0 + inverse_df * second_order);
    (shift + (1.0 + shift * shift).sqrt()) * student
}

/// Whether the model's structure proves that it ignores each column.
pub fn unused_columns(model: &dyn Model) -> Vec<bool> {
    if let Some(linear) = model.linear() {
        return linear.unused_columns();
    }
    if let Some(model) = model.transformed() {
        let features = model.dependencies().iter().zip(unused_columns(model.last()));
        let mut unused = vec![true; model.inputs()];
        features.filter(|(_, unused)| !unused).flat_map(|f| f.0).for_each(|&i| unused[i] = false);
        return unused;
    }
    let mut unused = vec![model.trees().is_some(); model.inputs()];
    let trees = model.trees().into_iter().flat_map(|trees| trees.ensemble().trees());
    for node in trees.flat_map(|tree| &tree.nodes) {
        if let Node::Split { split, .. } = node {
            unused[split.feature as usize] = false;
        }
    }
    unused
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_gets_the_far_end_of_its_score_interval() {
        for count in [1.0f64, 4.0, 16.0] {
            let end = count + Z_95 * count.sqrt() * error_inflation(count.sqrt().recip(), 0.0);
            assert!(((end - count) / end.sqrt() - Z_95).abs() < 1e-12);
        }
    }

    #[test]
    fn kurtosis_gives_students_quantiles() {
        for (df, quantile) in [(8.0, 2.306), (30.0, 2.042)] {
            assert!((Z_95 * error_inflation(0.0, 2.0 / df) - quantile).abs() < 0.01);
        }
    }
}
