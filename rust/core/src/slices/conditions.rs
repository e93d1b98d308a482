//! The best condition on one column, from the histogram of the rows that meet the other conditions.

use super::Search;
use super::sums::{Sums, prefix_sums};
use crate::rule::{Condition, Values, numeric_value};

/// The most levels that a condition lists.
const MAX_LEVELS: usize = 8;

/// A further threshold, level or condition must raise the score by this factor.
pub const MIN_GAIN: f64 = 1.02;

/// A condition, with the score of the rule that it completes.
#[derive(Clone)]
pub struct Scored {
    pub condition: Condition,
    pub score: f64,
}

impl Scored {
    /// This, unless a longer condition is better by enough.
    fn or_longer(self, longer: Self) -> Self {
        if longer.score > MIN_GAIN * self.score { longer } else { self }
    }
}

impl Search<'_> {
    /// Takes the sums of each of a column's bins, of which the last has the missing values.
    pub(super) fn best_condition(&self, feature: usize, bins: &[Sums]) -> Scored {
        if self.data.kinds[feature].is_category() {
            let [among, outside] = [false, true].map(|is| self.best_levels(feature, bins, is));
            return among.or_longer(outside);
        }
        let (&missing, present) = bins.split_last().expect("a column has a bin for missing values");
        let prefixes = prefix_sums(present.iter().copied());
        let range = self.best_range(feature, &prefixes, None);
        if missing.rows() == 0 {
            return range;
        }
        let score = missing.score_of_at_least(self.limits.min_rows);
        Scored { condition: Condition::is_missing(feature), score }
            .or_longer(range)
            .or_longer(self.best_range(feature, &prefixes, Some(missing)))
    }

    /// The best range of bins, together with the missing values if their sums are given.
    ///
    /// A range with two ends is found by moving one end at a time, from either one-sided range.
    fn best_range(&self, feature: usize, prefixes: &[Sums], missing: Option<Sums>) -> Scored {
        let last = prefixes.len() - 1;
        let score = |&(start, end): &(usize, usize)| {
            let sums = prefixes[end] - prefixes[start] + missing.unwrap_or_default();
            sums.score_of_at_least(self.limits.min_rows)
        };
        let best = |ranges: &mut dyn Iterator<Item = (usize, usize)>| {
            let scored = ranges.map(|range| (score(&range), range));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).expect("a column has a bin").1
        };
        let best_end = |(start, _)| best(&mut (start + 1..=last).map(|end| (start, end)));
        let best_start = |(_, end)| best(&mut (0..end).rev().map(|start| (start, end)));
        let one_sided = [best_end((0, last)), best_start((0, last))];
        let two_sided = [best_end(best_start(one_sided[0])), best_start(best_end(one_sided[1]))];
        let edge = |bin| numeric_value(self.binned.representative(feature, bin));
        let [short, long] = [one_sided, two_sided].map(|ranges| {
            let (start, end) = best(&mut ranges.into_iter());
            let above = if start == 0 { f64::NEG_INFINITY } else { edge(start - 1) };
            let values = Values::Between { above, at_most: edge(end - 1) };
            let condition = Condition { feature, values, missing: missing.is_some() };
            Scored { condition, score: score(&(start, end)) }
        });
        short.or_longer(long)
    }

    /// Lists, one at a time, the levels that pass, or those that do not if `is_negated`.
    fn best_levels(&self, feature: usize, bins: &[Sums], is_negated: bool) -> Scored {
        // The bin before the last holds the rarest levels, which cannot be listed.
        let missing_bin = bins.len() - 1;
        let mut unlisted: Vec<_> =
            (0..bins.len()).filter(|&bin| bin != missing_bin - 1 && bins[bin].rows() > 0).collect();
        let mut sums = if is_negated { bins.iter().copied().sum() } else { Sums::default() };
        let (mut listed, mut score) = (Vec::new(), f64::NEG_INFINITY);
        // The best of many levels gains about this much by chance.
        let chance_gain = (unlisted.len() as f64).ln();
        while listed.len() < MAX_LEVELS {
            let with = |bin: usize| if is_negated { sums - bins[bin] } else { sums + bins[bin] };
            let scores =
                unlisted.iter().map(|&bin| with(bin).score_of_at_least(self.limits.min_rows));
            match scores.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((i, better)) if better > MIN_GAIN * score + chance_gain => {
                    (sums, score) = (with(unlisted[i]), better);
                    listed.push(unlisted.remove(i));
                }
                _ => break,
            }
        }
        let missing = if is_negated {
            unlisted.contains(&missing_bin)
        } else {
            listed.contains(&missing_bin)
        };
        let levels = listed.into_iter().filter(|&bin| bin != missing_bin);
        let mut codes: Vec<_> =
            levels.map(|bin| self.binned.representative(feature, bin) as u32).collect();
        codes.sort_unstable();
        let values = if is_negated { Values::Outside(codes) } else { Values::Among(codes) };
        Scored { condition: Condition { feature, values, missing }, score }
    }
}
