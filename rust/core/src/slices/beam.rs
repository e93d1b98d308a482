//! Beam search for the rule with the highest score.
//!
//! One pass over a rule's rows gives the histograms of all columns, and so each column's best
//! further condition. The beam holds at most one rule for a set of columns, which keeps it varied.

use rayon::prelude::*;

use super::Search;
use super::conditions::{MIN_GAIN, Scored};
use super::sums::Sums;
use crate::rule::{Condition, Rule};
use crate::runtime::job::Watch;

/// The rules of each length that are extended.
const BEAM_WIDTH: usize = 12;
/// The cells between two looks for an interrupt.
const CHUNK_CELLS: usize = 1 << 20;

/// A rule with its score, and the index in the beam of the rule that it extends.
struct Extension {
    rule: Rule,
    score: f64,
    parent: usize,
}

impl Search<'_> {
    /// The best rule that is found on these rows, if any has a positive score.
    pub(super) fn best_rule(&self, rows: &[u32], watch: &Watch) -> Option<Rule> {
        let mut beam = vec![(Rule::default(), rows.to_vec())];
        let (mut best, mut best_score) = (None, 0.0);
        for length in 1..=self.limits.max_conditions {
            let extensions = self.best_extensions(&beam, watch);
            if let Some(first) = extensions.first().filter(|e| e.score > MIN_GAIN * best_score) {
                (best, best_score) = (Some(first.rule.clone()), first.score);
            }
            if length < self.limits.max_conditions {
                let with_rows = |Extension { rule, parent, .. }| {
                    let rows = self.passing(&rule.conditions()[length - 1..], &beam[parent].1);
                    (rule, rows)
                };
                beam = extensions.into_par_iter().map(with_rows).collect();
            }
        }
        best.map(|rule| self.revised(rule, best_score, rows, watch))
    }

    /// The next beam, the best rule first.
    fn best_extensions(&self, beam: &[(Rule, Vec<u32>)], watch: &Watch) -> Vec<Extension> {
        let extend = |(parent, (rule, rows)): (usize, &(Rule, Vec<u32>))| {
            let found = self.further_conditions(rule.conditions(), rows, watch).into_iter();
            let extension = |Scored { condition, score }| Extension {
                rule: rule.clone().and(condition),
                score,
                parent,
            };
            found.map(extension).collect::<Vec<_>>()
        };
        let mut extensions: Vec<_> = beam.par_iter().enumerate().flat_map_iter(extend).collect();
        extensions.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut seen = Vec::new();
        let is_new = |extension: &Extension| {
            let mut features: Vec<_> =
                extension.rule.conditions().iter().map(|c| c.feature).collect();
            features.sort_unstable();
            !seen.contains(&features) && {
                seen.push(features);
                true
            }
        };
        extensions.into_iter().filter(is_new).take(BEAM_WIDTH).collect()
    }

    /// Chooses each condition again given the others, which were not known when it was chosen.
    fn revised(&self, rule: Rule, mut score: f64, rows: &[u32], watch: &Watch) -> Rule {
        let mut conditions = rule.conditions().to_vec();
        for i in 0..if conditions.len() > 1 { conditions.len() } else { 0 } {
            let mut others = conditions.clone();
            others.remove(i);
            for found in self.further_conditions(&others, &self.passing(&others, rows), watch) {
                if found.score > score {
                    (conditions[i], score) = (found.condition, found.score);
                }
            }
        }
        conditions.into_iter().collect()
    }

    /// Each free column's best condition on the rows that meet the known ones.
    fn further_conditions(&self, known: &[Condition], rows: &[u32], watch: &Watch) -> Vec<Scored> {
        let (binned, groups) = (&self.binned, self.data.groups);
        let starts: Vec<_> = (0..groups.len()).map(|feature| binned.span(feature).start).collect();
        let mut histogram = vec![Sums::default(); binned.span(groups.len() - 1).end];
        for chunk in rows.chunks(CHUNK_CELLS.div_ceil(groups.len())) {
            if watch.stopped() {
                return Vec::new();
            }
            for &row in chunk {
                let term = self.terms[row as usize];
                for (&code, start) in binned.codes(row).iter().zip(&starts) {
                    histogram[start + usize::from(code)] += term;
                }
            }
        }
        (0..groups.len())
            .filter(|&feature| known.iter().all(|c| groups[c.feature] != groups[feature]))
            .map(|feature| self.best_condition(feature, &histogram[binned.span(feature)]))
            .filter(|found| found.score > 0.0)
            .collect()
    }

    /// Those of the rows that meet conditions whose thresholds are edges of bins.
    fn passing(&self, conditions: &[Condition], rows: &[u32]) -> Vec<u32> {
        let mut rows = rows.to_vec();
        for condition in conditions {
            let (feature, mut kept) = (condition.feature, 0);
            let passes: Vec<_> = (0..self.binned.span(feature).len())
                .map(|bin| condition.holds(self.binned.representative(feature, bin)))
                .collect();
            // Unlike `retain`, this has no branch to mispredict.
            for i in 0..rows.len() {
                rows[kept] = rows[i];
                kept += usize::from(passes[self.binned.code(rows[i], feature)]);
            }
            rows.truncate(kept);
        }
        rows
    }
}
