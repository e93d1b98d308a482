//! The representation of a tree ensemble that all libraries' models are imported into.
//!
//! Whatever is particular to a library (its comparison, its input precision, its markers for
//! missing values, its category sets) is resolved on import into sets of `f64` values, so no
//! algorithm knows where an ensemble came from.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::matrix::Rows;
use crate::runtime::job::Job;
use crate::{Error, Result, require};

/// The cover of a leaf that no row reaches. With zero, the nodes above it would have no mean.
const UNREACHED_COVER: f64 = 1e-6;

/// The values from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The minimum.
    pub low: f64,
    /// The maximum.
    pub high: f64,
}

/// Which non-missing values go left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Predicate {
    /// Those up to and including a threshold.
    AtMost(f64),
    /// Those in any of some ascending, disjoint intervals, such as a set of categories.
    Within(Arc<[Interval]>),
}

/// A split on one feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The index of the feature.
    pub feature: u32,
    /// Which non-missing values go left.
    pub predicate: Predicate,
    /// Whether NaN goes left.
    pub missing_left: bool,
}

impl Split {
    /// Whether a row with this value of the feature goes left.
    #[inline]
    pub fn goes_left(&self, value: f64) -> bool {
        match &self.predicate {
            _ if value.is_nan() => self.missing_left,
            Predicate::AtMost(threshold) => value <= *threshold,
            Predicate::Within(intervals) => {
                let reached = intervals.partition_point(|interval| interval.high < value);
                intervals.get(reached).is_some_and(|interval| interval.low <= value)
            }
        }
    }
}

/// A node of a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// An internal node.
    Split {
        /// The split.
        split: Split,
        /// The indices of the left and right child.
        children: [u32; 2],
    },
    /// A leaf, with its index into the tree's values.
    Leaf(u32),
}

/// A binary tree that adds to a range of the ensemble's outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The root first, and each child after its parent.
    pub nodes: Vec<Node>,
    /// The training weight that reached each node. It may be zero.
    pub covers: Vec<f64>,
    /// For each leaf, one value for each of `outputs`, with the tree's weight multiplied in.
    pub values: Vec<f64>,
    /// The outputs that it adds to.
    pub outputs: Range<usize>,
}

impl Tree {
    /// The values of a leaf.
    #[inline]
    pub fn leaf_values(&self, leaf: u32) -> &[f64] {
        &self.values[leaf as usize * self.outputs.len()..][..self.outputs.len()]
    }

    /// The leaf that a row reaches.
    pub fn leaf(&self, row: &[f64]) -> u32 {
        let mut node = &self.nodes[0];
        loop {
            match node {
                Node::Leaf(leaf) => return *leaf,
                Node::Split { split, children } => {
                    let left = split.goes_left(row[split.feature as usize]);
                    node = &self.nodes[children[usize::from(!left)] as usize];
                }
            }
        }
    }

    /// The fraction of a split's cover that goes right, or a half if it has no cover.
    pub fn right_fraction(&self, children: [u32; 2]) -> f64 {
        let [left, right] = children.map(|child| self.covers[child as usize] / 2.0);
        if left + right > 0.0 { right / (left + right) } else { 0.5 }
    }

    /// The cover-weighted mean of the leaves below each node, for each output.
    pub fn node_means(&self) -> Vec<f64> {
        let width = self.outputs.len();
        let mut means = vec![0.0; self.nodes.len() * width];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            for output in 0..width {
                means[index * width + output] = match *node {
                    Node::Leaf(leaf) => self.leaf_values(leaf)[output],
                    Node::Split { children, .. } => {
                        let [left, right] = children.map(|c| means[c as usize * width + output]);
                        left + self.right_fraction(children) * (right - left)
                    }
                };
            }
        }
        means
    }

    /// Sets the cover of each split to the sum of its leaves'.
    pub(super) fn with_summed_covers(mut self) -> Self {
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Node::Split { children: [left, right], .. } = *node {
                self.covers[index] = self.covers[left as usize] + self.covers[right as usize];
            }
        }
        self
    }

    fn defect(&self, features: usize, outputs: usize) -> Option<&'static str> {
        if self.outputs.is_empty() || self.outputs.end > outputs {
            return Some("it adds to an output that does not exist");
        }
        let valid_cover = |cover: &f64| cover.is_finite() && *cover >= 0.0;
        if self.covers.len() != self.nodes.len() || !self.covers.iter().all(valid_cover) {
            return Some("its node weights are missing, negative or not finite");
        }
        if !self.values.iter().all(|value| value.is_finite()) {
            return Some("a leaf value is not finite");
        }
        let mut parents = vec![0usize; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            match node {
                Node::Leaf(leaf) if *leaf as usize >= self.values.len() / self.outputs.len() => {
                    return Some("a leaf has no value");
                }
                Node::Leaf(_) => {}
                Node::Split { split, children } => {
                    if split.feature as usize >= features || !split.predicate.is_valid() {
                        return Some("a split has an unknown feature or a broken threshold");
                    }
                    for child in children.map(|child| child as usize) {
                        if child <= index || child >= parents.len() {
                            return Some("a node's child is out of place");
                        }
                        parents[child] += 1;
                    }
                }
            }
        }
        let connected = parents.get(1..).is_some_and(|rest| rest.iter().all(|&count| count == 1));
        (!connected).then_some("its nodes do not form a tree")
    }
}

