//! SHAP values of any model, and the arrays that every explainer returns.

mod linked;

use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDyn};
use pyo3::prelude::*;
use whyfast_core::data::background;
use whyfast_core::data::matrix::Matrix;
use whyfast_core::data::players::Players;
use whyfast_core::shapley::{Explanation, ModelOutputs, Order};

use crate::arrays::{PyMatrix, Vector, to_numpy, zeros};
use crate::errors::raise;
use crate::model::PyModel;
use crate::tables::PySource;

/// Values of shape (n, p, k) or (n, p, p, k).
type Values<'py> = Bound<'py, PyArrayDyn<f64>>;
/// Values, base values (k,) and predictions (n, k).
pub type ShapArrays<'py> = (Values<'py>, Bound<'py, PyArray1<f64>>, PyMatrix<'py>);

/// Converts Python's `interactions` flag.
pub fn order(interactions: bool) -> Order {
    if interactions { Order::Interactions } else { Order::Values }
}

/// The weights of a background, scaled to sum to 1.
pub fn background_weights(rows: &PySource, weights: Option<Vector<'_>>) -> PyResult<Vec<f64>> {
    let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    background::normalized_weights(rows.get().len(), weights).map_err(raise)
}

/// The axes of a row's values.
#[derive(Clone, Copy)]
pub struct ValuesShape {
    players: usize,
    outputs: usize,
}

impl ValuesShape {
    /// For a model and its players.
    pub fn of(model: &PyModel, players: &Players) -> Self {
        Self { players: players.count(), outputs: model.get().outputs() }
    }

    /// Builds the arrays for `rows` rows, whose values `fill` writes over zeros.
    pub fn filled<'py>(
        self,
        py: Python<'py>,
        rows: usize,
        order: Order,
        fill: impl FnOnce(&mut [f64]) -> PyResult<ModelOutputs>,
    ) -> PyResult<ShapArrays<'py>> {
        let values: Values<'py> = zeros(py, &self.with(rows, order))?;
        let ModelOutputs { base_values, predictions } =
            fill(values.try_readwrite()?.as_slice_mut()?)?;
        let predictions = to_numpy(py, Matrix::new(predictions, self.outputs))?;
        Ok((values, base_values.into_pyarray(py), predictions))
    }

    fn with(self, rows: usize, order: Order) -> Vec<usize> {
        match order {
            Order::Values => vec![rows, self.players, self.outputs],
            Order::Interactions => vec![rows, self.players, self.players, self.outputs],
        }
    }
}

/// Hands an explanation over to NumPy.
pub fn explained(
    py: Python<'_>,
    explanation: Explanation,
    players: usize,
    order: Order,
) -> PyResult<ShapArrays<'_>> {
    let Explanation { values, base_values, predictions } = explanation;
    let (rows, outputs) = (predictions.len() / base_values.len(), base_values.len());
    let shape = ValuesShape { players, outputs }.with(rows, order);
    let predictions = predictions.into_pyarray(py).reshape([rows, outputs])?;
    Ok((values.into_pyarray(py).reshape(shape)?, base_values.into_pyarray(py), predictions))
}

/// SHAP values from predictions alone.
#[pyo3::pymodule(submodule)]
pub mod shapley {
    use numpy::prelude::*;
    use numpy::{PyArray1, PyReadonlyArray1};
    use pyo3::prelude::*;
    use whyfast_core::data::players::Players;
    use whyfast_core::models::model::Model;
    use whyfast_core::shapley::{self, CsrRows, Order, Sampling, SparseCallback};

    #[pymodule_export]
    use super::linked::{LinkedExplainer, PyLoss};
    use super::{ShapArrays, Values, explained, order};
    use crate::arrays::{self, Table, Vector, rows};
    use crate::errors::{raise, wrap_exception};
    use crate::job::PyJob;
    use crate::model::PyModel;

