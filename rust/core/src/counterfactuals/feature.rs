//! What the user allows for a feature, and what the background shows of it.

use super::axis::{Axis, Grid};
use crate::rule::Kind;
use crate::rule::cuts::{TIME_STEPS, sorted};
use crate::trees::Interval;

/// An infinite limit stands for this many times the background's extent.
const OPEN_END: f64 = 1e4;

/// What the user says of a feature.
#[derive(Clone, Debug)]
pub struct Rules {
    /// What its numbers mean.
    pub kind: Kind,
    /// The significant bits of the float type that holds it.
    pub digits: u32,
    /// The factor of its cost.
    pub weight: f64,
    /// Whether it may rise.
    pub rises: bool,
    /// Whether it may fall.
    pub falls: bool,
    /// The least value that it may be given; by default, the background's.
    pub low: Option<f64>,
    /// The greatest, likewise.
    pub high: Option<f64>,
    /// What a change is a multiple of, or 0 for any; by default, whole where the background is.
    pub step: Option<f64>,
    /// The levels that a category may be given; by default, those in the background.
    pub levels: Option<Vec<f64>>,
    /// A category's levels from least to greatest, if they have an order.
    pub order: Vec<f64>,
}

/// A feature's rules, completed from the background.
pub(super) struct Feature {
    pub rules: Rules,
    /// The change that costs 1.
    pub scale: f64,
    median: f64,
    seen: Interval,
    /// The step that the background keeps to, or 0.
    grain: f64,
    levels: Vec<f64>,
}

impl Feature {
    pub fn new(rules: Rules, column: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = column.filter(|value| value.is_finite()).collect();
        let seen = Interval {
            low: values.iter().copied().fold(f64::INFINITY, f64::min),
            high: values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        };
        let mut feature = Self { rules, scale: 1.0, median: 0.0, seen, grain: 0.0, levels: vec![] };
        if feature.rules.kind.is_category() {
            feature.levels = sorted(feature.rules.levels.take().unwrap_or(values).into_iter());
            feature.levels.dedup();
            return feature;
        }
        let divides = |step: f64, from: f64| values.iter().all(|v| (v - from) % step == 0.0);
        feature.grain = match feature.rules.kind {
            Kind::Date => TIME_STEPS.into_iter().find(|&s| divides(s, seen.low)).unwrap_or(1.0),
            Kind::Whole => 1.0,
            _ => f64::from(seen.low < seen.high && values.iter().all(|v| v.fract() == 0.0)),
        };
        if let Some((lower, median)) = medians(&mut values) {
            feature.median = lower;
            values.iter_mut().for_each(|value| *value = (*value - median).abs());
            // Under this, a deviation is the stored zero of a sparse table.
            let deviates = |deviation: &f64| *deviation >= f64::MIN_POSITIVE;
            let usual = medians(&mut values).map(|(_, median)| median).filter(deviates);
            values.retain(deviates);
            feature.scale = usual.or_else(|| Some(medians(&mut values)?.1)).unwrap_or(1.0);
        }
        feature
    }

    /// The values that a row with this one may take instead, each change costing `sparsity` more.
    pub fn axis(&self, origin: f64, sparsity: f64) -> Axis {
        let Rules { kind, digits, weight, rises, falls, .. } = self.rules;
        // Nothing is above or below a value that is missing, or that has no place in the order.
        let unplaced_may_change = rises && falls;
        if kind.is_category() {
            let rank = |level| self.rules.order.iter().position(|&own| own == level);
            let from = rank(origin);
            let priced = |&level: &f64| match from.zip(rank(level)) {
                Some((from, to)) => {
                    let allowed = if to > from { rises } else { falls };
                    allowed.then(|| (level, sparsity + weight * from.abs_diff(to) as f64))
                }
                None => unplaced_may_change.then_some((level, sparsity + weight)),
            };
            let others = self.levels.iter().filter(|&&level| level != origin);
            return Axis::of_levels(origin, others.filter_map(priced).collect());
        }
        let known = origin.is_finite();
        let suits_grain = kind != Kind::Number || !known || origin.fract() == 0.0;
        let step = self.rules.step.unwrap_or(if suits_grain { self.grain } else { 0.0 });
        let anchor = if known { origin } else { self.median };
        let extent = OPEN_END * (self.seen.high - self.seen.low).max(self.scale);
        let low = self.rules.low.unwrap_or(self.seen.low.min(anchor));
        let high = self.rules.high.unwrap_or(self.seen.high.max(anchor));
        let low = if low.is_finite() { low } else { anchor.min(high) - extent };
        let high = if high.is_finite() { high } else { anchor.max(low) + extent };
        if !(unplaced_may_change || (known && (rises || falls))) {
            return Axis::of_levels(origin, Vec::new());
        }
        let low = if falls { low } else { low.max(origin) };
        let high = if rises { high } else { high.min(origin) };
        let entry = if known { sparsity } else { sparsity + weight };
        let grid = Grid { anchor, step, digits, low, high };
        Axis::of_amounts(origin, grid, entry, weight / self.scale)
    }
}

/// The lower median, which is one of the values, and the median.
fn medians(values: &mut [f64]) -> Option<(f64, f64)> {
    let count = values.len();
    let (_, &mut lower, above) =
        values.select_nth_unstable_by(count.checked_sub(1)? / 2, f64::total_cmp);
    let upper = above.iter().copied().reduce(f64::min).filter(|_| count.is_multiple_of(2));
    Some((lower, lower.midpoint(upper.unwrap_or(lower))))
}
