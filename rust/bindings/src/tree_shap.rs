//! Bindings of TreeSHAP.

/// TreeSHAP: exact SHAP values of tree ensembles.
#[pyo3::pymodule(submodule)]
pub mod tree_shap {
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::trees::{Explainer, statistics};

    use crate::arrays::Vector;
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::shapley::{ShapArrays, ValuesShape, background_weights, order};
    use crate::tables::PySource;

    /// A tree model with its players and background, prepared for repeated calls.
    #[pyclass(module = "whyfast._core.tree_shap", frozen)]
    struct TreeExplainer {
        explainer: Explainer,
        background: Option<Py<PySource>>,
        shape: ValuesShape,
    }

    #[pymethods]
    impl TreeExplainer {
        #[new]
        fn new(
            model: &PyModel,
            players: Vec<usize>,
            background: Option<Py<PySource>>,
            weights: Option<Vector<'_>>,
        ) -> PyResult<Self> {
            let players = Players::new(players).map_err(raise)?;
            let shape = ValuesShape::of(model, &players);
            let weights = background
                .as_ref()
                .map(|rows| background_weights(rows.get(), weights))
                .transpose()?;
            let explainer = Explainer::new(model.get(), players, weights).map_err(raise)?;
            Ok(Self { explainer, background, shape })
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            rows: &PySource,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<ShapArrays<'py>> {
            let (rows, order) = (rows.get(), order(interactions));
            let background = self.background.as_ref().map(|rows| rows.get().get());
            self.shape.filled(py, rows.len(), order, |values| {
                job.run(py, |job| self.explainer.explain(rows, background, order, values, job))
            })
        }
    }

    /// CatBoost's symmetric trees, prepared for rows that are given as their leaves.
    #[pyclass(module = "whyfast._core.tree_shap", frozen)]
    struct LeafExplainer {
        explainer: statistics::LeafExplainer,
        shape: ValuesShape,
    }

    #[pymethods]
    impl LeafExplainer {
        #[new]
        fn new(model: &PyModel) -> PyResult<Self> {
            let players = Players::new((0..model.get().inputs()).collect()).map_err(raise)?;
            let explainer = statistics::LeafExplainer::new(model.get()).map_err(raise)?;
            Ok(Self { explainer, shape: ValuesShape::of(model, &players) })
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            leaves: &PySource,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<ShapArrays<'py>> {
            let (leaves, order) = (leaves.get(), order(interactions));
            self.shape.filled(py, leaves.len(), order, |values| {
                job.run(py, |job| self.explainer.explain(leaves, order, values, job))
            })
        }
    }
}
