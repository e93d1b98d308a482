//! Anchors: rules under which a prediction holds.

/// Anchors: rules under which a prediction holds.
#[pyo3::pymodule(submodule)]
pub mod anchors {}
