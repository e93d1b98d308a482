//! `whyfast._core`: converts arrays and errors, and wraps callbacks. The algorithms are in the core.

mod arrays;
mod errors;
mod importers;
mod job;
mod linear;
mod link;
mod model;
mod shapley;
mod tree_shapley;

/// The compiled core of whyfast, with one submodule for each family of methods.
#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        arrays::fingerprints,
        importers::importers,
        job::{PyJob, simd_levels},
        linear::linear,
        link::link,
        model::PyModel,
        shapley::shapley,
        tree_shapley::tree_shapley,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
