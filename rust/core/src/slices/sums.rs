//! The sums over a set of rows from which its score follows.

use std::ops::{Add, AddAssign, Sub};

/// The square of the t-statistic from which a set's excess is unlikely to rest on a few rows.
const CONVINCING: f64 = 25.0;

/// For weights w and excesses e: Σ we, Σ w², Σ (we)² and the number of rows.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
pub struct Sums([f64; 4]);

impl Sums {
    pub fn of_row(excess: f64, weight: f64) -> Self {
        let weighted = weight * excess;
        Self([weighted, weight * weight, weighted * weighted, 1.0])
    }

    pub fn rows(self) -> usize {
        self.0[3] as usize
    }

    /// The squared z-score of the total excess, or 0 if the excess is not positive.
    ///
    /// That is the quality function of Klösgen (1996), size times squared difference of means. It
    /// is discounted where the rows' own spread leaves the excess in doubt, as a rule that rests on
    /// a few outliers would not be confirmed.
    #[inline]
    pub fn score(self) -> f64 {
        let [excess, variance, observed_variance, _] = self.0;
        // Sums are also found by subtraction, which can leave rounding errors of either sign.
        if excess <= 0.0 || variance <= 0.0 || observed_variance <= 0.0 {
            return 0.0;
        }
        let squared = excess * excess;
        squared / variance * (squared / (CONVINCING * observed_variance)).min(1.0)
    }

    /// The score, or minus infinity for fewer than `min_rows` rows.
    #[inline]
    pub fn score_of_at_least(self, min_rows: usize) -> f64 {
        if self.0[3] < min_rows as f64 { f64::NEG_INFINITY } else { self.score() }
    }
}

impl Add for Sums {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
}

impl Sub for Sums {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] - other.0[i]))
    }
}

impl AddAssign for Sums {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::iter::Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Add::add)
    }
}

/// The sums of the first 0, 1, 2, ... terms.
pub fn prefix_sums(terms: impl Iterator<Item = Sums>) -> Vec<Sums> {
    let mut total = Sums::default();
    let running = terms.map(|term| {
        total += term;
        total
    });
    std::iter::once(Sums::default()).chain(running).collect()
}
