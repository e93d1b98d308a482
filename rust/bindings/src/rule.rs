//! Conditions on features, and rules made of them.

/// Conditions on features, and rules made of them.
#[pyo3::pymodule(submodule)]
pub mod rule {}
