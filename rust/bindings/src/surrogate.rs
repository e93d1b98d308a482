//! Trees and rule sets that mimic a model.

/// Trees and rule sets that mimic a model.
#[pyo3::pymodule(submodule)]
pub mod surrogate {}