impl Predicate {
    fn is_valid(&self) -> bool {
        match self {
            Self::AtMost(threshold) => !threshold.is_nan(),
            Self::Within(intervals) => {
                intervals.iter().all(|interval| interval.low <= interval.high)
                    && intervals.windows(2).all(|pair| pair[0].high < pair[1].low)
            }
        }
    }
}

/// A sum of trees: a row's margins are the intercepts plus the values of the leaves it reaches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(usize, Vec<f64>, Vec<Tree>)")]
pub struct Ensemble {
    features: usize,
    intercepts: Vec<f64>,
    trees: Vec<Tree>,
}

impl TryFrom<(usize, Vec<f64>, Vec<Tree>)> for Ensemble {
    type Error = Error;

    fn try_from((features, intercepts, trees): (usize, Vec<f64>, Vec<Tree>)) -> Result<Self> {
        Self::new(features, intercepts, trees)
    }
}

impl Ensemble {
    /// Validates the trees, so that no algorithm can index out of bounds or loop on them.
    pub fn new(features: usize, intercepts: Vec<f64>, trees: Vec<Tree>) -> Result<Self> {
        if features == 0 || intercepts.is_empty() || !intercepts.iter().all(|b| b.is_finite()) {
            return Err(Error::Model("The model has no features, or no finite intercept.".into()));
        }
        for (index, tree) in trees.iter().enumerate() {
            if let Some(defect) = tree.defect(features, intercepts.len()) {
                return Err(Error::Model(format!(
                    "Tree {index} of the model is damaged: {defect}."
                )));
            }
        }
        Ok(Self { features, intercepts, trees })
    }

    /// The number of columns that it reads.
    pub fn features(&self) -> usize {
        self.features
    }

    /// The number of margins.
    pub fn outputs(&self) -> usize {
        self.intercepts.len()
    }

    /// The constant part of each margin.
    pub fn intercepts(&self) -> &[f64] {
        &self.intercepts
    }

    /// The trees.
    pub fn trees(&self) -> &[Tree] {
        &self.trees
    }

    /// The ensemble of the first `count` trees, with the intercepts.
    pub fn first_trees(&self, count: usize) -> Result<Self> {
        let trees = self.trees.iter().take(count).cloned().collect();
        Self::new(self.features, self.intercepts.clone(), trees)
    }

    /// The same trees, with the number of `rows` that reach each node as its cover.
    pub fn recompute_covers(&self, rows: Rows<'_>, job: &Job) -> Result<Self> {
        require!(rows.width() == self.features, "The rows do not fit the trees.");
        let recount = |tree: &Tree| {
            let mut counts = vec![0.0; tree.values.len() / tree.outputs.len()];
            rows.iter().for_each(|row| counts[tree.leaf(row) as usize] += 1.0);
            let mut tree = tree.clone();
            for (node, cover) in tree.nodes.iter().zip(&mut tree.covers) {
                if let Node::Leaf(leaf) = *node {
                    *cover = UNREACHED_COVER.max(counts[leaf as usize]);
                }
            }
            tree.with_summed_covers()
        };
        let trees = job.watched(|watch| {
            self.trees.par_iter().filter(|_| !watch.stopped()).map(recount).collect()
        })?;
        Self::new(self.features, self.intercepts.clone(), trees)
    }

    /// One row's margins by plain traversal: the reference for the fast predictor.
    pub fn margins(&self, row: &[f64]) -> Vec<f64> {
        let mut margins = self.intercepts.clone();
        for tree in &self.trees {
            let values = tree.leaf_values(tree.leaf(row));
            margins[tree.outputs.clone()].iter_mut().zip(values).for_each(|(sum, v)| *sum += v);
        }
        margins
    }
}
