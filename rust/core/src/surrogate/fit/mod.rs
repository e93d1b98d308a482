//! Classification and regression trees, grown greedily as in CART.
//!
//! Columns are binned once. A large node finds its feature from histograms, of which a child gets
//! its own by subtracting its sibling's, and then places its threshold exactly among the rows of
//! the two bins beside it. A small node tries every threshold. A tree costs about
//! rows × features × depth / 2 additions, and a byte for each cell.
//!
//! ```
//! use whyfast_core::data::matrix::Rows;
//! use whyfast_core::rule::Kind;
//! use whyfast_core::surrogate::fit::{Binned, TreeLimits, Outcomes, Targets, fit};
//!
//! let binned = Binned::new(Rows::new(&[1.0, 2.0, 8.0, 9.0], 1), &[Kind::Number], 32, None);
//! let targets = Targets::new(Outcomes::Classes { labels: &[0, 0, 1, 1], count: 2 }, None);
//! let tree = fit(&binned, &targets, 0..4, TreeLimits { max_depth: 3, min_leaf: 1 }, None);
//! assert_eq!(tree.nodes[tree.leaf(&[7.0])].class(), 1);
//! ```

mod binned;
mod grow;
mod split;
mod targets;
mod tree;

pub use binned::{Binned, Coding, MAX_BINS, write_codes};
pub use grow::{TreeLimits, fit};
pub use targets::{Outcomes, Targets};
pub use tree::{FittedTree, Node, NodeSplit, leaf_index_tree};

use crate::runtime::job::Watch;

/// Where a fit runs: on the pool, inside `Job::watched`, or else on this thread alone.
pub type Threads<'a> = Option<&'a Watch>;
