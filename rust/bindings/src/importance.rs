//! Permutation importance and feature deletion.

/// Permutation importance and feature deletion.
#[pyo3::pymodule(submodule)]
pub mod importance {}
