//! The sums over draws from which values and their errors follow.

use crate::uncertainty::error_inflation;

/// The gap to the known total that is put down to chance, in standard errors.
const CHANCE_GAP: f64 = 3.0;
/// Below this share of the values' variance, that of their sum says little of who caused a gap.
const NEGLIGIBLE_SHARE: f64 = 1e-3;

/// Estimates from strata with two draws each.
#[derive(Clone)]
pub struct Moments(Vec<PlayerMoments>);

/// For one player: its estimate and, with d for half the difference of a stratum's draws and D for
/// the sum of d over the players, Σ d², Σ dD and Σ d⁴.
#[derive(Clone, Copy, Default)]
struct PlayerMoments {
    value: f64,
    variance: f64,
    covariance: f64,
    fourths: f64,
}

/// Values that have been moved to their known sum.
pub struct Constrained {
    pub values: Vec<f64>,
    pub variances: Vec<f64>,
    /// Each player's share of the move.
    pub shares: Vec<f64>,
    /// The square of the part of the gap that chance does not explain.
    pub unexplained: f64,
}

impl Moments {
    pub fn new(players: usize) -> Self {
        Self(vec![PlayerMoments::default(); players])
    }

    pub fn add_stratum(&mut self, [first, second]: [&[f64]; 2], weight: f64) {
        let draws = first.iter().zip(second);
        let total: f64 = draws.clone().map(|(a, b)| weight * (a - b) / 2.0).sum();
        for (sums, (a, b)) in self.0.iter_mut().zip(draws) {
            let half = weight * (a - b) / 2.0;
            sums.value += weight * (a + b) / 2.0;
            sums.variance += half * half;
            sums.covariance += half * total;
            sums.fourths += half.powi(4);
        }
    }

    /// Adds a multiple of an independent estimate.
    pub fn add(&mut self, other: &Self, scale: f64) {
        for (sums, terms) in self.0.iter_mut().zip(&other.0) {
            sums.value += scale * terms.value;
            sums.variance += scale * scale * terms.variance;
            sums.covariance += scale * scale * terms.covariance;
            sums.fourths += scale.powi(4) * terms.fourths;
        }
    }

    /// Each estimate with its variance.
    pub fn estimates(&self) -> impl Iterator<Item = (f64, f64)> {
        self.0.iter().map(|player| (player.value, player.variance))
    }

    /// The variances that are left once each player has taken its share of the sum's error.
    pub fn residual_variances(&self, shares: &[f64]) -> impl Iterator<Item = f64> {
        let of_sum = self.variance_of_sum();
        self.0.iter().zip(shares).map(move |(player, share)| {
            (player.variance - 2.0 * share * player.covariance + share * share * of_sum).max(0.0)
        })
    }

    /// Uses the known `total` as a control variate: each value moves by its regression on the sum.
    pub fn constrained(&self, total: f64) -> Constrained {
        let sum = |of: fn(&PlayerMoments) -> f64| self.0.iter().map(of).sum::<f64>();
        let (gap, size) = (total - sum(|p| p.value), sum(|p| p.value.abs()));
        let (of_sum, prior) = (self.variance_of_sum(), NEGLIGIBLE_SHARE * sum(|p| p.variance));
        let share = |player: &PlayerMoments| {
            let by_size =
                if size > 0.0 { player.value.abs() / size } else { 1.0 / self.0.len() as f64 };
            if prior > 0.0 {
                (player.covariance + prior * by_size) / (of_sum + prior)
            } else {
                by_size
            }
        };
        let shares: Vec<_> = self.0.iter().map(share).collect();
        let inflated = |(variance, player): (f64, &PlayerMoments)| {
            let kurtosis = player.fourths / player.variance.powi(2);
            // Differences of two draws hide the skewness, so its upper bound stands in.
            let factor = error_inflation(kurtosis.sqrt(), kurtosis);
            if factor.is_finite() { variance * factor * factor } else { variance }
        };
        Constrained {
            values: self.0.iter().zip(&shares).map(|(p, share)| p.value + share * gap).collect(),
            variances: self.residual_variances(&shares).zip(&self.0).map(inflated).collect(),
            unexplained: (gap.abs() - CHANCE_GAP * of_sum.sqrt()).max(0.0).powi(2),
            shares,
        }
    }

    fn variance_of_sum(&self) -> f64 {
        self.0.iter().map(|player| player.covariance).sum::<f64>().max(0.0)
    }
}

/// How much the rows' values v differ: for weights u, Σ u and each player's Σ uv and Σ uv².
pub struct RowSpread {
    weight: f64,
    sums: Vec<[f64; 2]>,
}

impl RowSpread {
    pub fn new(players: usize) -> Self {
        Self { weight: 0.0, sums: vec![[0.0; 2]; players] }
    }

    /// Adds values that stand for rows with this sum of squared weights.
    pub fn add(&mut self, values: &[f64], weight: f64) {
        self.weight += weight;
        for ([sum, squares], value) in self.sums.iter_mut().zip(values) {
            *sum += weight * value;
            *squares += weight * value * value;
        }
    }

    /// The standard errors of the weighted `means`, if all rows were added this many times.
    pub fn errors(&self, means: &[f64], repeats: f64) -> Vec<f64> {
        let error = |([sum, squares], mean): (&[f64; 2], &f64)| {
            ((squares - 2.0 * mean * sum + mean * mean * self.weight).max(0.0) / repeats).sqrt()
        };
        self.sums.iter().zip(means).map(error).collect()
    }
}
