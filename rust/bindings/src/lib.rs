//! `whyfast._core`: converts arrays and errors, and wraps callbacks. The algorithms are in the core.

#![cfg_attr(has_alloc_error_hook, feature(alloc_error_hook))]

mod anchors;
mod arrays;
mod boosting;
mod combination;
mod counterfactuals;
mod effects;
mod errors;
mod importance;
mod importers;
mod job;
mod lime;
mod linear;
mod link;
mod memory;
mod mlp;
mod model;
mod owen;
mod prototypes;
mod reasons;
mod review;
mod row_metric;
mod rule;
mod sage;
mod shapley;
mod slices;
mod storage;
mod surrogate;
mod tables;
mod transformed;
mod tree_ensemble;
mod tree_shap;
mod verification;

/// The compiled core of whyfast, with one submodule for each family of methods.
#[pyo3::pymodule]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        anchors::anchors,
        arrays::fingerprints,
        boosting::boosting,
        combination::combination,
        counterfactuals::counterfactuals,
        effects::effects,
        importance::importance,
        importers::importers,
        job::{PyJob, simd_levels},
        lime::lime,
        linear::linear,
        link::link,
        mlp::mlp,
        model::PyModel,
        owen::owen,
        prototypes::prototypes,
        reasons::reasons,
        review::review,
        rule::rule,
        sage::sage,
        shapley::shapley,
        slices::slices,
        storage::storage,
        surrogate::surrogate,
        tables::tables,
        transformed::transformed,
        tree_ensemble::tree_ensemble,
        tree_shap::tree_shap,
        verification::verification,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::memory::raise_when_exhausted(module.py())
    }
}
