//! Makes a rule easier to read: drops what chance put into it, and rounds its thresholds.

use super::Search;
use super::conditions::MIN_GAIN;
use super::sums::{Sums, prefix_sums};
use crate::rule::{Bits, Condition, Rule, Values, cuts, numeric_value};

/// About how many conditions on one column a search compares.
const CONDITIONS_PER_COLUMN: f64 = 100.0;
/// The share of the best score that a rounder threshold must keep.
const ROUNDING_SHARE: f64 = 0.97;

/// A condition with its column's values in the rows that are searched, and those that pass.
struct Test {
    condition: Condition,
    values: Vec<f64>,
    passing: Bits,
}

/// One end of a range.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Lower,
    Upper,
}

impl End {
    /// The range with this end moved; None if the condition has no such end.
    fn moved(self, condition: &Condition, threshold: f64) -> Option<Condition> {
        let Values::Between { above, at_most } = condition.values else { return None };
        let values = match self {
            Self::Lower if above.is_finite() => Values::Between { above: threshold, at_most },
            Self::Upper if at_most.is_finite() => Values::Between { above, at_most: threshold },
            _ => return None,
        };
        Some(Condition { values, ..*condition })
    }

    fn removed(self, condition: &Condition) -> Option<Condition> {
        self.moved(condition, if self == Self::Lower { f64::NEG_INFINITY } else { f64::INFINITY })
    }
}

impl Test {
    fn set(&mut self, condition: Condition) {
        (self.passing, self.condition) = (condition.cover_of(&self.values), condition);
    }
}

/// The positions that pass all of at least one test, but for the one that is skipped.
fn passing(tests: &[Test], skipped: Option<usize>) -> Bits {
    let others = tests.iter().enumerate().filter(|&(i, _)| Some(i) != skipped);
    others.fold(Bits::all(tests[0].values.len()), |all, (_, test)| all.and(&test.passing))
}

impl Search<'_> {
    /// The simplified rule, and the positions among `rows` that it covers.
    pub(super) fn simplified(&self, rule: &Rule, rows: &[u32]) -> (Rule, Bits) {
        let test = |condition: &Condition| {
            let values: Vec<_> =
                rows.iter().map(|&row| self.binned.value(row, condition.feature)).collect();
            Test { passing: condition.cover_of(&values), condition: condition.clone(), values }
        };
        let mut tests: Vec<_> = rule.conditions().iter().map(test).collect();
        while let Some((i, looser)) = self.least_needed(&tests, rows) {
            match looser {
                Some(condition) => tests[i].set(condition),
                None => drop(tests.remove(i)),
            }
        }
        for i in 0..tests.len() {
            for end in [End::Lower, End::Upper] {
                if let Some(moved) = self.best_threshold(&tests, i, end, rows) {
                    tests[i].set(moved);
                }
            }
        }
        let covered = passing(&tests, None);
        (tests.into_iter().map(|test| test.condition).collect(), covered)
    }

    /// The test that can best be dropped, or loosened to the given condition, if any can.
    fn least_needed(&self, tests: &[Test], rows: &[u32]) -> Option<(usize, Option<Condition>)> {
        let (inside, mut options) = (passing(tests, None), Vec::new());
        for (i, test) in tests.iter().enumerate() {
            let others = passing(tests, Some(i));
            if tests.len() > 1 {
                options.push((self.need(&inside, &others, rows), i, None));
            }
            if let [Some(a), Some(b)] = [End::Lower, End::Upper].map(|e| e.removed(&test.condition))
            {
                for looser in [a, b] {
                    let wider = others.and(&looser.cover_of(&test.values));
                    options.push((self.need(&inside, &wider, rows), i, Some(looser)));
                }
            }
        }
        let (need, i, looser) = options.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        // The best of all conditions seldom has a higher t-statistic than this by chance.
        let by_chance = (2.0 * (CONDITIONS_PER_COLUMN * self.data.kinds.len() as f64).ln()).sqrt();
        (need < by_chance).then_some((i, looser))
    }

    /// The t-statistic of some rows against the rest of a wider set; 0 if that scores as well.
    fn need(&self, inside: &Bits, wider: &Bits, rows: &[u32]) -> f64 {
        let [(inner, a), (outer, b)] = [inside, &wider.without(inside)].map(|set| {
            let (mut sums, mut moments) = (Sums::default(), Moments::default());
            for row in set.iter().map(|i| rows[i] as usize) {
                sums += self.terms[row];
                moments.add(self.data.excesses[row], self.data.weights[row]);
            }
            (sums, moments)
        });
        if inner.score() <= MIN_GAIN * (inner + outer).score() { 0.0 } else { a.t_statistic(&b) }
    }

    /// A test's range with one end at the roundest threshold that scores about as well as any.
    fn best_threshold(
        &self,
        tests: &[Test],
        i: usize,
        end: End,
        rows: &[u32],
    ) -> Option<Condition> {
        let Test { condition, values, .. } = &tests[i];
        let open = end.removed(condition)?.cover_of(values).and(&passing(tests, Some(i)));
        let (missing, mut present): (Vec<_>, Vec<_>) = (open.iter())
            .map(|position| (numeric_value(values[position]), rows[position]))
            .partition(|(value, _)| value.is_nan());
        present.sort_unstable_by_key(|&(value, _)| cuts::sort_key(value));
        let term = |&(_, row): &(f64, u32)| self.terms[row as usize];
        let (always, prefixes) =
            (missing.iter().map(term).sum(), prefix_sums(present.iter().map(term)));
        let sorted: Vec<_> = present.iter().map(|&(value, _)| value).collect();
        let score = |below: usize| {
            let sums = match end {
                End::Lower => prefixes[sorted.len()] - prefixes[below],
                End::Upper => prefixes[below],
            };
            (below, (sums + always).score_of_at_least(self.limits.min_rows))
        };
        let gaps: Vec<_> =
            (1..sorted.len()).filter(|&k| sorted[k - 1] < sorted[k]).map(score).collect();
        let best = (0..gaps.len()).max_by(|&a, &b| gaps[a].1.total_cmp(&gaps[b].1))?;
        let is_close = |gap: &&(usize, f64)| gap.1 > 0.0 && gap.1 >= ROUNDING_SHARE * gaps[best].1;
        let first = gaps[..=best].iter().rev().take_while(is_close).last()?.0;
        let last = gaps[best..].iter().take_while(is_close).last()?.0;
        let threshold = cuts::within(self.data.kinds[condition.feature], &sorted, first - 1, last);
        end.moved(condition, threshold)
    }
}

/// For weights w and excesses e: Σ w, Σ w², Σ we and Σ we².
#[derive(Default)]
struct Moments {
    weight: f64,
    squared_weight: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, excess: f64, weight: f64) {
        self.weight += weight;
        self.squared_weight += weight * weight;
        self.sum += weight * excess;
        self.squares += weight * excess * excess;
    }

    /// The difference of two means in standard errors, if both sets had the same distribution.
    fn t_statistic(&self, other: &Self) -> f64 {
        let weight = self.weight + other.weight;
        let mean = (self.sum + other.sum) / weight;
        let variance = (self.squares + other.squares) / weight - mean * mean;
        let inverse_size = |set: &Self| set.squared_weight / (set.weight * set.weight);
        let difference = self.sum / self.weight - other.sum / other.weight;
        difference
            / (variance.max(f64::MIN_POSITIVE) * (inverse_size(self) + inverse_size(other))).sqrt()
    }
}