    /// What `explain` gives, then standard errors, which rows converged, and whether all are exact.
    type Estimated<'py> = (ShapArrays<'py>, Values<'py>, Bound<'py, PyArray1<bool>>, bool);

    /// The mean outputs of rows whose cells that equal `absent` come from each background row.
    #[pyfunction]
    fn marginal_outputs<'py>(
        model: &PyModel,
        table: Table<'py>,
        absent: f64,
        background: Table<'py>,
        weights: Option<Vector<'py>>,
        job: &PyJob,
    ) -> PyResult<arrays::PyMatrix<'py>> {
        let (rows, background) =
            (rows(&table)?, arrays::background(&background, weights.as_ref())?);
        let means = job.run(table.py(), |job| {
            shapley::marginal_outputs(model.get(), (rows, absent), &background, job)
        })?;
        arrays::to_numpy(table.py(), means)
    }

    /// A model with the predictions of its background.
    #[pyclass(module = "whyfast._core.shapley", frozen)]
    struct BlackBoxExplainer {
        model: Py<PyModel>,
        /// The model as a function of the three arrays of a CSR matrix.
        sparse: Option<Py<PyAny>>,
        explainer: shapley::BlackBoxExplainer,
        players: usize,
    }

    impl BlackBoxExplainer {
        fn with_model<T>(&self, work: impl FnOnce(&dyn Model) -> T) -> T {
            let model = self.model.get().get();
            let Some(function) = &self.sparse else { return work(model) };
            let predict = |CsrRows { values, columns, ends }| {
                Python::attach(|py| {
                    let parts =
                        (values.into_pyarray(py), columns.into_pyarray(py), ends.into_pyarray(py));
                    let result: Table<'_> = function.bind(py).call1(parts)?.extract()?;
                    Ok(rows(&result)?.cells().to_vec())
                })
                .map_err(wrap_exception)
            };
            work(&SparseCallback { model, predict: &predict })
        }
    }

    #[pymethods]
    impl BlackBoxExplainer {
        #[new]
        fn new(
            model: Bound<'_, PyModel>,
            sparse: Option<Py<PyAny>>,
            players: Vec<usize>,
            background: Table<'_>,
            weights: Option<Vector<'_>>,
            job: &PyJob,
        ) -> PyResult<Self> {
            let background = arrays::background(&background, weights.as_ref())?;
            let players = Players::new(players).map_err(raise)?;
            let (count, inner) = (players.count(), model.get().get());
            let explainer = job.run(model.py(), |job| {
                shapley::BlackBoxExplainer::new(inner, players, &background, job)
            })?;
            Ok(Self { model: model.unbind(), sparse, explainer, players: count })
        }

        fn check_enumerable(
            &self,
            py: Python<'_>,
            table: Table<'_>,
            budget: Option<u64>,
            job: &PyJob,
        ) -> PyResult<()> {
            let rows = rows(&table)?;
            job.run(py, |job| self.explainer.check_enumerable(rows, budget, job))
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            table: Table<'py>,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<ShapArrays<'py>> {
            let (rows, order) = (rows(&table)?, order(interactions));
            let explanation = job.run(py, |job| {
                self.with_model(|model| self.explainer.explain(model, rows, order, job))
            })?;
            explained(py, explanation, self.players, order)
        }

        #[pyo3(signature = (table, keys, job, *, budget, tolerance, prefer_exact, seed))]
        #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
        fn estimate<'py>(
            &self,
            table: Table<'py>,
            keys: PyReadonlyArray1<'py, u64>,
            job: &PyJob,
            budget: Option<u64>,
            tolerance: Option<f64>,
            prefer_exact: bool,
            seed: u64,
        ) -> PyResult<Estimated<'py>> {
            let (py, rows, keys) = (table.py(), rows(&table)?, keys.as_slice()?);
            let sampling = Sampling { budget, tolerance, prefer_exact, seed };
            let estimate = job.run(py, |job| {
                self.with_model(|model| self.explainer.estimate(model, rows, keys, sampling, job))
            })?;
            let explained = explained(py, estimate.explanation, self.players, Order::Values)?;
            let errors = estimate.standard_errors.into_pyarray(py).reshape(explained.0.shape())?;
            Ok((explained, errors, estimate.converged.into_pyarray(py), estimate.exact))
        }
    }
}
