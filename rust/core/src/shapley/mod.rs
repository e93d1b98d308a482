//! SHAP values of any model, from its predictions alone or, [through a link](linked), its parts.
//!
//! The interventional game is a weighted mean of small games, one for each *reference*, that is,
//! each distinct background row. A coalition's value is the prediction for the reference with the
//! coalition's columns taken from the explained row. Only the players on which the two rows differ
//! take part. Each game is enumerated, or sampled independently of the others, so that the errors
//! of different references average out.

mod bins;
mod black_box;
mod budget;
mod estimate;
pub(crate) mod estimator;
pub(crate) mod exact;
mod kernel_shap;
mod linked;
mod marginal;
pub(crate) mod sampler;
mod sparse;
mod strata;

pub use black_box::BlackBoxExplainer;
pub use estimate::{Estimate, Sampling};
pub use linked::{LinkedExplainer, LinkedRows};
pub use marginal::marginal_outputs;
pub use sparse::{CsrRows, SparseCallback};

/// Whether SHAP values or SHAP interaction values are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// One value for each player.
    Values,
    /// One for each pair of players. Half of an interaction is in each of its two cells, and the
    /// rest of a player's value is on the diagonal.
    Interactions,
}

impl Order {
    /// The number of values for one output of one row.
    pub fn cells(self, players: usize) -> usize {
        if self == Self::Interactions { players * players } else { players }
    }

    /// Where each value of a game of some `members` belongs among the values of all `players`.
    pub fn positions(self, members: &[usize], players: usize) -> Vec<usize> {
        let pairs_of = |i: usize| members.iter().map(move |j| i * players + j);
        match self {
            Self::Values => members.to_vec(),
            Self::Interactions => members.iter().copied().flat_map(pairs_of).collect(),
        }
    }
}

/// The model's outputs that accompany the SHAP values of some rows.
pub struct ModelOutputs {
    /// The expected outputs, with no player present.
    pub base_values: Vec<f64>,
    /// The outputs of the rows, row after row.
    pub predictions: Vec<f64>,
}

/// The SHAP values of some rows. In each list the output changes fastest.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// For each row, player (or pair) and output.
    pub values: Vec<f64>,
    /// For each output; from a [`LinkedExplainer`], for each row and output.
    pub base_values: Vec<f64>,
    /// For each row and output.
    pub predictions: Vec<f64>,
}
