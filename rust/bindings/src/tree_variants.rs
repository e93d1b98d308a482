//! Other readings of a tree ensemble.

/// Other readings of a tree ensemble.
#[pyo3::pymodule(submodule)]
pub mod tree_variants {}
