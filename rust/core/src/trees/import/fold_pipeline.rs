//! Folds a preprocessing pipeline into the splits, so that the trees read the original columns.
//!
//! A feature that is a function of one column matters only through the side that it takes at each
//! split. So it can be given as a step function with a step wherever a side changes, and each split
//! becomes a set of the column's values. A split costs one binary search for each ascending run of
//! steps: just one for a scaled column.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::intervals::union;
use crate::trees::perturb::splits;
use crate::trees::{Ensemble, Interval, Node, Predicate, Split, Tree};
use crate::{Error, Result, require};

/// Up to this many runs, a set is cheaper to compute than to cache.
const FEW_RUNS: usize = 4;
/// Keeps the intervals of all sets within 1 GB.
const MAX_INTERVALS: usize = 1 << 26;

/// How a feature is computed from a column.
#[derive(Clone, Debug)]
pub struct Source {
    column: u32,
    /// None if the feature is the column itself.
    steps: Option<Steps>,
}

#[derive(Clone, Debug)]
struct Steps {
    starts: Vec<f64>,
    values: Vec<f64>,
    missing: f64,
    /// Runs of steps whose values ascend, or are all NaN.
    runs: Vec<Range<usize>>,
    /// With many runs: the sorted distinct values, and for each rank of a threshold among them, the
    /// predicate that all such splits share, with NaN going right and going left.
    ascending: Vec<f64>,
    shared: Vec<[OnceLock<Predicate>; 2]>,
}

impl Source {
    /// The column itself.
    pub fn plain(column: u32) -> Self {
        Self { column, steps: None }
    }

    /// A step function that is `values[i]` from `starts[i]` on, and the extra last value where the
    /// column is missing. The first step also covers all values below it.
    pub fn steps(column: u32, starts: &[f64], values: &[f64]) -> Result<Self> {
        let valid = values.len() == starts.len() + 1 && starts.is_sorted_by(|a, b| a < b);
        require!(valid, "Steps must ascend, and have a value each and one for NaN.");
        let (missing, values) = (values[starts.len()], values[..starts.len()].to_vec());
        let mut end = 0;
        let runs = values.chunk_by(|a, b| a <= b || (a.is_nan() && b.is_nan())).map(|run| {
            end += run.len();
            end - run.len()..end
        });
        let runs: Vec<_> = runs.collect();
        let (mut ascending, mut shared) = (Vec::new(), Vec::new());
        if runs.len() > FEW_RUNS {
            ascending.extend(values.iter().filter(|value| !value.is_nan()));
            ascending.sort_unstable_by(f64::total_cmp);
            ascending.dedup();
            shared.resize_with(ascending.len() + 1, Default::default);
        }
        let steps = Steps { starts: starts.to_vec(), values, missing, runs, ascending, shared };
        Ok(Self { column, steps: Some(steps) })
    }

    pub(super) fn column(&self) -> u32 {
        self.column
    }

    /// The arguments of [`Self::steps`], unless it is the column itself.
    pub(super) fn table(&self) -> Option<(Vec<f64>, Vec<f64>)> {
        let Steps { starts, values, missing, .. } = self.steps.as_ref()?;
        Some((starts.clone(), [values, &[*missing][..]].concat()))
    }

    pub(super) fn fold(&self, split: &Split) -> Split {
        let Some(steps) = &self.steps else {
            return Split { feature: self.column, ..split.clone() };
        };
        let predicate = match (&split.predicate, &steps.shared[..]) {
            (Predicate::AtMost(threshold), [_, ..]) => {
                let rank = steps.ascending.partition_point(|value| value <= threshold);
                let cached = &steps.shared[rank][usize::from(split.missing_left)];
                cached.get_or_init(|| steps.left_predicate(split)).clone()
            }
            _ => steps.left_predicate(split),
        };
        Split { feature: self.column, predicate, missing_left: split.goes_left(steps.missing) }
    }

