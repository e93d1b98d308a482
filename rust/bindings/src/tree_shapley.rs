//! Exact Shapley values of trees.

/// Exact Shapley values of tree ensembles.
#[pyo3::pymodule(submodule)]
pub mod tree_shapley {}
