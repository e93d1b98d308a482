//! Owen values: Shapley values that respect a hierarchy of the players.

/// Owen values: Shapley values that respect a hierarchy of the players.
#[pyo3::pymodule(submodule)]
pub mod owen {}
