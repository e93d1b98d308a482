//! LIME: a simple model fitted around one input.

/// LIME: a simple model fitted around one input.
#[pyo3::pymodule(submodule)]
pub mod lime {}
