/// Native linear models, and their SHAP values.
#[pyo3::pymodule(submodule)]
pub mod linear {
    use numpy::prelude::*;
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::models::linear::{self, LinearModel, Steps};
    use whyfast_core::models::terms::Intervals;

    use crate::arrays::{Table, Vector, rows};
    use crate::errors::{InputError, raise};
    use crate::job::PyJob;
    use crate::link::link::PyHead;
    use crate::model::{PyModel, curves_of};
    use crate::shapley::{ShapArrays, ValuesShape, background_weights, order};
    use crate::tables::PySource;

    /// A model from a row of weights for each column, step functions and a callback for curves.
    #[pyfunction]
    fn model(
        weights: Table<'_>,
        intercepts: Vector<'_>,
        steps: Vec<(usize, Vector<'_>, Table<'_>)>,
        curves: Option<(Vec<usize>, Py<PyAny>)>,
        head: &PyHead,
    ) -> PyResult<PyModel> {
        let steps = steps.iter().map(|(column, starts, values)| {
            let values = rows(values)?;
            let values = values.select(0..values.len());
            Ok(Steps { intervals: Intervals { column: *column, starts: starts.to_vec()? }, values })
        });
        let curves = curves.map(curves_of);
        let (weights, intercepts) = (rows(&weights)?, intercepts.as_slice()?);
        let steps = steps.collect::<PyResult<_>>()?;
        let model = LinearModel::new(weights, intercepts, steps, curves, head.0.clone());
        model.map(PyModel::new).map_err(raise)
    }

    enum Explainer {
        Linear(linear::LinearExplainer),
        /// With its background, which it transforms in the first call.
        Transformed(linear::TransformedExplainer, Py<PySource>),
    }

    /// SHAP values in closed form.
    #[pyclass(module = "whyfast._core.linear", frozen)]
    struct LinearExplainer {
        explainer: Explainer,
        shape: ValuesShape,
    }

    #[pymethods]
    impl LinearExplainer {
        #[new]
        fn new(
            model: &PyModel,
            players: Vec<usize>,
            background: Py<PySource>,
            weights: Option<Vector<'_>>,
        ) -> PyResult<Self> {
            let players = Players::new(players).map_err(raise)?;
            let shape = ValuesShape::of(model, &players);
            let weights = background_weights(background.get(), weights)?;
            let explainer = match (model.get().transformed(), model.get().linear()) {
                (Some(model), _) => linear::TransformedExplainer::new(model, &players, weights)
                    .map(|explainer| Explainer::Transformed(explainer, background)),
                (_, Some(model)) => {
                    let background = (background.get().get(), &weights[..]);
                    linear::LinearExplainer::new(model.clone(), players, background)
                        .map(Explainer::Linear)
                }
                _ => return Err(InputError::new_err("The model is not linear.")),
            };
            Ok(Self { explainer: explainer.map_err(raise)?, shape })
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            rows: &PySource,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<ShapArrays<'py>> {
            let (rows, order) = (rows.get(), order(interactions));
            self.shape.filled(py, rows.len(), order, |values| {
                job.run(py, |job| match &self.explainer {
                    Explainer::Linear(e) => e.explain(rows, order, values, job),
                    Explainer::Transformed(e, background) => {
                        e.explain(rows, background.get().get(), order, values, job)
                    }
                })
            })
        }
    }
}