    /// A bound on the intervals that `splits` splits on the feature turn into.
    fn intervals(&self, splits: usize) -> usize {
        self.steps.as_ref().map_or(0, |steps| splits.min(steps.shared.len()) * steps.runs.len())
    }
}

impl Steps {
    /// The column's values for which the feature goes left.
    fn left_predicate(&self, split: &Split) -> Predicate {
        let mut left = Vec::new();
        for run in &self.runs {
            let values = &self.values[run.clone()];
            let mut keep = |Interval { low, high }| {
                let first = run.start + values.partition_point(|&value| value < low);
                let end = run.start + values.partition_point(|&v| v <= high);
                left.extend(self.interval(first..end));
            };
            match &split.predicate {
                _ if values[0].is_nan() => {
                    left.extend(self.interval(run.clone()).filter(|_| split.missing_left));
                }
                Predicate::AtMost(high) => keep(Interval { low: f64::NEG_INFINITY, high: *high }),
                Predicate::Within(intervals) => intervals.iter().copied().for_each(keep),
            }
        }
        union(left)
    }

    /// The column's values in some consecutive steps.
    fn interval(&self, steps: Range<usize>) -> Option<Interval> {
        (!steps.is_empty()).then(|| Interval {
            low: if steps.start == 0 { f64::NEG_INFINITY } else { self.starts[steps.start] },
            high: self.starts.get(steps.end).map_or(f64::INFINITY, |next| next.next_down()),
        })
    }
}

/// The same function and covers over `width` input columns, given the source of each feature.
pub fn fold_pipeline(ensemble: &Ensemble, width: usize, sources: &[Source]) -> Result<Ensemble> {
    require!(sources.len() == ensemble.features(), "Each feature needs a source.");
    let mut counts = vec![0; sources.len()];
    splits(ensemble.trees()).for_each(|split| counts[split.feature as usize] += 1);
    let intervals = sources.iter().zip(counts).map(|(source, count)| source.intervals(count));
    if intervals.sum::<usize>() > MAX_INTERVALS {
        return Err(Error::Unreadable("The trees split on too many encoded levels.".into()));
    }
    map_splits(ensemble, width, |split| sources[split.feature as usize].fold(split))
}

pub(super) fn map_splits(
    ensemble: &Ensemble,
    columns: usize,
    map: impl Fn(&Split) -> Split + Sync,
) -> Result<Ensemble> {
    let map_node = |node: &Node| match node {
        Node::Split { split, children } => Node::Split { split: map(split), children: *children },
        Node::Leaf(leaf) => Node::Leaf(*leaf),
    };
    let trees = ensemble.trees().par_iter().map(|tree| Tree {
        nodes: tree.nodes.iter().map(map_node).collect(),
        covers: tree.covers.clone(),
        values: tree.values.clone(),
        outputs: tree.outputs.clone(),
    });
    Ensemble::new(columns, ensemble.intercepts().to_vec(), trees.collect())
}

/// For each wanted feature, the sorted values that some split separates from the previous `f64`.
pub(super) fn breakpoints<'a>(
    splits: impl Iterator<Item = &'a Split>,
    wanted: &[bool],
) -> Vec<Vec<f64>> {
    let is_wanted = |split: &&Split| wanted.get(split.feature as usize) == Some(&true);
    let ends = |interval: &Interval| [interval.low, interval.high.next_up()];
    let mut by_feature = vec![Vec::new(); wanted.len()];
    for split in splits.filter(is_wanted) {
        let points = &mut by_feature[split.feature as usize];
        match &split.predicate {
            Predicate::AtMost(threshold) => points.push(threshold.next_up()),
            Predicate::Within(set) => points.extend(set.iter().flat_map(ends)),
        }
    }
    by_feature.par_iter_mut().for_each(|points| {
        points.sort_unstable_by(f64::total_cmp);
        points.dedup();
    });
    by_feature
}
