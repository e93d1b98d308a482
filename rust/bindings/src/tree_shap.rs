//! Bindings of TreeSHAP.

/// TreeSHAP: exact SHAP values of tree ensembles.
#[pyo3::pymodule(submodule)]
pub mod tree_shap {
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::trees::{derived, tree_shap};

    use crate::arrays::Vector;
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::shapley::{ShapArrays, ValuesShape, background_weights, order};
    use crate::tables::PySource;
    use crate::tree_ensemble::tree_ensemble::tree_model;

    enum Explainer {
        Trees(tree_shap::Explainer),
        Transformed(derived::Explainer),
    }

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
            let explainer = match model.get().transformed() {
                Some(model) => {
                    derived::Explainer::new(model, players, weights).map(Explainer::Transformed)
                }
                None => tree_shap::Explainer::new(tree_model(model)?, players, weights)
                    .map(Explainer::Trees),
            }
            .map_err(raise)?;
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
                job.run(py, |job| match &self.explainer {
                    Explainer::Trees(e) => e.explain(rows, background, order, values, job),
                    Explainer::Transformed(e) => e.explain(rows, background, order, values, job),
                })
            })
        }
    }
}
