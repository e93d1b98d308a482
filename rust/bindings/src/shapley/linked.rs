//! SHAP values through a link, and losses.

use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use whyfast_core::data::matrix::Matrix;
use whyfast_core::data::players::Players;
use whyfast_core::models::loss::{Loss, LossModel};
use whyfast_core::review::row_loss::RowLoss;
use whyfast_core::shapley::{self, Estimate, Explanation, LinkedRows, Order, Sampling};

use super::{Values, ValuesShape, order};
use crate::arrays::{self, PyMatrix, Table, Vector, rows, to_numpy};
use crate::errors::raise;
use crate::job::PyJob;
use crate::model::PyModel;

/// Values, base values (n, k) and predictions (n, k).
type Arrays<'py> = (Values<'py>, PyMatrix<'py>, PyMatrix<'py>);
/// Those, then standard errors, which rows converged, and whether all are exact.
type Estimated<'py> = (Arrays<'py>, Values<'py>, Bound<'py, PyArray1<bool>>, bool);
/// Rows, their offsets, and a loss with their true values.
type Inputs<'py> = (Table<'py>, Option<Table<'py>>, Option<(PyRef<'py, PyLoss>, Table<'py>)>);

/// A function of a model's outputs and a row's true values.
#[pyclass(name = "Loss", module = "whyfast._core.shapley", frozen)]
pub struct PyLoss(Loss);

#[pymethods]
impl PyLoss {
    #[staticmethod]
    fn log(noise: f64) -> Self {
        Self(Loss::Log { noise })
    }

    #[staticmethod]
    fn deviance(power: f64) -> Self {
        Self(Loss::Deviance(power))
    }

    /// The model of the loss against one row's true values.
    fn of(&self, model: &PyModel, truth: Vec<f64>) -> PyResult<PyModel> {
        LossModel::new(model.shared(), self.0, &truth).map(PyModel::new).map_err(raise)
    }

    /// The model of the loss against the true values in each row's last columns.
    fn with_truth_columns(&self, model: &PyModel) -> PyModel {
        PyModel::new(RowLoss { model: model.shared(), loss: self.0 })
    }
}

/// A model of trees and linear terms, with its background.
#[pyclass(module = "whyfast._core.shapley", frozen)]
pub struct LinkedExplainer {
    explainer: shapley::LinkedExplainer,
    players: usize,
}

impl LinkedExplainer {
    fn run<'py>(
        &self,
        (table, offsets, loss): &Inputs<'py>,
        order: Order,
        sampling: Option<(Sampling, &[u64])>,
        job: &PyJob,
    ) -> PyResult<(Arrays<'py>, Vec<f64>, Vec<bool>, bool)> {
        let (py, offsets) = (table.py(), offsets.as_ref().map(rows).transpose()?);
        let loss = loss.as_ref().map(|(loss, truths)| rows(truths).map(|truths| (loss.0, truths)));
        let rows = LinkedRows { rows: rows(table)?, offsets, loss: loss.transpose()? };
        let Estimate { explanation, standard_errors, converged, exact } =
            job.run(py, |job| self.explainer.explain(rows, order, sampling, job))?;
        let Explanation { values, base_values, predictions } = explanation;
        let outputs = self.explainer.outputs(rows.loss.map(|(loss, _)| loss));
        let shape = ValuesShape { players: self.players, outputs }.with(rows.rows.len(), order);
        let by_row = |cells| to_numpy(py, Matrix::new(cells, outputs));
        let arrays =
            (values.into_pyarray(py).reshape(shape)?, by_row(base_values)?, by_row(predictions)?);
        Ok((arrays, standard_errors, converged, exact))
    }
}

#[pymethods]
impl LinkedExplainer {
    /// Returns None unless the model is made of trees and linear terms that can be read.
    #[staticmethod]
    fn of(
        model: &PyModel,
        players: Vec<usize>,
        table: Table<'_>,
        weights: Option<Vector<'_>>,
        job: &PyJob,
    ) -> PyResult<Option<Self>> {
        let background = arrays::background(&table, weights.as_ref())?;
        let players = Players::new(players).map_err(raise)?;
        let found = job.run(table.py(), |job| {
            shapley::LinkedExplainer::new(model.get(), &players, &background, job)
        })?;
        Ok(found.map(|explainer| Self { explainer, players: players.count() }))
    }

    fn check_enumerable(&self, table: Table<'_>, job: &PyJob) -> PyResult<()> {
        let rows = rows(&table)?;
        job.run(table.py(), |job| self.explainer.check_enumerable(rows, job))
    }

    fn explain<'py>(
        &self,
        inputs: Inputs<'py>,
        job: &PyJob,
        interactions: bool,
    ) -> PyResult<Arrays<'py>> {
        Ok(self.run(&inputs, order(interactions), None, job)?.0)
    }

    #[pyo3(signature = (inputs, keys, job, *, budget, tolerance, seed))]
    fn estimate<'py>(
        &self,
        inputs: Inputs<'py>,
        keys: PyReadonlyArray1<'py, u64>,
        job: &PyJob,
        budget: Option<u64>,
        tolerance: Option<f64>,
        seed: u64,
    ) -> PyResult<Estimated<'py>> {
        let (py, sampling) = (keys.py(), Sampling { budget, tolerance, prefer_exact: true, seed });
        let (arrays, errors, converged, exact) =
            self.run(&inputs, Order::Values, Some((sampling, keys.as_slice()?)), job)?;
        let errors = errors.into_pyarray(py).reshape(arrays.0.shape())?;
        Ok((arrays, errors, converged.into_pyarray(py), exact))
    }
}
